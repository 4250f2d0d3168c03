"""The capped buffer of vectors, held in FAISS."""

from dataclasses import dataclass

import faiss
import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.eviction import eviction_order, novel_share
from sptnet.discovery.inputs import as_embeddings
from sptnet.discovery.samples import COLUMN_TYPES, Samples
from sptnet.discovery.vectors import unit
from sptnet.formats.errors import UserError

_COLUMNS = [(name, dtype) for name, dtype in COLUMN_TYPES.items() if name != "embeddings"]
_ROW = np.dtype([*_COLUMNS, ("length", np.float32)])
_HALF_MAX = float(np.finfo(np.float16).max)
# Removing from a flat index moves all of it, so a full memory frees this share at a time.
_FREED_SHARE = 0.02


@dataclass(frozen=True, eq=False)
class Evicted:
    keys: np.ndarray
    novel: int
    """How many of them were still novel."""


def _half_precision(embeddings: np.ndarray) -> np.ndarray:
    return embeddings.clip(-_HALF_MAX, _HALF_MAX).astype(np.float16).astype(np.float32)


class Memory:
    """Samples, searchable by cosine. Only pinned samples can take it over its capacity.

    Embeddings are rounded to float16 on the way in, as storage rounds them, so a memory that is
    rebuilt from storage behaves like the original. One thread at a time may call it.
    """

    def __init__(self, samples: Samples, capacity: int) -> None:
        self.capacity = capacity
        self._freed = int(_FREED_SHARE * capacity)
        self._rows = np.empty(0, dtype=_ROW)
        self._index: faiss.Index = faiss.IndexFlatIP(samples.embeddings.shape[1])
        self._on_gpu = faiss.get_num_gpus() > 0
        if self._on_gpu:
            self._index = faiss.index_cpu_to_all_gpus(self._index, ngpu=1)
        self._append(samples)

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
        self._append(samples)
        rows = self._rows
        doomed = np.empty(0, dtype=np.int64)
        if len(rows) > self.capacity:
            surplus = len(rows) - self.capacity + self._freed
            order = eviction_order(
                rows["keys"], rows["class_ids"], rows["pinned"], rows["weights"] == 0, self.capacity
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
        embeddings = _half_precision(self._directions()[order] * rows["length"][:, None])
        return Samples(embeddings=embeddings, **{name: rows[name] for name, _ in _COLUMNS})

    def nearest(self, embeddings: ArrayLike, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the keys and cosines of the `k` nearest samples, or of all if there are fewer."""
        queries = unit(as_embeddings(embeddings, self._index.d))
        if k < 1:
            raise UserError(f"k must be at least 1, not {k}.")
        if not len(self):
            return np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0), np.float32)
        similarities, rows = self._index.search(queries, min(k, len(self)))
        return self._rows["keys"][rows], similarities

    @property
    def _waiting(self) -> np.ndarray:
        """Marks the samples that wait for a class. Those that a person set aside do not."""
        return (self._rows["class_ids"] == NOVEL) & ~self._rows["pinned"]

    def _set(self, column: str, keys: ArrayLike, values: ArrayLike) -> None:
        _, rows, given = np.intersect1d(self._rows["keys"], keys, return_indices=True)
        self._rows[column][rows] = np.broadcast_to(values, np.shape(keys))[given]

    def _append(self, samples: Samples) -> None:
        embeddings = _half_precision(as_embeddings(samples.embeddings, self._index.d))
        rows = np.empty(len(samples), dtype=_ROW)
        for name, _ in _COLUMNS:
            rows[name] = getattr(samples, name)
        rows["length"] = np.linalg.norm(embeddings, axis=1)
        self._index.add(unit(embeddings))
        self._rows = np.concatenate([self._rows, rows])

    def _directions(self) -> np.ndarray:
        return self._index.reconstruct_n(0, len(self))

    def _drop(self, rows: np.ndarray) -> None:
        if not len(rows):
            return
        if self._on_gpu:  # A GPU index cannot remove vectors.
            kept = np.delete(self._directions(), rows, axis=0)
            self._index.reset()
            self._index.add(kept)
        else:
            self._index.remove_ids(faiss.IDSelectorBatch(rows))
        self._rows = np.delete(self._rows, rows)
