"""Nearest neighbours among unit vectors, at a cost that grows about linearly."""

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.groups import group_sums, members
from sptnet.discovery.vectors import blocks, top_columns, unit

_CELL_SIZE = 100


def nearest_neighbours(
    points: np.ndarray, count: int, reach: int = 6
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and cosines of each point's nearest others, nearest first.

    Points are dealt into k-means cells, and each is listed in the `reach` cells nearest to it.
    A point is compared with all that are listed in its own cell.
    """
    count = min(count, max(len(points) - 1, 0))
    rows = np.empty((len(points), count), np.int64)
    cosines = np.empty((len(points), count), np.float32)
    if count < 1:
        return rows, cosines
    for own, listed in _cells(points, reach):
        if len(listed) <= 4 * count:
            listed = np.arange(len(points))
        candidates = points[listed].T
        for block in blocks(len(own), len(listed)):
            asking = own[block]
            table = points[asking] @ candidates
            table[np.arange(len(asking)), np.searchsorted(listed, asking)] = -np.inf
            best = top_columns(table, count)
            rows[asking], cosines[asking] = listed[best], np.take_along_axis(table, best, axis=1)
    return rows, cosines


def close_neighbours(points: np.ndarray) -> np.ndarray:
    """Return a few near neighbours of each point, from a quick search."""
    return nearest_neighbours(points, 4, reach=3)[0]


def neighbour_matrix(neighbours: np.ndarray, shares: np.ndarray, points: int) -> csr_array:
    """Return the sparse table in which each row gives `shares` to its neighbours, in order."""
    rows, count = neighbours.shape
    entries = np.tile(shares, rows), neighbours.ravel(), np.arange(rows + 1) * count
    return csr_array(entries, shape=(rows, points))


def _cells(points: np.ndarray, reach: int) -> list[tuple[np.ndarray, np.ndarray]]:
    count = len(points) // _CELL_SIZE
    if count <= 4 * reach:
        return [(np.arange(len(points)),) * 2]
    centres = points[np.random.default_rng(0).choice(len(points), count, replace=False)]
    for sample in (points[::4], points[1::2]):
        home = [(sample[part] @ centres.T).argmax(axis=1) for part in blocks(len(sample), count)]
        centres = unit(group_sums(sample, np.concatenate(home), count))
    parts = blocks(len(points), count)
    near = np.concatenate([top_columns(points[part] @ centres.T, reach) for part in parts])
    listed = [entries // reach for entries in members(near.ravel(), count)]
    return [cell for cell in zip(members(near[:, 0], count), listed, strict=True) if len(cell[0])]
