"""Embeddings and tokens from earlier runs, in one capped SQLite file."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

# Access times have their own table, so that a hit rewrites no large row.
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = NORMAL;
PRAGMA foreign_keys = ON;
CREATE TABLE IF NOT EXISTS uses (id INTEGER PRIMARY KEY, key TEXT UNIQUE, used REAL);
CREATE INDEX IF NOT EXISTS by_age ON uses (used);
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY REFERENCES uses ON DELETE CASCADE, value BLOB
);
"""


def default_cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sptnet"


class Cache:
    """A least-recently-used cache. After a disk error it logs a warning and stays empty."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._path = folder / "features.sqlite"
        self._max_bytes = max_bytes
        self._database: sqlite3.Connection | None = None
        if max_bytes:
            with self._disabled_on_error():
                folder.mkdir(parents=True, exist_ok=True)
                self._database = sqlite3.connect(self._path, timeout=60)
                self._database.executescript(_SCHEMA)

    def close(self) -> None:
        if self._database:
            with suppress(sqlite3.Error):
                self._database.close()
        self._database = None

    def read(self, keys: Sequence[str]) -> dict[str, bytes]:
        if database := self._database:
            chosen = f"key IN ({','.join('?' * len(keys))})"
            with self._disabled_on_error(), database:
                database.execute(f"UPDATE uses SET used = ? WHERE {chosen}", [time.time(), *keys])
                query = f"SELECT key, value FROM uses JOIN entries USING (id) WHERE {chosen}"
                return dict(database.execute(query, keys))
        return {}

    def write(self, values: dict[str, bytes]) -> None:
        if database := self._database:
            with self._disabled_on_error(), database:
                for key, value in values.items():
                    database.execute("DELETE FROM uses WHERE key = ?", [key])
                    database.execute("INSERT INTO uses VALUES (NULL, ?, ?)", [key, time.time()])
                    database.execute("INSERT INTO entries VALUES (last_insert_rowid(), ?)", [value])
                oldest = "DELETE FROM uses WHERE id = (SELECT id FROM uses ORDER BY used LIMIT 1)"
                while _bytes_in_use(database) > self._max_bytes:
                    if not database.execute(oldest).rowcount:
                        break

    @contextmanager
    def _disabled_on_error(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            log.warning(
                "Going on without the cache %s, which is safe to delete: %s", self._path, error
            )
            self.close()


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size
