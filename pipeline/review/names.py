"""Finding a class, and the names that a person may give one."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo, automatic_name
from sptnet.formats.datasets import label_letters, tidy_label
from sptnet.formats.errors import UserError

from .errors import ConflictError, NotFoundError

MAX_NAME_LENGTH = 200
# Hyphens, dashes and underscores between words. Those of "A-", "-1" and "1-2" carry meaning.
_DASHES, _LETTER = r"[-_\u2010-\u2015]+", r"[^\W\d_]"
_JOINERS = re.compile(rf"(?<={_LETTER}){_DASHES}(?=\w)|(?<=\d){_DASHES}(?={_LETTER})")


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
    if "Cc" in kinds or "Cs" in map(unicodedata.category, typed):
        raise UserError(f"{name!r} holds characters that are not text.")
    return name


def name_key(name: str) -> str:
    """Typed names that differ only by case, spaces, or hyphens between words are one name."""
    return _JOINERS.sub("", label_letters(tidy_label(name)))


def require_free(
    name: str, others: Iterable[str], key: Callable[[str], str] = label_letters
) -> None:
    """By default, names that differ only by case or spaces are one name, as in training."""
    wanted = key(name)
    for other in others:
        if key(other) == wanted:
            raise ConflictError(f"There is already a class called {other!r}.")


def awaits_review(info: ClassInfo) -> bool:
    """A class waits until it is named or dismissed, even if images were moved into it."""
    unnamed = info.name.rstrip("'") == automatic_name(info.id)
    return not (info.known or info.dismissed) and (unnamed or not info.reviewed)
