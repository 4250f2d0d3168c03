"""The state folder: one SQLite file that holds all that a stream has learnt."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from sptnet.formats.errors import UserError
from sptnet.formats.folders import require_readable_version

FORMAT_VERSION = 1
DATABASE = "state.sqlite"
LOCK = ".lock"

# A key is an image's place in the order of arrival. Samples from the model have small negative
# keys, and the examples that people teach count down from this one.
FIRST_EXAMPLE_KEY = -(2**40)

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
CREATE TABLE examples (key INTEGER PRIMARY KEY, id TEXT NOT NULL, seen REAL NOT NULL);
CREATE TABLE decisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    time REAL NOT NULL,
    action TEXT NOT NULL,
    summary TEXT NOT NULL,
    class_id INTEGER,
    catalog_version INTEGER NOT NULL,
    undone_by INTEGER,
    change TEXT  -- JSON: the class ids and keys that it changed, and what they were before
);

-- Running counts, so that the review page never scans the ledger.
CREATE INDEX ledger_by_class ON ledger (class_id);
CREATE TABLE tallies (class_id INTEGER PRIMARY KEY, images INTEGER NOT NULL);
CREATE TABLE arrivals (
    second INTEGER PRIMARY KEY, images INTEGER NOT NULL, novel INTEGER NOT NULL
);
CREATE TRIGGER count_arrival AFTER INSERT ON ledger WHEN new.class_id NOT NULL BEGIN
    INSERT INTO tallies VALUES (new.class_id, 1) ON CONFLICT DO UPDATE SET images = images + 1;
    INSERT INTO arrivals VALUES (CAST(new.seen AS INTEGER), 1, new.class_id = -1)
        ON CONFLICT DO UPDATE SET images = images + 1, novel = novel + excluded.novel;
    DELETE FROM arrivals WHERE second < new.seen - 7 * 86400;
END;
CREATE TRIGGER count_revision AFTER UPDATE OF class_id ON ledger BEGIN
    UPDATE tallies SET images = images - 1 WHERE class_id = old.class_id;
    INSERT INTO tallies SELECT new.class_id, 1 WHERE new.class_id NOT NULL
        ON CONFLICT DO UPDATE SET images = images + 1;
END;
CREATE TRIGGER count_expiry AFTER DELETE ON ledger BEGIN
    UPDATE tallies SET images = images - 1 WHERE class_id = old.class_id;
END;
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
    connection.execute("PRAGMA secure_delete = ON")  # A deleted image leaves no bytes behind.
    return connection


def in_use(folder: Path) -> bool:
    """Whether a process holds the state, to stream or to review."""
    if not (folder / LOCK).exists():
        return False
    with closing(sqlite3.connect(folder / LOCK, timeout=0)) as lock:
        try:
            lock.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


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


def current_catalog(folder: Path, model: str | None = None) -> bytes:
    with closing(connect(folder)) as connection:
        return read_catalog(connection, model)
