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
    keys: np.ndarray, class_ids: np.ndarray, pinned: np.ndarray, repeats: np.ndarray, capacity: int
) -> np.ndarray:
    """Return the unpinned rows, starting with repeats, then the oldest of the largest classes.

    Novel samples go last, oldest first, since they are what new classes are made of. Only
    where they fill over half of the memory do they compete as a class of that surplus would.
    """
    free = np.flatnonzero(~pinned)
    keys, class_ids, repeats = keys[free], class_ids[free], repeats[free]
    age_rank = rank_in_group(class_ids, repeats * 2**50 - keys)  # Repeats count as the oldest.
    reserve = min(_CLASS_RESERVE, capacity // (4 * max(len(np.unique(class_ids)), 1)))
    waiting = np.maximum(reserve - 0.5, age_rank - capacity // 2)
    novel = class_ids == NOVEL
    spare = repeats & (~novel | (waiting > reserve))
    return free[np.lexsort((keys, -np.where(novel, waiting, age_rank), ~spare))]
