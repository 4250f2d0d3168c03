"""The current label of every image and box in a state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats import context
from sptnet.formats.boxes import parse_box
from sptnet.inference.results import Labeller, Status

from .ledger import Entry
from .reader import StateReader, read_state

_ANSWER = ("id", "label", "status", "class_id", "confidence", "novelty", "revision", "reason")
COLUMNS = (*_ANSWER, *context.COLUMNS, "labelled_by")

type Description = tuple[Status, str | None, int | None]


def described_entries(
    state: StateReader, catalog: Catalog, every_source: bool = False
) -> Iterator[tuple[Entry, Description, Labeller | None]]:
    """Yield each entry with its status, label and live class, and with who gave that label."""
    described: dict[object, tuple[Description, Labeller | None]] = {}
    for entry in state.ledger.entries(every_source):
        kind = entry.class_id, entry.by_person, entry.reason is None
        if (found := described.get(kind)) is None:
            found = described[kind] = entry.describe(catalog), entry.labelled_by(catalog)
        yield entry, *found


def current_labels(state: Path, every_source: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the label of each image or box, as of one moment of a running stream."""
    with read_state(state) as reader:
        entries = described_entries(reader, reader.load_catalog(), every_source)
        for entry, (status, label, class_id), labeller in entries:
            values = (entry.id, label, status, class_id, entry.confidence, entry.novelty)
            yield {
                **dict(zip(_ANSWER, (*values, entry.revision, entry.reason), strict=True)),
                **dict.fromkeys(("camera", "scene", "time", "box")),
                **entry.about,
                "labelled_by": labeller,
                "source": entry.source.to_json(),
            }


def to_cells(row: dict[str, Any]) -> list[object]:
    """Return a label's cells under `COLUMNS`."""
    box = None if row["box"] is None else parse_box(row["box"])
    about = context.to_cells(row["camera"], row["scene"], row["time"], box)
    return [*(row[name] for name in _ANSWER), *about, row["labelled_by"]]
