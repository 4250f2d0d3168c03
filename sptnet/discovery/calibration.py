"""Turning similarities into probabilities, from cross-validated scores of labelled images."""

import numpy as np
from scipy.special import stdtrit

from sptnet.discovery.model import familiar_chance, familiarity_cues, trust_of
from sptnet.discovery.vectors import sigmoid, softmax

_QUANTILES = np.linspace(0, 1, 201)
# From about so many scores, an empirical 5% quantile is steadier than a fitted one is biased.
_EMPIRICAL_FROM = 150
_NEWTON_STEPS = 8
# The mean and variance of a weak prior, which decides only where no image is doubtful.
USUAL_LOGIT_SCALE, _LOGIT_SCALE_VARIANCE = 20.0, 400
# With one class there is none to hide. Strangers are then taken to lie as many deviations lower
# as the nearest other class does in photo sets.
_STRANGER_GAP = 2.5
# In the estimate of the share of images that have a class, the last one counts as so many images.
_PRIOR_IMAGES = 100
# The bounds keep a run of strangers, or of known images, from making the estimate certain.
_KNOWN_SHARES = (0.2, 0.95)


def typical_fits(fits: np.ndarray) -> np.ndarray:
    """Return quantiles of the next image's fit: empirical, shrunk to a predictive Student t."""
    count = len(fits)
    # Near copies among the scores must not make the next image look far off.
    deviation = max(float(fits.std(ddof=1)), 0.05 * float(1 - fits.mean()))
    scores = stdtrit(count - 1, _QUANTILES.clip(5e-4, 1 - 5e-4)).clip(-8, 8)
    fitted = fits.mean() + deviation * np.sqrt(1 + 1 / count) * scores
    share = count / (count + _EMPIRICAL_FROM)
    return share * np.quantile(fits, _QUANTILES) + (1 - share) * fitted + 1e-6 * (_QUANTILES - 1)


def fit_logit_scale(similarities: np.ndarray, truth: np.ndarray, offsets: np.ndarray) -> float:
    """Find the likeliest softmax scale, held near the usual one where no image is doubtful."""
    own, logit_scale = similarities[np.arange(len(truth)), truth], USUAL_LOGIT_SCALE
    for _ in range(_NEWTON_STEPS):
        weighted = softmax(logit_scale * similarities + offsets.astype(np.float32)) * similarities
        expected = weighted.sum(axis=1)
        slope = (own - expected).sum() - (logit_scale - USUAL_LOGIT_SCALE) / _LOGIT_SCALE_VARIANCE
        curve = (weighted * similarities).sum() - (expected**2).sum() + 1 / _LOGIT_SCALE_VARIANCE
        step = float(
            np.clip(slope / max(curve, 1 / _LOGIT_SCALE_VARIANCE), -logit_scale / 2, logit_scale)
        )
        logit_scale += step
        if abs(step) < 0.02 * logit_scale:
            break
    return logit_scale


def fit_familiarity(similarities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Tell images from the same images with their class hidden, by logistic regression."""
    hidden = similarities.copy()
    if similarities.shape[1] > 1:
        hidden[np.arange(len(truth)), truth] = -1
    else:
        hidden -= _STRANGER_GAP * hidden.std()
    cues = np.vstack([familiarity_cues(similarities), familiarity_cues(hidden)]).astype(np.float64)
    has_class = np.repeat([1.0, 0.0], len(truth))
    weights, ridge = np.zeros(3), np.eye(3) / 200
    for _ in range(_NEWTON_STEPS):
        chances = sigmoid(cues @ weights)
        curve = (cues.T * chances * (1 - chances)) @ cues + ridge
        weights += np.linalg.solve(curve, cues.T @ (has_class - chances) - ridge @ weights)
    return weights


def revise_trust(trust: np.ndarray, log_ratios: np.ndarray, strangers: np.ndarray) -> np.ndarray:
    """Estimate the share of arrivals that have a class, by expectation-maximisation.

    `log_ratios` belong to recent images. `strangers` marks those that are known to have had none.
    """
    prior = _PRIOR_IMAGES * familiar_chance(np.zeros(1), trust)[0]
    for _ in range(_NEWTON_STEPS):
        known = familiar_chance(log_ratios[~strangers], trust).sum() + prior
        trust = trust_of(np.clip(known / (len(log_ratios) + _PRIOR_IMAGES), *_KNOWN_SHARES))
    return trust


def initial_trust(classes: int) -> np.ndarray:
    """With K classes met, the next image is of a new one with a chance of about 1 / (K + 1)."""
    return trust_of(np.clip(classes / (classes + 1), *_KNOWN_SHARES))
