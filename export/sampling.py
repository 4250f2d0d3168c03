"""Bounded samples of a run's images, for export to embed."""

from collections.abc import Sequence

import numpy as np

from sptnet.discovery.vectors import rank_in_group

_MIN_CLASS_SIZE = 16


def for_catalog(labels: Sequence[str | None], limit: int) -> np.ndarray:
    """Return the same share of every class and of the unlabelled rows, and all of a rare class."""
    groups, ranks = _shuffled_ranks(labels)
    quotas = np.maximum(np.bincount(groups) * limit / len(labels), _MIN_CLASS_SIZE)
    return np.flatnonzero(ranks < quotas[groups])


def for_evaluation(labels: Sequence[str | None], preferred: np.ndarray, limit: int) -> np.ndarray:
    """Return up to `limit` labelled rows. Large classes are subsampled, then classes dropped."""
    rows = np.flatnonzero([label is not None for label in labels])
    if len(rows) <= limit:
        return rows
    groups, ranks = _shuffled_ranks([labels[row] for row in rows.tolist()], preferred[rows])
    thinned = ranks < max(np.sort(ranks)[limit], _MIN_CLASS_SIZE)
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    fitting = order[np.bincount(groups[thinned])[order].cumsum() <= limit]
    return rows[thinned & np.isin(groups, fitting)]


def in_rare_classes(labels: Sequence[str | None]) -> np.ndarray:
    """Mark the rows of the third of the classes with the fewest images."""
    names = np.array([label or "" for label in labels])
    classes, sizes = np.unique(names[names != ""], return_counts=True)
    return np.isin(names, classes[np.argsort(sizes, kind="stable")[: -(-len(classes) // 3)]])


def _shuffled_ranks(
    labels: Sequence[str | None], first: np.ndarray | int = 0
) -> tuple[np.ndarray, np.ndarray]:
    groups = np.unique([label or "" for label in labels], return_inverse=True)[1]
    return groups, rank_in_group(groups, np.random.default_rng(0).random(len(labels)) - first)
