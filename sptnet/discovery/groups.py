"""Sums and means over groups of rows. A negative group number leaves a row out."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import csc_array

from sptnet.discovery.vectors import blocks, dots


def group_sums(
    table: np.ndarray, groups: np.ndarray, count: int, weights: np.ndarray | None = None
) -> np.ndarray:
    inside = groups >= 0
    starts = np.concatenate([[0], np.cumsum(inside)])
    shares = np.ones(starts[-1], table.dtype) if weights is None else weights[inside]
    return csc_array((shares, groups[inside], starts), shape=(count, len(groups))) @ table


def group_sizes(groups: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(groups[groups >= 0], minlength=count)


def group_means(table: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """An empty group's mean is zero."""
    sizes = np.maximum(group_sizes(groups, count), 1).astype(table.dtype)
    return group_sums(table, groups, count) / sizes[:, None]


def members(groups: np.ndarray, count: int) -> list[np.ndarray]:
    """Return the rows of each group."""
    order = np.argsort(groups, kind="stable")
    bounds = np.searchsorted(groups[order], np.arange(count + 1)).tolist()
    return [order[start:end] for start, end in pairwise(bounds)]


def majority(groups: np.ndarray, values: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each group's most common value that is not negative (or -1), and its count."""
    voting = (groups >= 0) & (values >= 0)
    span = int(values.max(initial=0)) + 1
    pairs, votes = np.unique(groups[voting] * span + values[voting], return_counts=True)
    best = np.zeros(count, np.int64)
    np.maximum.at(best, pairs // span, votes * span + span - 1 - pairs % span)
    return np.where(best > 0, span - 1 - best % span, -1), best // span


def cosines_to_groups(
    points: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield runs of unit rows with their cosines to each sum, leaving a row out of its own."""
    squares = dots(sums, sums)
    for rows in blocks(len(points), len(sums)):
        table = points[rows] @ sums.T
        inside = np.flatnonzero(groups[rows] >= 0)
        own = inside, groups[rows][inside]
        left_out = (table[own] - 1) / np.sqrt((squares[own[1]] - 2 * table[own] + 1).clip(1e-3))
        table /= np.sqrt(squares + 1e-6)
        table[own] = left_out
        yield rows, table


def group_medians(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return for each row the (lower) median of its group. Negative numbers form a group too."""
    order = np.lexsort((values, groups))
    first, end = (np.searchsorted(groups[order], groups, side) for side in ("left", "right"))
    return values[order][(first + end - 1) // 2]
