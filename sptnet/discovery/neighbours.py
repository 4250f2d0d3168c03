"""Nearest neighbours among unit vectors."""

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.search import search_among


def nearest_neighbours(
    points: np.ndarray, count: int, probes: int = 7
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and cosines of each point's nearest others, nearest first."""
    count = min(count, max(len(points) - 1, 0))
    rows, cosines = search_among(points, min(count + 1, len(points)), probes)
    # Among many copies of itself, a point may be missing from its own list.
    is_own = rows == np.arange(len(points))[:, None]
    others = np.argsort(is_own, axis=1, kind="stable")[:, :count]
    return np.take_along_axis(rows, others, axis=1), np.take_along_axis(cosines, others, axis=1)


def close_neighbours(points: np.ndarray) -> np.ndarray:
    """Return a few near neighbours of each point, from a quick search."""
    return nearest_neighbours(points, 4, probes=3)[0]


def neighbour_matrix(neighbours: np.ndarray, shares: np.ndarray, points: int) -> csr_array:
    """Return the sparse table in which each row gives `shares` to its neighbours, in order."""
    rows, count = neighbours.shape
    entries = np.tile(shares, rows), neighbours.ravel(), np.arange(rows + 1) * count
    return csr_array(entries, shape=(rows, points))
