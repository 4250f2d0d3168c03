"""Sorting points into the anchored classes, new clusters and one-offs."""

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.evidence import Clusters, link_weights
from sptnet.discovery.groups import group_sizes, group_sums, majority
from sptnet.discovery.judge import same_class_odds, shipped_weights
from sptnet.discovery.linkage import agglomerate
from sptnet.discovery.neighbours import nearest_neighbours
from sptnet.discovery.space import graph_space
from sptnet.discovery.vectors import blocks, dots

NEIGHBOURS = 15
# Added to the judge's log-odds. A fragment is of no use alone, so it joins on weaker evidence;
# a known class that swallows a newcomer hides it, so it takes stronger evidence.
_FRAGMENT_BONUS = 1.3
_ANCHOR_HANDICAP = 0.4
_HABIT = 1.0
_VOTE_WORTH = 0.25
_POLISH_ROUNDS = 2


def link(
    points: np.ndarray, anchors: np.ndarray, close: np.ndarray, before: np.ndarray
) -> tuple[np.ndarray, csr_array]:
    """Return each point's cluster, and the neighbour graph. Anchors keep their numbers.

    `before` is where the last re-discovery put each point. It tips close calls, so that classes
    do not flicker.
    """
    space = graph_space(points, anchors, close)
    neighbours, cosines = nearest_neighbours(space, NEIGHBOURS)

    def judge(
        clusters: Clusters, host: np.ndarray, guest: np.ndarray, evidence: np.ndarray
    ) -> np.ndarray:
        sizes = clusters.sizes
        odds = same_class_odds(shipped_weights(), evidence)
        odds += _FRAGMENT_BONUS / np.sqrt(sizes[guest]) - _ANCHOR_HANDICAP * (
            host < clusters.anchored
        )
        former, votes = majority(clusters.of_point, before, len(sizes))
        habit = np.sqrt(votes[host] / sizes[host] * votes[guest] / sizes[guest])
        return odds + _HABIT * np.where(former[host] == former[guest], habit, -habit)

    count, reach = neighbours.shape
    votes = np.tile(link_weights(reach), count), neighbours.ravel(), np.arange(count + 1) * reach
    graph = csr_array(votes, shape=(count, count))
    return agglomerate(Clusters.start(space, neighbours, cosines, anchors), judge), (
        graph + graph.T
    ) / 2


def polish(
    projected: np.ndarray,
    graph: csr_array,
    clusters: np.ndarray,
    anchors: np.ndarray,
    smallest: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Move each free point to the cluster that its mean and its neighbours' votes speak for.

    Clusters without anchors dissolve if they have under `smallest` points. Return the clusters,
    numbered without gaps, and each free point's cosine to the rest of its cluster.
    """
    anchored, free = int(anchors.max(initial=-1)) + 1, np.flatnonzero(anchors < 0)
    fits = np.ones(len(clusters), np.float32)
    for _ in range(_POLISH_ROUNDS):
        clusters = dissolve_small(clusters, anchored, smallest)
        count = int(clusters.max()) + 1
        if not count:
            break
        sums = group_sums(projected, clusters, count)
        squares = dots(sums, sums)
        inside = np.flatnonzero(clusters >= 0)
        membership = csr_array(
            (np.ones(len(inside), np.float32), (inside, clusters[inside])), (len(clusters), count)
        )
        votes = graph @ membership
        for part in blocks(len(free), count):
            rows = free[part]
            products = projected[rows] @ sums.T
            cosines = products / np.sqrt(squares + 1e-6)
            placed = np.flatnonzero(clusters[rows] >= 0)
            own = placed, clusters[rows[placed]]
            # Left in its own cluster's mean, a point would never leave a small cluster.
            rest = (squares[own[1]] - 2 * products[own] + 1).clip(1e-3)
            cosines[own] = (products[own] - 1) / np.sqrt(rest)
            clusters[rows] = (cosines + _VOTE_WORTH * votes[rows].toarray()).argmax(axis=1)
            fits[rows] = cosines[np.arange(len(rows)), clusters[rows]]
    return clusters, fits


def dissolve_small(clusters: np.ndarray, anchored: int, smallest: int) -> np.ndarray:
    sizes = group_sizes(clusters, anchored)
    kept = (sizes >= smallest) | (np.arange(len(sizes)) < anchored)
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[clusters]
