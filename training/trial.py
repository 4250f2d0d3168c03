"""Judging a stage on labelled images whose labels it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sptnet.discovery.fit import Fit
from sptnet.training.evaluation import class_recalls

_HIDDEN_CLASSES = 0.2
_SET_ASIDE = 0.25


def draw_held_out(
    labels: Sequence[str | None], duplicates: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Mark a part of each class to set aside, and all images of the classes to hide.

    `duplicates` gives near-duplicates the same number. They stay on one side.
    """
    random = np.random.default_rng(seed)
    names = np.array([label or "" for label in labels])
    classes = random.permutation(np.unique(names[names != ""]))
    aside = np.zeros(len(names), bool)
    for name in classes:
        members = np.flatnonzero(names == name)
        room = round(_SET_ASIDE * len(members))
        groups, sizes = np.unique(duplicates[members], return_counts=True)
        for place in random.permutation(len(groups)):
            if sizes[place] <= room:
                aside[members[duplicates[members] == groups[place]]] = True
                room -= sizes[place]
    hidden_count = max(1, round(_HIDDEN_CLASSES * len(classes))) if len(classes) > 2 else 0
    hidden = np.isin(names, classes[:hidden_count])

    def unmixed(marked: np.ndarray) -> np.ndarray:  # One picture can be filed under two classes.
        return marked & ~np.isin(duplicates, duplicates[(names != "") & ~marked])

    aside = unmixed(aside)
    return aside, unmixed(aside | hidden) & hidden


@dataclass(frozen=True, eq=False)
class Trial:
    labels: Sequence[str | None]
    held_out: np.ndarray
    """Marks the images to judge on. A class with all its images among them is hidden."""

    @property
    def shown(self) -> list[str | None]:
        """The labels that training may see."""
        return [None if out else y for y, out in zip(self.labels, self.held_out, strict=True)]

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
