"""The current label of every image and box in a state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sptnet.formats import context
from sptnet.formats.boxes import parse_box

from .reader import read_state

_ANSWER = ("id", "label", "status", "class_id", "confidence", "novelty", "revision", "reason")
COLUMNS = (*_ANSWER, *context.COLUMNS, "labelled_by")


def current_labels(state: Path, every_source: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the label of each image or box, as of one moment of a running stream."""
    with read_state(state) as reader:
        catalog = reader.load_catalog()
        for entry in reader.ledger.entries(every_source):
            status, label, class_id = entry.describe(catalog)
            values = (entry.id, label, status, class_id, entry.confidence, entry.novelty)
            yield {
                **dict(zip(_ANSWER, (*values, entry.revision, entry.reason), strict=True)),
                **dict.fromkeys(("camera", "scene", "time", "box")),
                **entry.about,
                "labelled_by": entry.labelled_by(catalog),
                "source": entry.source.to_json(),
            }


def to_cells(row: dict[str, Any]) -> list[object]:
    """Return a label's cells under `COLUMNS`."""
    box = None if row["box"] is None else parse_box(row["box"])
    about = context.to_cells(row["camera"], row["scene"], row["time"], box)
    return [*(row[name] for name in _ANSWER), *about, row["labelled_by"]]
