"""What a person can decide. Each function takes a fresh draft and commits it."""

from collections.abc import Sequence

from sptnet.discovery.catalog import NOVEL
from sptnet.formats.errors import UserError

from ..state.decision_log import Decision
from .edit import CatalogEdit, Example
from .errors import ConflictError
from .names import clean_name, live_class

# Pinned vectors are never evicted, so a retired class may leave only so many behind.
KEPT_OF_A_RETIRED_CLASS = 200


def rename(draft: CatalogEdit, class_id: int, name: str) -> Decision:
    old = live_class(draft.catalog, class_id)
    new = draft.vouch_for(class_id, name=clean_name(name))
    return draft.commit("rename", f"Renamed “{old.name}” to “{new.name}”", class_id)


def dismiss(draft: CatalogEdit, class_id: int, dismissed: bool) -> Decision:
    info = live_class(draft.catalog, class_id)
    if info.dismissed == dismissed:
        raise ConflictError(f"{info.name!r} is {'already' if dismissed else 'not'} dismissed.")
    draft.vouch_for(class_id, dismissed=dismissed)
    if dismissed:
        return draft.commit("dismiss", f"Dismissed “{info.name}”", class_id)
    return draft.commit("reinstate", f"Reinstated “{info.name}”", class_id)


def merge(draft: CatalogEdit, class_id: int, into: int) -> Decision:
    merged, survivor = (live_class(draft.catalog, each) for each in (class_id, into))
    if class_id == into:
        raise UserError("A class cannot be merged into itself.")
    draft.anchor(draft.gallery.members(class_id))
    draft.vouch_for(into)
    draft.end(class_id, into)
    return draft.commit("merge", f"Merged “{merged.name}” into “{survivor.name}”", into)


def split(draft: CatalogEdit, class_id: int, name: str | None) -> Decision:
    parent = live_class(draft.catalog, class_id)
    _, leaving = draft.gallery.halves(class_id)
    if not len(leaving):
        raise ConflictError(f"The images of {parent.name!r} do not fall into two groups.")
    child = draft.found(name, class_id)
    draft.class_ids[leaving] = child.id
    draft.vouch_for(class_id)
    draft.vouch_for(child.id)
    return draft.commit("split", f"Split “{child.name}” from “{parent.name}”", child.id)


def create(draft: CatalogEdit, keys: Sequence[int], name: str | None) -> Decision:
    rows = draft.gallery.rows_of(keys)
    info = draft.found(name)
    draft.give(rows, info.id)
    return draft.commit("create", f"Made “{info.name}” from {_images(len(rows))}", info.id)


def move(draft: CatalogEdit, keys: Sequence[int], class_id: int | None) -> Decision:
    """Give images a class, which confirms those that have it. With None, they are set aside."""
    rows = draft.gallery.rows_of(keys)
    if class_id is None:
        draft.give(rows, NOVEL)
        return draft.commit("move", f"Set {_images(len(rows))} aside", None)
    info = live_class(draft.catalog, class_id)
    confirming = (draft.class_ids[rows] == class_id).all()
    summary = "Confirmed {} as “{}”" if confirming else "Moved {} to “{}”"
    if confirming:  # The person's own choice is a better anchor than a guess.
        draft.give(rows, class_id)
    draft.vouch_for(class_id)
    draft.give(rows, class_id)
    return draft.commit("move", summary.format(_images(len(rows)), info.name), class_id)


def teach(draft: CatalogEdit, name: str, examples: Sequence[Example]) -> Decision:
    """Add examples to the class of this name, which is made if there is none."""
    name = clean_name(name)
    existing = next((info for info in draft.catalog.classes if info.name == name), None)
    info = draft.vouch_for(existing.id) if existing else draft.found(name)
    draft.teach(examples, info.id)
    return draft.commit("teach", f"Taught “{name}” with {_images(len(examples))}", info.id)


def retire(draft: CatalogEdit, class_id: int) -> Decision:
    """Stop answering a class. Its images are set aside, or re-discovery would find it again."""
    info = live_class(draft.catalog, class_id)
    rows = draft.gallery.typical(draft.gallery.members(class_id))
    draft.forgotten[rows[~draft.pinned[rows]][KEPT_OF_A_RETIRED_CLASS:]] = True
    draft.pinned[rows] = True
    draft.end(class_id, NOVEL)
    return draft.commit("retire", f"Retired “{info.name}”", class_id)


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count} images"
