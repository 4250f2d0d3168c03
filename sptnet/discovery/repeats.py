"""Grouping the rows that show one thing, so that it counts once however often it was seen."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.vectors import dots

# Radii, as shares of the mean squared distance between two images of one class.
_REPEAT_RADIUS, _SCENE_RADIUS = 0.1, 0.5
# Closer than this, rows differ by rounding alone.
_IDENTICAL = 1e-5
# A frame is compared with so many of its scene's earlier frames.
_SCENE_WINDOW = 12


def classmate_distance(points: np.ndarray, classes: np.ndarray) -> float | None:
    """Return the median class's mean squared distance between rows, if any class has two."""
    count = int(classes.max(initial=0)) + 1
    means, sizes = group_means(points, classes, count), group_sizes(classes, count)
    variances = ((1 - dots(means, means)) * sizes / (sizes - 1).clip(1))[sizes > 1]
    return 2 * float(np.median(variances)) if len(variances) else None


def repeat_groups(points: np.ndarray, close: np.ndarray, scale: float) -> np.ndarray:
    """Number the groups of nearly identical unit rows.

    `close` (n, k) lists near neighbours, and `scale` is the `classmate_distance`.
    """
    # In few dimensions, unrelated rows come near each other by chance.
    radius = max(_REPEAT_RADIUS * min(points.shape[1] / 32, 1) ** 2 * scale, _IDENTICAL)
    groups, rows = np.arange(len(points)), np.arange(len(points) * bool(close.size))
    pairs = np.stack([np.repeat(rows, close.shape[1]), close.ravel()])
    distances = np.array([2 - 2 * dots(points, points[c]) for c in close.T]).T.ravel()
    # A chain of small steps can cross a whole class. It is linked again, by smaller steps.
    for step in (radius, radius / 2, radius / 4, _IDENTICAL):
        linked = _components(pairs[:, distances < step], len(points))
        means = group_means(points, linked, len(points))
        compact = (1 - dots(means, means) < radius)[linked]
        groups[rows] = groups.max(initial=0) + 1 + linked[rows]
        rows, loose = rows[~compact[rows]], ~compact[pairs[0]]
        if not len(rows):
            break
        pairs, distances = pairs[:, loose], distances[loose]
    return groups


def scene_groups(
    points: np.ndarray, scenes: np.ndarray, repeats: np.ndarray, scale: float
) -> np.ndarray:
    """Join the `repeats` groups of each scene, unless they look too unlike to be one thing."""
    rows = np.flatnonzero(scenes)
    rows = rows[np.argsort(scenes[rows], kind="stable")]
    pairs = [np.empty((2, 0), np.int64)]
    for lag in range(1, _SCENE_WINDOW + 1):
        ends = np.stack([rows[lag:], rows[:-lag]])
        ends = ends[:, scenes[ends[0]] == scenes[ends[1]]]
        pairs.append(ends[:, 2 - 2 * dots(*points[ends]) < _SCENE_RADIUS * scale])
    return _components(repeats[np.hstack(pairs)], int(repeats.max(initial=0)) + 1)[repeats]


def representatives(groups: np.ndarray, keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the row that stands for each row's group: the oldest labelled one, or the oldest.

    A row with a label (not negative) is never represented by one with another label.
    """
    order = np.lexsort((keys, labels < 0))
    first = _first_of(groups, order)
    contrary = np.where(labels == labels[first], -1, labels)
    return _first_of(groups * (int(labels.max(initial=0)) + 2) + contrary, order)


def _components(pairs: np.ndarray, count: int) -> np.ndarray:
    graph = csr_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _first_of(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return for each row the member of its group that comes first in `order`."""
    _, firsts, inverse = np.unique(groups[order], return_index=True, return_inverse=True)
    first = np.empty(len(order), np.int64)
    first[order] = order[firsts][inverse]
    return first
