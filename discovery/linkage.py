"""Agglomerative clustering that needs no count of classes: it stops when no pair looks like one."""

from collections.abc import Callable

import numpy as np

from sptnet.discovery.evidence import Clusters

Judge = Callable[[Clusters, np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From clusters, hosts, guests and evidence to the log-odds that each pair is one class."""

# Sure pairs join first, so that doubtful ones are judged on larger clusters.
_BARS = (2.0, 1.5, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25, 0.25)
_MOST_ROUNDS = 60


def agglomerate(clusters: Clusters, judge: Judge) -> np.ndarray:
    """Return each point's cluster. The anchored clusters keep their numbers."""
    for step in range(_MOST_ROUNDS):
        host, guest, evidence = clusters.evidence()
        odds = judge(clusters, host, guest, evidence)
        if not (odds > 0).any():
            break
        bar = _BARS[step] if step < len(_BARS) else 0.0
        passing = odds > min(bar, odds.max() / 2)
        clusters = clusters.joined(_moves(clusters, host[passing], guest[passing], odds[passing]))
    return clusters.of_point


def _moves(clusters: Clusters, host: np.ndarray, guest: np.ndarray, odds: np.ndarray) -> np.ndarray:
    """Let a guest join its best host, if the host prefers it too or will hardly change by it."""
    sizes = clusters.sizes
    ranks = np.argsort(np.argsort(odds, kind="stable"))
    best = np.full(len(sizes), -1)
    np.maximum.at(best, host, ranks)
    np.maximum.at(best, guest, ranks)
    steady = (host < clusters.anchored) | (sizes[host] >= 4 * sizes[guest]) | (sizes[guest] == 1)
    moving = (best[guest] == ranks) & ((best[host] == ranks) | steady)
    into = np.arange(len(sizes))
    into[guest[moving]] = host[moving]
    # A guest whose host moves waits for the next round.
    into = np.where(into[into] == into, into, np.arange(len(sizes)))
    return (np.cumsum(into == np.arange(len(sizes))) - 1)[into]
