"""Clusters on a neighbour graph, and the evidence on whether two of them are one class.

All evidence is a ratio or a count, so it means the same for any backbone and data set.
"""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.graph import Graph
from sptnet.discovery.groups import group_sums, majority
from sptnet.discovery.vectors import dots

# What a cluster sums over its points.
_SIZE, _ANCHORS, _ANCHOR_LINKS, _REMOTENESS, _INNER_LINKS, _CUES = range(6)
# A pair is judged only if its links come to this share of the guest's strongest pair's.
_WORTH_JUDGING = 0.2
_TINY = 1e-4
CIRCUMSTANCES = 8
"""The last columns of the evidence describe the whole graph."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """A host is an anchored cluster, or else the larger of the two. Anchored ones are no guests."""

    host: np.ndarray
    guest: np.ndarray
    evidence: np.ndarray


@dataclass(frozen=True, eq=False)
class Clusters:
    """The first `anchored` clusters hold the graph's anchor groups."""

    graph: Graph
    anchored: int
    of_point: np.ndarray
    sums: np.ndarray
    totals: np.ndarray
    ends: np.ndarray
    """Two rows: the lower and the higher number of each pair of linked clusters."""
    links: np.ndarray
    """Three rows: each pair's votes upwards, its votes downwards, and votes times distance."""

    @classmethod
    def start(cls, graph: Graph) -> Clusters:
        """Put each anchor group together, and leave the other points alone."""
        count, reach = graph.neighbours.shape
        shares, distances, held = graph.shares, (1 - graph.cosines).clip(_TINY), graph.anchors >= 0
        ones, anchor_links = np.ones(count, np.float32), held[graph.neighbours] @ shares
        totals = np.column_stack(
            [ones, held, anchor_links, distances @ shares, 0 * ones, graph.cues]
        )
        ends = np.stack([np.repeat(np.arange(count), reach), graph.neighbours.ravel()])
        votes = np.tile(shares, count)
        links = np.stack([votes, 0 * votes, votes * distances.ravel()])
        single = cls(graph, graph.anchored, np.arange(count), graph.points, totals, ends, links)
        return single.joined(np.where(held, graph.anchors, graph.anchored + np.cumsum(~held) - 1))

    @property
    def sizes(self) -> np.ndarray:
        return self.totals[:, _SIZE]

    def joined(self, into: np.ndarray) -> Clusters:
        """Move each cluster into the one that `into` numbers."""
        count = int(into.max()) + 1
        first, second = into[self.ends]
        up, down, length = self.links
        totals = group_sums(self.totals, into, count)
        inner, turned = first == second, first > second
        totals[:, _INNER_LINKS] += np.bincount(first[inner], (up + down)[inner], count)
        keys = np.minimum(first, second) * count + np.maximum(first, second)
        keys, pair = np.unique(keys[~inner], return_inverse=True)
        columns = np.where(turned, down, up), np.where(turned, up, down), length
        return Clusters(
            self.graph,
            self.anchored,
            into[self.of_point],
            group_sums(self.sums, into, count),
            totals,
            np.stack(np.divmod(keys, count)),
            np.array([np.bincount(pair, c[~inner], len(keys)) for c in columns], np.float32),
        )

    def pairs(self) -> Pairs:
        """Return the pairs that might join, with a row of evidence for each."""
        sizes, (low, high), (up, down, length) = self.sizes, self.ends, self.links
        turned = (low >= self.anchored) & (sizes[high] > sizes[low])
        host, guest = np.where(turned, self.ends[::-1], self.ends)
        votes = up + down
        strongest = np.zeros(len(sizes), np.float32)
        np.maximum.at(strongest, low, votes)
        np.maximum.at(strongest, high, votes)
        kept = np.flatnonzero(
            (high >= self.anchored) & (votes >= _WORTH_JUDGING * strongest[guest])
        )
        host, guest, votes = host[kept], guest[kept], votes[kept]
        given = np.where(turned, up, down)[kept]

        means, per_point = self.sums / sizes[:, None], self.totals / sizes[:, None]
        squares, products = dots(means, means), dots(means[host], means[guest])
        scatter, remoteness = (sizes * (1 - squares)).clip(0), per_point[:, _REMOTENESS]
        fixed = slice(self.anchored)
        near = np.average(remoteness, weights=sizes)
        spread = (scatter[fixed].sum() + 4 * near) / ((sizes[fixed] - 1).sum() + 4)
        cosines = products / np.sqrt(squares[host] * squares[guest] + 1e-12)
        angles = np.log((1 - cosines).clip(0) / spread + 0.01)
        leaning, agreeing = majority(self.of_point, self.graph.nearest_anchor, len(sizes))
        leaning[fixed] = np.arange(self.anchored)
        each = np.array(
            [
                np.log(sizes),
                per_point[:, _INNER_LINKS],
                np.sqrt(per_point[:, _ANCHOR_LINKS]),
                np.log(remoteness / near),
                np.log((scatter / spread + 1) / sizes),
                agreeing / sizes,
                *per_point[:, _CUES:].T,
            ],
            np.float32,
        )
        columns = [
            host < self.anchored,
            np.sqrt(per_point[host, _ANCHORS]),
            leaning[host] == leaning[guest],
            np.log(given / sizes[guest] + 0.003),
            np.log((votes - given).clip(0) / sizes[guest] + 0.003),
            np.log(votes / strongest[guest]),
            np.log(length[kept] / votes / remoteness[guest]),
            np.log((squares[host] + squares[guest] - 2 * products).clip(0) / spread + 0.01),
            angles,
            *_rivals(host, guest, angles, host < self.anchored, len(sizes)),
            *each.take(host, axis=1),
            *each.take(guest, axis=1),
            *self._circumstances(spread, near),
        ]
        evidence = np.empty((len(columns), len(kept)), np.float32)
        for row, column in zip(evidence, columns, strict=True):
            row[:] = column
        return Pairs(host, guest, evidence.T)

    def usual_log_size(self) -> float:
        """Return the mean log size of the cluster that a point far from the anchors is in."""
        mass = self._unfamiliar_mass()
        return float((mass * np.log(self.sizes[self.anchored :])).sum() / (mass.sum() + 1))

    def _labelled_share(self) -> float:
        fixed = self.totals[: self.anchored].sum(axis=0)
        return float(fixed[_ANCHOR_LINKS] / max(fixed[_SIZE], 1))

    def _unfamiliar_mass(self) -> np.ndarray:
        """Count each free cluster's points, less as many as its links to anchors account for."""
        free = self.totals[self.anchored :]
        return (free[:, _SIZE] - free[:, _ANCHOR_LINKS] / (self._labelled_share() + _TINY)).clip(0)

    def _circumstances(self, spread: float, near: float) -> list[float]:
        """Describe the whole: how much is labelled, and how large and tight the classes are."""
        sizes = self.sizes[: max(self.anchored, 1)]
        return [
            np.sqrt(self._labelled_share()),
            np.log(self.graph.starved + 0.01),
            np.log(sizes).mean(),
            np.log(sizes).std(),
            np.log(self._unfamiliar_mass().sum() / sizes.sum() + 0.02),
            self.usual_log_size(),
            np.log(spread + 0.02),
            np.log(near / spread + 0.02),
        ]


def _rivals(
    host: np.ndarray, guest: np.ndarray, angles: np.ndarray, anchored: np.ndarray, count: int
) -> np.ndarray:
    """Compare each pair's angle with its ends' angles to their nearest other, and anchored, one."""
    ends, twice = np.concatenate([host, guest]), np.tile(angles, 2)
    nearest, second, fixed = np.full((3, count), np.inf, np.float32)
    np.minimum.at(nearest, ends, twice)
    is_nearest = twice == nearest[ends]
    np.minimum.at(second, ends[~is_nearest], twice[~is_nearest])
    np.minimum.at(fixed, guest[anchored], angles[anchored])
    other = np.where(is_nearest, second[ends], nearest[ends])
    return (np.stack([other, fixed[ends]]) - twice).clip(-1.5, 1.5).reshape(4, len(angles))
