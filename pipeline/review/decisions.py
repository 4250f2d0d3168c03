"""The review decisions. Each function fills a fresh `CatalogEdit` and builds it."""

from collections.abc import Sequence

from sptnet.discovery.catalog import NOVEL
from sptnet.formats.errors import UserError

from ..state.edits import Edit, Example
from .edit import CatalogEdit
from .errors import ConflictError
from .names import clean_name, live_class

# Pinned vectors are never evicted, so a retired class may leave only so many behind.
KEPT_OF_A_RETIRED_CLASS = 200


def rename(edit: CatalogEdit, class_id: int, name: str) -> Edit:
    old = live_class(edit.catalog, class_id)
    new = edit.mark_reviewed(class_id, name=clean_name(name))
    return edit.build("rename", f"Renamed “{old.name}” to “{new.name}”", class_id)


def dismiss(edit: CatalogEdit, class_id: int, dismissed: bool) -> Edit:
    info = live_class(edit.catalog, class_id)
    if info.dismissed == dismissed:
        raise ConflictError(f"{info.name!r} is {'already' if dismissed else 'not'} dismissed.")
    edit.mark_reviewed(class_id, dismissed=dismissed)
    if dismissed:
        return edit.build("dismiss", f"Dismissed “{info.name}”", class_id)
    return edit.build("reinstate", f"Reinstated “{info.name}”", class_id)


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
    return edit.build("create", f"Made “{info.name}” from {_images(len(rows))}", info.id)


def move(edit: CatalogEdit, keys: Sequence[int], class_id: int | None) -> Edit:
    """Give images a class, which confirms those that have it. With None, they are set aside."""
    rows = edit.gallery.rows_of(keys)
    if class_id is None:
        edit.assign(rows, NOVEL)
        return edit.build("move", f"Set {_images(len(rows))} aside", None)
    info = live_class(edit.catalog, class_id)
    confirming = (edit.class_ids[rows] == class_id).all()
    summary = "Confirmed {} as “{}”" if confirming else "Moved {} to “{}”"
    if confirming:  # The person's own choice is a better anchor than a guess.
        edit.assign(rows, class_id)
    edit.mark_reviewed(class_id)
    edit.assign(rows, class_id)
    return edit.build("move", summary.format(_images(len(rows)), info.name), class_id)


def teach(edit: CatalogEdit, name: str, examples: Sequence[Example]) -> Edit:
    """Add examples to the class of this name, which is made if there is none."""
    name = clean_name(name)
    existing = next((info for info in edit.catalog.classes if info.name == name), None)
    info = edit.mark_reviewed(existing.id) if existing else edit.add_class(name)
    edit.teach(examples, info.id)
    return edit.build("teach", f"Taught “{name}” with {_images(len(examples))}", info.id)


def retire(edit: CatalogEdit, class_id: int) -> Edit:
    """Stop answering a class. Its images are set aside, or re-discovery would find it again."""
    info = live_class(edit.catalog, class_id)
    rows = edit.gallery.typical(edit.gallery.members(class_id))
    edit.removed[rows[~edit.pinned[rows]][KEPT_OF_A_RETIRED_CLASS:]] = True
    edit.pinned[rows] = True
    edit.end_class(class_id, NOVEL)
    return edit.build("retire", f"Retired “{info.name}”", class_id)


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"
