"""The stored vectors, from which FAISS is rebuilt, and the small copies of their images."""

import sqlite3
from collections.abc import Iterable

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import Samples

_HALF = np.dtype("<f2")

# Ranks each class's copies with a person's choices first, then the newest. Over the total, the
# largest classes give up theirs first. Novel images have no class, so only the total binds them.
_SURPLUS_IMAGES = f"""
    WITH ranked AS (
        SELECT key, class_id, pinned, row_number() OVER (
            PARTITION BY class_id ORDER BY pinned DESC, key DESC
        ) AS place FROM images JOIN samples USING (key)
    )
    DELETE FROM images WHERE key NOT IN (
        SELECT key FROM ranked WHERE place <= :per_class OR class_id = {NOVEL}
        ORDER BY min(place, :per_class), pinned DESC, key DESC LIMIT :total
    )
"""


class SampleTable:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def load(self, dim: int) -> Samples:
        query = "SELECT key, class_id, pinned, weight, embedding FROM samples ORDER BY key"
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
        self._db.executemany("INSERT INTO samples VALUES (?, ?, ?, ?, ?)", rows)

    def replace_all(self, samples: Samples) -> None:
        """Hold these samples in place of all others. Those whose keys stay keep their images."""
        held = [key for (key,) in self._db.execute("SELECT key FROM samples")]
        self.remove(np.setdiff1d(held, samples.keys))
        self._db.execute("DELETE FROM samples")
        self.add(samples)

    def relabel(self, keys: np.ndarray, class_ids: np.ndarray) -> None:
        rows = zip(class_ids.tolist(), keys.tolist(), strict=True)
        self._db.executemany("UPDATE samples SET class_id = ? WHERE key = ?", rows)

    def pin(self, keys: np.ndarray, class_ids: np.ndarray, pinned: np.ndarray) -> None:
        rows = zip(class_ids.tolist(), pinned.tolist(), keys.tolist(), strict=True)
        self._db.executemany("UPDATE samples SET class_id = ?, pinned = ? WHERE key = ?", rows)

    def remove(self, keys: np.ndarray) -> None:
        for table in ("samples", "images", "examples"):
            self._db.executemany(f"DELETE FROM {table} WHERE key = ?", zip(keys.tolist()))

    def add_images(self, images: Iterable[tuple[int, bytes]]) -> None:
        self._db.executemany("INSERT INTO images VALUES (?, ?)", images)

    def image(self, key: int) -> bytes | None:
        row = self._db.execute("SELECT jpeg FROM images WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def image_keys(self) -> np.ndarray:
        return np.array([key for (key,) in self._db.execute("SELECT key FROM images")], np.int64)

    def remove_images(self, keys: Iterable[int]) -> int:
        """Delete stored copies, and return how many there were."""
        return self._db.executemany("DELETE FROM images WHERE key = ?", zip(keys)).rowcount

    def cap_images(self, per_class: int, total: int) -> None:
        self._db.execute(_SURPLUS_IMAGES, {"per_class": per_class, "total": total})
