"""How far each transport has read. It is stored in the transaction that stores what was read."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class KafkaCheckpoint(NamedTuple):
    topic: str
    offsets: Mapping[int, int]
    """The next offset to read, by partition."""
    leader_epochs: Mapping[int, int | None] = {}
    """The leader epoch of the last record read, by partition, where it is known."""


class FolderCheckpoint(NamedTuple):
    position: int
    files: Sequence[tuple[str, str, str]]
    """The id, signature and digest of each file read since the last checkpoint."""


Checkpoint = KafkaCheckpoint | FolderCheckpoint


class Checkpoints:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def offsets(self, topic: str) -> dict[int, int]:
        query = "SELECT partition, offset FROM offsets WHERE topic = ?"
        return dict(self._db.execute(query, (topic,)))

    def leader_epochs(self, topic: str) -> dict[int, int | None]:
        """Return the epoch stored with each offset: None if unknown, as for format version 1."""
        query = "SELECT partition, leader_epoch FROM offsets WHERE topic = ?"
        return dict(self._db.execute(query, (topic,)))

    def files(self) -> dict[str, tuple[str, str]]:
        rows = self._db.execute("SELECT id, signature, digest FROM files")
        return {name: (signature, digest) for name, signature, digest in rows}

    def save(self, checkpoint: Checkpoint) -> None:
        match checkpoint:
            case KafkaCheckpoint(topic, offsets, epochs):
                rows = [(topic, n, offset, epochs.get(n)) for n, offset in offsets.items()]
                self._db.executemany("REPLACE INTO offsets VALUES (?, ?, ?, ?)", rows)
            case FolderCheckpoint(position, files):
                self._db.execute("REPLACE INTO meta VALUES ('position', ?)", (position,))
                self._db.executemany("REPLACE INTO files VALUES (?, ?, ?)", files)
