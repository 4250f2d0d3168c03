"""A share and its 95% interval, from a sample with unequal chances."""

import math

import numpy as np
from pydantic import BaseModel

_Z = 1.96


class Share(BaseModel, use_attribute_docstrings=True):
    estimate: float | None
    """Among the pictures that could be told. Null if there is none."""
    low: float
    high: float
    replies: int


def share(hits: np.ndarray, chances: np.ndarray) -> Share:
    """Estimate the mean of `hits`, which are 1, 0, or NaN where the person could not tell.

    Unclear pictures are no random subset, so the lower bound takes them for misses and the upper
    bound for hits.
    """
    told = ~np.isnan(hits)
    if not told.any():
        return Share(estimate=None, low=0, high=1, replies=len(hits))
    low, _ = _wilson(np.where(told, hits, 0), chances)
    _, high = _wilson(np.where(told, hits, 1), chances)
    estimate = float(np.average(hits[told], weights=1 / chances[told]))
    return Share(estimate=estimate, low=low, high=high, replies=len(hits))


def _wilson(hits: np.ndarray, chances: np.ndarray) -> tuple[float, float]:
    """Wilson's interval at Kish's effective size, corrected for a finite population."""
    weights = 1 / chances
    mean = float(np.average(hits, weights=weights))
    inverse_size = float(((1 - chances) * weights**2).sum() / weights.sum() ** 2)
    spread = _Z**2 * inverse_size
    centre = (mean + spread / 2) / (1 + spread)
    half = math.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
    return max(0, centre - half), min(1, centre + half)
