"""The learnt numbers that turn an embedding into class scores."""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.vectors import unit


@dataclass(frozen=True, eq=False)
class Model:
    centre: np.ndarray
    projection: np.ndarray
    means: np.ndarray
    typical: np.ndarray
    """Sorted similarities of labelled images to their own class."""

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        return unit((unit(embeddings) - self.centre) @ self.projection)

    def similarities(self, embeddings: np.ndarray) -> np.ndarray:
        return self.project(embeddings) @ unit((self.means - self.centre) @ self.projection).T
