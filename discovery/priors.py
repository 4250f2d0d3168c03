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
