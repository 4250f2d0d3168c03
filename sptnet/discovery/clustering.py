"""Sorting the points of a graph into its anchor groups, new clusters and outliers."""

import numpy as np
from scipy.sparse import csr_array

from sptnet.discovery.clusters import Clusters
from sptnet.discovery.graph import Graph
from sptnet.discovery.groups import (
    cosines_to_groups,
    group_medians,
    group_sizes,
    group_sums,
    majority,
)
from sptnet.discovery.linkage import agglomerate
from sptnet.discovery.merge_scorer import shipped_scorer
from sptnet.discovery.pair_features import Pairs
from sptnet.discovery.thresholds import class_threshold, merge_threshold
from sptnet.discovery.vectors import dots, unit

# Hysteresis, in log-odds. Pieces of one former class merge a little more readily. Two former
# classes merge less readily, the more so the more images confirm them, beyond the first few.
_TOGETHER, _SEPARATE, _SEPARATE_GROWTH, _FIRST_FEW = 0.1, 0.3, 0.3, 10
# A class that is already founded is dissolved less readily.
_FOUNDED = 0.5
# A point is isolated if its neighbours are this many times as far as is usual.
_ISOLATION = 1.2
# The share of its neighbours' weighted sum that is subtracted from a point, and a bound on the
# total, without which a point with many edges would be turned away from its own class.
_SHARED, _MOST_SHARED = 0.4, 0.6
# In cosines: the worth of all of a point's edges, and of a class's log size at `tail_weight` 1.
_EDGE_WORTH, _TAIL_WORTH = 0.3, 0.05


def link(graph: Graph, before: np.ndarray, smallest: int) -> np.ndarray:
    """Return each point's cluster, or -1. Anchor groups keep their numbers.

    `before` is the class that the last re-discovery gave each point, or -1.
    """

    def score(clusters: Clusters, pairs: Pairs) -> np.ndarray:
        former, votes = majority(clusters.of_point, before, len(clusters.sizes))
        purity = np.sqrt(votes / clusters.sizes, dtype=np.float32)
        confirmed = np.minimum(votes, clusters.sums["timed"]).clip(_FIRST_FEW) / _FIRST_FEW
        apart = _SEPARATE + _SEPARATE_GROWTH * np.log(confirmed)
        same = former[pairs.host] == former[pairs.guest]
        hysteresis = np.where(same, _TOGETHER, -apart[pairs.guest])
        odds = shipped_scorer("merge")(pairs) - merge_threshold(pairs)
        return odds + hysteresis * purity[pairs.host] * purity[pairs.guest]

    clusters, pairs = agglomerate(graph, score)
    former, votes = majority(clusters.of_point, before, len(clusters.sizes))
    founded = (2 * votes > group_sizes(before, 1)[former]) * votes / clusters.sizes
    hysteresis = founded * _FOUNDED
    odds = shipped_scorer("class")(pairs) - class_threshold(pairs)
    leftovers = pairs.guest[odds + hysteresis[pairs.guest] < 0]
    kept = np.where(np.isin(clusters.of_point, leftovers), -1, clusters.of_point)
    return dissolve_small(kept, graph.anchored, smallest)


def polish(
    graph: Graph, projected: np.ndarray, clusters: np.ndarray, tail_weight: float
) -> tuple[np.ndarray, np.ndarray]:
    """Reassign each point by its cosine to the clusters' means plus its edges into them.

    Return the choices, those of anchors too, and each point's cosine to the rest of its choice.
    """
    if clusters.max() < 0:
        return clusters, np.zeros(len(clusters), np.float32)
    edges = graph.adjacency()
    # What a point shares with its neighbours counts through the edges, and must not count twice.
    shares = np.minimum(_SHARED, _MOST_SHARED / edges.sum(axis=1), dtype=np.float32)
    own = unit(projected - shares[:, None] * (edges @ projected))
    held = (graph.anchors >= 0) | (clusters < 0)
    clusters = np.where(held, clusters, _choose(own, edges, clusters, graph.anchored, tail_weight))
    choices = _choose(own, edges, clusters, graph.anchored, tail_weight)
    others = group_sums(projected, clusters, int(clusters.max()) + 1)[choices]
    others[choices == clusters] -= projected[choices == clusters]
    return choices, dots(projected, unit(others))


def _choose(
    points: np.ndarray, edges: csr_array, clusters: np.ndarray, anchored: int, tail_weight: float
) -> np.ndarray:
    count, inside = int(clusters.max()) + 1, np.flatnonzero(clusters >= 0)
    worth = np.full(len(inside), _EDGE_WORTH, np.float32)
    votes = edges @ csr_array((worth, (inside, clusters[inside])), (len(clusters), count))
    # Edges and less noisy means both favour large clusters, so small ones get relief.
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
