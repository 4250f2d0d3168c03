"""The features from which the merge scorer tells whether two clusters are one class.

Each is a ratio, a share or a count, so that it means the same for any backbone and data set. The
small terms added under logarithms and to divisors only keep empty cases finite.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from sptnet.discovery.clusters import Clusters
from sptnet.discovery.groups import majority
from sptnet.discovery.neighbours import nearest_neighbours
from sptnet.discovery.vectors import dots, evenly, unit

# For speed, a pair is scored only if its edges weigh this share of the guest's strongest link.
_WEAKEST_LINK = 0.2
_UNIFORM_VARIANCE = 1 / 12
_SEPARATION_CLASSES = 2000

type Features = dict[str, np.ndarray | float]


@dataclass(frozen=True, eq=False)
class Pairs:
    """The host is the anchored cluster, or else the larger one. Two anchored ones are no pair."""

    host: np.ndarray
    guest: np.ndarray
    names: tuple[str, ...]
    features: np.ndarray
    """(pairs, len(names))"""

    def __getitem__(self, name: str) -> np.ndarray:
        return self.features[:, self.names.index(name)]

    def take(self, rows: np.ndarray) -> Pairs:
        return Pairs(self.host[rows], self.guest[rows], self.names, self.features[rows])


class PairFeatures:
    """Describes the linked pairs of any partition of one graph."""

    def __init__(self, start: Clusters) -> None:
        self._anchored = anchored = start.graph.anchored
        self._constants = _anchor_mixing(start)
        self._separations = {
            space: _separation(start.sums[space][:anchored]) for space in ("point", "plain")
        }

    def __call__(self, clusters: Clusters) -> Pairs:
        sizes, (low, high), (up, down, length) = clusters.sizes, clusters.ends, clusters.links
        turned = (low >= self._anchored) & (sizes[high] > sizes[low])
        host, guest = np.where(turned, clusters.ends[::-1], clusters.ends)
        weight, strongest = up + down, np.zeros(len(sizes), np.float32)
        np.maximum.at(strongest, low, weight)
        np.maximum.at(strongest, high, weight)
        kept = (high >= self._anchored) & (weight >= _WEAKEST_LINK * strongest[guest])
        host, guest, weight = host[kept], guest[kept], weight[kept]
        outgoing = np.where(turned, up, down)[kept]

        leaning, agreeing = majority(clusters.of_point, clusters.graph.nearest_anchor, len(sizes))
        leaning[: self._anchored] = np.arange(self._anchored)
        reach = clusters.mean("neighbour_distance")
        usual_reach = np.average(reach, weights=sizes)
        own: dict[str, np.ndarray] = {
            "size": np.log(sizes),
            "inner_weight": clusters.mean("inner_weight"),
            "anchor_weight": np.sqrt(clusters.mean("anchor_weight")),
            "neighbour_distance": np.log(reach / usual_reach),
            "nearest_anchor_agreement": agreeing / sizes,
            **{name: clusters.mean(name) for name in _AVERAGED},
        }
        features: Features = {
            "anchored": host < self._anchored,
            "anchor_share": np.sqrt(clusters.mean("anchors")[host]),
            "same_nearest_anchor": leaning[host] == leaning[guest],
            "weight_out": np.log(outgoing / sizes[guest] + 0.003),
            "weight_in": np.log((weight - outgoing).clip(0) / sizes[guest] + 0.003),
            "weight_of_strongest": np.log(weight / strongest[guest]),
            "edge_length": np.log(length[kept] / weight / reach[guest]),
            **_ends(own, host, guest),
            **self._geometry(clusters, "point", host, guest, usual_reach),
            **self._geometry(clusters, "plain", host, guest, usual_reach),
            **_arrival(clusters, host, guest),
            **_cameras(clusters, host, guest),
            **self._constants,
            **self._sizes(clusters),
            "graph.neighbour_distance": np.log(usual_reach + 0.01),
        }
        table = np.empty((len(features), len(host)), np.float32)
        for row, column in zip(table, features.values(), strict=True):
            row[:] = column
        return Pairs(host, guest, tuple(features), table.T)

    def _geometry(
        self, clusters: Clusters, space: str, host: np.ndarray, guest: np.ndarray, reach: float
    ) -> Features:
        """Compare the means' distance with the scatter within classes, and that between them."""
        sizes, means, count = clusters.sizes, clusters.mean(space), len(clusters.sizes)
        squares, products = dots(means, means), dots(means[host], means[guest])
        total = clusters.sums["plain_square"] if space == "plain" else sizes
        scatter = (total - sizes * squares).clip(0)
        # Anchored clusters show the variance within a class, and without them all clusters do.
        known = slice(self._anchored or count)
        variance = (scatter[known].sum() + 4 * reach) / ((sizes[known] - 1).sum() + 4)
        distances = (squares[host] + squares[guest] - 2 * products).clip(0)
        angles = (1 - products / np.sqrt(squares[host] * squares[guest] + 1e-12)).clip(0)
        log_angles = np.log(angles / variance + 0.01)
        chance = (scatter[host] + scatter[guest] + variance) / (sizes[host] + sizes[guest] - 1)
        nearest, low = self._separations[space]
        has_scale = self._anchored > 1
        features = {
            "distance": np.log(distances / variance + 0.01),
            "distance_of_own": np.log(distances / chance + 0.01),
            "angle": log_angles,
            "angle_of_separation": has_scale * np.log(angles / nearest + 0.01),
            "angle_of_least_separation": has_scale * np.log(angles / low + 0.01),
            **_rivals(host, guest, log_angles, host < self._anchored, count),
            **_ends({"variance": np.log((scatter / variance + 1) / sizes)}, host, guest),
        }
        return {f"{space}.{name}": column for name, column in features.items()} | {
            f"graph.{space}.variance": np.log(variance + 0.01),
            f"graph.{space}.separation": has_scale * np.log(nearest / variance),
        }

    def _sizes(self, clusters: Clusters) -> Features:
        """Say how large the known classes are, and the clusters that few anchors are near."""
        fixed, free = slice(self._anchored), slice(self._anchored, None)
        sizes, anchor_weight = clusters.sizes, clusters.sums["anchor_weight"]
        share = anchor_weight[fixed].sum() / max(sizes[fixed].sum(), 1)
        unfamiliar = (sizes[free] - anchor_weight[free] / (share + 1e-4)).clip(0)
        known = np.log(sizes[fixed]) if self._anchored else np.zeros(1)
        logs, total = np.log(sizes[free]), unfamiliar.sum() + 1
        return {
            "graph.anchor_weight": np.sqrt(share),
            "graph.known_size": known.mean(),
            "graph.known_size_deviation": known.std(),
            "graph.unfamiliar_share": np.log(total / sizes.sum() + 0.02),
            "graph.unfamiliar_size": unfamiliar @ logs / total,
            "graph.distance_growth": clusters.sums["distance_growth"].sum() / sizes.sum(),
        }


_AVERAGED = ("anchor_distance", "anchor_margin", "anchors_two_hops", "distance_growth", "mutual")


def _ends(columns: dict[str, np.ndarray], host: np.ndarray, guest: np.ndarray) -> Features:
    ends = {"host": host, "guest": guest}
    return {f"{end}.{name}": c[rows] for end, rows in ends.items() for name, c in columns.items()}


def _separation(sums: np.ndarray) -> np.ndarray:
    """Return the median and first decile of the known classes' cosine distance to their nearest."""
    if len(sums) < 2:
        return np.ones(2)
    cosines = nearest_neighbours(unit(evenly(sums, _SEPARATION_CLASSES)), 1)[1]
    return np.quantile(1 - cosines, [0.5, 0.1]).clip(1e-3)


def _anchor_mixing(start: Clusters) -> Features:
    """Say how anchors and free points mix. They keep apart where one thing is shot repeatedly."""
    graph = start.graph
    held = graph.anchors >= 0
    near_anchors, starved, segregation = held[graph.neighbours], 1.0, 0.0
    if held.any():
        company = near_anchors.mean(axis=1)
        lonely = company < 0.4 * company[held].mean()
        starved = max(lonely[~held].sum() / max((~held).sum(), 1) - lonely[held].mean(), 0)
        by_rank = near_anchors[held].mean(axis=0)
        segregation = by_rank[:2].mean() - by_rank[len(by_rank) // 2 :].mean()
    return {
        "graph.known_classes": np.log1p(min(graph.anchored, 100)),
        "graph.without_anchors_near": np.log(starved + 0.01),
        "graph.anchor_segregation": segregation,
    }


def _rivals(
    host: np.ndarray, guest: np.ndarray, angles: np.ndarray, anchored: np.ndarray, count: int
) -> Features:
    """Compare a pair's log angle with each end's to its nearest other, and anchored, cluster."""
    ends, twice = np.concatenate([host, guest]), np.tile(angles, 2)
    nearest, second, fixed = np.full((3, count), np.inf, angles.dtype)
    np.minimum.at(nearest, ends, twice)
    is_nearest = twice == nearest[ends]
    np.minimum.at(second, ends[~is_nearest], twice[~is_nearest])
    np.minimum.at(fixed, guest[anchored], angles[anchored])
    other = np.where(is_nearest, second[ends], nearest[ends])
    gaps = (np.stack([other, fixed[ends]]) - twice).clip(-1.5, 1.5).reshape(4, len(angles))
    names = "host.rival", "guest.rival", "host.anchored_rival", "guest.anchored_rival"
    return dict(zip(names, gaps, strict=True))


def _arrival(clusters: Clusters, host: np.ndarray, guest: np.ndarray) -> Features:
    """Compare arrival times. A newcomer starts late and ends with the others. Drift replaces."""
    counts, sums = clusters.sums["timed"], clusters.sums["time"]
    means = sums / counts.clip(1)
    scatter = (clusters.sums["time_square"] - sums * means).clip(0)
    deviations = np.sqrt((scatter + _UNIFORM_VARIANCE) / counts.clip(1))
    both = counts[host] + counts[guest]
    variance = (scatter[host] + scatter[guest] + 2 * _UNIFORM_VARIANCE) / both.clip(2)
    effective = counts[host] * counts[guest] / both.clip(1)
    t_statistic = (means[guest] - means[host]) * np.sqrt(effective / variance)
    # Evenly spread times end sqrt(3) deviations after their mean.
    last = np.minimum(means + 3**0.5 * deviations, 1)
    return {
        "time.count": np.log1p(effective),
        "time.t": np.arcsinh(t_statistic),
        "time.abs_t": np.log1p(np.abs(t_statistic)),
        "time.end_gap": np.abs(last[host] - last[guest]) * effective / (effective + 2),
    }


def _cameras(clusters: Clusters, host: np.ndarray, guest: np.ndarray) -> Features:
    """Compare cameras. Where classes spread over them, a cluster of few is only part of a class."""
    counts = clusters.sums["cameras"]
    told, overall = counts.sum(axis=1), counts.sum(axis=0) + 1e-6
    shares, overall = counts / told.clip(1)[:, None], overall / overall.sum()
    given = (np.count_nonzero(counts.any(axis=0)) > 1) & (told[host] > 0) & (told[guest] > 0)
    divergence = rel_entr(shares, overall).sum(axis=1)
    usual = divergence @ told**2 / (told @ told + 1)
    roots, ratios = np.sqrt(shares), shares / overall
    features = {
        "given": 1,
        "hellinger": 1 - dots(roots[host], roots[guest]),
        "host_in_guests": np.log(dots(ratios[host], shares[guest]) + 0.05),
        "usual_divergence": np.log(usual + 0.05),
        **_ends({"divergence": np.log(divergence + 0.05)}, host, guest),
    }
    return {f"cameras.{name}": given * column for name, column in features.items()}
