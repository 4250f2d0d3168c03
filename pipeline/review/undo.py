"""Undoing a decision. That is a new decision: versions only rise, and no id changes meaning."""

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import is_starting

from ..state.decision_log import Decision, DecisionLog, UndoRecord
from ..state.edits import Edit
from .edit import CatalogEdit
from .errors import ConflictError, NotFoundError
from .names import live_class


def undo(edit: CatalogEdit, number: int | None) -> Edit:
    """Undo a decision, by default the latest one that stands."""
    decision, change = _undoable(edit.state.decisions, number)
    for class_id in change.class_ids.difference(change.ended):
        live_class(edit.catalog, class_id)
    for class_id, parent in change.founded:
        edit.end_class(class_id, parent)
    for info in change.classes:
        edit.put(info)
    edit.removed |= np.isin(edit.keys, change.examples)
    restored = _restore_images(edit, change)
    for info in change.classes:
        if info.id in change.ended and info.id not in edit.class_ids:
            raise ConflictError(f"No image of {info.name!r} is left to bring it back with.")
    # What was answered in the meantime was answered by the classes that are now undone.
    held_as, free = edit.gallery.class_ids, ~(restored | edit.pinned)
    later = free & (edit.keys > change.last_key)
    edit.may_join |= later & (held_as == NOVEL)
    edit.reassigned |= later & np.isin(held_as, [*change.class_ids])
    edit.reassigned |= free & np.isin(held_as, [class_id for class_id, _ in change.founded])
    subject = next((info.id for info in change.classes if info.id in change.ended), None)
    if subject is None and decision.class_id in edit.classes:
        subject = decision.class_id
    return edit.build("undo", f"Undid: {decision.summary}", subject, undoes=decision.number)


def _undoable(log: DecisionLog, number: int | None) -> tuple[Decision, UndoRecord]:
    standing = log.undoable(number)
    if number is None and not standing:
        raise ConflictError("There is nothing to undo.")
    if (decision := log.get(max(standing) if number is None else number)) is None:
        raise NotFoundError(f"There is no decision {number}.")
    if decision.number not in standing:
        state = "is itself an undo" if decision.action == "undo" else "is already undone"
        raise ConflictError(f"Decision {decision.number} {state}.")
    change = standing.pop(decision.number)
    for later, other in standing.items():
        if change.overlaps(other) and (blocking := log.get(later)):
            raise ConflictError(f"First undo decision {later}: {blocking.summary}.")
    return decision, change


def _restore_images(edit: CatalogEdit, change: UndoRecord) -> np.ndarray:
    """Put back the images that are still where the decision left them. Return a mask of them."""
    keys, before, was_pinned, after = np.array(change.images, np.int64).reshape(-1, 4).T
    _, rows, held = np.intersect1d(edit.keys, keys, return_indices=True)
    left_there = edit.gallery.groups[rows] == edit.catalog.positions(after[held])
    if change.model != edit.state.get("model"):  # Starting keys now name other samples.
        left_there &= ~is_starting(keys[held])
    # A later decision may have pinned an image that this one only carried along.
    ours = np.isin(keys[held], change.chosen) | is_starting(keys[held])
    left_there &= ours | ~edit.pinned[rows]
    rows, held = rows[left_there], held[left_there]
    edit.class_ids[rows] = [_resolve(edit, class_id) for class_id in before[held].tolist()]
    edit.pinned[rows] = was_pinned[held]
    return np.isin(edit.keys, edit.keys[rows])


def _resolve(edit: CatalogEdit, class_id: int) -> int:
    while class_id in edit.aliases:
        class_id = edit.aliases[class_id]
    return class_id
