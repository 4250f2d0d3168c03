"""The decision log: each review decision, with the data to undo it.

It names class ids and keys, never vectors, so it outlives a change of model.
"""

import json
import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

from sptnet.discovery.catalog import NOVEL, ClassInfo

Action = Literal[
    "rename",
    "dismiss",
    "reinstate",
    "merge",
    "split",
    "create",
    "move",
    "teach",
    "retire",
    "keep",
    "undo",
    "redo",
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
    """The undo that took it back or, of an undo, the redo."""


@dataclass(frozen=True)
class UndoRecord:
    model: str
    last_key: int
    classes: list[ClassInfo]
    """The classes that it was about, as they were before."""
    ended: list[int]
    founded: list[tuple[int, int]]
    """Each new or restored class, and what it stood for before: its parent, or NOVEL."""
    images: list[tuple[int, int, bool, int]]
    """Key, class before, pinned before, class after."""
    chosen: list[int]
    """The keys that a person picked."""
    examples: list[int]
    marks: list[tuple[int, bool]] = field(default_factory=list)
    """Key, and whether a person had chosen its class before."""
    evicted: list[tuple[int, int, bool, float | None, int]] = field(default_factory=list)
    """Of images without a vector: key, class, mark and confidence before, and class after."""

    @property
    def class_ids(self) -> set[int]:
        return {info.id for info in self.classes} | {class_id for class_id, _ in self.founded}

    @property
    def keys(self) -> set[int]:
        rows: list[tuple] = [*self.images, *self.marks, *self.evicted]
        return {*self.examples, *self.chosen, *(row[0] for row in rows)}

    @property
    def moves(self) -> list[tuple[int, int, int]]:
        """Key, class before and class after, of the images that changed class."""
        rows: list[tuple] = [*self.images, *self.evicted]
        return [(row[0], row[1], row[-1]) for row in rows if row[1] != row[-1]]

    def is_built_on_by(self, later: UndoRecord) -> bool:
        """Whether reversing this one first could leave labels that neither order of work gives."""
        sources = {before for _, before, _ in self.moves}
        filled = {after for _, _, after in self.moves} - {NOVEL}
        if self.examples:
            filled |= self.class_ids
        return bool(
            self.class_ids & later.class_ids
            or self.keys & later.keys
            or sources.intersection(later.ended)
            or filled.intersection(before for _, before, _ in later.moves)
        )

    def to_json(self) -> str:
        return json.dumps(vars(self), default=vars)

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
        change = new.change and new.change.to_json()
        row = (time.time(), new.action, new.summary, new.class_id, version, change)
        added = self._db.execute("INSERT INTO decisions VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?)", row)
        query = "UPDATE decisions SET undone_by = ?, change = NULL WHERE number = ?"
        self._db.execute(query, (added.lastrowid, new.undoes))

    def get(self, number: int) -> Decision | None:
        return next(self._select("number = ?", number), None)

    def latest(self, limit: int, offset: int = 0) -> list[Decision]:
        query = f"{_SELECT} ORDER BY number DESC LIMIT ? OFFSET ?"
        return [Decision(*row) for row in self._db.execute(query, (limit, offset))]

    def latest_about(self, class_id: int) -> Decision | None:
        return next(self._select("class_id = ?", class_id), None)

    def latest_reversible(self, is_undo: bool) -> Decision | None:
        return next(self._select("change NOT NULL AND (action = 'undo') = ?", is_undo), None)

    def record(self, number: int) -> UndoRecord | None:
        """Return what a decision changed, unless it can no longer be reversed."""
        query = "SELECT change FROM decisions WHERE number = ? AND change NOT NULL"
        row = self._db.execute(query, (number,)).fetchone()
        return row and UndoRecord.from_json(row[0])

    def standing_after(self, number: int) -> Iterator[tuple[Decision, UndoRecord]]:
        """Yield the later decisions that stand, newest first."""
        return self._with_records([*self._select("number > ? AND action != 'undo'", number)])

    def changes_after(self, number: int) -> Iterator[tuple[Decision, UndoRecord]]:
        """Yield the later decisions and undos, newest first, less pairs that cancel out."""
        later = [*self._select("number > ?", number)]
        cancelling: set[int | None] = set()
        for decision in reversed(later):
            if decision.number not in cancelling:
                cancelling.add(decision.undone_by)
        return self._with_records([each for each in later if each.number not in cancelling])

    def last_keys(self) -> dict[int, int]:
        """Return, for each class, the stream's last key at its latest decision that stands."""
        return dict(
            self._db.execute(
                "SELECT class_id, json_extract(change, '$.last_key') FROM decisions "
                "WHERE number IN (SELECT max(number) FROM decisions "
                "WHERE undone_by IS NULL AND action != 'undo' GROUP BY class_id)"
            )
        )

    def _select(self, condition: str, value: int) -> Iterator[Decision]:
        query = f"{_SELECT} WHERE {condition} ORDER BY number DESC"
        return (Decision(*row) for row in self._db.execute(query, (value,)))

    def _with_records(self, decisions: list[Decision]) -> Iterator[tuple[Decision, UndoRecord]]:
        return ((each, record) for each in decisions if (record := self.record(each.number)))
