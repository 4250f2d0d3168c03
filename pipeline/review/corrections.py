"""Labels that people gave in another tool, taken back as one decision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.formats.errors import UserError

from ..state.edits import Edit, Label
from ..state.reader import StateReader
from .edit import CatalogEdit
from .errors import NotFoundError
from .names import ClassFinder, name_key
from .summaries import listed, plural

# So many keys fit into one request.
MAX_CORRECTIONS = 50_000

Outcome = Literal["new", "same", "conflict", "unknown", "unanswered"]


@dataclass(frozen=True)
class Correction:
    """A person's label for an exported row, and the one that it had. None is no class."""

    key: int
    id: str
    label: str | None
    exported_label: str | None

    def __post_init__(self) -> None:
        if not (isinstance(self.key, int) and 0 < self.key < 2**53):
            raise ValueError(f"the key {self.key!r} is not one of an export")
        if not all(isinstance(each, str | None) for each in (self.label, self.exported_label)):
            raise ValueError(f"the label of {self.id!r} is not text")


def check(state: StateReader, corrections: Sequence[Correction]) -> list[Outcome]:
    """Say what each would be: a conflict if a person has given another label since the export."""
    catalog = state.load_catalog()
    finder = ClassFinder(catalog, state.get("former_names", []))

    def outcome(correction: Correction) -> Outcome:
        entry = state.ledger.get(correction.key)
        if entry is None or entry.id != correction.id:
            return "unknown"
        if entry.class_id is None:
            return "unanswered"
        current, by_person = catalog.resolve(entry.class_id), entry.labelled_by(catalog) == "person"
        if by_person and current == finder.find(correction.label):
            return "same"
        changed = by_person and current != finder.find(correction.exported_label)
        return "conflict" if changed else "new"

    return [*map(outcome, corrections)]


def correct(edit: CatalogEdit, labels: Mapping[str | None, Sequence[int]]) -> Edit:
    """Give each name's keys that class, which is made if there is none. None sets them aside."""
    keys = [key for each in labels.values() for key in each]
    if not 0 < len(keys) == len(set(keys)):
        raise UserError("Give at least one key, and each only once.")
    held = set(edit.keys.tolist())
    evicted = _ledger_classes(edit, [key for key in keys if key not in held])
    chosen = edit.gallery.rows_of([key for key in keys if key in held])
    _require_room(edit.catalog, edit.pinned, chosen)
    finder = ClassFinder(edit.catalog, edit.state.get("former_names", []))
    made: dict[str, int] = {}
    for name, group in labels.items():
        if not group:
            continue
        if (class_id := finder.find(name)) is None:
            assert name is not None
            if name_key(name) not in made:
                made[name_key(name)] = edit.add_class(name).id
            class_id = made[name_key(name)]
        edit.assign(edit.gallery.rows_of([key for key in group if key in held]), class_id)
        # Without its vector, only the person's word is left to go by.
        label = Label(class_id, True, 0.0 if class_id == NOVEL else 1.0)
        edit.evicted |= {key: label for key in group if key in evicted}
    before = np.array([*edit.gallery.class_ids[chosen], *evicted.values()])
    after = np.array([*edit.class_ids[chosen], *(edit.evicted[key].class_id for key in evicted)])
    for class_id in np.setdiff1d(after, [NOVEL, *made.values()]).tolist():
        # Newcomers must not be all that holds a class together.
        edit.anchor(
            np.flatnonzero((edit.class_ids == class_id) & (edit.gallery.class_ids == class_id))
        )
        edit.put(replace(edit.classes[class_id], reviewed=True))
    changed = int((before != after).sum())
    summary = f"Imported {plural(len(keys), 'label')}: {changed:,} changed, "
    summary += f"{len(keys) - changed:,} confirmed"
    if made:
        summary += f"; made {listed([edit.classes[class_id].name for class_id in made.values()])}"
    return edit.build("move", summary, None)


def _ledger_classes(edit: CatalogEdit, keys: list[int]) -> dict[int, int]:
    entries = edit.state.ledger.get_all(keys).values()
    found = {e.key: edit.resolve(e.class_id) for e in entries if e.class_id is not None}
    if missing := [key for key in keys if key not in found]:
        raise NotFoundError(f"The stream has no answered image with the key {missing[0]}.")
    return found


def _require_room(catalog: Catalog, pinned: np.ndarray, chosen: np.ndarray) -> None:
    """Pinned vectors are never evicted, and discovery needs the rest of the memory."""
    room = max(catalog.settings.memory_size - int(pinned.sum()), 0) // 2
    if (wanted := int((~pinned[chosen]).sum())) > room:
        raise UserError(
            f"This would pin {wanted:,} vectors, and the stream's memory can spare {room:,}. "
            "Import the corrections without so many confirmations."
        )
