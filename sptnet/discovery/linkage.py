"""Agglomerative clustering that needs no count of classes: it stops when no pair looks like one."""

from collections.abc import Callable

import numpy as np

from sptnet.discovery.evidence import Clusters, Pairs
from sptnet.discovery.graph import Graph

Judge = Callable[[Clusters, Pairs], np.ndarray]
"""Gives each pair a score, above 0 if it should join."""

# Sure pairs join first, so that doubtful ones are judged on larger clusters.
_BARS = (2.0, 1.5, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25)
_MOST_ROUNDS = 60


def agglomerate(graph: Graph, judge: Judge) -> tuple[Clusters, np.ndarray]:
    """Return the clusters, and for each the score of the best host that it did not join."""
    clusters = Clusters.start(graph)
    for step in range(_MOST_ROUNDS + 1):
        pairs = clusters.pairs()
        scores = judge(clusters, pairs)
        if step == _MOST_ROUNDS or not (scores > 0).any():
            break
        passing = scores > min(_BARS[step] if step < len(_BARS) else 0, scores.max() / 2)
        moves = _moves(clusters, pairs.host[passing], pairs.guest[passing], scores[passing])
        clusters = clusters.joined(moves)
    best = np.full(len(clusters.sizes), -np.inf, scores.dtype)
    np.maximum.at(best, pairs.guest, scores)
    return clusters, best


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
    steady = (host < clusters.anchored) | (sizes[host] >= 4 * sizes[guest]) | (sizes[guest] == 1)
    moving = (best[guest] == ranks) & ((best[host] == ranks) | steady)
    into = staying.copy()
    into[guest[moving]] = host[moving]
    # A guest whose host moves waits for the next round.
    into = np.where(into[into] == into, into, staying)
    return (np.cumsum(into == staying) - 1)[into]
