"""Opening a state folder and reading its catalog, which `Recognizer` needs below the pipeline.

Everything else about the state is in `sptnet.pipeline.state`.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from sptnet.formats.errors import UserError
from sptnet.formats.folders import require_readable_version

FORMAT_VERSION = 2
DATABASE = "state.sqlite"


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


def current_catalog(folder: Path, model: str | None = None) -> bytes:
    with closing(connect(folder)) as connection:
        return read_catalog(connection, model)
