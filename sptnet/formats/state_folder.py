"""Opening a state folder and reading its catalog, which `Recognizer` needs below the pipeline.

Everything else about the state is in `sptnet.pipeline.state`.
"""

import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from sptnet.formats.errors import UserError
from sptnet.formats.folders import require_readable_version

FORMAT_VERSION = 2
DATABASE = "state.sqlite"
_WITHOUT_LOCKS = f"mode=ro&vfs={'win32' if os.name == 'nt' else 'unix'}-none"


def damaged(folder: Path, detail: object) -> UserError:
    return UserError(f"{folder / DATABASE} is damaged ({detail}). Restore a backup of the state.")


@contextmanager
def explaining(folder: Path, verb: str) -> Iterator[None]:
    """Turn SQLite's reports of damage and of a failing disk into a UserError."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(
            f"Cannot {verb} {folder}: {error}. Nothing is lost: mend that and start again."
        ) from error
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:  # Its subclasses are mistakes in the code.
            raise
        raise damaged(folder, error) from error


def connect(folder: Path, options: str) -> sqlite3.Connection:
    """Open a state that exists, with SQLite's URI options."""
    path = folder / DATABASE
    if not path.is_file():
        raise UserError(f"{folder} is not a state folder: it has no {DATABASE}.")
    uri = f"{path.resolve().as_uri()}?{options}"
    with ExitStack() as on_error:
        connection = sqlite3.connect(uri, uri=True, timeout=60, check_same_thread=False)
        on_error.callback(connection.close)
        if options == _WITHOUT_LOCKS:  # The log's index is then kept in memory.
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if not version:
            raise UserError(f"{path} is not an sptnet state.")
        require_readable_version(folder, version, FORMAT_VERSION)
        on_error.pop_all()
    return connection


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    """Open a state for reading, also while its stream runs, and on a read-only mount."""
    path, options = folder / DATABASE, "mode=ro"
    # A WAL reader needs the -shm file. Where it is missing and cannot be made, no stream runs.
    if path.is_file() and not (os.access(folder, os.W_OK) or Path(f"{path}-shm").exists()):
        options = _WITHOUT_LOCKS if Path(f"{path}-wal").exists() else "immutable=1"
    with explaining(folder, "read"), closing(connect(folder, options)) as connection:
        modified = path.stat().st_mtime_ns
        yield connection
        if options != "mode=ro" and path.stat().st_mtime_ns != modified:
            raise UserError(f"A stream started on {folder} while it was read. Try again.")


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
    with reading(folder) as connection:
        return read_catalog(connection, model)
