"""Judging a stage on labelled images whose labels it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sptnet.discovery.fit import Fit
from sptnet.training.evaluation import class_recalls

_HIDDEN_CLASSES = 0.2
_HELD_OUT_IMAGES = 0.2


@dataclass(frozen=True, eq=False)
class Trial:
    labels: Sequence[str | None]
    held_out: np.ndarray
    """Marks the images that a stage is judged on: all those of hidden classes, and some others."""

    @classmethod
    def draw(cls, labels: Sequence[str | None], duplicates: np.ndarray, seed: int) -> Self:
        """`duplicates` gives near-duplicates the same number. They stay on one side."""
        random = np.random.default_rng(seed)
        names = np.array([label or "" for label in labels])
        classes = random.permutation(np.unique(names[names != ""]))
        hidden_count = max(1, round(_HIDDEN_CLASSES * len(classes))) if len(classes) > 2 else 0
        held_out = np.isin(names, classes[:hidden_count])
        for name in classes[hidden_count:]:
            members = np.flatnonzero(names == name)
            room = max(1, round(_HELD_OUT_IMAGES * len(members))) if len(members) > 2 else 0
            groups, sizes = np.unique(duplicates[members], return_counts=True)
            for place in random.permutation(len(groups)):
                if sizes[place] <= room:
                    held_out[members[duplicates[members] == groups[place]]] = True
                    room -= sizes[place]
        # A picture that is filed under two classes must not be on both sides either.
        mixed = np.isin(duplicates, duplicates[(names != "") & ~held_out])
        return cls(labels, held_out & ~mixed)

    @property
    def shown(self) -> list[str | None]:
        """The labels that training may see."""
        return [None if out else y for y, out in zip(self.labels, self.held_out, strict=True)]

    @property
    def set_aside(self) -> np.ndarray:
        """Marks the held-out images of shown classes. They stand for those yet to arrive."""
        shown = set(self.shown)
        return self.held_out & np.array([label in shown for label in self.labels])

    def judge(self, found: Fit) -> dict[str, float | None]:
        """Return mean per-class recall in percent, for a fit to the `shown` labels."""
        rows = np.flatnonzero(self.held_out)
        truth = [str(self.labels[row]) for row in rows.tolist()]
        known = {label for label in self.shown if label}
        recalls, _ = class_recalls(truth, found.catalog.names(found.class_ids[rows]), known)
        parts = {
            "all": list(recalls.values()),
            "known": [recall for name, recall in recalls.items() if name in known],
            "hidden": [recall for name, recall in recalls.items() if name not in known],
        }
        return {name: float(np.mean(part)) if part else None for name, part in parts.items()}
