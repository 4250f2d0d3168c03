"""How far each transport has read. It is stored in the transaction that stores what was read."""

import sqlite3
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .file_table import FileTable, SeenFile


class KafkaCheckpoint(NamedTuple):
    topic: str
    offsets: Mapping[int, int]
    """The next offset to read, by partition."""
    leader_epochs: Mapping[int, int | None] = {}
    """The leader epoch of the last record read, by partition, where it is known."""


class FolderCheckpoint(NamedTuple):
    position: int
    read: Sequence[SeenFile]
    gone: Mapping[bytes, Sequence[str] | None]
    """By folder, the names of the files that were deleted, or None for the whole folder."""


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

    def save(self, checkpoint: Checkpoint) -> None:
        match checkpoint:
            case KafkaCheckpoint(topic, offsets, epochs):
                rows = [(topic, n, offset, epochs.get(n)) for n, offset in offsets.items()]
                self._db.executemany("REPLACE INTO offsets VALUES (?, ?, ?, ?)", rows)
            case FolderCheckpoint(position, read, gone):
                self._db.execute("REPLACE INTO meta VALUES ('position', ?)", (position,))
                files = FileTable(self._db)
                files.add(read)
                for folder, names in gone.items():
                    files.remove(folder, names)
