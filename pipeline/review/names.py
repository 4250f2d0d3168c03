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


class ClassFinder:
    """Finds the class that a name in a file means, though it may since have been renamed or merged.

    `former` are names that people gave and took away, each with its class's id, oldest first.
    """

    def __init__(self, catalog: Catalog, former: Iterable[tuple[str, int]]) -> None:
        self._catalog = catalog
        pairs = [(automatic_name(old), old) for old in (*catalog.aliases, *catalog.ids.tolist())]
        pairs += [*former, *((info.name, info.id) for info in catalog.classes)]
        pairs = [(name, old) for name, old in pairs if catalog.resolve(old) != NOVEL]
        self._by_key = {name_key(name): class_id for name, class_id in pairs}
        self._by_name: dict[str | None, int | None] = {None: NOVEL}
        self._by_name |= {info.name: info.id for info in catalog.classes}

    def find(self, name: str | None) -> int | None:
        """Return the live class, NOVEL for no name, or None if no class has had this name."""
        class_id = self._holder(name)
        return None if class_id is None else self._catalog.resolve(class_id)

    def renamed(self, name: str) -> str | None:
        """Return the present name of the class that has had this one, unless it was merged."""
        class_id = self._holder(name)
        if class_id is None or class_id in self._catalog.aliases:
            return None
        return self._catalog.info(class_id).name

    def _holder(self, name: str | None) -> int | None:
        if name is not None and name not in self._by_name:
            self._by_name[name] = self._by_key.get(name_key(name))
        return self._by_name[name]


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
