"""Turning similarities into chances, from labelled images scored as if they were unseen."""

import numpy as np

from sptnet.discovery.model import familiarity_cues
from sptnet.discovery.vectors import sigmoid, softmax

_QUANTILES = np.linspace(0, 1, 201)
_NEWTON_STEPS = 8
_USUAL_SHARPNESS = 20.0
_USUAL_LOG_ODDS = 2.0
_USUAL_POOR_FITS = 0.035
_RATIO_WORTH = 0.35
_STRANGERS_PER_POOR_FIT = 2.0
# How many images the earlier trust is worth, when new ones revise it.
_TRUST_MEMORY = 100
_LEAST_TRUST, _MOST_TRUST = -2.0, 5.0


def typical_fits(best: np.ndarray) -> np.ndarray:
    """Return quantiles that hold for the next image, which a few samples would put too high."""
    quantiles = np.quantile(best, _QUANTILES, method="weibull")
    beyond = (1 / (len(best) + 1)) / np.maximum(_QUANTILES, 1e-3)
    spread = max(float(best.std()), 0.1 * float(1 - best.mean()))
    return quantiles - 0.5 * spread * np.log(beyond.clip(1)) + 1e-6 * (_QUANTILES - 1)


def fit_sharpness(similarities: np.ndarray, truth: np.ndarray, offsets: np.ndarray) -> float:
    """Find the likeliest softmax scale, held near the usual one where no image is doubtful."""
    own, sharpness = similarities[np.arange(len(truth)), truth], _USUAL_SHARPNESS
    for _ in range(_NEWTON_STEPS):
        weighted = softmax(sharpness * similarities + offsets.astype(np.float32)) * similarities
        expected = weighted.sum(axis=1)
        slope = (own - expected).sum() - (sharpness - _USUAL_SHARPNESS) / 400
        curve = (weighted * similarities).sum() - (expected**2).sum() + 1 / 400
        step = float(np.clip(slope / max(curve, 1 / 400), -sharpness / 2, sharpness))
        sharpness += step
        if abs(step) < 0.02 * sharpness:
            break
    return sharpness


def fit_familiarity(similarities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Tell images from the same images with their class hidden, by logistic regression."""
    hidden = similarities.copy()
    hidden[np.arange(len(truth)), truth] = -1
    cues = np.vstack([familiarity_cues(similarities), familiarity_cues(hidden)]).astype(np.float64)
    has_class = np.repeat([1.0, 0.0], len(truth))
    weights, ridge = np.zeros(3), np.eye(3) / 200
    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(cues @ weights)
        curve = (cues.T * chances * (1 - chances)) @ cues + ridge
        weights += np.linalg.solve(curve, cues.T @ (has_class - chances) - ridge @ weights)
    return weights


def revise_trust(trust: float, log_ratios: np.ndarray, moved_out: float) -> float:
    """Set the odds of having a class so that doubt matches the strangers among recent answers.

    `log_ratios` belong to the images that were answered with a known class since last time.
    Strangers show in two ways: they fit poorly at once, and re-discovery later moves them out.
    """
    if not len(log_ratios):
        return trust
    poor_fits = (sigmoid(-log_ratios - _USUAL_LOG_ODDS) - _USUAL_POOR_FITS).sum()
    expected = 1 - sigmoid(_RATIO_WORTH * log_ratios + trust).mean()
    strangers = moved_out + _STRANGERS_PER_POOR_FIT * poor_fits + _TRUST_MEMORY * expected
    share = np.clip(strangers / (len(log_ratios) + _TRUST_MEMORY), 0.01, 0.7)
    trials = np.linspace(_LEAST_TRUST, _MOST_TRUST, 25)
    chances = sigmoid(_RATIO_WORTH * log_ratios[:, None] + trials).mean(axis=0)
    return float(np.interp(1 - share, chances, trials))
