"""The review decisions. Each function fills a fresh `CatalogEdit` and builds it."""

from collections.abc import Sequence

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import is_streamed
from sptnet.discovery.vectors import unit
from sptnet.formats.errors import UserError

from ..state.edits import Edit, Example
from .edit import CatalogEdit
from .errors import ConflictError
from .likeness import unlike_confirmed
from .names import clean_name, live_class, name_key
from .summaries import plural

# Pinned vectors are never evicted, so a retired class may leave only so many behind.
KEPT_OF_A_RETIRED_CLASS = 200
# One picture's embeddings differ by rounding alone: in batches, and when stored in half precision.
_SAME_PICTURE = 1 - 1e-5


def rename(edit: CatalogEdit, class_id: int, name: str) -> Edit:
    old = live_class(edit.catalog, class_id)
    new = edit.mark_reviewed(class_id, name=edit.free_name(name, class_id))
    return edit.build("rename", f"Renamed “{old.name}” to “{new.name}”", class_id)


def dismiss(edit: CatalogEdit, class_id: int, dismissed: bool) -> Edit:
    info = live_class(edit.catalog, class_id)
    if info.dismissed == dismissed:
        raise ConflictError(f"{info.name!r} is {'already' if dismissed else 'not'} dismissed.")
    edit.mark_reviewed(class_id, dismissed=dismissed)
    if dismissed:
        return edit.build("dismiss", f"Dismissed “{info.name}”", class_id)
    return edit.build("reinstate", f"Reinstated “{info.name}”", class_id)


def keep(edit: CatalogEdit, class_id: int) -> Edit:
    """Accept what a class has grown into. Anchors among its unlike images make that last."""
    info = live_class(edit.catalog, class_id)
    drifted = unlike_confirmed(edit.gallery, edit.state.decisions.last_keys())
    if class_id not in drifted:
        raise ConflictError(f"{info.name!r} has not grown unlike its confirmed images.")
    edit.anchor(drifted[class_id])
    edit.mark_reviewed(class_id)
    return edit.build("keep", f"Kept “{info.name}” as it has grown", class_id)


def merge(edit: CatalogEdit, class_id: int, into: int) -> Edit:
    merged, survivor = (live_class(edit.catalog, each) for each in (class_id, into))
    if class_id == into:
        raise UserError("A class cannot be merged into itself.")
    edit.anchor(edit.gallery.members(class_id))
    edit.mark_reviewed(into)
    edit.end_class(class_id, into)
    return edit.build("merge", f"Merged “{merged.name}” into “{survivor.name}”", into)


def split(edit: CatalogEdit, class_id: int, name: str | None) -> Edit:
    parent = live_class(edit.catalog, class_id)
    _, leaving = edit.gallery.bisect(class_id)
    if not len(leaving):
        raise ConflictError(f"The images of {parent.name!r} do not fall into two groups.")
    child = edit.add_class(name, class_id)
    edit.class_ids[leaving] = child.id
    edit.mark_reviewed(class_id)
    edit.mark_reviewed(child.id)
    return edit.build("split", f"Split “{child.name}” from “{parent.name}”", child.id)


def create(edit: CatalogEdit, keys: Sequence[int], name: str | None) -> Edit:
    rows = edit.gallery.rows_of(keys)
    info = edit.add_class(name)
    edit.assign(rows, info.id)
    return edit.build("create", f"Made “{info.name}” from {plural(len(rows))}", info.id)


def move(edit: CatalogEdit, keys: Sequence[int], class_id: int | None) -> Edit:
    """Give images a class, which confirms those that have it. With None, they are set aside."""
    rows = edit.gallery.rows_of(keys)
    if class_id is None:
        edit.assign(rows, NOVEL)
        return edit.build("move", f"Set {plural(len(rows))} aside", None)
    info = live_class(edit.catalog, class_id)
    confirming = (edit.class_ids[rows] == class_id).all()
    summary = "Confirmed {} as “{}”" if confirming else "Moved {} to “{}”"
    if confirming:  # The person's own choice is a better anchor than a guess.
        edit.assign(rows, class_id)
    edit.mark_reviewed(class_id)
    edit.assign(rows, class_id)
    return edit.build("move", summary.format(plural(len(rows)), info.name), class_id)


def teach(edit: CatalogEdit, name: str, examples: Sequence[Example]) -> Edit:
    """Add examples to the class of this name, which is made if there is none."""
    if not examples:
        raise UserError("There is no image or box to teach with.")
    name = clean_name(name)
    alike = [info for info in edit.catalog.classes if name_key(info.name) == name_key(name)]
    existing = min(alike, key=lambda info: info.name != name, default=None)
    info = edit.mark_reviewed(existing.id) if existing else edit.add_class(name)
    new, repeated = _without_repeats(edit, examples)
    elsewhere = repeated[edit.class_ids[repeated] != info.id]
    if len(elsewhere):  # One picture cannot be an example of two classes.
        edit.assign(elsewhere, info.id)
    edit.teach(new, info.id)
    count = len(new) + len(elsewhere)
    summary = f"Taught “{info.name}” with {plural(count)}"
    if count < len(examples):
        summary += f"; skipped {plural(len(examples) - count, 'repeat')}"
    return edit.build("teach", summary, info.id)


def retire(edit: CatalogEdit, class_id: int) -> Edit:
    """Stop answering a class. Its images are set aside, or re-discovery would find it again."""
    info = live_class(edit.catalog, class_id)
    rows = edit.gallery.typical(edit.gallery.members(class_id))
    free: np.ndarray = ~edit.pinned[rows]
    surplus: np.ndarray = rows[free][KEPT_OF_A_RETIRED_CLASS:]
    edit.removed[surplus] = True
    edit.pinned[rows] = True
    edit.end_class(class_id, NOVEL)
    return edit.build("retire", f"Retired “{info.name}”", class_id)


def _without_repeats(
    edit: CatalogEdit, examples: Sequence[Example]
) -> tuple[list[Example], np.ndarray]:
    """Return the examples that are new, and the rows of those that were taught before."""
    taught = np.flatnonzero(~(edit.gallery.starting | is_streamed(edit.keys)))
    points = unit(np.array([example.embedding for example in examples], np.float32))
    held = points @ unit(edit.gallery.samples.embeddings[taught]).T > _SAME_PICTURE
    repeats = held.any(axis=1) | np.tril(points @ points.T > _SAME_PICTURE, -1).any(axis=1)
    return [examples[index] for index in np.flatnonzero(~repeats)], taught[held.any(axis=0)]
