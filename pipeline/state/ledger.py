"""The ledger: one row for each source, with its last published answer."""

import sqlite3
import time
from collections.abc import Iterator
from typing import NamedTuple

from sptnet.discovery.catalog import NOVEL
from sptnet.inference.results import Answer

from ..records import Observation, Source, pack_headers


class Entry(NamedTuple):
    key: int
    id: str
    topic: str
    partition: int
    offset: int
    timestamp: int
    class_id: int | None
    confidence: float | None
    novelty: float | None
    revision: int
    reason: str | None
    headers: str
    seen: float

    @property
    def source(self) -> Source:
        return Source(self.topic, self.partition, self.offset, self.timestamp)


_SELECT = f"SELECT {', '.join(Entry._fields)} FROM ledger"
_REPLACE = (
    f"REPLACE INTO ledger ({', '.join(Entry._fields)}) "
    f"VALUES (NULL{', ?' * (len(Entry._fields) - 1)})"
)
# Offsets order one partition. Only timestamps can order an id that turned up in several.
_LATEST_OF_EACH_ID = """
    SELECT key FROM (
        SELECT key, row_number() OVER (
            PARTITION BY id ORDER BY timestamp DESC, topic DESC, partition DESC
        ) AS rank
        FROM (
            SELECT key, id, topic, partition, timestamp, row_number() OVER (
                PARTITION BY id, topic, partition ORDER BY offset DESC, timestamp DESC
            ) AS rank FROM ledger
        ) WHERE rank = 1
    ) WHERE rank = 1
"""


def ledger_class(given: Answer) -> int | None:
    """Return an answer's class as the ledger writes it: NOVEL, or None for a rejected image."""
    return NOVEL if given["status"] == "novel" else given["class_id"]


class Ledger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @property
    def last_key(self) -> int:
        return self._db.execute("SELECT coalesce(max(key), 0) FROM ledger").fetchone()[0]

    def find(self, image_id: str, source: Source) -> Entry | None:
        where = "id = ? AND topic = ? AND partition = ? AND offset = ? AND timestamp = ?"
        return next(self._select(f"WHERE {where}", image_id, *source), None)

    def has_id(self, image_id: str) -> bool:
        return any(self._select("WHERE id = ? LIMIT 1", image_id))

    def get(self, key: int) -> Entry | None:
        return next(self._select("WHERE key = ?", key), None)

    def entries(self, every_source: bool = False) -> Iterator[Entry]:
        """Yield the latest source of each id, or all sources, in order of arrival."""
        where = "" if every_source else f"WHERE key IN ({_LATEST_OF_EACH_ID})"
        return self._select(f"{where} ORDER BY key")

    def latest_classes(self, count: int) -> list[int]:
        """Return the classes of the latest readable images, newest first."""
        query = "SELECT class_id FROM ledger WHERE class_id NOT NULL ORDER BY key DESC LIMIT ?"
        return [class_id for (class_id,) in self._db.execute(query, (count,))]

    def classes_of_samples(self) -> dict[int, int]:
        """Return the last published class of each image whose vector is stored, by key."""
        query = "SELECT key, ledger.class_id FROM samples CROSS JOIN ledger USING (key)"
        return dict(self._db.execute(query))

    def add(self, observation: Observation) -> Entry:
        """Write a worker's answer, in place of any earlier row for its source."""
        result = observation.result
        values = (
            result["id"],
            *observation.source,
            ledger_class(result),
            result["confidence"],
            result["novelty"],
            0,
            result.get("reason"),
            pack_headers(observation.headers),
            time.time(),
        )
        cursor = self._db.execute(_REPLACE, values)
        return Entry._make((cursor.lastrowid, *values))

    def revise(self, key: int, given: Answer, revision: int) -> None:
        self._db.execute(
            "UPDATE ledger SET class_id = ?, confidence = ?, novelty = ?, revision = ? "
            "WHERE key = ?",
            (ledger_class(given), given["confidence"], given["novelty"], revision, key),
        )

    def keep_latest(self, rows: int) -> None:
        self._db.execute("DELETE FROM ledger WHERE key <= ?", (self.last_key - rows,))

    def _select(self, clause: str, *parameters: object) -> Iterator[Entry]:
        return map(Entry._make, self._db.execute(f"{_SELECT} {clause}", parameters))
