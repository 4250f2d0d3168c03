"""A partition of the graph's points, with the sums from which merge features are computed."""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.graph import Graph
from sptnet.discovery.groups import group_sums
from sptnet.discovery.vectors import dots

# Cameras are counted in so many bins, which tell sets of cameras apart well enough.
_CAMERA_BINS = 32


@dataclass(frozen=True, eq=False)
class Clusters:
    """The first `graph.anchored` clusters hold the anchor groups."""

    graph: Graph
    of_point: np.ndarray
    sums: dict[str, np.ndarray]
    """Each of `point_statistics`, and `inner_weight`, summed over each cluster."""
    ends: np.ndarray
    """(2, pairs) the lower and the higher number of each pair of clusters that edges link."""
    links: np.ndarray
    """(3, pairs) edge weight from lower to higher, from higher to lower, and weight x distance."""

    @classmethod
    def start(cls, graph: Graph) -> Clusters:
        """Put each anchor group together, and leave each free point alone."""
        (count, reach), held = graph.neighbours.shape, graph.anchors >= 0
        ends = np.stack([np.repeat(np.arange(count), reach), graph.neighbours.ravel()])
        weights = np.tile(graph.edge_weights, count)
        links = np.stack([weights, 0 * weights, weights * _distances(graph).ravel()])
        sums = point_statistics(graph) | {"inner_weight": np.zeros(count, np.float32)}
        single = cls(graph, np.arange(count), sums, ends, links)
        return single.merged(np.where(held, graph.anchors, graph.anchored + np.cumsum(~held) - 1))

    @property
    def sizes(self) -> np.ndarray:
        return self.sums["size"]

    def mean(self, name: str) -> np.ndarray:
        return (self.sums[name].T / self.sizes).T

    def merged(self, into: np.ndarray) -> Clusters:
        """Move each cluster into the one that `into` numbers."""
        count = int(into.max()) + 1
        first, second = into[self.ends]
        up, down, length = self.links
        inner, turned = first == second, first > second
        sums = {
            name: np.bincount(into, column, count).astype(np.float32)
            if column.ndim == 1
            else group_sums(column, into, count)
            for name, column in self.sums.items()
        }
        sums["inner_weight"] += np.bincount(first[inner], (up + down)[inner], count)
        keys = np.minimum(first, second) * count + np.maximum(first, second)
        keys, pair = np.unique(keys[~inner], return_inverse=True)
        columns = np.where(turned, down, up), np.where(turned, up, down), length
        links = np.array([np.bincount(pair, c[~inner], len(keys)) for c in columns], np.float32)
        ends = np.stack(np.divmod(keys, count))
        return Clusters(self.graph, into[self.of_point], sums, ends, links)


def point_statistics(graph: Graph) -> dict[str, np.ndarray]:
    """Return (n,) and (n, d) arrays whose sums describe a cluster."""
    held, weights, neighbours = graph.anchors >= 0, graph.edge_weights, graph.neighbours
    anchor_weight = held[neighbours] @ weights
    timed, rows = np.isfinite(graph.times), np.arange(len(held))
    times = np.where(timed, graph.times, 0)
    mutual = (neighbours[neighbours[:, :5], :5] == rows[:, None, None]).any(axis=2)
    codes = np.unique(graph.cameras, return_inverse=True)[1]
    bins = min(int(codes.max()) + 1, _CAMERA_BINS)
    statistics = {
        "size": np.ones(len(held)),
        "point": graph.points,
        "plain": graph.plain,
        "plain_square": dots(graph.plain, graph.plain),
        "anchors": held,
        "anchor_weight": anchor_weight,
        "neighbour_distance": _distances(graph) @ weights,
        "distance_growth": np.log(_distances(graph)[:, -1] / _distances(graph)[:, :2].mean(axis=1)),
        "mutual": mutual.mean(axis=1),
        "timed": timed,
        "time": times,
        "time_square": times**2,
        "cameras": np.eye(bins)[codes % bins] * (graph.cameras != 0)[:, None],
        **_relative_to_anchors(graph, anchor_weight),
    }
    return {name: column.astype(np.float32, copy=False) for name, column in statistics.items()}


def _relative_to_anchors(graph: Graph, anchor_weight: np.ndarray) -> dict[str, np.ndarray]:
    """Compare each point with the anchors, scaled by what the anchors themselves show."""
    held, names = graph.anchors >= 0, ("anchor_distance", "anchor_margin", "anchors_two_hops")
    if not held.any():
        return dict.fromkeys(names, np.zeros(len(held)))
    distance, second = np.log(1.02 - graph.anchor_cosines.clip(max=1)).T
    margin, two_hops = second - distance, anchor_weight[graph.neighbours].mean(axis=1)
    columns = (
        (distance - distance[held].mean()) / (distance[held].std() + 0.03),
        margin / (margin[held].mean() + 0.03),
        np.sqrt(two_hops / (two_hops[held].mean() + 1e-3)),
    )
    return {name: column.clip(-4, 4) for name, column in zip(names, columns, strict=True)}


def _distances(graph: Graph) -> np.ndarray:
    return (1 - graph.cosines).clip(1e-4)
