"""The neighbour graph that clustering works on, and what the anchors say of each point."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.groups import cosines_to_groups, group_sums
from sptnet.discovery.modes import split_modes
from sptnet.discovery.neighbours import nearest_neighbours, neighbour_matrix
from sptnet.discovery.space import graph_space
from sptnet.discovery.vectors import best_two

_NEIGHBOURS = 15
_ANCHOR_GAP = 1.5


@dataclass(frozen=True, eq=False)
class Graph:
    points: np.ndarray
    anchors: np.ndarray
    """For the points whose class is given, their group, numbered from 0. Else negative."""
    neighbours: np.ndarray
    cosines: np.ndarray
    nearest_anchor: np.ndarray
    cues: np.ndarray
    """For each point: its distance to the nearest anchor group, how much further the next is, and
    how many anchors are near it, two steps deep. Each is relative to the anchors' own."""
    starved: float
    """How much more often free points than anchors have hardly an anchor among their neighbours."""

    @classmethod
    def of(
        cls, embeddings: np.ndarray, projected: np.ndarray, anchors: np.ndarray, close: np.ndarray
    ) -> Graph:
        """`projected` holds the same rows in the model's space, and `close` their neighbours."""
        held = anchors >= 0
        nearest, distance, lead = _opinions(projected, anchors)
        # The space opens up what lies at its centre, so a giant class must not draw that to itself.
        weights = 1 / np.bincount(nearest)[nearest].clip(np.median(np.bincount(nearest)))
        points = graph_space(embeddings, anchors, close, weights.astype(np.float32))
        neighbours, cosines = nearest_neighbours(points, _NEIGHBOURS)
        if not held.any():
            return cls(points, anchors, neighbours, cosines, anchors, 0 * points[:, [0, 0, 0]], 1.0)
        company = held[neighbours].mean(axis=1, dtype=np.float32)
        wider = company[neighbours].mean(axis=1)
        cues = np.column_stack([distance, lead, np.sqrt(wider / (wider[held].mean() + 1e-3))])
        lonely = company < 0.4 * company[held].mean()
        starved = lonely[~held].sum() / max((~held).sum(), 1) - lonely[held].mean()
        return cls(points, anchors, neighbours, cosines, nearest, cues.clip(-4, 4), max(starved, 0))

    @property
    def anchored(self) -> int:
        return int(self.anchors.max(initial=-1)) + 1

    @property
    def shares(self) -> np.ndarray:
        """Each point has one vote, which it shares among its neighbours by rank."""
        weights = 1 / (np.arange(self.neighbours.shape[1], dtype=np.float32) + 3)
        return weights / weights.sum()

    def votes(self) -> csr_array:
        """Return the mean of the votes given and received, for each pair of points."""
        given = neighbour_matrix(self.neighbours, self.shares / 2, len(self.points))
        return given + given.T


def anchor_groups(projected: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's anchor group and each group's class. Unlike parts get one each."""
    return split_modes(projected, classes, _ANCHOR_GAP)


def _opinions(projected: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, ...]:
    held = anchors >= 0
    if not held.any():
        return (np.zeros_like(anchors),) * 3
    sums = group_sums(projected, anchors, int(anchors.max()) + 1)
    parts = [best_two(table) for _, table in cosines_to_groups(projected, anchors, sums)]
    nearest, best, second = (np.concatenate(column) for column in zip(*parts, strict=True))
    distance = np.log(1.02 - best.clip(max=1))
    lead = np.log(1.02 - second.clip(max=1)) - distance
    distance = (distance - distance[held].mean()) / (distance[held].std() + 0.03)
    return nearest, distance, lead / (lead[held].mean() + 0.03)
