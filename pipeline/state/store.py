"""Write access to a state folder: its process lock, its transactions and its outbox."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.events import ClassEvent, class_events
from sptnet.discovery.samples import Samples
from sptnet.formats import state_folder
from sptnet.formats.errors import UserError
from sptnet.formats.files import is_clutter
from sptnet.formats.folders import unfinished_writes
from sptnet.formats.model_folder import SAMPLES, ModelFolder
from sptnet.inference.recognizer import starting_catalog

from ..records import Announcement, Channel, unpack_headers
from . import schema
from .integrity import new_state_id, verify
from .reader import StateReader
from .sample_table import SampleTable

_LOCK = ".lock"
# A transaction that outgrows the cache writes some pages twice.
_CACHE_KIB = 2**15


class Store(StateReader):
    """One process at a time may hold a state, and one thread at a time may call it."""

    def __init__(self, folder: Path, model: ModelFolder) -> None:
        self.folder = folder
        with ExitStack() as stack, state_folder.explaining(folder, "write to"):
            stack.enter_context(closing(_lock(folder)))
            if not (folder / state_folder.DATABASE).exists():
                _create(folder, model)
            super().__init__(stack.enter_context(closing(state_folder.connect(folder, "mode=rw"))))
            # What was published must survive a power cut, or its catalog version would be reused.
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            self._db.execute("PRAGMA secure_delete = ON")  # A deleted image leaves no bytes behind.
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            self._db.isolation_level = None
            if not schema.is_current(self._db):
                self.verify()
                schema.migrate(self._db)
            self.close = stack.pop_all().close

    def verify(self) -> None:
        with state_folder.explaining(self.folder, "read"):
            verify(self._db, self.folder)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with state_folder.explaining(self.folder, "write to"), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def set(self, **values: Any) -> None:
        rows = [(name, json.dumps(value)) for name, value in values.items()]
        self._db.executemany("REPLACE INTO meta VALUES (?, ?)", rows)

    def save_catalog(self, model: str, catalog: Catalog, events: Iterable[ClassEvent]) -> None:
        self._db.execute("REPLACE INTO catalogs VALUES (?, ?)", (model, catalog.to_bytes()))
        version = {"catalog_version": catalog.version}
        self.announce("classes", ((str(e.class_id), asdict(e) | version, "") for e in events))

    def switch_model(self, model: ModelFolder, catalog: Catalog, samples: Samples) -> None:
        """Replace the catalog and all vectors by those of another model, in one transaction."""
        with self.transaction():
            self.samples.replace_all(samples)
            before = self.load_catalog()
            self.audit.note_names(before, catalog)
            self.save_catalog(model.id, catalog, class_events(before, catalog))
            lineage = asdict(self.lineage.followed_by(model.id, catalog.version))
            self.set(lineage=lineage, model=model.id, model_path=str(model.path.resolve()))

    def announce(
        self, channel: Channel, items: Iterable[tuple[str, Mapping[str, Any], str]]
    ) -> None:
        """Put keys, values and packed headers in the outbox."""
        rows = ((channel, key, json.dumps(value), headers) for key, value, headers in items)
        self._db.executemany("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", rows)

    def outbox(self, limit: int = 1000) -> list[Announcement]:
        rows = self._db.execute("SELECT * FROM outbox ORDER BY sequence LIMIT ?", (limit,))
        return [Announcement._make((*row, unpack_headers(headers))) for *row, headers in rows]

    def clear_outbox(self, through: int) -> None:
        with self.transaction():
            self._db.execute("DELETE FROM outbox WHERE sequence <= ?", (through,))

    def truncate_log(self) -> None:
        """Empty the write-ahead log, which holds deleted bytes. A long read may put this off."""
        (timeout,) = self._db.execute("PRAGMA busy_timeout").fetchone()
        self._db.executescript(
            "PRAGMA busy_timeout = 2000; PRAGMA wal_checkpoint(TRUNCATE);"
            f"PRAGMA busy_timeout = {timeout}"
        )


def in_use(folder: Path) -> bool:
    """Whether a process holds the state, to stream or to review."""
    if not (folder / _LOCK).exists():
        return False
    with closing(sqlite3.connect(folder / _LOCK, timeout=0)) as lock:
        try:
            lock.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _lock(folder: Path) -> sqlite3.Connection:
    """Take SQLite's own file lock, which the system releases however the process ends."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_state = (folder / state_folder.DATABASE).exists()
    if not is_state and unfinished_writes(folder):
        raise UserError(f"{folder} holds a backup that did not finish. Run the backup again.")
    if not is_state and not all(is_clutter(entry.name) for entry in folder.iterdir()):
        raise UserError(f"{folder} holds other files. Give a state folder, or a new one.")
    lock = sqlite3.connect(folder / _LOCK, timeout=2, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise UserError(f"Another sptnet process is using {folder}.") from error
    return lock


def _create(folder: Path, model: ModelFolder) -> None:
    partial = folder / f".partial-{state_folder.DATABASE}"
    partial.unlink(missing_ok=True)
    partial.touch(mode=0o600)
    meta = {"state": new_state_id(), "model": model.id}
    with closing(sqlite3.connect(partial)) as db, db:
        db.executescript(f"PRAGMA journal_mode = MEMORY; {schema.VERSION_1}")
        schema.migrate(db)
        db.executemany("INSERT INTO meta VALUES (?, ?)", [(k, json.dumps(meta[k])) for k in meta])
        catalog = starting_catalog(model).to_bytes()
        db.execute("INSERT INTO catalogs VALUES (?, ?)", (model.id, catalog))
        SampleTable(db).add(Samples.from_bytes(model.verified(SAMPLES).read_bytes()))
    partial.rename(folder / state_folder.DATABASE)
