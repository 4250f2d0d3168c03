"""Where the images of a folder stream are, by id."""

import os
import sqlite3

from sptnet.formats.links import is_url

from . import schema

# The files have no index by id, so a temporary table is sorted once, on disk.
_TABLE = "CREATE TEMP TABLE paths (id TEXT PRIMARY KEY, folder BLOB, name TEXT) WITHOUT ROWID"
# Of a folder and its copy, the one that was read last counts.
_FILL = "REPLACE INTO paths SELECT id, folder, name FROM files WHERE folder != x'' ORDER BY rowid"


class FilePaths:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        connection.execute(_TABLE)
        if schema.is_current(connection):  # Format version 1 kept no folder.
            connection.execute(_FILL)

    def get(self, image_id: str) -> str | None:
        """Return the absolute path or the link at which an image was last seen."""
        query = "SELECT folder, name FROM paths WHERE id = ?"
        if (row := self._db.execute(query, (image_id,)).fetchone()) is None:
            return None
        folder, name = row
        root = os.fsdecode(folder).encode(errors="backslashreplace").decode()
        return name if is_url(name) else f"{root}/{name}"
