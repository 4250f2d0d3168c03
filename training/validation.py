"""The held-out split on which stages are compared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sptnet.discovery.fit import Fit

from .evaluation import class_recalls

_HIDDEN_CLASSES = 0.2
_SET_ASIDE = 0.25


def split_held_out(
    labels: Sequence[str | None], duplicates: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: a quarter of each class, and all images of a fifth of the classes.

    Images with the same id in `duplicates` stay on one side of the split.
    """
    random = np.random.default_rng(seed)
    names = np.array([label or "" for label in labels])
    classes = random.permutation(np.unique(names[names != ""]))
    aside = np.zeros(len(names), bool)
    for name in classes:
        members = np.flatnonzero(names == name)
        quota = round(_SET_ASIDE * len(members))
        groups, sizes = np.unique(duplicates[members], return_counts=True)
        for index in random.permutation(len(groups)):
            if sizes[index] <= quota:
                aside[members[duplicates[members] == groups[index]]] = True
                quota -= int(sizes[index])
    hidden_count = max(1, round(_HIDDEN_CLASSES * len(classes))) if len(classes) > 2 else 0
    hidden = np.isin(names, classes[:hidden_count])

    def without_leaks(marked: np.ndarray) -> np.ndarray:  # A duplicate may have another label.
        return marked & ~np.isin(duplicates, duplicates[(names != "") & ~marked])

    aside = without_leaks(aside)
    return aside, without_leaks(aside | hidden) & hidden


@dataclass(frozen=True, eq=False)
class Holdout:
    labels: Sequence[str | None]
    held_out: np.ndarray  # (images,) bool. A class that is wholly held out is "hidden".

    @property
    def train_labels(self) -> list[str | None]:
        """The labels, with None for the held-out images."""
        return [None if out else y for y, out in zip(self.labels, self.held_out, strict=True)]

    def score(self, found: Fit) -> dict[str, float | None]:
        """Return mean per-class recall in percent, for a fit to `train_labels`."""
        rows = np.flatnonzero(self.held_out)
        truth = [str(self.labels[row]) for row in rows.tolist()]
        known = {label for label in self.train_labels if label}
        recalls, _ = class_recalls(truth, found.catalog.names(found.class_ids[rows]), known)
        parts = {
            "all": list(recalls.values()),
            "known": [recall for name, recall in recalls.items() if name in known],
            "hidden": [recall for name, recall in recalls.items() if name not in known],
        }
        return {name: float(np.mean(part)) if part else None for name, part in parts.items()}
