"""The learnt numbers that turn an embedding into class scores."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sptnet.discovery.vectors import best_two, lift, sigmoid, unit

# Real strangers are nearer to the classes than the hidden classes that calibration is fitted on.
_TEMPER = 0.7
# `trust` is stored on this scale: prior log-odds = _TRUST_SLOPE * trust + _TRUST_OFFSET.
_TRUST_SLOPE, _TRUST_OFFSET = 0.5, 0.15


@dataclass(frozen=True, eq=False)
class Model:
    """Whitened cosines to prototypes, of which a class with several modes has several."""

    centre: np.ndarray
    projection: np.ndarray
    height: np.ndarray
    prototypes: np.ndarray
    """Means of unit embeddings, so that they outlive the projection."""
    owners: np.ndarray
    """The position of each prototype's class, in rising order."""
    gains: np.ndarray
    """Make up for the noise in a prototype of very few images, which lowers all its cosines."""
    spreads: np.ndarray
    """How far each prototype's images lie from it, where 1 is usual."""
    typical: np.ndarray
    """Quantiles of the fit of unseen known images: 1 less their distance, divided by the spread."""
    logit_scale: np.ndarray
    """Turns similarities into logits."""
    familiarity: np.ndarray
    """Weights of best similarity, its lead and 1 in the log-likelihood ratio of having a class."""
    trust: np.ndarray
    """The prior of having a class, from `trust_of`. It falls while strangers keep arriving."""

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        """Map embeddings to the sphere on which they are compared."""
        exact = embeddings.dtype == np.float64
        projection = self._exact_projection if exact else self.projection
        return lift((unit(embeddings) - self.centre) @ projection, float(self.height))

    def cosines(self, projected: np.ndarray) -> np.ndarray:
        return projected @ self.directions.T

    def compare(self, cosines: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's similarity to each class, and its fit to the nearest prototype."""
        table = cosines * self.gains
        if not len(self.owners):
            return _best_by_owner(table, self.owners, classes), np.full(len(table), -1.0)
        nearest = table.argmax(axis=1)
        distances = (1 - table[np.arange(len(table)), nearest]) / self.spreads[nearest]
        return _best_by_owner(table, self.owners, classes), 1 - distances

    def novelty(self, fits: np.ndarray) -> np.ndarray:
        """Return the share of known images that fit their class better."""
        return np.interp(fits, self.typical, np.linspace(1, 0, len(self.typical)))

    def with_owners(self, positions: np.ndarray) -> Model:
        """Hand each class's prototypes to its new position, or drop them if that is negative."""
        owners = positions[self.owners]
        kept = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
        columns = {name: getattr(self, name)[kept] for name in ("prototypes", "gains", "spreads")}
        return replace(self, owners=owners[kept], **columns)

    @cached_property
    def _exact_projection(self) -> np.ndarray:
        return self.projection.astype(np.float64)

    @cached_property
    def directions(self) -> np.ndarray:
        whitened = (self.prototypes - self.centre) @ self.projection
        return lift(whitened, float(self.height))


def _best_by_owner(table: np.ndarray, owners: np.ndarray, classes: int) -> np.ndarray:
    """Reduce a column for each prototype to one for each class: -1 if it has no prototype."""
    turns = np.arange(len(owners)) - np.searchsorted(owners, owners)
    best = np.full((classes, len(table)), -1, table.dtype)
    for turn in range(int(turns.max(initial=-1)) + 1):
        columns = np.flatnonzero(turns == turn)
        rows: np.ndarray = owners[columns]  # Nested in the next line, it stalls mypy.
        best[rows] = np.maximum(best[rows], table.T[columns])
    return np.ascontiguousarray(best.T)


def familiar_chance(log_ratios: np.ndarray, trust: np.ndarray | float) -> np.ndarray:
    """Return the probability that an image belongs to any class of the catalog."""
    return sigmoid(_TEMPER * log_ratios + _TRUST_SLOPE * trust + _TRUST_OFFSET)


def trust_of(share: float) -> np.ndarray:
    """Return the `trust` under which this share of images is expected to have a class."""
    return np.array((np.log(share / (1 - share)) - _TRUST_OFFSET) / _TRUST_SLOPE)


def familiarity_cues(similarities: np.ndarray) -> np.ndarray:
    """Return each row's best similarity, its lead over the second best, and 1."""
    _, best, second = best_two(similarities)
    return np.column_stack([best, best - second, np.ones_like(best)])
