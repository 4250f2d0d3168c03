"""Which samples to give up first when there is no room for all."""

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.vectors import rank_in_group

# Every class keeps its newest few samples however many novel ones wait, or it would be forgotten.
_CLASS_RESERVE = 10


def novel_share(capacity: int, unpinned: int) -> int:
    """Return how many of the newest novel samples outlast eviction, if `unpinned` samples do."""
    return min(capacity // 2, unpinned - capacity // 4)


def eviction_order(
    keys: np.ndarray, class_ids: np.ndarray, pinned: np.ndarray, capacity: int
) -> np.ndarray:
    """Return the unpinned rows, starting with the oldest of the largest classes.

    Novel samples go last, oldest first, since they are what new classes are made of. Only
    where they fill over half of the memory do they compete as a class of that surplus would.
    """
    free = np.flatnonzero(~pinned)
    keys, class_ids = keys[free], class_ids[free]
    age_rank = rank_in_group(class_ids, -keys)
    reserve = min(_CLASS_RESERVE, capacity // (4 * max(len(np.unique(class_ids)), 1)))
    waiting = np.maximum(reserve - 0.5, age_rank - capacity // 2)
    return free[np.lexsort((keys, -np.where(class_ids == NOVEL, waiting, age_rank)))]
