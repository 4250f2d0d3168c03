"""The current label of every image and box in a state."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats import context
from sptnet.inference.results import Labeller, Status

from .ledger import Entry, box_of_key
from .reader import StateReader, read_state

_ANSWER = ("id", "label", "status", "class_id", "confidence", "novelty", "revision", "reason")
COLUMNS = (*_ANSWER, *context.COLUMNS, "labelled_by")
_OUTPUTS = ("anomaly", "subject_xmin", "subject_ymin", "subject_xmax", "subject_ymax")
_BEFORE_BOX = COLUMNS[: COLUMNS.index("xmin")]
_NO_BOX = (None,) * 4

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
        for entry, cells, labeller in _answers(reader, every_source):
            box = box_of_key(entry.box)
            yield dict(
                zip(_BEFORE_BOX, cells, strict=True),
                box=None if box is None else box.to_json(),
                labelled_by=labeller,
                **entry.outputs,
                source=entry.source.to_json(),
            )


def label_table(state: Path, every_source: bool = False) -> Iterator[tuple[object, ...]]:
    """Yield a header, and the same labels as cells. Outputs that no row has get no columns."""
    with read_state(state) as reader:
        answers, has_outputs = _answers(reader, every_source), reader.ledger.has_outputs()
        yield COLUMNS + _OUTPUTS * has_outputs
        for entry, cells, labeller in answers:
            corners = (*(box_of_key(entry.box) or ()), *_NO_BOX)[:4] if entry.box else _NO_BOX
            outputs = (entry.anomaly, *entry.outputs.get("subject", _NO_BOX)) if has_outputs else ()
            yield (*cells, *corners, labeller, *outputs)


def _answers(
    state: StateReader, every_source: bool
) -> Iterator[tuple[Entry, tuple[object, ...], Labeller | None]]:
    entries = described_entries(state, state.load_catalog(), every_source)
    for entry, (status, label, class_id), labeller in entries:
        answer = entry.id, label, status, class_id, entry.confidence, entry.novelty
        rest = entry.revision, entry.reason, entry.camera, entry.scene, entry.time
        yield entry, answer + rest, labeller
