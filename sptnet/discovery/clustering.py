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
from sptnet.discovery.vectors import dots, unit

_HABIT_TOGETHER = 0.1
_HABIT_APART = 0.7
# The more of the stream a class has held, the more it takes to merge it away.
_SETTLED, _HABIT_GROWTH = 10, 0.6
# Naming a class pins only its most typical images, so its fringe is short of anchors.
_REVIEWED_BONUS = 1.0
# A cluster far under the usual size that almost joined another is a leftover, not a rare class.
_LEFTOVER_SIZE = 0.3
_LEFTOVER_SCORE = -2.0
_ISOLATION = 1.2
# A hub has many votes. Taking them all away would turn it against its own class.
_SHARED, _MOST_SHARED = 0.4, 0.6
_VOTE_WORTH = 0.3
_TAIL_WORTH = 0.05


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
        lasting = np.minimum(votes, np.bincount(clusters.of_point, keys > 0))
        apart = _HABIT_APART + _HABIT_GROWTH * np.log(
            lasting[pairs.guest].clip(_SETTLED) / _SETTLED
        )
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
    if clusters.max() < 0:
        return clusters, np.zeros(len(clusters), np.float32)
    votes = graph.votes()
    # What a point shares with its neighbours speaks through their votes, and must not count twice.
    shares = np.minimum(_SHARED, _MOST_SHARED / votes.sum(axis=1), dtype=np.float32)
    own = unit(projected - shares[:, None] * (votes @ projected))
    held = (graph.anchors >= 0) | (clusters < 0)
    clusters = np.where(held, clusters, _choose(own, votes, clusters, graph.anchored, tail_weight))
    choices = _choose(own, votes, clusters, graph.anchored, tail_weight)
    others = group_sums(projected, clusters, int(clusters.max()) + 1)[choices]
    others[choices == clusters] -= projected[choices == clusters]
    return choices, dots(projected, unit(others))


def _choose(
    points: np.ndarray, votes: csr_array, clusters: np.ndarray, anchored: int, tail_weight: float
) -> np.ndarray:
    count, inside = int(clusters.max()) + 1, np.flatnonzero(clusters >= 0)
    worth = np.full(len(inside), _VOTE_WORTH, np.float32)
    votes = votes @ csr_array((worth, (inside, clusters[inside])), (len(clusters), count))
    # Votes and sharper means both favour large clusters, so those under the usual size get relief.
    sizes = group_sizes(clusters, count)
    shortfall = np.log(np.median(sizes[: max(anchored, 1)]) / sizes.clip(5)).clip(0, 3)
    relief = (_TAIL_WORTH * tail_weight * shortfall).astype(np.float32)
    tables = cosines_to_groups(points, clusters, group_sums(points, clusters, count))
    return np.concatenate(
        [(cosines + votes[rows].toarray() + relief).argmax(axis=1) for rows, cosines in tables]
    )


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
