"""The stored vectors, from which the memory is rebuilt, and the thumbnails of their images."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import Samples
from sptnet.formats.boxes import AnyBox, Box, box_key
from sptnet.formats.context import Context
from sptnet.inference.thumbnails import FrameThumbnail

from .ledger import box_of_key

_HALF = np.dtype("<f2")
_COLUMNS = "key, class_id, pinned, weight, camera_code, scene_code, verdict, embedding"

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
_FRAMED = "FROM images JOIN frames ON frame = digest"
_NAMED = (
    "SELECT {0} FROM ledger WHERE {1} = :value "
    "UNION ALL SELECT {0} FROM examples WHERE {1} = :value"
)


class Origin(NamedTuple):
    """What is known of a streamed or taught sample's image."""

    id: str
    seen: float
    box: AnyBox | None
    camera: str | None
    scene: str | None
    time: str | None


class SampleTable:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def load(self, dim: int) -> Samples:
        query = f"SELECT {_COLUMNS} FROM samples ORDER BY key"
        rows = self._db.execute(query).fetchall()
        keys, *columns = (np.array([row[i] for row in rows]) for i in range(7))
        embeddings = np.frombuffer(b"".join(row[7] for row in rows), _HALF).reshape(-1, dim)
        return Samples(keys, embeddings, *columns)

    def count_after(self, key: int) -> int:
        return self._db.execute("SELECT count(*) FROM samples WHERE key > ?", (key,)).fetchone()[0]

    def add(self, samples: Samples) -> None:
        columns = [samples.keys, samples.class_ids, samples.pinned, samples.weights]
        columns += [samples.cameras, samples.scenes, samples.verdicts]
        vectors = map(np.ndarray.tobytes, samples.embeddings.astype(_HALF))
        rows = zip(*(column.tolist() for column in columns), vectors, strict=True)
        self._db.executemany(f"INSERT INTO samples ({_COLUMNS}) VALUES (?{7 * ', ?'})", rows)

    def replace_all(self, samples: Samples) -> None:
        """Hold these samples in place of all others. Keys that stay keep their thumbnails."""
        held = [key for (key,) in self._db.execute("SELECT key FROM samples")]
        self.remove(np.setdiff1d(held, samples.keys))
        self._db.execute("DELETE FROM samples")
        self.add(samples)

    def pin(self, keys: np.ndarray, class_ids: np.ndarray, pinned: np.ndarray) -> None:
        rows = zip(class_ids.tolist(), pinned.tolist(), keys.tolist(), strict=True)
        self._db.executemany("UPDATE samples SET class_id = ?, pinned = ? WHERE key = ?", rows)

    def reweigh(self, keys: np.ndarray, weights: np.ndarray) -> None:
        rows = zip(weights.tolist(), keys.tolist(), strict=True)
        self._db.executemany("UPDATE samples SET weight = ? WHERE key = ?", rows)

    def remove(self, keys: np.ndarray) -> None:
        for table in ("samples", "images", "examples") if len(keys) else ():
            query = f"DELETE FROM {table} WHERE key IN (SELECT value FROM json_each(?))"
            self._db.execute(query, (json.dumps(keys.tolist()),))

    def add_example(self, key: int, image_id: str, box: AnyBox | None, context: Context) -> None:
        row = (image_id, time.time(), box_key(box), context.camera, context.scene, context.time)
        self._db.execute("INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?)", (key, *row))

    def origin(self, key: int) -> Origin | None:
        query = _NAMED.format(", ".join(Origin._fields), "key")
        row = self._db.execute(query, {"value": key}).fetchone()
        return row and Origin._make(row)._replace(box=box_of_key(row[2]))

    def cameras(self) -> dict[int, str]:
        """Return the camera of each streamed or taught sample that has one, by key."""
        part = "SELECT key, camera FROM samples CROSS JOIN {} USING (key) WHERE camera NOT NULL"
        return dict(
            self._db.execute(f"{part.format('ledger')} UNION ALL {part.format('examples')}")
        )

    def keys_of(self, image_id: str) -> list[int]:
        return [key for (key,) in self._db.execute(_NAMED.format("key", "id"), {"value": image_id})]

    def add_thumbnail(
        self,
        key: int,
        jpeg: bytes,
        frame: FrameThumbnail | None,
        subject: list[float] | None = None,
    ) -> None:
        """Crops of one frame share its thumbnail, which goes with the last of them."""
        digest = outline = None
        if frame:
            digest, outline = hashlib.sha256(frame.jpeg).digest()[:16], json.dumps(frame.outline)
            self._db.execute("INSERT OR IGNORE INTO frames VALUES (?, ?)", (digest, frame.jpeg))
        self._db.execute(
            "INSERT INTO images (key, jpeg, frame, outline, subject) VALUES (?, ?, ?, ?, ?)",
            (key, jpeg, digest, outline, subject and json.dumps(subject)),
        )

    def subject(self, key: int) -> list[float] | None:
        """Return where the network looked, in shares of the thumbnail's sides."""
        query = "SELECT subject FROM images WHERE key = ? AND subject NOT NULL"
        return next((json.loads(text) for (text,) in self._db.execute(query, (key,))), None)

    def frame(self, key: int) -> FrameThumbnail | None:
        row = self._db.execute(f"SELECT frames.jpeg, outline {_FRAMED} WHERE key = ?", (key,))
        return next((FrameThumbnail(jpeg, Box(*json.loads(box))) for jpeg, box in row), None)

    def frame_keys(self) -> np.ndarray:
        return np.array([key for (key,) in self._db.execute(f"SELECT key {_FRAMED}")], np.int64)

    def thumbnail(self, key: int) -> bytes | None:
        row = self._db.execute("SELECT jpeg FROM images WHERE key = ?", (key,)).fetchone()
        return row and row[0]

    def thumbnail_keys(self) -> np.ndarray:
        return np.array([key for (key,) in self._db.execute("SELECT key FROM images")], np.int64)

    def remove_thumbnails(self, keys: Iterable[int]) -> None:
        """Delete thumbnails, and the frames that show them."""
        rows = [*zip(keys)]
        self._db.executemany(
            "DELETE FROM frames WHERE digest = (SELECT frame FROM images WHERE key = ?)", rows
        )
        self._db.executemany("DELETE FROM images WHERE key = ?", rows)

    def cap_thumbnails(self, per_class: int, total: int) -> None:
        self._db.execute(_SURPLUS_THUMBNAILS, {"per_class": per_class, "total": total})
