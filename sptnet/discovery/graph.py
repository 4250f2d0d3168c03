"""The k-nearest-neighbour graph that clustering works on."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.groups import cosines_to_groups, group_sums
from sptnet.discovery.modes import split_modes
from sptnet.discovery.neighbours import nearest_neighbours, neighbour_matrix
from sptnet.discovery.space import graph_space, plain_space
from sptnet.discovery.vectors import best_two

NEIGHBOURS = 15
# Anchors of one class form separate groups only if they lie further apart than classmates do.
_ANCHOR_GAP = 1.5


@dataclass(frozen=True, eq=False)
class Graph:
    """An anchor is a point whose class is given. The other points are free."""

    points: np.ndarray
    """(n, d) unit vectors in the whitened space of `graph_space`."""
    plain: np.ndarray
    """(n, d') the embeddings in `plain_space`. Whitening would exaggerate small gaps."""
    anchors: np.ndarray
    """(n,) the anchor group, numbered from 0, or -1 for a free point."""
    neighbours: np.ndarray
    """(n, k), nearest first."""
    cosines: np.ndarray
    nearest_anchor: np.ndarray
    """(n,) the anchor group with the nearest mean, or -1 if there is none."""
    anchor_cosines: np.ndarray
    """(n, 2) leave-one-out cosines to the nearest and second nearest anchor group."""
    times: np.ndarray
    """(n,) arrival times from 0 to 1, or NaN."""
    cameras: np.ndarray
    """(n,) camera codes, or 0."""

    @classmethod
    def of(
        cls,
        embeddings: np.ndarray,
        projected: np.ndarray,
        anchors: np.ndarray,
        close: np.ndarray,
        times: np.ndarray,
        cameras: np.ndarray,
    ) -> Graph:
        """`projected` holds the same rows in the model's space, and `close` their neighbours."""
        nearest, anchor_cosines = _nearest_anchor_groups(projected, anchors)
        # Centring spreads out what lies at the centre, so a giant class must not draw it to itself.
        sizes = np.bincount(nearest + 1)
        weights = 1 / sizes[nearest + 1].clip(np.median(sizes[sizes > 0]))
        points = graph_space(embeddings, anchors, close, weights.astype(np.float32))
        neighbours, cosines = nearest_neighbours(points, NEIGHBOURS)
        plain = plain_space(embeddings)
        return cls(
            points, plain, anchors, neighbours, cosines, nearest, anchor_cosines, times, cameras
        )

    @property
    def anchored(self) -> int:
        """The number of anchor groups."""
        return int(self.anchors.max(initial=-1)) + 1

    @property
    def edge_weights(self) -> np.ndarray:
        return rank_weights(self.neighbours.shape[1])

    def adjacency(self) -> csr_array:
        """Return the symmetric (n, n) matrix of edge weights, (W + W.T) / 2."""
        directed = neighbour_matrix(self.neighbours, self.edge_weights / 2, len(self.points))
        return directed + directed.T


def rank_weights(count: int) -> np.ndarray:
    """Return weights that sum to 1 and fall with the rank, so that a tiny class outweighs k."""
    weights = 1 / (np.arange(count, dtype=np.float32) + 3)
    return weights / weights.sum()


def anchor_groups(projected: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's anchor group, and each group's class."""
    return split_modes(projected, classes, _ANCHOR_GAP)


def _nearest_anchor_groups(
    projected: np.ndarray, anchors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if anchors.max() < 0:
        return anchors, np.zeros((len(anchors), 2), np.float32)
    sums = group_sums(projected, anchors, int(anchors.max()) + 1)
    parts = [best_two(table) for _, table in cosines_to_groups(projected, anchors, sums)]
    nearest, best, second = (np.concatenate(column) for column in zip(*parts, strict=True))
    return nearest, np.column_stack([best, second])
