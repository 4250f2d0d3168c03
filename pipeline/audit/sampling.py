"""Which arrivals a worker offers for the audit.

Each arrival has a priority, uniform from 0 to 1. The discoverer keeps a day's lowest, so a worker
need only offer those below a threshold that falls with its own count of the day's images.
"""

import time
from collections.abc import Sequence

import numpy as np

from ..records import Draw, Source

PICTURES_A_DAY = 400
# With this margin, a worker's threshold is almost never below the discoverer's.
_OFFERED = 1.25 * PICTURES_A_DAY


def today() -> int:
    return int(time.time() // 86400)


def priorities(places: Sequence[tuple[Source, int]]) -> np.ndarray:
    """Hash each source and box number with SplitMix64, so that a replay gets the same priority."""
    numbers = np.array([(*source[1:], box) for source, box in places], np.int64).reshape(-1, 4)
    mixed = np.zeros(len(numbers), np.uint64)
    for column in numbers.view(np.uint64).T:
        mixed += column + 0x9E3779B97F4A7C15
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB
        mixed ^= mixed >> 31
    return (mixed >> 11) / 2**53


class Sampler:
    """A restart only makes it offer more, since each draw states its own chance."""

    def __init__(self) -> None:
        self._day = self._count = 0

    def draw(self, places: Sequence[tuple[Source, int]]) -> dict[int, Draw]:
        """Return the draws of the chosen ones, by their index in `places`."""
        if self._day != (day := today()):
            self._day, self._count = day, 0
        self._count += len(places)
        chance, drawn = _OFFERED / max(_OFFERED, self._count), priorities(places)
        return {i: Draw(float(drawn[i]), chance) for i in np.flatnonzero(drawn < chance).tolist()}
