"""How far the latest images' classes have moved from the earlier mix."""

import numpy as np

RECENT, BASELINE = 500, 5000


def mix_shift(classes: np.ndarray) -> float:
    """Return the total variation distance, less what chance alone would give. Newest come first."""
    if len(classes) < 2 * RECENT:
        return 0.0
    _, codes, counts = np.unique(classes, return_inverse=True, return_counts=True)
    recent, earlier = (
        np.bincount(part, minlength=len(counts)) / len(part)
        for part in (codes[:RECENT], codes[RECENT:])
    )
    shares = counts / len(classes)
    variance = shares * (1 - shares) * (1 / RECENT + 1 / (len(classes) - RECENT))
    by_chance = np.sqrt(2 / np.pi * variance).sum() / 2
    return max(0.0, float(np.abs(recent - earlier).sum() / 2 - by_chance))
