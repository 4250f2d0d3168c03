"""The state folder: one SQLite file that holds all that a stream has learnt."""

import json
import sqlite3
from pathlib import Path
from typing import Any

from sptnet.formats.errors import UserError
from sptnet.formats.folders import require_readable_version

FORMAT_VERSION = 1
DATABASE = "state.sqlite"

# A key is an image's place in the order of arrival. Samples from the model have negative keys.
SCHEMA = """
CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE catalogs (model TEXT PRIMARY KEY, catalog BLOB NOT NULL);
CREATE TABLE ledger (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL,
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    timestamp INTEGER NOT NULL,
    class_id INTEGER,  -- as of its last answer, so maybe an alias; -1 is novel, NULL is rejected
    confidence REAL,
    novelty REAL,
    revision INTEGER NOT NULL,
    reason TEXT,
    headers TEXT NOT NULL,
    seen REAL NOT NULL,
    UNIQUE (id, topic, partition, offset, timestamp)
);
CREATE TABLE samples (
    key INTEGER PRIMARY KEY,
    class_id INTEGER NOT NULL,
    pinned INTEGER NOT NULL,
    weight REAL NOT NULL,
    embedding BLOB NOT NULL  -- little-endian float16
);
CREATE TABLE images (key INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE outbox (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    channel TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    headers TEXT NOT NULL
);
CREATE TABLE offsets (
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    PRIMARY KEY (topic, partition)
);
CREATE TABLE files (id TEXT PRIMARY KEY, signature TEXT NOT NULL, digest TEXT NOT NULL);
"""


def connect(folder: Path, *, read_only: bool = True) -> sqlite3.Connection:
    """Open a state that exists. Readers may do so while a stream runs."""
    path = folder / DATABASE
    if not path.is_file():
        raise UserError(f"{folder} is not a state folder: it has no {DATABASE}.")
    uri = f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}"
    connection = sqlite3.connect(uri, uri=True, timeout=60, check_same_thread=False)
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} cannot be opened: {error}.") from error
    if not version:
        raise UserError(f"{path} is not an sptnet state.")
    require_readable_version(folder, version, FORMAT_VERSION)
    return connection


def read_meta(connection: sqlite3.Connection, name: str, default: Any = None) -> Any:
    row = connection.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchone()
    return json.loads(row[0]) if row else default


def read_catalog(connection: sqlite3.Connection, model: str | None = None) -> bytes:
    """Return the catalog for a model's id, or for the model that the stream now uses."""
    current = read_meta(connection, "model")
    row = connection.execute("SELECT catalog FROM catalogs WHERE model = ?", (model or current,))
    if (found := row.fetchone()) is None:
        raise UserError(
            f"This state belongs to model {current}, not to {model}. "
            "Use that model, or a new state folder."
        )
    return bytes(found[0])
