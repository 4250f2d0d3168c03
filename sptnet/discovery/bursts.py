"""Bursts of nearly the same frame, which get one vote."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.vectors import dots

# Frames are nearly the same within this share of the squared distance between two classmates.
_NEARLY = 0.1
_IDENTICAL = 1e-5
# A scene that lasts is no burst: it gets another vote after this many images.
_LONGEST_BURST = 1000


def burst_leaders(
    points: np.ndarray, close: np.ndarray, keys: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return for each row the row that stands for it: itself, unless it repeats another.

    `close` lists near neighbours, and `labels` are the pinned classes, negative elsewhere.
    A pinned row leads its burst, and never follows one of another class.
    """
    rows = np.arange(len(points))
    # In few dimensions, unrelated rows come near each other by chance.
    nearly = _NEARLY * min(points.shape[1] / 32, 1) ** 2
    radius = max(2 * nearly * _class_variance(points, labels), _IDENTICAL)
    # Only a row that repeats its nearest neighbour can repeat the others.
    asking = rows[2 - 2 * dots(points, points[close[:, 0]]) < radius] if close.size else rows[:0]
    if not len(asking):
        return rows
    near = np.column_stack(
        [2 - 2 * dots(points[asking], points[c]) < radius for c in close[asking].T]
    )
    ends = np.broadcast_to(asking[:, None], near.shape)[near], close[asking][near]
    graph = csr_array((np.ones(near.sum(), bool), ends), shape=(len(rows), len(rows)))
    count, scenes = connected_components(graph, directed=False)
    # A chain of small steps can cross a whole class.
    means = group_means(points, scenes, count)
    scenes = np.where((1 - dots(means, means) < radius)[scenes], scenes, count + rows)

    first = _first_of(scenes, np.lexsort((keys, labels < 0)))
    stream_start = keys[_first_of(scenes, np.lexsort((keys, keys < 0)))]
    spell = np.where(keys > 0, (keys - stream_start) // _LONGEST_BURST, 0)
    identical = 2 - 2 * dots(points, points[first]) < _IDENTICAL
    contrary = np.where((labels >= 0) & (labels != labels[first]), labels, -1)
    parts = np.column_stack([scenes, np.where(identical & (keys[first] < 0), 0, spell), contrary])
    bursts = np.unique(parts, axis=0, return_inverse=True)[1]
    return _first_of(bursts, np.lexsort((keys, labels < 0)))


def _class_variance(points: np.ndarray, labels: np.ndarray) -> float:
    """Return the median over the classes, or zero if none has two rows."""
    count = int(labels.max(initial=0)) + 1
    means, sizes = group_means(points, labels, count), group_sizes(labels, count)
    variances = ((1 - dots(means, means)) * sizes / (sizes - 1).clip(1))[sizes > 1]
    return float(np.median(variances)) if len(variances) else 0.0


def _first_of(groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return for each row the member of its group that comes first in `order`."""
    _, places, inverse = np.unique(groups[order], return_index=True, return_inverse=True)
    first = np.empty(len(order), np.int64)
    first[order] = order[places][inverse]
    return first
