"""Undo and redo. Each is a new decision: versions only rise, and no id changes meaning."""

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import is_starting

from ..state.decision_log import Decision, DecisionLog, UndoRecord
from ..state.edits import Edit, Label
from .edit import CatalogEdit
from .errors import ConflictError, NotFoundError
from .names import live_class


def undo(edit: CatalogEdit, number: int | None) -> Edit:
    """Undo a decision, by default the latest one that stands."""
    log = edit.state.decisions
    decision = _find(log, number, is_undo=False)
    if decision.action == "undo" or (change := log.record(decision.number)) is None:
        state = "is itself an undo" if decision.action == "undo" else "is already undone"
        raise ConflictError(f"Decision {decision.number} {state}.")
    for later, other in log.standing_after(decision.number):
        if change.is_built_on_by(other):
            raise ConflictError(f"First undo decision {later.number}: {later.summary}.")
    subject = _reverse(edit, decision, change)
    summary = f"Undid: {decision.summary.removeprefix('Redid: ')}"
    return edit.build("undo", summary, subject, undoes=decision.number)


def redo(edit: CatalogEdit, number: int | None) -> Edit:
    """Take an undo back, by default the latest."""
    log = edit.state.decisions
    decision = _find(log, number, is_undo=True)
    if decision.action != "undo" or decision.undone_by:
        state = "is already redone" if decision.action == "undo" else "is not an undo"
        raise ConflictError(f"Decision {decision.number} {state}.")
    if (change := log.record(decision.number)) is None:
        raise ConflictError(f"Decision {decision.number} kept nothing to redo it with.")
    for later, other in log.changes_after(decision.number):
        if change.is_built_on_by(other):
            raise ConflictError(f"Decision {later.number} came in between: {later.summary}.")
    subject = _reverse(edit, decision, change)
    summary = f"Redid: {decision.summary.removeprefix('Undid: ')}"
    return edit.build("redo", summary, subject, undoes=decision.number)


def _find(log: DecisionLog, number: int | None, is_undo: bool) -> Decision:
    decision = log.latest_reversible(is_undo) if number is None else log.get(number)
    if decision:
        return decision
    if number is None:
        raise ConflictError(f"There is nothing to {'redo' if is_undo else 'undo'}.")
    raise NotFoundError(f"There is no decision {number}.")


def _reverse(edit: CatalogEdit, decision: Decision, change: UndoRecord) -> int | None:
    """Put back what a decision changed. Return the class that this is most about."""
    for class_id in change.class_ids.difference(change.ended):
        live_class(edit.catalog, class_id)
    for info in change.classes:
        edit.aliases.pop(info.id, None)
    for class_id, parent in change.founded:
        edit.end_class(class_id, edit.resolve(parent))
    for info in change.classes:
        edit.put(info)
    edit.removed |= np.isin(edit.keys, change.examples)
    restored = _restore_images(edit, change)
    for key, before, by_person, confidence, _ in change.evicted:
        edit.evicted[key] = Label(edit.resolve(before), by_person, confidence)
    filled = {*edit.class_ids.tolist(), *(label.class_id for label in edit.evicted.values())}
    for info in change.classes:
        if info.id in change.ended and info.id not in filled:
            raise ConflictError(f"No image of {info.name!r} is left to bring it back with.")
    held = set(edit.keys.tolist())
    edit.by_person |= {key: was for key, was in change.marks if key in held}
    # What was answered in the meantime was answered by the classes that are now undone.
    held_as, free = edit.gallery.class_ids, ~(restored | edit.pinned)
    later = free & (edit.keys > change.last_key)
    edit.may_join |= later & (held_as == NOVEL)
    edit.reassigned |= later & np.isin(held_as, [*change.class_ids])
    edit.reassigned |= free & np.isin(held_as, [class_id for class_id, _ in change.founded])
    subjects = [*change.ended, decision.class_id, *change.class_ids]
    return next((class_id for class_id in subjects if class_id in edit.classes), None)


def _restore_images(edit: CatalogEdit, change: UndoRecord) -> np.ndarray:
    """Put back the images that are still where the decision left them. Return a mask of them."""
    keys, before, was_pinned, after = np.array(change.images, np.int64).reshape(-1, 4).T
    _, rows, held = np.intersect1d(edit.keys, keys, return_indices=True)
    left_there = edit.gallery.groups[rows] == edit.catalog.positions(after[held])
    left_there |= was_pinned[held].astype(bool)  # Re-discovery may have moved what an undo freed.
    if change.model != edit.state.get("model"):  # Starting keys now name other samples.
        left_there &= ~is_starting(keys[held])
    rows, held = rows[left_there], held[left_there]
    edit.class_ids[rows] = [edit.resolve(class_id) for class_id in before[held].tolist()]
    edit.pinned[rows] = was_pinned[held]
    return np.isin(edit.keys, edit.keys[rows])
