"""Learning a model from unit embeddings whose classes are given."""

from dataclasses import replace

import numpy as np

from sptnet.discovery.calibration import fit_familiarity, fit_sharpness, typical_similarities
from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.model import Model, best_by_owner
from sptnet.discovery.modes import split_modes
from sptnet.discovery.space import class_residuals, height_above, whitener
from sptnet.discovery.vectors import dots, evenly

_MODE_GAP = 0.8
_SHRINKAGE = 0.3
_CALIBRATION_ROWS = 1000
_FEWEST_TO_CALIBRATE = 3
_MOST_EXEMPLARS = 500


def blank_model(dim: int) -> Model:
    """Return a model without classes, whose calibration serves until images give a better one."""
    return Model(
        centre=np.zeros(dim, np.float32),
        projection=whitener(np.empty((0, dim), np.float32), 1),
        height=np.array(1.0),
        prototypes=np.empty((0, dim), np.float32),
        owners=np.empty(0, np.int64),
        typical=np.array([0.2, 1.0]),
        sharpness=np.array(20.0),
        familiarity=np.array([10.0, 0.0, -4.0]),
        stranger_share=np.array(0.1),
    )


def learn_model(
    before: Model,
    points: np.ndarray,
    projected: np.ndarray,
    groups: np.ndarray,
    pinned: np.ndarray,
    corrected: np.ndarray,
    offsets: np.ndarray,
) -> Model:
    """Learn from rows that all have a class. A class without rows keeps its prototypes.

    `projected` holds the rows in the earlier model's space, `corrected` marks what people pinned
    later on, and `offsets` are the classes' prior logits.
    """
    classes = len(offsets)
    absent = ~np.isin(before.owners, groups)
    if not len(points):
        return before
    means = group_means(points, groups, classes)[np.unique(groups)]
    centre = np.vstack([means, before.prototypes[absent]]).mean(axis=0)
    modes, owners = split_modes(projected, groups, _MODE_GAP)
    projection = whitener(class_residuals(points, modes), _SHRINKAGE)
    whitened = (points - centre) @ projection
    height = height_above(whitened)

    prototypes = group_means(points, modes, len(owners))
    model = replace(before, centre=centre, projection=projection, height=np.array(height))
    unseen = _Unseen(whitened, modes, owners, height, classes)

    # A correction that its class's prototypes would still get wrong becomes a prototype itself.
    fixed = np.flatnonzero(corrected)[-_MOST_EXEMPLARS:]
    fixed = fixed[unseen.similarities(fixed).argmax(axis=1) != groups[fixed]]
    owners = np.concatenate([owners, groups[fixed], before.owners[absent]])
    prototypes = np.vstack([prototypes, points[fixed], before.prototypes[absent]])
    model = replace(model, prototypes=prototypes, owners=owners).with_owners(np.arange(classes))
    return _calibrated(model, unseen, groups, pinned & ~corrected, pinned, offsets)


class _Unseen:
    """Scores rows as a model that was learnt without them would."""

    def __init__(
        self,
        whitened: np.ndarray,
        modes: np.ndarray,
        owners: np.ndarray,
        height: float,
        classes: int,
    ) -> None:
        self._whitened, self._modes = whitened, modes
        self._owners, self._height, self._classes = owners, height, classes
        self._means = group_means(whitened, modes, len(owners))
        self._sizes = group_sizes(modes, len(owners)).astype(np.float32)

    def similarities(self, rows: np.ndarray) -> np.ndarray:
        """Take each row out of its prototype, and out of the scatter by Sherman-Morrison."""
        points, modes = self._whitened[rows], self._modes[rows]
        size = self._sizes[modes, None]
        others = (self._means[modes] * size - points) / (size - 1).clip(1)
        stretch = (points - self._means[modes]) * np.sqrt(size / (size - 1).clip(1))
        stretch /= np.sqrt((1 - dots(stretch, stretch)).clip(0.05))[:, None]

        own, lifted = (np.arange(len(rows)), modes), self._height**2
        products, along = points @ self._means.T, stretch @ self._means.T
        squares = np.tile(dots(self._means, self._means), (len(rows), 1))
        products[own], along[own] = dots(points, others), dots(stretch, others)
        squares[own] = dots(others, others)
        reach = dots(points, stretch)[:, None]
        lengths = (dots(points, points)[:, None] + reach**2 + lifted) * (
            squares + along**2 + lifted
        )
        cosines = (products + reach * along + lifted) / np.sqrt(lengths)
        return best_by_owner(cosines, self._owners, self._classes)


def _calibrated(
    model: Model,
    unseen: _Unseen,
    groups: np.ndarray,
    labelled: np.ndarray,
    pinned: np.ndarray,
    offsets: np.ndarray,
) -> Model:
    """Calibrate on the starting labels. Corrections are the hard cases, and would mislead."""
    usable = np.bincount(groups)[groups] > 1
    rows = np.flatnonzero(usable & labelled)
    if len(rows) < _FEWEST_TO_CALIBRATE:
        rows = np.flatnonzero(usable)
    if len(rows) < _FEWEST_TO_CALIBRATE:
        return model
    rows = evenly(rows, _CALIBRATION_ROWS)
    similarities = unseen.similarities(rows)
    typical = typical_similarities(similarities.max(axis=1))
    # A network that was tuned on the labelled images fits them better than it fits others.
    peers = evenly(np.flatnonzero(~pinned & np.isin(groups, groups[rows])), _CALIBRATION_ROWS)
    if len(peers) >= 50:
        typical = np.minimum(typical, typical_similarities(unseen.similarities(peers).max(axis=1)))
    return replace(
        model,
        typical=typical,
        sharpness=np.array(fit_sharpness(similarities, groups[rows], offsets)),
        familiarity=fit_familiarity(similarities, groups[rows]),
    )
