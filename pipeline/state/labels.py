"""The current label of every image in a state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sptnet.inference.results import describe

from .reader import read_state

COLUMNS = ("id", "label", "status", "class_id", "confidence", "novelty", "revision", "reason")


def current_labels(state: Path, every_source: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the COLUMNS and the source of each image, as of one moment of a running stream."""
    with read_state(state) as reader:
        catalog = reader.load_catalog()
        for entry in reader.ledger.entries(every_source):
            status, label, class_id = describe(entry.class_id, catalog)
            values = (entry.id, label, status, class_id, entry.confidence, entry.novelty)
            row = dict(zip(COLUMNS, (*values, entry.revision, entry.reason), strict=True))
            yield row | {"source": entry.source.to_json()}
