"""The ledger: one row for each source and box, with its last published answer."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.formats.boxes import AnyBox, parse_box
from sptnet.formats.context import Context
from sptnet.inference.results import (
    Answer,
    ContextFields,
    Labeller,
    Status,
    context_fields,
    describe,
)

from ..records import Observation, Source, pack_headers

type Place = tuple[str, Source, str]
"""An id, a source and a `box_key`. The ledger has one row for each."""


def box_of_key(key: str) -> AnyBox | None:
    return parse_box(json.loads(key)) if key else None


class Entry(NamedTuple):
    """Without a class, it was rejected if it has a reason, and is an empty frame otherwise."""

    key: int
    id: str
    topic: str
    partition: int
    offset: int
    timestamp: int
    class_id: int | None
    confidence: float | None
    novelty: float | None
    """As on arrival."""
    revision: int
    reason: str | None
    headers: str
    seen: float
    box: str
    """Its `box_key`."""
    camera: str | None
    scene: str | None
    time: str | None
    by_person: bool
    subject: str | None
    """JSON."""
    anomaly: float | None

    @classmethod
    def of(cls, key: int, place: Place, observation: Observation, seen: float) -> Entry:
        """Return the row for a worker's answer."""
        (image_id, source, box), result = place, observation.result
        fields = (
            *(key, image_id, *source),
            *(ledger_class(result), result["confidence"], result["novelty"], 0),
            *(result.get("reason"), pack_headers(observation.headers), seen),
            *(box, result.get("camera"), result.get("scene"), result.get("time"), False),
            json.dumps(result["subject"]) if "subject" in result else None,
            result.get("anomaly"),
        )
        return cls._make(fields)

    @property
    def outputs(self) -> dict[str, Any]:
        """The subject and the anomaly score, if the network gave them."""
        if self.subject is None and self.anomaly is None:
            return {}
        fields = {"subject": self.subject and json.loads(self.subject), "anomaly": self.anomaly}
        return {name: value for name, value in fields.items() if value is not None}

    @property
    def source(self) -> Source:
        return Source(self.topic, self.partition, self.offset, self.timestamp)

    @property
    def about(self) -> ContextFields:
        return context_fields(Context(self.camera, self.scene, self.time), box_of_key(self.box))

    def describe(self, catalog: Catalog) -> tuple[Status, str | None, int | None]:
        if self.class_id is None:
            return "empty" if self.reason is None else "rejected", None, None
        return describe(self.class_id, catalog)

    def labelled_by(self, catalog: Catalog) -> Labeller | None:
        if self.class_id is None:
            return None
        retired = self.class_id != NOVEL and catalog.resolve(self.class_id) == NOVEL
        return "person" if self.by_person and not retired else "model"


_SELECT = f"SELECT {', '.join(Entry._fields)} FROM ledger"
_REPLACE = (
    f"REPLACE INTO ledger ({', '.join(Entry._fields)}) "
    f"VALUES ({', '.join('?' * len(Entry._fields))})"
)
_SAME_SOURCE = "id = ? AND topic = ? AND partition = ? AND offset = ? AND timestamp = ?"
# Offsets order one partition. Only timestamps can order an id that turned up in several.
# The boxes of one source tie, and so are all kept.
_LATEST_OF_EACH_ID = """
    SELECT key FROM (
        SELECT key, rank() OVER (
            PARTITION BY id ORDER BY timestamp DESC, topic DESC, partition DESC
        ) AS rank
        FROM (
            SELECT key, id, topic, partition, timestamp, rank() OVER (
                PARTITION BY id, topic, partition ORDER BY offset DESC, timestamp DESC
            ) AS rank FROM ledger
        ) WHERE rank = 1
    ) WHERE rank = 1
"""


def ledger_class(given: Answer) -> int | None:
    """Return an answer's class as the ledger writes it: NOVEL, or None if not embedded."""
    return NOVEL if given["status"] == "novel" else given["class_id"]


class Ledger:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    @property
    def last_key(self) -> int:
        return self._db.execute("SELECT coalesce(max(key), 0) FROM ledger").fetchone()[0]

    def find(self, image_id: str, source: Source, box: str) -> Entry | None:
        return next(self._select(f"WHERE {_SAME_SOURCE} AND box = ?", image_id, *source, box), None)

    def find_all(self, places: Sequence[Place]) -> dict[Place, Entry]:
        query = (
            "SELECT value FROM json_each(?) "
            "WHERE EXISTS (SELECT 1 FROM ledger WHERE ledger.id = value)"
        )
        ids = {name for (name,) in self._db.execute(query, (json.dumps([p[0] for p in places]),))}
        # Older releases of SQLite end a JSON text at its first NUL.
        held = (place for place in places if place[0] in ids or "\0" in place[0])
        return {place: entry for place in held if (entry := self.find(*place))}

    def scene_of(self, image_id: str, source: Source) -> str | None:
        """Return the scene that any box of a source was given."""
        rows = self._select(f"WHERE {_SAME_SOURCE} AND scene NOT NULL LIMIT 1", image_id, *source)
        return next((entry.scene for entry in rows), None)

    def rows_of_last_source(self) -> int:
        if (last := self.get(self.last_key)) is None:
            return 0
        query = f"SELECT count(*) FROM ledger WHERE {_SAME_SOURCE}"
        return self._db.execute(query, (last.id, *last.source)).fetchone()[0]

    def was_rejected(self, image_id: str) -> bool:
        """Whether the latest row of an id is a rejection."""
        latest = self._select("WHERE id = ? ORDER BY key DESC LIMIT 1", image_id)
        return any(entry.reason for entry in latest)

    def has_outputs(self) -> bool:
        return any(self._select("WHERE subject NOT NULL OR anomaly NOT NULL LIMIT 1"))

    def has_id(self, image_id: str) -> bool:
        return any(self._select("WHERE id = ? LIMIT 1", image_id))

    def get(self, key: int) -> Entry | None:
        return next(self._select("WHERE key = ?", key), None)

    def get_all(self, keys: Sequence[int]) -> dict[int, Entry]:
        rows = self._select("WHERE key IN (SELECT value FROM json_each(?))", json.dumps(keys))
        return {entry.key: entry for entry in rows}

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

    def keys_by_person(self) -> set[int]:
        """Return the stored samples whose class a person chose for that very image."""
        query = "SELECT key FROM samples CROSS JOIN ledger USING (key) WHERE by_person"
        return {key for (key,) in self._db.execute(query)}

    def add(self, entries: Iterable[Entry]) -> None:
        """Write rows with keys above `last_key`, in place of any earlier ones for their places."""
        self._db.executemany(_REPLACE, entries)

    def revise(self, entries: Iterable[Entry]) -> None:
        self._db.executemany(
            "UPDATE ledger SET class_id = ?, confidence = ?, revision = ?, by_person = ? "
            "WHERE key = ?",
            ((e.class_id, e.confidence, e.revision, e.by_person, e.key) for e in entries),
        )

    def keep_latest(self, rows: int) -> None:
        self._db.execute("DELETE FROM ledger WHERE key <= ?", (self.last_key - rows,))

    def _select(self, clause: str, *parameters: object) -> Iterator[Entry]:
        return map(Entry._make, self._db.execute(f"{_SELECT} {clause}", parameters))
