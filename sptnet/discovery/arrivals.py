"""When clusters arrived. A newcomer starts late, and the class that it resembles goes on beside it.

A class that only changes its look, or comes in sessions, leaves the old look behind.
"""

import numpy as np

STILL_ARRIVING = 0.3
"""The share of its usual rate at which a class counts as still arriving."""
_CHANCE = 2.0  # Standard errors.
_MOST_LOG_ODDS = 4.0
_EVEN_VARIANCE = 1 / 12


def arrival_times(keys: np.ndarray) -> np.ndarray:
    """Spread the streamed rows evenly from 0 to 1, in order. Other rows get NaN."""
    times, streamed = np.full(len(keys), np.nan), np.flatnonzero(keys > 0)
    times[streamed[np.argsort(keys[streamed])]] = np.linspace(0, 1, len(streamed))
    return times


def newcomer_odds(
    clusters: np.ndarray, times: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return for each pair of clusters the log-odds that time gives against their being one."""
    count, timed = int(clusters.max()) + 1, np.isfinite(times)
    clusters, times = clusters[timed], times[timed]
    sizes, sums, squares = (np.bincount(clusters, times**power, count) for power in range(3))
    means = sums / sizes.clip(1)
    scatter, both = squares - sums * means, sizes[first] + sizes[second]
    variance = (scatter[first] + scatter[second] + 2 * _EVEN_VARIANCE) / both.clip(2)
    precision = sizes[first] * sizes[second] / both.clip(1) / variance
    errors = np.abs(means[first] - means[second]) * np.sqrt(precision)

    odds, apart = np.zeros(len(first), np.float32), np.flatnonzero(errors > _CHANCE)
    first, second = first[apart], second[apart]
    early = np.where(means[first] < means[second], first, second)
    late_mean = np.maximum(means[first], means[second])
    line = np.sort(2 * clusters + times)  # Each cluster has a stretch of its own.
    since = line.searchsorted(2 * early + 2) - line.searchsorted(2 * early + late_mean)
    alongside = since > STILL_ARRIVING * sizes[early] * (1 - late_mean)
    odds[apart] = alongside * (errors[apart] - _CHANCE).clip(max=_MOST_LOG_ODDS)
    return odds
