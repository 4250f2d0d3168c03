"""The stored vectors, from which FAISS is rebuilt, and the thumbnails of their images."""

import sqlite3
import time
from collections.abc import Iterable

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import Samples

_HALF = np.dtype("<f2")
_COLUMNS = "key, class_id, pinned, weight, embedding"

# Ranks each class's thumbnails with a person's choices first, then the newest. Over the total, the
# largest classes give up theirs first. Novel images have no class, so only the total binds them.
_SURPLUS_THUMBNAILS = f"""
    WITH ranked AS (
        SELECT key, class_id, pinned, row_number() OVER (
            PARTITION BY class_id ORDER BY pinned DESC, key DESC
        ) AS rank FROM images JOIN samples USING (key)
    )
    DELETE FROM images WHERE key NOT IN (
        SELECT key FROM ranked WHERE rank <= :per_class OR class_id = {NOVEL}
        ORDER BY min(rank, :per_class), pinned DESC, key DESC LIMIT :total
    )
"""
_NAMED = (
    "SELECT {0} FROM ledger WHERE {1} = :value "
    "UNION ALL SELECT {0} FROM examples WHERE {1} = :value"
)


class SampleTable:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def load(self, dim: int) -> Samples:
        query = f"SELECT {_COLUMNS} FROM samples ORDER BY key"
        rows = self._db.execute(query).fetchall()
        keys, class_ids, pinned, weights = (np.array([row[i] for row in rows]) for i in range(4))
        embeddings = np.frombuffer(b"".join(row[4] for row in rows), _HALF).reshape(-1, dim)
        return Samples(keys, embeddings, class_ids, pinned, weights)

    def count_after(self, key: int) -> int:
        return self._db.execute("SELECT count(*) FROM samples WHERE key > ?", (key,)).fetchone()[0]

    def add(self, samples: Samples) -> None:
        columns = (samples.keys, samples.class_ids, samples.pinned, samples.weights)
        vectors = map(np.ndarray.tobytes, samples.embeddings.astype(_HALF))
        rows = zip(*(column.tolist() for column in columns), vectors, strict=True)
        self._db.executemany(f"INSERT INTO samples ({_COLUMNS}) VALUES (?, ?, ?, ?, ?)", rows)

    def replace_all(self, samples: Samples) -> None:
        """Hold these samples in rank of all others. Those whose keys stay keep their thumbnails."""
        held = [key for (key,) in self._db.execute("SELECT key FROM samples")]
        self.remove(np.setdiff1d(held, samples.keys))
        self._db.execute("DELETE FROM samples")
        self.add(samples)

    def pin(self, keys: np.ndarray, class_ids: np.ndarray, pinned: np.ndarray) -> None:
        rows = zip(class_ids.tolist(), pinned.tolist(), keys.tolist(), strict=True)
        self._db.executemany("UPDATE samples SET class_id = ?, pinned = ? WHERE key = ?", rows)

    def remove(self, keys: np.ndarray) -> None:
        for table in ("samples", "images", "examples"):
            self._db.executemany(f"DELETE FROM {table} WHERE key = ?", zip(keys.tolist()))

    def add_examples(self, keys: Iterable[int], ids: Iterable[str]) -> None:
        rows = [(key, image_id, time.time()) for key, image_id in zip(keys, ids, strict=True)]
        self._db.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)

    def origin(self, key: int) -> tuple[str, float] | None:
        """Return the id and arrival time of a streamed or taught image."""
        return self._db.execute(_NAMED.format("id, seen", "key"), {"value": key}).fetchone()

    def keys_of(self, image_id: str) -> list[int]:
        return [key for (key,) in self._db.execute(_NAMED.format("key", "id"), {"value": image_id})]

    def add_thumbnails(self, images: Iterable[tuple[int, bytes]]) -> None:
        self._db.executemany("INSERT INTO images VALUES (?, ?)", images)

    def thumbnail(self, key: int) -> bytes | None:
        row = self._db.execute("SELECT jpeg FROM images WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def thumbnail_keys(self) -> np.ndarray:
        return np.array([key for (key,) in self._db.execute("SELECT key FROM images")], np.int64)

    def remove_thumbnails(self, keys: Iterable[int]) -> int:
        """Delete thumbnails, and return how many there were."""
        return self._db.executemany("DELETE FROM images WHERE key = ?", zip(keys)).rowcount

    def cap_thumbnails(self, per_class: int, total: int) -> None:
        self._db.execute(_SURPLUS_THUMBNAILS, {"per_class": per_class, "total": total})
