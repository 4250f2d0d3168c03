"""Choosing and calibrating the network of a model with a normal class."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sptnet.formats.model_folder import ANOMALY
from sptnet.inference.session import relative_errors
from sptnet.training.loading import Crop
from sptnet.training.run_folder import NORMAL, RunFolder

from .selection import Row
from .variants import VitVariant, quantised_weights
from .weights import Weights

log = logging.getLogger(__name__)

_IMAGES = 64
_MIN_IMAGES = 16
# Noise of this share of the normal scores' deviation widens their spread by 2%.
_MAX_NOISE = 0.2
_MAX_EMBEDDING_ERROR = 0.15


def select_normal_variant(
    plain: VitVariant, run: RunFolder, present: Sequence[int], exact: bool
) -> tuple[VitVariant, list[Row]]:
    """Return fp32 or INT8, calibrated anew. A smaller size would lose the smallest defects.

    Rounding, in training as in INT8, moves all distances a little, which the scores of the same
    normal images show.
    """
    normal = [row for row in present if run.examples[row].label == run.settings.normal]
    rows = np.random.default_rng(0).permutation(normal)[:_IMAGES].tolist()
    if len(rows) < _MIN_IMAGES:
        log.info("Keeping fp32: to evaluate INT8 takes %d normal images", _MIN_IMAGES)
        return plain, []
    crops, trained = [run.crops[row] for row in rows], run.peak_scores(NORMAL)[rows]
    scores, embeddings = _measure(plain.weights, crops)
    plain = VitVariant(_recalibrated(plain.weights, trained, scores))
    if exact:
        return plain, []
    quantised = quantised_weights(plain, [run.crops[row] for row in present])
    rounded, found = _measure(quantised, crops)
    noise = float(np.std(rounded - scores) / max(np.std(scores), 1e-6))
    error = float(np.median(relative_errors(found, embeddings)))
    passes = noise <= _MAX_NOISE and error <= _MAX_EMBEDDING_ERROR
    faster = VitVariant(plain.weights, _recalibrated(quantised, scores, rounded))
    chosen = faster if passes else plain
    message = "INT8 moves anomaly scores by %.0f%% of their spread, and embeddings by %.0f%%"
    log.info(message, 100 * noise, 100 * error)
    errors = {"anomaly_noise": round(noise, 3), "embedding_error": round(error, 3)}
    return chosen, [{"variant": faster.name, "passes": passes, **errors}]


def _measure(weights: Weights, crops: Sequence[Crop]) -> tuple[np.ndarray, np.ndarray]:
    """Return the scores before calibration, and the embeddings."""
    assert weights.normal
    raw = VitVariant(replace(weights, normal=replace(weights.normal, knots=None)))
    embeddings, scores = zip(*raw.outputs(crops, ANOMALY), strict=True)
    return np.array(scores), np.stack(embeddings)


def _recalibrated(weights: Weights, before: np.ndarray, after: np.ndarray) -> Weights:
    """Move the knots as the mean and the deviation of the scores have moved."""
    assert weights.normal and weights.normal.knots is not None
    gain = (after.std() + 1e-6) / (before.std() + 1e-6)
    knots = (weights.normal.knots - before.mean()) * gain + after.mean()
    return replace(weights, normal=replace(weights.normal, knots=knots.astype(np.float32)))
