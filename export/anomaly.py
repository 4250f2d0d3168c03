"""`sptnet.training.subject.normal` as ONNX operators."""

from functools import reduce

import numpy as np

from sptnet.training.subject.normal import IMAGE_WIDE, SOFTNESS, peak_count

from .graph import Graph
from .weights import NormalPatches, Prototypes

_F = np.float32


def maps(graph: Graph, patches: list[str], normal: NormalPatches) -> str:
    """Turn each layer's standardised patches into scores (batch, patches)."""
    op = graph.op
    each = [_distances(graph, *pair) for pair in zip(patches, normal.layers, strict=True)]
    total = reduce(lambda first, second: op("Add", first, second), each)
    local = op("Sub", total, op("Mul", op("ReduceMean", total, [1]), _F(IMAGE_WIDE)))
    return op("Div", op("Sub", local, normal.place_means), normal.place_deviations)


def anomalies(graph: Graph, maps: str, normal: NormalPatches) -> str:
    op = graph.op
    values = op("ReduceMean", graph.top(maps, peak_count(len(normal.place_means))), [1])
    if normal.knots is not None:
        values = op("Sigmoid", op("Div", op("Sub", values, normal.knots), _F(normal.bandwidth)))
    return op("ReduceMean", values, [1], keepdims=0)


def _distances(graph: Graph, patches: str, layer: Prototypes) -> str:
    op = graph.op
    rows = op("MatMul", op("Sub", patches, layer.place_centres), layer.whitener)
    # Minus the squared distances, without the row's own length, which the softmax ignores.
    nearness = op(
        "Sub", op("MatMul", rows, 2 * layer.points.T), np.square(layer.points).sum(axis=1)
    )
    scale = op("MatMul", op("Softmax", op("Div", nearness, _F(SOFTNESS))), layer.scales)
    lengths = op("ReduceSumSquare", rows, [2], keepdims=0)
    return op("Mul", op("Sub", lengths, op("ReduceMax", nearness, [2], keepdims=0)), scale)
