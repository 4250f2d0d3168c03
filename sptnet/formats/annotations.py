"""What a table says of one image, whatever the table's format."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from sptnet.formats.boxes import AnyBox, Box, parse_box
from sptnet.formats.context import Context
from sptnet.formats.errors import UserError
from sptnet.formats.exif import read_header
from sptnet.formats.links import Link, is_url

# Resizing rounds each side to whole pixels.
_ASPECT_TOLERANCE = 0.02


@dataclass(slots=True)
class Annotation:
    """One or more rows of a table, on one image."""

    name: str = field(repr=False)  # A path or a URL, which may be signed.
    where: str  # For messages.
    camera: str | None = None
    scene: str | None = None
    time: str | None = None
    # Each label is "" if there is none. The box None is the whole frame.
    subjects: list[tuple[AnyBox | None, str]] = field(default_factory=list)
    failure: str | None = None
    size: tuple[float, float] | None = None  # Of the picture on which the boxes were drawn.
    id: str | None = None  # Its path below the folder, if it was found in one.

    @property
    def link(self) -> Link | None:
        return Link(self.name) if is_url(self.name) else None

    @property
    def shown(self) -> str:
        return str(self.link or self.name)

    def merge(self, other: Annotation) -> None:
        for name in ("camera", "scene", "time"):
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours and theirs and ours != theirs:
                raise UserError(
                    f"{other.where}: {other.shown} has both the {name} {ours!r} and {theirs!r}."
                )
            setattr(self, name, ours or theirs)
        self.subjects += other.subjects
        self.failure = self.failure or other.failure
        self.size = self.size or other.size

    def fit(self, path: Path) -> None:
        """Make the boxes fit a resized copy of the picture. Another shape is a failure."""
        if not (self.size and any(box for box, _ in self.subjects)):
            return
        (width, height), found = self.size, read_header(path).size
        self.size = None
        if found is None or found == (width, height):
            return
        if abs(found[0] * height / (found[1] * width) - 1) > _ASPECT_TOLERANCE:
            self.failure = (
                f"its boxes are for a picture of {width:g} x {height:g} pixels, "
                f"and upright it has {found[0]} x {found[1]}"
            )
            return
        scales = 2 * (found[0] / width, found[1] / height)
        for row, (box, label) in enumerate(self.subjects):
            if isinstance(box, Box) and not box.relative:
                scaled = [value * scale for value, scale in zip(box, scales, strict=True)]
                self.subjects[row] = parse_box(scaled), label

    def context(self) -> Context:
        boxes = tuple(box for box, _ in self.subjects if box is not None)
        is_whole = bool(self.subjects) and not boxes
        return Context(
            self.camera, self.scene, self.time, None if is_whole else boxes, self.failure
        )


def find_file(folder: Path, cell: str) -> Path | None:
    name = cell.replace("\\", "/")
    # macOS stores an accent apart from its letter, and keyboards type the two as one.
    for spelling in (name, normalize("NFC", name), normalize("NFD", name)):
        if (path := folder / os.fsdecode(spelling.encode(errors="replace"))).is_file():
            return path
    return None
