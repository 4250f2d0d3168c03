"""The labels that review has given a state's samples, and who gave each."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import is_starting, is_streamed
from sptnet.inference.results import Labeller

from ..review.names import awaits_review
from ..state.reader import StateReader
from ..state.view import StateView


class Label(NamedTuple):
    name: str
    labelled_by: Labeller


class ReviewedView(StateView):
    def __init__(self, reader: StateReader) -> None:
        super().__init__(reader)
        keys = self.samples.keys
        taught = ~(is_streamed(keys) | is_starting(keys))
        self._by_person = taught | np.isin(keys, [*reader.ledger.keys_by_person()])

    def labels(self, rows: Iterable[int], person_only: bool) -> dict[int, Label]:
        """Return the labels that people gave to any of these rows, and the model's that review has
        backed: those of a class's anchors, and of a discovered class that was named or dismissed.
        """
        labels = {}
        for row in rows:
            if (class_id := self.class_ids[row]) == NOVEL:
                continue
            info = self.catalog.info(class_id)
            backed = self.samples.pinned[row] or not (info.known or awaits_review(info))
            if self._by_person[row]:
                labels[row] = Label(info.name, "person")
            elif backed and not person_only:
                labels[row] = Label(info.name, "model")
        return labels
