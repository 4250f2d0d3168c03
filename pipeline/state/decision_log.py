"""The decision log: each review decision, with the data to undo it.

It names class ids and keys, never vectors, so it outlives a change of model.
"""

import json
import sqlite3
import time
from dataclasses import asdict, dataclass
from typing import Literal, NamedTuple, Self

from sptnet.discovery.catalog import ClassInfo

Action = Literal[
    "rename", "dismiss", "reinstate", "merge", "split", "create", "move", "teach", "retire", "undo"
]


@dataclass(frozen=True)
class Decision:
    number: int
    time: float
    action: Action
    summary: str
    class_id: int | None
    """The class that it made, or else the one that it was about."""
    catalog_version: int
    undone_by: int | None


@dataclass(frozen=True)
class UndoRecord:
    model: str
    last_key: int
    classes: list[ClassInfo]
    """The classes that it was about, as they were before."""
    ended: list[int]
    founded: list[tuple[int, int]]
    """Each new class, and its parent or NOVEL."""
    images: list[tuple[int, int, bool, int]]
    """Key, class before, pinned before, class after."""
    chosen: list[int]
    """The keys that it pinned, or that were pinned and moved."""
    examples: list[int]

    @property
    def class_ids(self) -> set[int]:
        return {info.id for info in self.classes} | {class_id for class_id, _ in self.founded}

    def overlaps(self, other: UndoRecord) -> bool:
        keys = {*self.chosen, *self.examples}
        return bool(self.class_ids & other.class_ids or keys.intersection(other.chosen))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = json.loads(text)
        return cls(**fields | {"classes": [ClassInfo(**info) for info in fields["classes"]]})


class NewDecision(NamedTuple):
    action: Action
    summary: str
    class_id: int | None
    change: UndoRecord | None
    undoes: int | None


_SELECT = f"SELECT {', '.join(Decision.__annotations__)} FROM decisions"


class DecisionLog:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def add(self, new: NewDecision, version: int) -> None:
        change = new.change and json.dumps(asdict(new.change))
        row = (time.time(), new.action, new.summary, new.class_id, version, change)
        added = self._db.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?)", row)
        query = "UPDATE decisions SET undone_by = ?, change = NULL WHERE number = ?"
        self._db.execute(query, (added.lastrowid, new.undoes))

    def get(self, number: int) -> Decision | None:
        row = self._db.execute(f"{_SELECT} WHERE number = ?", (number,)).fetchone()
        return row and Decision(*row)

    def latest(self, limit: int, offset: int = 0) -> list[Decision]:
        query = f"{_SELECT} ORDER BY number DESC LIMIT ? OFFSET ?"
        return [Decision(*row) for row in self._db.execute(query, (limit, offset))]

    def undoable(self, first: int | None) -> dict[int, UndoRecord]:
        """Return what can be undone, newest first: back to decision `first`, or just the last."""
        rows = self._db.execute(
            "SELECT number, change FROM decisions WHERE number >= ? AND change NOT NULL "
            "ORDER BY number DESC LIMIT ?",
            (first or 0, 1 if first is None else -1),
        )
        return {number: UndoRecord.from_json(change) for number, change in rows}
