"""The current label of every image in a state."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats import state_folder
from sptnet.inference.results import describe

from .ledger import Ledger

COLUMNS = ("id", "label", "status", "class_id", "confidence", "novelty", "revision", "reason")


def current_labels(state: Path, every_source: bool = False) -> Iterator[dict[str, Any]]:
    """Return the COLUMNS and the source of each image, as of one moment of a running stream."""
    connection = state_folder.connect(state)
    connection.execute("BEGIN")
    catalog = Catalog.from_bytes(state_folder.read_catalog(connection))

    def rows() -> Iterator[dict[str, Any]]:
        with closing(connection):
            for entry in Ledger(connection).entries(every_source):
                status, label, class_id = describe(entry.class_id, catalog)
                values = (entry.id, label, status, class_id, entry.confidence, entry.novelty)
                row = dict(zip(COLUMNS, (*values, entry.revision, entry.reason), strict=True))
                yield row | {"source": entry.source.to_json()}

    return rows()
