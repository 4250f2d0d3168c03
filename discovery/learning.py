"""Learning a model from embeddings whose classes are given."""

import numpy as np

from sptnet.discovery.model import Model
from sptnet.discovery.vectors import unit


def learn_model(
    embeddings: np.ndarray, groups: np.ndarray, pinned: np.ndarray, count: int
) -> Model:
    points = unit(embeddings)
    members = (groups == np.arange(count)[:, None]).astype(np.float32)
    sizes = members.sum(axis=1)
    means = members @ points / np.maximum(sizes, 1)[:, None]
    residuals = points[pinned] - means[groups[pinned]]
    spread, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    centre, projection = points[pinned].mean(axis=0), axes / np.sqrt(spread + spread.mean() + 1e-6)
    size = sizes[groups[pinned], None]
    others = (means[groups[pinned]] * size - points[pinned]) / np.maximum(size - 1, 1)
    own = unit((others - centre) @ projection) * unit((points[pinned] - centre) @ projection)
    return Model(centre, projection, means, np.sort(own.sum(axis=1)))
