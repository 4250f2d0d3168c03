"""What the sender of a decision believed, so that a stale page overwrites nothing."""

from pydantic import BaseModel

from sptnet.discovery.catalog import NOVEL

from .edit import CatalogEdit
from .errors import ConflictError
from .names import live_class


class Belief(BaseModel, extra="forbid", use_attribute_docstrings=True):
    """Fields that are left out are not checked."""


class ClassBelief(Belief):
    id: int
    name: str | None = None
    last_decision: int | None = None


class ImageBelief(Belief):
    key: int
    class_id: int | None
    by_person: bool | None = None


class Beliefs(Belief):
    classes: list[ClassBelief] = []
    images: list[ImageBelief] = []


def require_true(beliefs: Beliefs, edit: CatalogEdit) -> None:
    log = edit.state.decisions
    for believed in beliefs.classes:
        info = live_class(edit.catalog, believed.id)
        if believed.name not in (None, info.name):
            raise ConflictError(f"{believed.name!r} has since been renamed to {info.name!r}.")
        latest = None if believed.last_decision is None else log.latest_about(info.id)
        if latest and latest.number != believed.last_decision:
            raise ConflictError(f"{info.name!r} has since changed: {latest.summary}.")
    rows = edit.gallery.rows_of([image.key for image in beliefs.images])
    held = dict(zip(edit.keys[rows].tolist(), edit.class_ids[rows].tolist(), strict=True))
    for image in beliefs.images:
        class_id = held[image.key]
        moved = class_id != (NOVEL if image.class_id is None else image.class_id)
        by_person = image.key in edit.marked or image.key < 0
        if moved or image.by_person not in (None, by_person):
            place = "no class" if class_id == NOVEL else repr(edit.catalog.info(class_id).name)
            who = "A person has since put" if by_person else "The stream has since put"
            raise ConflictError(f"{who} one of these images in {place}. Look again.")
