"""Queries on a state. A reader has its own connection, so it never blocks a running stream."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats import state_folder

from . import schema
from .audit_table import AuditTable
from .checkpoints import Checkpoints
from .decision_log import DecisionLog
from .file_paths import FilePaths
from .file_table import FileTable
from .ledger import Ledger
from .lineage import Lineage
from .sample_table import SampleTable
from .statistics import Statistics


class StateReader:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self.ledger = Ledger(connection)
        self.samples = SampleTable(connection)
        self.decisions = DecisionLog(connection)
        self.statistics = Statistics(connection)
        self.audit = AuditTable(connection)
        self.files = FileTable(connection)
        self.checkpoints = Checkpoints(connection)

    @property
    def lineage(self) -> Lineage:
        return Lineage(**self.get("lineage", {"models": [self.get("model")], "since": {}}))

    def file_paths(self) -> FilePaths:
        """Index the streamed files by id. Call it once."""
        return FilePaths(self._db)

    def get(self, name: str, default: Any = None) -> Any:
        """Return a value of the `meta` table."""
        return state_folder.read_meta(self._db, name, default)

    def load_catalog(self, model: str | None = None) -> Catalog:
        return Catalog.from_bytes(state_folder.read_catalog(self._db, model))


@contextmanager
def read_state(folder: Path, *, live: bool = False) -> Iterator[StateReader]:
    """All queries in the block see the same moment or, if `live`, each sees the latest."""
    with state_folder.reading(folder) as connection:
        if not schema.is_current(connection):
            schema.view_as_current(connection)
        if not live:
            connection.execute("BEGIN")
        yield StateReader(connection)
