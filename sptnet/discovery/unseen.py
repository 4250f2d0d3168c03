"""Scoring rows as a model that was learnt without them would, with no need to learn it again."""

import numpy as np

from sptnet.discovery.groups import group_means, group_sizes
from sptnet.discovery.vectors import dots


class Unseen:
    """Takes a row out of its mode's mean, and out of the whitening by Sherman-Morrison."""

    def __init__(
        self, whitened: np.ndarray, modes: np.ndarray, in_scatter: np.ndarray, height: float
    ) -> None:
        self._in_scatter = in_scatter
        count = int(modes.max()) + 1
        self._whitened, self._modes, self._lift = whitened, modes, height**2
        self._means = group_means(whitened, modes, count)
        self._sizes = group_sizes(modes, count).astype(np.float32)

    def cosines(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's cosine to every mode."""
        points, stretch, own = self._without(rows)
        table = self._cosine(
            points[:, None, :],
            stretch[:, None, :],
            points @ self._means.T,
            stretch @ self._means.T,
            dots(self._means, self._means),
        )
        table[np.arange(len(rows)), self._modes[rows]] = self._to_own(points, stretch, own)
        return table

    def own_cosines(self, rows: np.ndarray) -> np.ndarray:
        return self._to_own(*self._without(rows))

    def _without(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows, the direction that widens without each, and its mode's other mean."""
        points, means = self._whitened[rows], self._means[self._modes[rows]]
        size = self._sizes[self._modes[rows], None]
        offsets = (points - means) / (size - 1).clip(1)
        stretch = offsets * np.sqrt(size * (size - 1)) * self._in_scatter[rows, None]
        stretch /= np.sqrt((1 - dots(stretch, stretch)).clip(0.05))[:, None]
        return points, stretch, means - offsets

    def _to_own(self, points: np.ndarray, stretch: np.ndarray, own: np.ndarray) -> np.ndarray:
        return self._cosine(points, stretch, dots(points, own), dots(stretch, own), dots(own, own))

    def _cosine(
        self,
        points: np.ndarray,
        stretch: np.ndarray,
        products: np.ndarray,
        along: np.ndarray,
        squares: np.ndarray,
    ) -> np.ndarray:
        reach = np.vecdot(points, stretch)
        length = np.vecdot(points, points) + reach**2 + self._lift
        return (products + reach * along + self._lift) / np.sqrt(
            length * (squares + along**2 + self._lift)
        )
