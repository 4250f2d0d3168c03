"""Clusters on a neighbour graph, and the evidence on whether two of them are one class.

All evidence is a ratio or a count, so it means the same for any backbone and data set.
"""

from dataclasses import dataclass, replace

import numpy as np

from sptnet.discovery.groups import group_sums
from sptnet.discovery.vectors import dots

# What a cluster sums over its points.
_SIZE, _ANCHORS, _ANCHOR_LINKS, _REMOTENESS, _INNER_LINKS = range(5)
# A pair is judged only if its links come to this share of the smaller cluster's strongest pair.
_WORTH_JUDGING = 0.2
_TINY = 1e-4


def link_weights(count: int) -> np.ndarray:
    """Share a point's one vote among its neighbours, nearest first."""
    weights = 1 / (np.arange(count, dtype=np.float32) + 3)
    return weights / weights.sum()


@dataclass(frozen=True, eq=False)
class Clusters:
    """The first `anchored` clusters hold the points whose class is given."""

    anchored: int
    of_point: np.ndarray
    sums: np.ndarray
    totals: np.ndarray
    pairs: np.ndarray
    """Two rows: the lower and the higher number of each pair of linked clusters."""
    links: np.ndarray
    """For each pair: the votes upwards, the votes downwards, and votes times distance."""

    @classmethod
    def start(
        cls, points: np.ndarray, neighbours: np.ndarray, cosines: np.ndarray, anchors: np.ndarray
    ) -> "Clusters":
        """Put the points of each anchor (numbered from 0) together, and leave the others alone."""
        count, reach = neighbours.shape
        weights, distances, held = link_weights(reach), (1 - cosines).clip(_TINY), anchors >= 0
        ones = np.ones(count, np.float32)
        totals = np.column_stack(
            [ones, held, held[neighbours] @ weights, distances @ weights, 0 * ones]
        )
        pairs = np.stack([np.repeat(np.arange(count), reach), neighbours.ravel()])
        votes = np.tile(weights, count)
        links = np.stack([votes, 0 * votes, votes * distances.ravel()])
        anchored = int(anchors.max(initial=-1)) + 1
        single = cls(anchored, np.arange(count), points, totals, pairs, links)
        return single.joined(np.where(held, anchors, anchored + np.cumsum(~held) - 1))

    @property
    def sizes(self) -> np.ndarray:
        return self.totals[:, _SIZE]

    def joined(self, into: np.ndarray) -> "Clusters":
        """Move each cluster into the one that `into` numbers."""
        count = int(into.max()) + 1
        first, second = into[self.pairs]
        up, down, length = self.links
        totals = group_sums(self.totals, into, count)
        inner = first == second
        totals[:, _INNER_LINKS] += np.bincount(first[inner], (up + down)[inner], count)
        turned = first > second
        keys = np.minimum(first, second) * count + np.maximum(first, second)
        keys, pair = np.unique(keys[~inner], return_inverse=True)
        columns = np.where(turned, down, up), np.where(turned, up, down), length
        return replace(
            self,
            of_point=into[self.of_point],
            sums=group_sums(self.sums, into, count),
            totals=totals,
            pairs=np.stack(np.divmod(keys, count)),
            links=np.array([np.bincount(pair, c[~inner], len(keys)) for c in columns], np.float32),
        )

    def evidence(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return hosts, the guests that might join them, and a row of evidence for each pair.

        The host is the anchored cluster or else the larger one. Anchored clusters are no guests.
        """
        sizes = self.sizes
        (low, high), (up, down, length) = self.pairs, self.links
        turned = (low >= self.anchored) & (sizes[high] > sizes[low])
        host, guest = np.where(turned, self.pairs[::-1], self.pairs)
        votes = up + down
        strongest = np.zeros(len(sizes), np.float32)
        np.maximum.at(strongest, low, votes)
        np.maximum.at(strongest, high, votes)
        kept = np.flatnonzero(
            (high >= self.anchored) & (votes >= _WORTH_JUDGING * strongest[guest])
        )
        host, guest, votes = host[kept], guest[kept], votes[kept]
        given = np.where(turned, up, down)[kept]

        means = self.sums / sizes[:, None]
        squares = dots(means, means)
        products = dots(means[host], means[guest])
        scatter = (sizes * (1 - squares)).clip(0)
        fixed = slice(self.anchored)
        remoteness = self.totals[:, _REMOTENESS] / sizes
        near = np.average(remoteness, weights=sizes)
        spread = (scatter[fixed].sum() + 4 * near) / ((sizes[fixed] - 1).sum() + 4)
        gaps = np.log((squares[host] + squares[guest] - 2 * products).clip(0) / spread + 0.01)
        angles = np.log(
            (1 - products / np.sqrt(squares[host] * squares[guest] + 1e-12)).clip(0) / spread + 0.01
        )
        each = np.column_stack(
            [
                np.log(sizes),
                self.totals[:, _INNER_LINKS] / sizes,
                np.sqrt(self.totals[:, _ANCHOR_LINKS] / sizes),
                np.log(remoteness / near),
                np.log((scatter / spread + 1) / sizes),
            ]
        )
        overall = self._circumstances(spread, near)
        table = np.column_stack(
            [
                host < self.anchored,
                np.sqrt(self.totals[host, _ANCHORS] / sizes[host]),
                np.log(given / sizes[guest] + 0.003),
                np.log((votes - given).clip(0) / sizes[guest] + 0.003),
                np.log(votes / strongest[guest]),
                np.log(length[kept] / votes / remoteness[guest]),
                gaps,
                angles,
                *_rivals(host, guest, angles, host < self.anchored, len(sizes)),
                each[host],
                each[guest],
                np.broadcast_to(overall, (len(kept), len(overall))),
            ]
        )
        return host, guest, table.astype(np.float32, copy=False)

    def _circumstances(self, spread: float, near: float) -> np.ndarray:
        """Describe the whole: how large and tight the classes are, and how much is labelled."""
        fixed, free = self.totals[: self.anchored], self.totals[self.anchored :]
        labelled_share = fixed[:, _ANCHOR_LINKS].sum() / fixed[:, _SIZE].sum()
        unfamiliar = free[:, _SIZE] * (
            1 - free[:, _ANCHOR_LINKS] / free[:, _SIZE] / (labelled_share + _TINY)
        ).clip(0)
        return np.array(
            [
                np.sqrt(labelled_share),
                np.log(fixed[:, _SIZE]).mean(),
                np.log(fixed[:, _SIZE]).std(),
                np.log(unfamiliar.sum() / fixed[:, _SIZE].sum() + 0.02),
                (unfamiliar * np.log(free[:, _SIZE])).sum() / (unfamiliar.sum() + 1),
                np.log(spread + 0.02),
                np.log(near / spread + 0.02),
            ],
            np.float32,
        )


def _rivals(
    host: np.ndarray, guest: np.ndarray, angles: np.ndarray, anchored: np.ndarray, count: int
) -> list[np.ndarray]:
    """Compare each pair's angle with its ends' angles to their nearest other, and anchored, one."""
    ends, twice = np.concatenate([host, guest]), np.tile(angles, 2)
    nearest, second, fixed = np.full((3, count), np.inf, np.float32)
    np.minimum.at(nearest, ends, twice)
    is_nearest = twice == nearest[ends]
    np.minimum.at(second, ends[~is_nearest], twice[~is_nearest])
    np.minimum.at(fixed, guest[anchored], angles[anchored])
    other = np.where(is_nearest, second[ends], nearest[ends])
    return [
        *(other - twice).clip(-1.5, 1.5).reshape(2, -1),
        *(fixed[ends] - twice).clip(-1.5, 1.5).reshape(2, -1),
    ]
