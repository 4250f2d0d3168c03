"""Finding a class, and the names that a person may give one."""

import unicodedata
from collections.abc import Iterable

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo, automatic_name
from sptnet.formats.datasets import label_letters, tidy_label
from sptnet.formats.errors import UserError

from .errors import ConflictError, NotFoundError

MAX_NAME_LENGTH = 200


def live_class(catalog: Catalog, class_id: int) -> ClassInfo:
    """Return the class with this id. An alias is refused: its sender has not seen the merge."""
    if class_id in catalog.aliases:
        survivor = catalog.resolve(class_id)
        fate = "retired" if survivor == NOVEL else f"merged into {catalog.info(survivor).name!r}"
        raise ConflictError(f"Class {class_id} has been {fate}.")
    if class_id not in catalog.ids:
        raise NotFoundError(f"There is no class {class_id}.")
    return catalog.info(class_id)


def clean_name(typed: str) -> str:
    name = tidy_label(typed)
    kinds = {unicodedata.category(character) for character in name}
    if kinds <= {"Cf", "Zs"} or len(name) > MAX_NAME_LENGTH:
        raise UserError(f"A class name takes 1 to {MAX_NAME_LENGTH} characters.")
    if kinds & {"Cc", "Cs"}:
        raise UserError(f"{name!r} holds characters that are not text.")
    return name


def require_free(name: str, others: Iterable[str]) -> None:
    """Names that differ only by case or spaces are one name, as they are in training."""
    letters = label_letters(name)
    for other in others:
        if label_letters(other) == letters:
            raise ConflictError(f"There is already a class called {other!r}.")


def awaits_review(info: ClassInfo) -> bool:
    """A class waits until it is named or dismissed, even if images were moved into it."""
    unnamed = info.name.rstrip("'") == automatic_name(info.id)
    return not (info.known or info.dismissed) and (unnamed or not info.reviewed)
