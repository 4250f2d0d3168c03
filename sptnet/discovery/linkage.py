"""Agglomerative clustering that needs no count of classes: it stops when no pair scores above 0."""

from collections.abc import Callable

import numpy as np

from sptnet.discovery.clusters import Clusters
from sptnet.discovery.graph import Graph
from sptnet.discovery.pair_features import PairFeatures, Pairs
from sptnet.discovery.vectors import rank_in_group

type PairScores = Callable[[Clusters, Pairs], np.ndarray]

# Sure pairs merge in the first rounds, so that doubtful ones are scored on larger clusters.
_THRESHOLDS = (2.0, 1.5, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25)
_MOST_ROUNDS = 60


def agglomerate(graph: Graph, score: PairScores) -> tuple[Clusters, Pairs]:
    """Return the final clusters, and the best host that each guest did not join."""
    clusters = Clusters.start(graph)
    describe = PairFeatures(clusters)
    for step in range(_MOST_ROUNDS + 1):
        pairs = describe(clusters)
        scores = score(clusters, pairs)
        if step == _MOST_ROUNDS or not (scores > 0).any():
            break
        threshold = _THRESHOLDS[step] if step < len(_THRESHOLDS) else 0
        passing = scores > min(threshold, scores.max() / 2)
        moves = _moves(clusters, pairs.host[passing], pairs.guest[passing], scores[passing])
        clusters = clusters.merged(moves)
    return clusters, pairs.take(rank_in_group(pairs.guest, -scores) == 0)


def _moves(
    clusters: Clusters, host: np.ndarray, guest: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Let a guest join its best host, if the host prefers it too or will hardly change by it."""
    sizes, staying = clusters.sizes, np.arange(len(clusters.sizes))
    ranks = np.empty(len(scores), np.int64)
    ranks[np.argsort(scores, kind="stable")] = np.arange(len(scores))
    best = np.full(len(sizes), -1)
    np.maximum.at(best, host, ranks)
    np.maximum.at(best, guest, ranks)
    steady = (
        (host < clusters.graph.anchored) | (sizes[host] >= 4 * sizes[guest]) | (sizes[guest] == 1)
    )
    moving = (best[guest] == ranks) & ((best[host] == ranks) | steady)
    into = staying.copy()
    into[guest[moving]] = host[moving]
    # A guest whose host moves waits for the next round.
    into = np.where(into[into] == into, into, staying)
    return (np.cumsum(into == staying) - 1)[into]
