"""The learnt numbers that turn an embedding into class scores."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sptnet.discovery.vectors import best_two, lift, unit


@dataclass(frozen=True, eq=False)
class Model:
    """Whitened cosines to prototypes, of which a class with several looks has several."""

    centre: np.ndarray
    projection: np.ndarray
    height: np.ndarray
    prototypes: np.ndarray
    """Means of unit embeddings, so that they outlive the projection."""
    owners: np.ndarray
    """The position of each prototype's class, in rising order."""
    typical: np.ndarray
    """Quantiles of the best similarity that an unseen image of a known class gets."""
    sharpness: np.ndarray
    """Turns similarities into logits."""
    familiarity: np.ndarray
    """Weights of best similarity, its lead and 1 in the log-likelihood ratio of having a class."""
    stranger_share: np.ndarray
    """The share of recent images near known classes that belonged to none of them."""

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        """Map embeddings to the sphere on which they are compared."""
        exact = embeddings.dtype == np.float64
        projection = self._exact_projection if exact else self.projection
        return lift((unit(embeddings) - self.centre) @ projection, float(self.height))

    def similarities(self, projected: np.ndarray, classes: int) -> np.ndarray:
        directions = self._directions
        return best_by_owner(projected @ directions.T, self.owners, classes)

    def novelty(self, best: np.ndarray) -> np.ndarray:
        """Return the share of known images that fit their class better."""
        return np.interp(best, self.typical, np.linspace(1, 0, len(self.typical)))

    def with_owners(self, positions: np.ndarray) -> "Model":
        """Hand each class's prototypes to its new position, or drop them if that is negative."""
        owners = positions[self.owners]
        kept = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
        return replace(self, prototypes=self.prototypes[kept], owners=owners[kept])

    @cached_property
    def _exact_projection(self) -> np.ndarray:
        return self.projection.astype(np.float64)

    @cached_property
    def _directions(self) -> np.ndarray:
        return lift((self.prototypes - self.centre) @ self.projection, float(self.height))


def best_by_owner(table: np.ndarray, owners: np.ndarray, classes: int) -> np.ndarray:
    """Reduce a column for each prototype to one for each class: -1 if it has no prototype."""
    turns = np.arange(len(owners)) - np.searchsorted(owners, owners)
    best = np.full((classes, len(table)), -1, table.dtype)
    for turn in range(int(turns.max(initial=-1)) + 1):
        columns = np.flatnonzero(turns == turn)
        best[owners[columns]] = np.maximum(best[owners[columns]], table.T[columns])
    return np.ascontiguousarray(best.T)


def familiarity_cues(similarities: np.ndarray) -> np.ndarray:
    """Return each row's best similarity, its lead over the second best, and 1."""
    _, best, second = best_two(similarities)
    return np.column_stack([best, best - second, np.ones_like(best)])
