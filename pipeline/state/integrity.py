"""Checking a state's file for damage, and backing it up."""

import json
import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path

from sptnet.discovery.catalog import Catalog
from sptnet.formats import state_folder
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, require_unused

from . import schema

# SQLite checks the structure of its pages. The last page of a long value has none.
_CUT_VALUES = """
    SELECT 'the stored image with the key ' || key FROM images WHERE substr(jpeg, -2) = x'0000'
    UNION ALL SELECT 'decision ' || number FROM decisions WHERE NOT json_valid(ifnull(change, 0))
    UNION ALL SELECT 'the value of ' || name FROM meta WHERE NOT json_valid(value)
"""
_CUT_IN_VERSION_2 = """
    UNION ALL SELECT 'a stored frame' FROM frames WHERE substr(jpeg, -2) = x'0000'
    UNION ALL SELECT 'a picture of the audit' FROM audit_images WHERE substr(jpeg, -2) = x'0000'
"""


def new_state_id() -> str:
    return uuid.uuid4().hex[:12]


def verify(db: sqlite3.Connection, folder: Path) -> None:
    """Read every page, and raise a UserError that names `folder` if one is damaged."""
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise state_folder.damaged(folder, verdict.splitlines()[-1])
    if cut := db.execute(_CUT_VALUES + _CUT_IN_VERSION_2 * schema.is_current(db)).fetchone():
        raise state_folder.damaged(folder, cut[0])
    for (catalog,) in db.execute("SELECT catalog FROM catalogs"):
        try:
            Catalog.from_bytes(catalog)
        except UserError as error:
            raise state_folder.damaged(folder, error) from error


def back_up(state: Path, out: Path) -> None:
    """Copy a sound state as it is at one moment, while its stream goes on."""
    require_unused(out)
    made = not out.exists()
    # The scratch folder then lies inside `out`, where a stream and the next backup will find it.
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        with new_folder(out) as scratch, state_folder.reading(state) as live:
            live.execute("BEGIN")
            verify(live, state)
            path = scratch / state_folder.DATABASE
            path.touch(mode=0o600)
            with state_folder.explaining(out, "write to"), closing(sqlite3.connect(path)) as copy:
                live.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")
                # The copy is another state, so it cannot be taken for the stream's by mistake.
                with copy:
                    identity = json.dumps(new_state_id())
                    copy.execute("REPLACE INTO meta VALUES ('state', ?)", (identity,))
    except BaseException:
        if made:
            with suppress(OSError):
                out.rmdir()
        raise
