"""Reading a table in any format, and matching its rows to the images of a folder."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from unicodedata import normalize

from sptnet.formats.annotations import Annotation, find_file
from sptnet.formats.context import Context
from sptnet.formats.detections import read_json
from sptnet.formats.errors import UserError
from sptnet.formats.label_table import read_csv, read_text
from sptnet.formats.links import Link
from sptnet.formats.scenes import SCENE_GAP_SECONDS, with_scenes

log = logging.getLogger(__name__)

MAX_BYTES = 2**29

type Parts = tuple[str, ...]


def read_table(table: Path, labelled: bool, min_confidence: float | None) -> list[Annotation]:
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise UserError(f"A minimum confidence is from 0 to 1, not {min_confidence}.")
    try:
        text = read_text(table, MAX_BYTES)
    except OSError as error:
        raise UserError(f"{table} cannot be read: {error.strerror}.") from error
    if table.suffix.lower() == ".json" or text[:100].lstrip().startswith("{"):
        return read_json(table, text, min_confidence)
    return read_csv(table, text, labelled, min_confidence)


class Metadata:
    """A CSV, COCO or MegaDetector file that describes images. Its labels are ignored."""

    def __init__(
        self, table: Path, min_confidence: float | None = None, scene_gap: float = SCENE_GAP_SECONDS
    ) -> None:
        self._table = table
        self._scene_gap = scene_gap
        self._rows: dict[Parts, Annotation] = {}
        for row in read_table(table, False, min_confidence):
            if (first := self._rows.setdefault(_parts(row.shown), row)) is not row:
                first.merge(row)
        if not self._rows:
            raise UserError(f"{table} names no images.")

    def images(self) -> list[tuple[str, Path | Link, Context]]:
        """Return the id, place and context of each image in the table, for use with no folder."""
        rows, folder = [*self._rows.values()], self._table.parent
        places = [row.link or find_file(folder, row.name) or folder / row.name for row in rows]
        names = [row.shown.replace("\\", "/") for row in rows]
        return [*zip(names, places, self._contexts(rows, places), strict=True)]

    def links(self) -> list[tuple[str, Link, Context]]:
        """Return those of `images` that are named by a URL."""
        rows = [(row, row.link) for row in self._rows.values() if row.link]
        contexts = self._contexts([row for row, _ in rows], [link for _, link in rows])
        return [(str(link), link, each) for (_, link), each in zip(rows, contexts, strict=True)]

    def match(self, images: Mapping[str, Path | Link], whole: bool = True) -> dict[str, Context]:
        """Map the ids of those `images` that have a row to their context.

        Give all of a folder's images, since ambiguity shows only among them. With `whole`, no
        match at all is an error and images without a row draw a warning. A watched folder is not
        whole.
        """
        matched = self._match_exactly(images)
        matched |= self._match_endings(images, matched)
        if whole and images and not matched and not self.links():
            example = next(iter(self._rows.values())).shown
            raise UserError(
                f"{self._table} names none of the images: it has paths such as {example!r}, "
                f"and they are such as {next(iter(images))!r}."
            )
        if whole and (missing := [name for name in images if name not in matched]):
            log.warning(
                "%d images, such as %s, have no row in %s: they are taken as whole frames",
                *(len(missing), missing[0], self._table),
            )
        rows = [self._rows[key] for key in matched.values()]
        contexts = self._contexts(rows, [images[name] for name in matched])
        return dict(zip(matched, contexts, strict=True))

    def _contexts(self, rows: list[Annotation], places: list[Path | Link]) -> list[Context]:
        for row, place in zip(rows, places, strict=True):
            if isinstance(place, Path):
                row.fit(place)
        return with_scenes([row.context() for row in rows], self._scene_gap)

    def _match_exactly(self, images: Mapping[str, Path | Link]) -> dict[str, Parts]:
        """Match rows that give an image's id, its link, or its path from the table's folder."""
        folder = self._table.parent
        by_id = {_parts(name): name for name in images}
        by_place = {_full_parts(place): name for name, place in images.items()}
        matched: dict[str, Parts] = {}
        for key, row in self._rows.items():
            place = _full_parts(row.link or folder / row.name.replace("\\", "/"))
            names = {by_id.get(key), by_place.get(place)}
            if len(found := sorted(filter(None, names))) > 1:
                raise self._unclear_row(key, *found)
            if found and (other := matched.setdefault(found[0], key)) != key:
                raise self._unclear_image(found[0], other, key)
        return matched

    def _match_endings(
        self, images: Mapping[str, Path | Link], exact: dict[str, Parts]
    ) -> dict[str, Parts]:
        """Match rows from another folder: the row ends in the id, or the path in the row."""
        taken, free = set(exact.values()), set()
        by_ending: dict[Parts, list[Parts]] = defaultdict(list)
        for key, row in self._rows.items():
            # A row that names some other file is not about these.
            if not (key in taken or row.link or find_file(self._table.parent, row.name)):
                free.add(key)
                for ending in _endings(key):
                    by_ending[ending].append(key)
        matched: dict[str, Parts] = {}
        owners: dict[Parts, str] = {}
        roots: dict[Parts, Parts] = {}
        for name in (name for name in images if name not in exact) if free else ():
            parts = _parts(name)
            # The longest ending decides, so the folder's own name tells two cameras apart.
            for ending in _endings((*_full_parts(images[name])[: -len(parts)], *parts)):
                is_long = len(ending) >= len(parts)
                if keys := by_ending.get(ending) if is_long else [ending] * (ending in free):
                    if len(keys) > 1:
                        raise self._unclear_image(name, *keys[:2])
                    if (other := owners.setdefault(keys[0], name)) != name:
                        raise self._unclear_row(keys[0], other, name)
                    matched[name] = keys[0]
                    roots.setdefault(keys[0][: -len(parts)], keys[0])
                    break
        if roots and len(set(roots) | ({()} if exact else set())) > 1:
            first, second = (self._rows[key].shown for key in [*roots.values(), *taken][:2])
            raise UserError(
                f"{self._table} has paths from different folders, such as {first!r}"
                f" and {second!r}. Give each path from the images' folder."
            )
        return matched

    def _unclear_row(self, key: Parts, *names: str) -> UserError:
        row = self._rows[key]
        return UserError(
            f"{row.where}: {row.shown!r} may be {names[0]} or {names[1]}. Give its full path."
        )

    def _unclear_image(self, name: str, *keys: Parts) -> UserError:
        first, second = (self._rows[key].shown for key in keys)
        return UserError(
            f"{self._table} has both {first!r} and {second!r}, and either may be {name}. "
            "Give each path from the images' folder."
        )


def _parts(name: str) -> Parts:
    first, *rest = normalize("NFC", name).replace("\\", "/").split("/")
    return (*([] if first == "." else [first]), *(part for part in rest if part not in ("", ".")))


def _full_parts(place: Path | Link) -> Parts:
    # Not resolved: a data set of symbolic links is described by the links' names.
    return _parts(str(place) if isinstance(place, Link) else os.path.abspath(place))  # noqa: PTH100


def _endings(parts: Parts) -> Iterator[Parts]:
    return (parts[start:] for start in range(len(parts)))
