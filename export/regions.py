"""`sptnet.training.subject.regions` as ONNX operators, all of which have GPU kernels."""

import numpy as np

from sptnet.training.subject import regions
from sptnet.training.subject.regions import centres, patch_centres, smoothing

from .graph import Graph

_F = np.float32


def find_regions(graph: Graph, maps: str, grid: int) -> str:
    op, places = graph.op, patch_centres(grid)
    smooth = op("MatMul", maps, smoothing(grid))
    floor = op("Mul", op("ReduceMax", smooth, [1]), _F(regions.FLOOR))
    prior = op("Log", op("Add", op("Relu", op("Sub", smooth, floor)), _F(regions.TINY)))
    centre = op("MatMul", op("Softmax", op("Mul", smooth, _F(regions.SHARPNESS))), places)
    variance = op("Identity", _F(regions.FIRST_SPREAD**2))
    for _ in range(regions.STEPS):
        offsets = op("Sub", places, op("Unsqueeze", centre, [1]))
        distances = op("ReduceSumSquare", offsets, [2], keepdims=0)
        reach = op("Mul", variance, _F(2 * regions.REACH**2))
        window = op("Div", distances, op("Add", reach, _F(2 * regions.LEAST_REACH**2)))
        shares = op("Softmax", op("Sub", prior, window))
        centre = op("MatMul", shares, places)
        variances = op("Sub", op("MatMul", shares, places**2), op("Mul", centre, centre))
        variance = op("Relu", op("ReduceMax", variances, [1]))
    half = op("Add", op("Mul", op("Sqrt", variance), _F(regions.EXTENT)), _F(0.5 / grid))
    half = op("Clip", half, _F(regions.SMALLEST_SIDE / 2), _F(0.5))
    centre = op("Min", op("Max", centre, half), op("Sub", _F(1), half))
    corners = op("Concat", op("Sub", centre, half), op("Add", centre, half), axis=1)
    return op("Clip", corners, _F(0), _F(1))


def overview(graph: Graph, pixels: str, size: int, detail: int) -> str:
    """Average each square of `detail` pixels a side."""
    rows = graph.op("Reshape", pixels, [0, size, detail, -1])
    # Products, because ONNX Runtime's reductions over a middle axis are slow on a CPU.
    rows = graph.op("MatMul", np.full((1, detail), 1 / detail, _F), rows)
    cells = graph.op("Reshape", rows, [0, size, size, 3 * detail])
    return graph.op("MatMul", cells, np.tile(np.eye(3, dtype=_F), (detail, 1)) / _F(detail))


def zoom(graph: Graph, pixels: str, corners: str, side: int, size: int) -> str:
    op, steps = graph.op, centres(size)

    def weights(axis: int) -> str:
        blend = np.zeros((4, size), _F)
        blend[axis], blend[axis + 2] = 1 - steps, steps
        wanted = op("Unsqueeze", op("MatMul", corners, blend * side), [2])
        near = op("Relu", op("Sub", _F(1), op("Abs", op("Sub", wanted, centres(side) * side))))
        return op("Div", near, op("ReduceSum", near, [2]))

    for axis, length in ((1, side), (0, size)):
        resampled = op("MatMul", weights(axis), op("Reshape", pixels, [0, side, -1]))
        pixels = op("Transpose", op("Reshape", resampled, [0, size, length, 3]), perm=[0, 2, 1, 3])
    return pixels


def stretch_contrast(graph: Graph, pixels: str) -> str:
    op = graph.op
    values = op("Flatten", pixels)
    centred = op("Sub", values, op("ReduceMean", values, [1]))
    variance = op("Add", op("ReduceMean", op("Mul", centred, centred), [1]), _F(regions.TINY))
    gain = op("Div", _F(regions.CONTRAST), op("Sqrt", variance))
    stretched = op("Mul", centred, op("Clip", gain, _F(1), _F(regions.MAX_GAIN)))
    return op("Clip", op("Add", stretched, _F(regions.BRIGHTNESS)), _F(0), _F(255))
