"""Sorting the points of a graph into its anchor groups, new clusters and one-offs."""

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.arrivals import arrival_times, newcomer_odds
from sptnet.discovery.evidence import Clusters, Pairs
from sptnet.discovery.graph import Graph
from sptnet.discovery.groups import (
    cosines_to_groups,
    group_medians,
    group_sizes,
    group_sums,
    majority,
)
from sptnet.discovery.judge import join_scores, shipped_weights
from sptnet.discovery.linkage import agglomerate

_HABIT_TOGETHER = 0.1
_HABIT_APART = 0.7
# The more images a class has held, the more it takes to merge it away.
_SETTLED, _HABIT_GROWTH = 10, 0.6
# Naming a class pins only its most typical images, so its fringe is short of anchors.
_REVIEWED_BONUS = 1.0
# A cluster far under the usual size that almost joined another is a leftover, not a rare class.
_LEFTOVER_SIZE = 0.3
_LEFTOVER_SCORE = -2.0
_ISOLATION = 1.2
_VOTE_WORTH = 0.3
_TAIL_WORTH = 0.06


def link(
    graph: Graph, before: np.ndarray, keys: np.ndarray, reviewed: np.ndarray, smallest: int
) -> np.ndarray:
    """Return each point's cluster, or -1. Anchor groups keep their numbers.

    `before` is where the last re-discovery put each point. It tips close calls, so that classes
    do not flicker. `reviewed` marks the anchor groups that a person named.
    """
    times = arrival_times(keys)

    def judge(clusters: Clusters, pairs: Pairs) -> np.ndarray:
        former, votes = majority(clusters.of_point, before, len(clusters.sizes))
        loyalty = np.sqrt(votes / clusters.sizes, dtype=np.float32)
        apart = _HABIT_APART + _HABIT_GROWTH * np.log(votes[pairs.guest] / _SETTLED + 1e-9).clip(0)
        habit = np.where(former[pairs.host] == former[pairs.guest], _HABIT_TOGETHER, -apart)
        scores = join_scores(shipped_weights(), clusters, pairs)
        scores += habit * loyalty[pairs.host] * loyalty[pairs.guest]
        scores -= newcomer_odds(clusters.of_point, times, pairs.host, pairs.guest)
        scores[np.isin(pairs.host, np.flatnonzero(reviewed))] += _REVIEWED_BONUS
        return scores

    clusters, best = agglomerate(graph, judge)
    leftover = clusters.sizes < _LEFTOVER_SIZE * np.exp(clusters.usual_log_size())
    kept = ~(leftover & (best > _LEFTOVER_SCORE))[clusters.of_point]
    return dissolve_small(np.where(kept, clusters.of_point, -1), graph.anchored, smallest)


def polish(
    graph: Graph, projected: np.ndarray, clusters: np.ndarray, tail_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Choose for each point the cluster that its mean and the neighbours' votes speak for.

    Return the choices, those of anchors too, and each point's cosine to the rest of its choice.
    """
    moved, _ = _choose(graph, projected, clusters, tail_weight)
    held = (graph.anchors >= 0) | (clusters < 0)
    return _choose(graph, projected, np.where(held, clusters, moved), tail_weight)


def _choose(
    graph: Graph, projected: np.ndarray, clusters: np.ndarray, tail_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    count, inside = int(clusters.max()) + 1, np.flatnonzero(clusters >= 0)
    moved, fits = clusters.copy(), np.zeros(len(clusters), np.float32)
    if not count:
        return moved, fits
    worth = np.full(len(inside), _VOTE_WORTH, np.float32)
    votes = graph.votes() @ csr_array((worth, (inside, clusters[inside])), (len(clusters), count))
    # Votes and sharper means both favour large clusters, so those under the usual size get relief.
    sizes = group_sizes(clusters, count)
    shortfall = np.log(np.median(sizes[: max(graph.anchored, 1)]) / sizes.clip(5)).clip(0, 3)
    relief = (_TAIL_WORTH * tail_weight * shortfall).astype(np.float32)
    sums = group_sums(projected, clusters, count)
    for rows, cosines in cosines_to_groups(projected, clusters, sums):
        moved[rows] = (cosines + votes[rows].toarray() + relief).argmax(axis=1)
        fits[rows] = cosines[np.arange(len(cosines)), moved[rows]]
    return moved, fits


def relative_fits(fits: np.ndarray, clusters: np.ndarray, usual: float) -> np.ndarray:
    """Measure the fits in a loose cluster by its own members, unless it hardly hangs together."""
    medians = group_medians(fits, clusters)
    looseness = np.where(medians > usual / 2, (1 - medians) / (1 - usual + 1e-6), 1)
    return 1 - (1 - fits) / looseness.clip(1)


def isolated(graph: Graph, clusters: np.ndarray, company: int) -> np.ndarray:
    """Mark the points whose `company` nearest neighbours are not as near as is usual."""
    reach = 1 - graph.cosines[:, :company][:, -1]
    usual = np.median(reach[graph.anchors >= 0]) if graph.anchored else np.inf
    return reach > _ISOLATION * np.minimum(group_medians(reach, clusters), usual)


def dissolve_small(clusters: np.ndarray, anchored: int, smallest: int) -> np.ndarray:
    """Drop the clusters without anchors that have under `smallest` points, and close the gaps."""
    sizes = group_sizes(clusters, anchored)
    kept = (sizes >= smallest) | (np.arange(len(sizes)) < anchored)
    return np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[clusters]
