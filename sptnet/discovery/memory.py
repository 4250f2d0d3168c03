"""The capped buffer of vectors."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.eviction import eviction_order, novel_share
from sptnet.discovery.inputs import as_embeddings
from sptnet.discovery.samples import COLUMN_TYPES, Samples

_COLUMNS = [(name, dtype) for name, dtype in COLUMN_TYPES.items() if name != "embeddings"]
_ROW = np.dtype([*_COLUMNS, ("slot", np.int64)])
# NumPy copies a structured row field by field, and raw bytes ten times faster.
_RAW = np.dtype((np.void, _ROW.itemsize))
_HALF_MAX = float(np.finfo(np.float16).max)
# Choosing what to evict sorts all samples, so a full memory frees this share at a time.
_FREED_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Evicted:
    keys: np.ndarray
    novel: int
    """How many of them were still novel."""


class Memory:
    """Samples. Only pinned samples can take it over its capacity.

    Embeddings are rounded to float16 on the way in, as storage rounds them, so a memory that is
    rebuilt from storage behaves like the original. One thread at a time may call it.
    """

    def __init__(self, samples: Samples, capacity: int) -> None:
        self.capacity = capacity
        self._freed = int(_FREED_SHARE * capacity)
        self._rows = np.empty(0, dtype=_ROW)
        # A sample's `slot` is its row in this table, so that no vector moves when others go.
        self._vectors = np.empty((0, samples.embeddings.shape[1]), np.float16)
        self._free_slots: list[int] = []
        self.append(samples)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def novel_count(self) -> int:
        return int(self._waiting.sum())

    @property
    def novel_capacity(self) -> int:
        """So many of the newest novel samples are safe, unless pinned ones leave no room at all."""
        unpinned = self.capacity - self._freed - int(self._rows["pinned"].sum())
        return max(novel_share(self.capacity, unpinned), self._freed, 1)

    def novel_after(self, key: int) -> int:
        return int((self._waiting & (self._rows["keys"] > key)).sum())

    def add(self, samples: Samples) -> Evicted:
        self.append(samples)
        return self.evict()

    def evict(self, overflow: int = 0) -> Evicted:
        """Make room, if it is more than `overflow` over its capacity."""
        capacity = self.capacity + overflow
        rows = self._rows
        doomed = np.empty(0, dtype=np.int64)
        if len(rows) > capacity:
            surplus = len(rows) - capacity + self._freed
            order = eviction_order(
                rows["keys"], rows["class_ids"], rows["pinned"], rows["weights"] == 0, capacity
            )
            doomed = np.sort(order[:surplus])
            self._drop(doomed)
        return Evicted(rows["keys"][doomed], int((rows["class_ids"][doomed] == NOVEL).sum()))

    def relabel(self, keys: ArrayLike, class_ids: ArrayLike) -> None:
        """Give samples other classes. Keys that are no longer held are ignored."""
        self._set("class_ids", keys, class_ids)

    def reweigh(self, keys: ArrayLike, weights: ArrayLike) -> None:
        self._set("weights", keys, weights)

    def pin(self, keys: ArrayLike, class_ids: ArrayLike, pinned: ArrayLike = True) -> None:
        """Record that a person gave these samples these classes, or took that back."""
        self.relabel(keys, class_ids)
        self._set("pinned", keys, pinned)

    def remove(self, keys: ArrayLike) -> None:
        self._drop(np.flatnonzero(np.isin(self._rows["keys"], keys)))

    def snapshot(self) -> Samples:
        """Return a copy of all samples, in order of their keys."""
        order = np.argsort(self._rows["keys"], kind="stable")
        rows = self._rows[order]
        embeddings = self._vectors[rows["slot"]]
        return Samples(embeddings=embeddings, **{name: rows[name] for name, _ in _COLUMNS})

    @property
    def _waiting(self) -> np.ndarray:
        """Marks the samples that wait for a class. Those that a person set aside do not."""
        return (self._rows["class_ids"] == NOVEL) & ~self._rows["pinned"]

    def _set(self, column: str, keys: ArrayLike, values: ArrayLike) -> None:
        _, rows, given = np.intersect1d(self._rows["keys"], keys, return_indices=True)
        self._rows[column][rows] = np.broadcast_to(values, np.shape(keys))[given]

    def append(self, samples: Samples) -> None:
        """Add samples, and evict none."""
        held, dim = self._vectors.shape
        embeddings = as_embeddings(samples.embeddings, dim).clip(-_HALF_MAX, _HALF_MAX)
        if (lacking := len(samples) - len(self._free_slots)) > 0:
            added = max(lacking, held // 4)
            self._vectors = np.concatenate([self._vectors, np.empty((added, dim), np.float16)])
            self._free_slots += range(held, held + added)
        rows = np.empty(len(samples), dtype=_ROW)
        for name, _ in _COLUMNS:
            rows[name] = getattr(samples, name)
        rows["slot"] = slots = [self._free_slots.pop() for _ in range(len(samples))]
        self._vectors[slots] = embeddings
        self._rows = np.concatenate([self._rows.view(_RAW), rows.view(_RAW)]).view(_ROW)

    def _drop(self, rows: np.ndarray) -> None:
        self._free_slots += self._rows["slot"][rows].tolist()
        self._rows = np.delete(self._rows.view(_RAW), rows).view(_ROW)
