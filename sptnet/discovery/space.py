"""Linear maps that play down what varies within a class: pose, light, background."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.neighbours import neighbour_matrix
from sptnet.discovery.vectors import dots, lift

# These cap the time. Wider embeddings are randomly projected first.
_WIDEST, _SCATTER_ROWS = 1024, 6000
_GRAPH_WIDTH, _PLAIN_WIDTH = 127, 48
# The least height for `lift`, as a share of the rows' root mean square length.
_HEIGHT = 0.3


def whitener(residuals: np.ndarray, shrinkage: float) -> np.ndarray:
    """Return the map under which the residuals' scatter, shrunk to a sphere, is the identity."""
    width = residuals.shape[1]
    if width > _WIDEST:
        sketch = np.random.default_rng(0).standard_normal((width, _WIDEST), np.float32)
        sketch /= np.sqrt(_WIDEST, dtype=np.float32)
        return sketch @ whitener(residuals @ sketch, shrinkage)
    scatter = residuals.T @ residuals
    # The fewer the residuals, the less their scatter is to be trusted.
    shrinkage += 0.5 * width / max(len(residuals), 1)
    scatter[np.diag_indices(width)] += shrinkage * np.trace(scatter) / width + 1e-9
    inverse = solve_triangular(cholesky(scatter), np.eye(width, dtype=np.float32))
    # In the order in which it is stored, because products round differently in the other.
    return np.ascontiguousarray(inverse)


def height_above(centred: np.ndarray) -> float:
    """Choose the height for `lift`. Few dimensions cannot spare the one that a low view loses."""
    return (
        np.clip(16 / centred.shape[1], _HEIGHT, 2).item()
        * float(np.sqrt(dots(centred, centred).mean()))
        + 1e-6
    )


def class_residuals(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return offsets from the group's mean, for the rows that have company in their group."""
    count = int(groups.max(initial=0)) + 1
    rows = np.flatnonzero((groups >= 0) & (group_sizes(groups, count)[groups] > 1))
    return points[rows] - group_means(points, groups, count)[groups[rows]]


def graph_space(
    points: np.ndarray, anchors: np.ndarray, close: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return unit vectors in which neighbours are likely to share a class.

    Offsets between `close` neighbours show what varies within classes that nobody labelled.
    The directions kept are those in which neighbours agree. `weights` place the centre.
    """
    centred = points - np.average(points, axis=0, weights=weights)
    rows = slice(None, None, -(-len(centred) // _SCATTER_ROWS))
    shares = np.full(close.shape[1], 1 / close.shape[1], np.float32)
    own, around = centred[rows], neighbour_matrix(close[rows], shares, len(centred)) @ centred
    labelled = class_residuals(centred, anchors)[rows]
    share = 0.4 * len(labelled) / (len(labelled) + 100)
    parts = [(own - around, 1 - share), (labelled, share)]
    scaled = [
        part * (weight / (float(dots(part, part).sum()) + 1e-12)) ** 0.5 for part, weight in parts
    ]
    whiten = whitener(np.vstack(scaled), 0.05)
    agreement = whiten.T @ (own.T @ around) @ whiten
    strengths, axes = np.linalg.eigh(agreement + agreement.T)
    strengths, axes = strengths[::-1][:_GRAPH_WIDTH].clip(1e-12), axes[:, ::-1][:, :_GRAPH_WIDTH]
    floor = 0.2 * strengths[min(31, len(strengths) // 2)]
    mapped = centred @ (whiten @ (axes * np.sqrt(strengths / (strengths + floor))))
    return lift(mapped, height_above(mapped))


def plain_space(points: np.ndarray) -> np.ndarray:
    """Return shorter rows with about the same inner products.

    They hold the first principal components, and a random projection of the rest, which keeps
    the differences between classes that are too rare to have a component.
    """
    width, random = points.shape[1], np.random.default_rng(0)
    if width <= 2 * _PLAIN_WIDTH:
        return points
    sample = points[:: -(-len(points) // _SCATTER_ROWS)]
    axes, sketch = random.standard_normal((2, width, _PLAIN_WIDTH), np.float32)
    for _ in range(2):  # Subspace iteration, at a fraction of an eigendecomposition's cost.
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    sketch = (sketch - axes @ (axes.T @ sketch)) / _PLAIN_WIDTH**0.5
    return points @ np.hstack([axes, sketch])
