"""The tables of the state's SQLite file, and the migration from format version 1.

A new state is a version 1 state, migrated. To extend version 2, add to `_NEW_COLUMNS` or
`_NEW_TABLES`: both the migration and the read-only view of version 1 follow from them.
"""

import re
import sqlite3

from sptnet.formats.state_folder import FORMAT_VERSION

from .file_table import fingerprint

VERSION_1 = """
PRAGMA user_version = 1;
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

# Table, column, type, and the value in rows from version 1.
_NEW_COLUMNS = [
    ("offsets", "leader_epoch", "INTEGER", "NULL"),
    ("ledger", "fingerprint", "BLOB", "NULL"),
    ("ledger", "by_person", "INTEGER NOT NULL", "0"),
    ("ledger", "subject", "TEXT", "NULL"),
    ("ledger", "anomaly", "REAL", "NULL"),
    *(
        (table, *column)
        for table in ("ledger", "examples")
        for column in (
            ("box", "TEXT NOT NULL", "''"),
            ("camera", "TEXT", "NULL"),
            ("scene", "TEXT", "NULL"),
            ("time", "TEXT", "NULL"),
        )
    ),
    ("samples", "camera_code", "INTEGER NOT NULL", "0"),
    ("samples", "scene_code", "INTEGER NOT NULL", "0"),
    ("samples", "verdict", "INTEGER NOT NULL", "0"),
    ("images", "subject", "TEXT", "NULL"),
    ("images", "frame", "BLOB", "NULL"),
    ("images", "outline", "TEXT", "NULL"),
]
_NEW_TABLES = """
CREATE TABLE frames (digest BLOB PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE audit (
    key INTEGER PRIMARY KEY,  -- the ledger's, whose row may expire first
    id TEXT NOT NULL,
    seen REAL NOT NULL,
    camera TEXT,
    day INTEGER NOT NULL,
    arrival_class INTEGER NOT NULL,
    arrived_in INTEGER NOT NULL,
    class_id INTEGER NOT NULL,
    priority REAL NOT NULL,
    chance REAL NOT NULL,  -- that such an arrival is in the sample now
    truth INTEGER,
    replied_in INTEGER,
    asked REAL NOT NULL
);
CREATE TABLE audit_images (key INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
CREATE TABLE named (class_id INTEGER PRIMARY KEY, version INTEGER NOT NULL);
"""
# Indexes, triggers and the conversion of rows, which only the state's writer needs.
_CONVERSION = """
CREATE UNIQUE INDEX ledger_by_source ON ledger (id, topic, partition, offset, timestamp, box);
CREATE INDEX images_by_frame ON images (frame) WHERE frame NOT NULL;
CREATE TRIGGER drop_frame AFTER DELETE ON images WHEN old.frame NOT NULL BEGIN
    DELETE FROM frames
    WHERE digest = old.frame AND NOT EXISTS (SELECT 1 FROM images WHERE frame = old.frame);
END;
CREATE TRIGGER drop_audit_image AFTER DELETE ON audit BEGIN
    DELETE FROM audit_images WHERE key = old.key;
END;
CREATE TRIGGER revise_audit AFTER UPDATE OF class_id ON ledger WHEN new.class_id NOT NULL BEGIN
    UPDATE audit SET class_id = new.class_id WHERE key = new.key;
END;
ALTER TABLE files RENAME TO old_files;
CREATE TABLE files (
    folder BLOB NOT NULL,
    name TEXT NOT NULL,
    signature TEXT NOT NULL,
    directory TEXT NOT NULL,
    fingerprint BLOB NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (folder, name)
);
INSERT INTO files SELECT x'', id, signature, '', fingerprint(id, digest), id FROM old_files;
DROP TABLE old_files;
CREATE INDEX files_by_name ON files (name, fingerprint);
CREATE INDEX ledger_by_fingerprint ON ledger (fingerprint) WHERE fingerprint NOT NULL;
CREATE TRIGGER keep_fingerprint AFTER DELETE ON files BEGIN
    UPDATE ledger SET fingerprint = old.fingerprint
    WHERE key = (SELECT max(key) FROM ledger WHERE id = old.id);
END;
"""


def is_current(db: sqlite3.Connection) -> bool:
    return db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


def migrate(db: sqlite3.Connection) -> None:
    """Turn version 1 into version 2, in one transaction."""
    add = "ALTER TABLE {} ADD COLUMN {} {} DEFAULT {};".format
    columns = "".join(add(*new) for new in _NEW_COLUMNS)
    db.create_function("fingerprint", 2, fingerprint)
    with db:
        db.executescript(
            f"BEGIN IMMEDIATE; {_ledger_without_unique(db)} {columns} {_NEW_TABLES} {_CONVERSION} "
            f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
        )


def _ledger_without_unique(db: sqlite3.Connection) -> str:
    """Return SQL that drops the constraint of one row a source, by copying the table."""
    query = (
        "SELECT sql FROM sqlite_schema WHERE tbl_name = 'ledger' AND sql NOT NULL ORDER BY rowid"
    )
    table, *dependents = (sql for (sql,) in db.execute(query))
    table = re.sub(r",\s*UNIQUE \(.*\)", "", table)
    return (
        f"ALTER TABLE ledger RENAME TO old_ledger; {table}; "
        "INSERT INTO ledger SELECT * FROM old_ledger; DROP TABLE old_ledger; "
        f"{'; '.join(dependents)};"
    )


def view_as_current(db: sqlite3.Connection) -> None:
    """Let version 2's queries run on version 1, through temporary views. The file is unchanged."""
    for table in {table for table, *_ in _NEW_COLUMNS}:
        added = ", ".join(
            f"{value} AS {name}" for owner, name, _, value in _NEW_COLUMNS if owner == table
        )
        db.execute(f"CREATE TEMP VIEW {table} AS SELECT *, {added} FROM main.{table}")
    db.executescript(_NEW_TABLES.replace("CREATE TABLE", "CREATE TEMP TABLE"))
