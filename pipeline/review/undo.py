"""Taking a decision back. That is a new decision: versions only rise, and no id changes meaning."""

import numpy as np

from sptnet.discovery.catalog import NOVEL

from ..state.decision_log import Change, Decision, DecisionLog
from .edit import CatalogEdit
from .errors import ConflictError
from .gallery import is_starting
from .names import live_class


def undo(draft: CatalogEdit, number: int | None) -> Decision:
    """Undo a decision, by default the latest one that stands."""
    decision, change = _undoable(draft.audit, number)
    for class_id in change.class_ids.difference(change.ended):
        live_class(draft.catalog, class_id)
    for class_id, parent in change.founded:
        draft.end(class_id, parent)
    for info in change.classes:
        draft.put(info)
    draft.forgotten |= np.isin(draft.keys, change.examples)
    restored = _restore_images(draft, change)
    for info in change.classes:
        if info.id in change.ended and info.id not in draft.class_ids:
            raise ConflictError(f"No image of {info.name!r} is left to bring it back with.")
    # What was answered in the meantime was answered by the classes that are now undone.
    held_as, free = draft.gallery.class_ids, ~(restored | draft.pinned)
    later = free & (draft.keys > change.last_key)
    draft.unsettled |= later & (held_as == NOVEL)
    draft.doubted |= later & np.isin(held_as, [*change.class_ids])
    draft.doubted |= free & np.isin(held_as, [class_id for class_id, _ in change.founded])
    subject = next((info.id for info in change.classes if info.id in change.ended), None)
    if subject is None and decision.class_id in draft.classes:
        subject = decision.class_id
    return draft.commit("undo", f"Undid: {decision.summary}", subject, undoes=decision.number)


def _undoable(audit: DecisionLog, number: int | None) -> tuple[Decision, Change]:
    standing = audit.standing(number)
    if number is None and not standing:
        raise ConflictError("There is nothing to undo.")
    decision = audit.get(max(standing) if number is None else number)
    if decision.number not in standing:
        state = "is itself an undo" if decision.action == "undo" else "is already undone"
        raise ConflictError(f"Decision {decision.number} {state}.")
    change = standing.pop(decision.number)
    for later, other in standing.items():
        if change.overlaps(other):
            raise ConflictError(f"First undo decision {later}: {audit.get(later).summary}.")
    return decision, change


def _restore_images(draft: CatalogEdit, change: Change) -> np.ndarray:
    """Put back the images that are still where the decision left them. Return a mask of them."""
    keys, before, was_pinned, after = np.array(change.images, np.int64).reshape(-1, 4).T
    _, rows, held = np.intersect1d(draft.keys, keys, return_indices=True)
    left_there = draft.gallery.groups[rows] == draft.catalog.positions(after[held])
    if change.model != draft.model:  # The same keys now name another model's samples.
        left_there &= ~is_starting(keys[held])
    # A later decision may have pinned an image that this one only carried along.
    ours = np.isin(keys[held], change.chosen) | is_starting(keys[held])
    left_there &= ours | ~draft.pinned[rows]
    rows, held = rows[left_there], held[left_there]
    draft.class_ids[rows] = [_resolve(draft, class_id) for class_id in before[held].tolist()]
    draft.pinned[rows] = was_pinned[held]
    return np.isin(draft.keys, draft.keys[rows])


def _resolve(draft: CatalogEdit, class_id: int) -> int:
    while class_id in draft.aliases:
        class_id = draft.aliases[class_id]
    return class_id
