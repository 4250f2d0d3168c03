"""Held-out splits: the one on which stages are compared, and folds of scenes or cameras."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sptnet.discovery.fit import Fit
from sptnet.discovery.settings import DiscoverySettings
from sptnet.formats.datasets import Example
from sptnet.formats.groups import assign_folds

from .evaluation import class_recalls
from .fitting import fit_examples

_HIDDEN_CLASSES = 0.2
_SET_ASIDE = 0.25
FOLDS = 4  # So that a fold is as large as the part set aside.
_MAX_FOLDED_IMAGES = 5000  # Each fold is a whole fit. So many give a recall to about a point.


def join_groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the rows so that two which share a group in either numbering share one."""
    nodes = int(first.max()) + 1
    count = nodes + int(second.max()) + 1
    links = coo_array((np.ones(len(first)), (first, nodes + second)), (count, count))
    return connected_components(links, directed=False)[1][first]


def split_held_out(
    labels: Sequence[str | None], groups: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: about a quarter of each class, and all images of a fifth of the classes.

    The first takes whole `groups`, which may mix classes, and never over half of a class. A class
    whose groups all exceed a quarter gives its smallest.
    """
    random = np.random.default_rng(seed)
    names = np.array([label or "" for label in labels])
    rows = np.flatnonzero(names != "")
    classes, of_row, sizes = np.unique(names[rows], return_inverse=True, return_counts=True)
    group_of_row = np.unique(groups[rows], return_inverse=True)[1]
    counts = coo_array((np.ones(len(rows), int), (group_of_row, of_row)), (len(rows), len(classes)))
    by_group, by_class = counts.tocsr(), counts.tocsc()
    taken, is_aside = np.zeros(len(classes), int), np.zeros(len(rows), bool)

    def take(group: int) -> None:
        cells = slice(*by_group.indptr[group : group + 2])
        own, added = by_group.indices[cells], by_group.data[cells]
        if not is_aside[group] and (2 * (taken[own] + added) <= sizes[own]).all():
            taken[own] += added
            is_aside[group] = True

    order = random.permutation(len(classes))
    for number in order.tolist():
        quota = round(_SET_ASIDE * sizes[number])
        cells = slice(*by_class.indptr[number : number + 2])
        candidates, members = by_class.indices[cells], by_class.data[cells]
        for index in random.permutation(len(candidates)):
            if taken[number] + members[index] <= quota:
                take(candidates[index])
        for index in np.argsort(members, kind="stable"):
            if quota and not taken[number]:
                take(candidates[index])
    aside = np.zeros(len(names), bool)
    aside[rows] = is_aside[group_of_row]
    hidden_count = max(1, round(_HIDDEN_CLASSES * len(classes))) if len(classes) > 2 else 0
    return aside, np.isin(names, classes[order[:hidden_count]])


@dataclass(frozen=True, eq=False)
class Holdout:
    labels: Sequence[str | None]
    held_out: np.ndarray  # (images,) bool. A class that is wholly held out is "hidden".

    @classmethod
    def without_leaks(
        cls, labels: Sequence[str | None], withheld: np.ndarray, groups: np.ndarray
    ) -> Self:
        """A withheld image whose group keeps a label is unlabelled, but not scored."""
        labelled = np.array([label is not None for label in labels])
        leaks = withheld & np.isin(groups, groups[labelled & ~withheld])
        kept = [None if leak else label for label, leak in zip(labels, leaks, strict=True)]
        return cls(kept, withheld & labelled & ~leaks)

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


def cross_validate(
    embeddings: np.ndarray,
    examples: Sequence[Example],
    groups: np.ndarray,
    settings: DiscoverySettings,
    seed: int,
) -> dict[str, Any] | None:
    """Answer each labelled image from a fit that had no label of its group. Recall is in percent.

    An image whose class has no label outside its fold is not scored. None if no image is.
    """
    rows = np.flatnonzero([example.label is not None for example in examples])
    turns = np.random.default_rng(seed).random(len(rows))
    rows = np.sort(rows[np.argsort(turns)[:_MAX_FOLDED_IMAGES]])
    chosen = [examples[row] for row in rows.tolist()]
    labels = [example.label for example in chosen]
    folds = assign_folds(groups[rows], labels, FOLDS, seed)
    if len(used := np.unique(folds)) < 2:
        return None
    truth, answers = [], []
    for fold in used:
        shown = Holdout(labels, folds == fold).train_labels
        found, known = fit_examples(embeddings[rows], chosen, shown, settings), set(shown)
        for label, answer, own in zip(
            labels, found.catalog.names(found.class_ids), folds, strict=True
        ):
            if own == fold and label in known:
                truth.append(str(label))
                answers.append(answer)
    if not truth:
        return None
    recalls, sizes = class_recalls(truth, answers, set(truth))
    return {
        "groups": len(np.unique(groups[rows])),
        "images": len(truth),
        "micro": float(np.average([*recalls.values()], weights=[*sizes.values()])),
        "macro": float(np.mean([*recalls.values()])),
        "classes": recalls,
    }
