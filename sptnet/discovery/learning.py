"""Learning a model from unit embeddings whose classes are given."""

from dataclasses import dataclass, replace

import numpy as np

from sptnet.discovery.calibration import fit_familiarity, fit_sharpness, typical_fits
from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.model import Model
from sptnet.discovery.modes import split_latest, split_modes
from sptnet.discovery.space import class_residuals, height_above, whitener
from sptnet.discovery.unseen import Unseen
from sptnet.discovery.vectors import evenly, rank_in_group

_MODE_GAP = 0.45
_SHRINKAGE = 0.3
_CALIBRATION_ROWS = 1000
_FEWEST_TO_CALIBRATE = 2
_FEWEST_PEERS = 30
_BORDERLINE = 0.9
_ENOUGH_PINS = 20
_SPREAD_ROWS = 30
# How many rows of usual spread every mode is thought to have beside its own.
_SPREAD_DOUBT = 3
_SPREAD_POWER = 0.65
_MOST_EXEMPLARS = 500


def blank_model(dim: int) -> Model:
    """Return a model without classes, whose calibration serves until images give a better one."""
    return Model(
        centre=np.zeros(dim, np.float32),
        projection=whitener(np.empty((0, dim), np.float32), 1),
        height=np.array(1.0),
        prototypes=np.empty((0, dim), np.float32),
        owners=np.empty(0, np.int64),
        gains=np.empty(0, np.float32),
        spreads=np.empty(0, np.float32),
        typical=np.array([0.2, 1.0]),
        sharpness=np.array(20.0),
        familiarity=np.array([10.0, 0.0, -4.0]),
        trust=np.array(1.3),
    )


@dataclass(frozen=True, eq=False)
class Lesson:
    """Rows to learn from, all of which have a class."""

    keys: np.ndarray
    points: np.ndarray
    projected: np.ndarray
    """The same rows in the earlier model's space."""
    groups: np.ndarray
    pinned: np.ndarray
    corrected: np.ndarray
    """Marks what people pinned after the start."""
    trial: np.ndarray
    """Marks the labelled rows that a tuned network has not learnt from."""


def learn_model(before: Model, lesson: Lesson, offsets: np.ndarray) -> Model:
    """A class without rows keeps its prototypes. `offsets` are the classes' prior logits."""
    points, groups, classes = lesson.points, lesson.groups, len(offsets)
    if not len(points):
        return before
    absent, sizes = ~np.isin(before.owners, groups), group_sizes(groups, classes)
    means = group_means(points, groups, classes)[sizes > 0]
    centre = np.vstack([means, before.prototypes[absent]]).mean(axis=0)
    modes, owners = split_modes(lesson.projected, groups, _MODE_GAP)
    modes, owners = split_latest(lesson.projected, modes, owners, lesson.keys)
    trusted = _trusted(lesson, classes)
    projection = whitener(class_residuals(points, np.where(trusted, modes, -1)), _SHRINKAGE)
    whitened = (points - centre) @ projection
    height = height_above(whitened)
    unseen = Unseen(whitened, modes, trusted, height)
    gains, spreads = _gains_and_spreads(unseen, modes, sizes[owners])
    model = replace(
        before,
        centre=centre,
        projection=projection,
        height=np.array(height),
        prototypes=group_means(points, modes, len(owners)),
        owners=owners,
        gains=gains,
        spreads=spreads,
    )
    model = _calibrated(model, unseen, lesson, offsets)

    # A correction that its class's prototypes would still get wrong becomes a prototype itself.
    fixed = np.flatnonzero(lesson.corrected & (sizes[groups] > 1))[-_MOST_EXEMPLARS:]
    similarities, fits = model.compare(unseen.cosines(fixed), classes)
    missed = similarities.argmax(axis=1) != groups[fixed]
    fixed = fixed[missed | (model.novelty(fits) > _BORDERLINE)]
    plain = np.ones(len(fixed), np.float32)
    return replace(
        model,
        prototypes=np.vstack([model.prototypes, points[fixed], before.prototypes[absent]]),
        owners=np.concatenate([owners, groups[fixed], before.owners[absent]]),
        gains=np.concatenate([gains, plain, before.gains[absent]]),
        spreads=np.concatenate([spreads, plain, before.spreads[absent]]),
    ).with_owners(np.arange(classes))


def _trusted(lesson: Lesson, classes: int) -> np.ndarray:
    """Mark the rows that may show what varies within a class.

    A class's later rows might teach it to overlook a newcomer, or blur it with its own drift. So
    its pinned rows serve alone if there are enough, and otherwise with its oldest.
    """
    pins = group_sizes(lesson.groups[lesson.pinned], classes)
    room = 2 * max(_ENOUGH_PINS, pins.sum() / max(np.count_nonzero(pins), 1))
    oldest = (rank_in_group(lesson.groups, lesson.keys) < room) | (lesson.keys < 0)
    return lesson.pinned | (oldest & (pins[lesson.groups] < _ENOUGH_PINS))


def _gains_and_spreads(
    unseen: Unseen, modes: np.ndarray, class_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count, shuffled = len(class_sizes), np.random.default_rng(0).permutation(len(modes))
    rows = np.flatnonzero(
        (rank_in_group(modes, shuffled) < _SPREAD_ROWS) & (np.bincount(modes)[modes] > 1)
    )
    if not len(rows):
        return np.ones(count, np.float32), np.ones(count, np.float32)
    cosines = unseen.own_cosines(rows)
    signal = max(float(np.median(cosines)), 0.5) ** 2
    shrinking = np.sqrt(1 + (1 - signal) / signal / class_sizes)
    gains = (shrinking / np.median(shrinking)).clip(1) ** 0.8

    distances = np.log((1 - cosines * gains[modes[rows]]).clip(1e-4))
    sums = np.bincount(modes[rows], distances - np.median(distances), count)
    spreads = np.exp(_SPREAD_POWER * sums / (group_sizes(modes[rows], count) + _SPREAD_DOUBT))
    return gains.astype(np.float32), spreads.astype(np.float32)


def _calibrated(model: Model, unseen: Unseen, lesson: Lesson, offsets: np.ndarray) -> Model:
    """Calibrate on the fairest rows. Corrections are the hard cases, and would mislead."""
    groups, classes = lesson.groups, len(offsets)
    usable, labelled = np.bincount(groups)[groups] > 1, lesson.pinned & ~lesson.corrected
    choices = (np.flatnonzero(usable & marks) for marks in (lesson.trial, labelled, usable))
    rows = next((rows for rows in choices if len(rows) >= _FEWEST_TO_CALIBRATE), None)
    if rows is None:
        return model
    rows = evenly(rows, _CALIBRATION_ROWS)
    cosines = unseen.cosines(rows)
    similarities, fits = model.compare(cosines, classes)
    typical = typical_fits(fits)
    # The stream's images may fit less well than labelled ones, which somebody picked or tuned on.
    peers = np.flatnonzero(~lesson.pinned & np.isin(groups, groups[labelled]))
    if len(peers) >= _FEWEST_PEERS:
        cosines = unseen.cosines(evenly(peers, _CALIBRATION_ROWS))
        typical = np.minimum(typical, typical_fits(model.compare(cosines, classes)[1]))
    return replace(
        model,
        typical=typical,
        sharpness=np.array(fit_sharpness(similarities, groups[rows], offsets)),
        familiarity=fit_familiarity(similarities, groups[rows]),
    )
