"""Learning a model from unit embeddings whose classes are given."""

from dataclasses import dataclass, replace

import numpy as np

from sptnet.discovery.calibration import (
    USUAL_LOGIT_SCALE,
    fit_familiarity,
    fit_logit_scale,
    initial_trust,
    typical_fits,
)
from sptnet.discovery.cross_validation import CrossValidation
from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.model import Model
from sptnet.discovery.modes import split_latest, split_modes
from sptnet.discovery.samples import is_streamed
from sptnet.discovery.space import class_residuals, height_above, whitener
from sptnet.discovery.vectors import evenly, rank_in_group

# A class gets a prototype for each half that lies this share of its variance from the other.
_MODE_GAP = 0.45
# The share of the mean variance that is added in every direction before whitening.
_SHRINKAGE = 0.3
# These three cap the time: more rows hardly change the estimates.
_CALIBRATION_ROWS, _SPREAD_ROWS, _MOST_EXEMPLARS = 1000, 30, 500
# Fewer streamed images than this give no usable 5% quantile.
_FEWEST_PEERS = 30
# A corrected image with a novelty above this is nearly rejected, so it becomes a prototype.
_BORDERLINE = 0.9
# So many pinned images show a class's scatter without help.
_ENOUGH_PINS = 20
# A mode's spread is shrunk towards the usual one: by rows of usual spread, and by a power.
_SPREAD_PRIOR_ROWS, _SPREAD_POWER = 3, 0.65


def blank_model(dim: int, classes: int) -> Model:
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
        logit_scale=np.array(USUAL_LOGIT_SCALE),
        familiarity=np.array([10.0, 0.0, -4.0]),
        trust=initial_trust(classes),
    )


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Rows to learn from, all of which have a class."""

    keys: np.ndarray
    points: np.ndarray
    projected: np.ndarray
    """The same rows in the earlier model's space."""
    groups: np.ndarray
    things: np.ndarray
    """Equal for the frames of one scene."""
    pinned: np.ndarray
    corrected: np.ndarray
    """Marks what people pinned after the start."""
    trial: np.ndarray
    """Marks the labelled rows that a tuned network has not learnt from."""


def learn_model(before: Model, data: LabelledRows, offsets: np.ndarray) -> Model:
    """A class without rows keeps its prototypes. `offsets` are the classes' prior logits."""
    points, groups, classes = data.points, data.groups, len(offsets)
    if not len(points):
        return before
    absent, sizes = ~np.isin(before.owners, groups), group_sizes(groups, classes)
    modes, owners = split_modes(data.projected, groups, _MODE_GAP)
    modes, owners = split_latest(data.projected, modes, owners, data.keys)
    trusted = _trusted(data, classes)
    sample = evenly(points, _CALIBRATION_ROWS)

    def fit(kept: np.ndarray) -> Model:
        present = np.where(kept < 0, -1, groups)
        means = group_means(points, present, classes)[group_sizes(present, classes) > 0]
        # The origin counts as one more class, so that a lone class does not lie at the centre.
        centre = np.vstack([means, before.prototypes[absent], 0 * points[:1]]).mean(axis=0)
        projection = whitener(class_residuals(points, np.where(trusted, kept, -1)), _SHRINKAGE)
        return replace(
            before,
            centre=centre,
            projection=projection,
            height=np.array(height_above((sample - centre) @ projection)),
            prototypes=group_means(points, kept, len(owners)),
            owners=owners,
        )

    model, held_out = fit(modes), CrossValidation(fit, points, modes, data.things)
    gains, spreads = _gains_and_spreads(held_out, modes, sizes[owners])
    model = replace(model, gains=gains, spreads=spreads)
    model = _calibrated(model, held_out, data, offsets)

    # A correction that its class's prototypes would still get wrong becomes a prototype itself.
    fixed = np.flatnonzero(data.corrected & (sizes[groups] > 1))[-_MOST_EXEMPLARS:]
    similarities, fits = model.compare(held_out.cosines(fixed), classes)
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


def _trusted(data: LabelledRows, classes: int) -> np.ndarray:
    """Mark the rows that may show what varies within a class.

    A class's later rows might teach it to overlook a newcomer, or blur it with its own drift. So
    its pinned rows serve alone if there are enough, and otherwise with its oldest.
    """
    pins = group_sizes(data.groups[data.pinned], classes)
    # A correction may lie in another class, and would then play down what tells the two apart.
    labelled = group_sizes(data.groups[data.pinned & ~data.corrected], classes)
    pinned = data.pinned & ~(data.corrected & (labelled[data.groups] >= _ENOUGH_PINS))
    room = 2 * max(_ENOUGH_PINS, pins.sum() / max(np.count_nonzero(pins), 1))
    oldest = (rank_in_group(data.groups, data.keys) < room) | ~is_streamed(data.keys)
    return pinned | (oldest & (pins[data.groups] < _ENOUGH_PINS))


def _gains_and_spreads(
    held_out: CrossValidation, modes: np.ndarray, class_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Model.gains` and `Model.spreads`. A mean of n rows is noisy by 1 / n of a row."""
    count, shuffled = len(class_sizes), np.random.default_rng(0).permutation(len(modes))
    rows = np.flatnonzero(rank_in_group(modes, shuffled) < _SPREAD_ROWS)
    cosines = held_out.own_cosines(rows)
    rows, cosines = rows[cosines > -1], cosines[cosines > -1]
    if not len(rows):
        return np.ones(count, np.float32), np.ones(count, np.float32)
    signal = max(float(np.median(cosines)), 0.5) ** 2
    shrinking = np.sqrt(1 + (1 - signal) / signal / class_sizes)
    gains = (shrinking / np.median(shrinking)).clip(1) ** 0.8

    distances = np.log((1 - cosines * gains[modes[rows]]).clip(1e-4))
    sums = np.bincount(modes[rows], distances - np.median(distances), count)
    spreads = np.exp(_SPREAD_POWER * sums / (group_sizes(modes[rows], count) + _SPREAD_PRIOR_ROWS))
    return gains.astype(np.float32), spreads.astype(np.float32)


def _calibrated(
    model: Model, held_out: CrossValidation, data: LabelledRows, offsets: np.ndarray
) -> Model:
    """Calibrate on the fairest rows. Corrections are the hard cases, and would mislead."""
    groups, classes = data.groups, len(offsets)
    things = np.bincount(groups[np.unique(data.things, return_index=True)[1]], minlength=classes)
    usable, labelled = things[groups] > 1, data.pinned & ~data.corrected
    choices = (np.flatnonzero(usable & marks) for marks in (data.trial, labelled, usable))
    rows = next((rows for rows in choices if len(rows) > 1), None)
    if rows is None:
        return model
    rows = evenly(rows, _CALIBRATION_ROWS)
    cosines = held_out.cosines(rows)
    similarities, fits = model.compare(cosines, classes)
    typical = typical_fits(fits)
    # The stream's images may fit less well than labelled ones, which somebody picked or tuned on.
    peers = np.flatnonzero(~data.pinned & np.isin(groups, groups[labelled]))
    if len(peers) >= _FEWEST_PEERS:
        cosines = held_out.cosines(evenly(peers, _CALIBRATION_ROWS))
        typical = np.minimum(typical, typical_fits(model.compare(cosines, classes)[1]))
    return replace(
        model,
        typical=typical,
        logit_scale=np.array(fit_logit_scale(similarities, groups[rows], offsets)),
        familiarity=fit_familiarity(similarities, groups[rows]),
    )
