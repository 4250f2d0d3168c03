"""Scoring rows with models that were learnt without them."""

from collections.abc import Callable

import numpy as np

from sptnet.discovery.groups import group_sizes
from sptnet.discovery.model import Model
from sptnet.discovery.vectors import dots, rank_in_group

_FOLDS = 5


class CrossValidation:
    """K-fold, stratified by mode, with all rows of one thing in one fold.

    `fit` takes each row's mode, or -1 for a row to leave out. A row's cosine to a mode that lies
    wholly in its own fold is -1.
    """

    def __init__(
        self,
        fit: Callable[[np.ndarray], Model],
        points: np.ndarray,
        modes: np.ndarray,
        things: np.ndarray,
    ) -> None:
        _, first, thing = np.unique(things, return_index=True, return_inverse=True)
        shuffled = np.random.default_rng(0).permutation(len(first))
        self._folds = ((rank_in_group(modes[first], shuffled) + modes[first]) % _FOLDS)[thing]
        self._points, self._modes, self._count = points, modes, int(modes.max()) + 1
        kept = [np.where(self._folds == fold, -1, modes) for fold in range(_FOLDS)]
        self._models = [(fit(rows), group_sizes(rows, self._count) > 0) for rows in kept]

    def cosines(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, modes) cosines."""
        table = np.empty((len(rows), self._count), np.float32)
        for fold, (model, present) in enumerate(self._models):
            inside = self._folds[rows] == fold
            cosines = model.cosines(model.project(self._points[rows[inside]]))
            table[inside] = np.where(present, cosines, -1)
        return table

    def own_cosines(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's cosine to its own mode."""
        cosines = np.empty(len(rows), np.float32)
        for fold, (model, present) in enumerate(self._models):
            inside = self._folds[rows] == fold
            points, modes = self._points[rows[inside]], self._modes[rows[inside]]
            own = dots(model.project(points), model.directions[modes])
            cosines[inside] = np.where(present[modes], own, -1)
        return cosines
