"""The files that a folder stream has read, and which image each of them is.

An image is identified by its fingerprint: a hash of its path below the folder and its content.
A row lasts as long as its file. The fingerprint then moves to the image's row in the ledger, so
an image that comes back is recognised for as long as its label is kept.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple


def fingerprint(name: str, digest: str) -> bytes:
    return hashlib.sha256(f"{name}\0{digest}".encode()).digest()[:16]


class SeenFile(NamedTuple):
    folder: bytes
    """The absolute path of the streamed folder. Empty in rows from format version 1."""
    name: str
    signature: str
    directory: str
    """The inode of the directory that holds it. Another card at the same path has another."""
    fingerprint: bytes
    id: str


class FileTable:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def folders(self) -> list[bytes]:
        return [folder for (folder,) in self._db.execute("SELECT DISTINCT folder FROM files")]

    def signatures(self, folder: bytes) -> Iterator[tuple[str, str]]:
        """Yield the name and signature of each file in a folder."""
        return self._db.execute("SELECT name, signature FROM files WHERE folder = ?", (folder,))

    def get(self, folder: bytes, name: str) -> SeenFile | None:
        query = "SELECT * FROM files WHERE folder = ? AND name = ?"
        row = self._db.execute(query, (folder, name)).fetchone()
        return row and SeenFile._make(row)

    def seen_before(self, names: Sequence[str]) -> set[str]:
        """Return those that a file of any folder has, or that are an id in the ledger."""
        query = (
            "SELECT value FROM json_each(?) WHERE EXISTS (SELECT 1 FROM files WHERE name = value) "
            "OR EXISTS (SELECT 1 FROM ledger WHERE ledger.id = value)"
        )
        return {name for (name,) in self._db.execute(query, (json.dumps(names),))}

    def id_of(self, file: SeenFile) -> str | None:
        """Return the id under which this image was answered, in whichever folder."""
        query = (
            "SELECT id FROM files WHERE name = ?1 AND fingerprint = ?2 "
            "UNION ALL SELECT id FROM ledger WHERE fingerprint = ?2 LIMIT 1"
        )
        row = self._db.execute(query, (file.name, file.fingerprint)).fetchone()
        return row and row[0]

    def add(self, files: Sequence[SeenFile]) -> None:
        query = "DELETE FROM files WHERE folder = ? AND name = ?"  # REPLACE runs no trigger.
        self._db.executemany(query, [file[:2] for file in files])
        self._db.executemany("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", files)

    def remove(self, folder: bytes, names: Iterable[str] | None) -> None:
        """Forget some files of a folder, or all."""
        query = "DELETE FROM files WHERE folder = ?"
        if names is None:
            self._db.execute(query, (folder,))
        else:
            self._db.executemany(f"{query} AND name = ?", ((folder, name) for name in names))
