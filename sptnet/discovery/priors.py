"""The moving average of class frequencies."""

import numpy as np


def update_priors(priors: np.ndarray, counts: np.ndarray, half_life: float) -> np.ndarray:
    """Return m * priors + (1 - m) * counts / n, where m = 0.5 ** (n / half_life) for n images.

    The momentum follows the number of images, so it does not matter how they are batched.
    """
    images = counts.sum()
    if images == 0:
        return priors
    momentum = 0.5 ** (images / half_life)
    return momentum * priors + (1 - momentum) * counts / images


def prior_logits(priors: np.ndarray, tail_weight: float) -> np.ndarray:
    """Return what the priors add to the logits. A long absent class keeps a chance."""
    return (1 - tail_weight) * np.log(priors + 0.02 / max(len(priors), 1))
