"""Rows grouped by image, as annotation tools take them."""

import logging
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.exif import read_header
from sptnet.formats.images import read_scaled
from sptnet.formats.links import is_url

from .rows import LabelRows, Row

log = logging.getLogger(__name__)

# The label of a novel image in a tool, and the one that sets an image aside.
NO_CLASS = "(no class)"


class Image(NamedTuple):
    path: str
    rows: list[Row]
    """One without a box, or one for each box."""
    boxes: list[list[float]]
    """Left, top, width and height of each box, as shares of the picture."""


def class_names(rows: LabelRows) -> list[str]:
    names = sorted(info.name for info in rows.catalog.classes)
    if NO_CLASS in names:
        raise UserError(f"{NO_CLASS!r} stands for novel images in an export. Rename that class.")
    return [*names, NO_CLASS]


def answered_images(rows: LabelRows) -> Iterator[Image]:
    """Yield the images that have a label or are novel, and say what had to be left out."""
    left_out: Counter[str] = Counter()
    examples: dict[str, str] = {}
    count = 0
    answered = (row for row in rows if row.labelled_by)
    for image_id, group in groupby(answered, attrgetter("id")):
        parts = [*group]
        if (path := parts[0].path) is None:
            reason = "their paths are not known. Give the folder that holds them as --images"
        elif (boxes := _relative_boxes(path, parts)) is None:
            reason = "their boxes are in pixels, and their sizes cannot be read from a local file"
        else:
            count += 1
            yield Image(path, parts, boxes)
            continue
        left_out[reason] += 1
        examples.setdefault(reason, image_id)
    problems = [f"{n:,} images, such as {examples[why]!r}: {why}." for why, n in left_out.items()]
    if not count:
        raise UserError(" ".join(["There is no image to export.", *problems]))
    for problem in problems:
        log.warning("Left out %s", problem)


def _relative_boxes(path: str, rows: list[Row]) -> list[list[float]] | None:
    if not (boxes := [row.box for row in rows if row.box]):
        return []
    if (size := (1, 1) if all(box.relative for box in boxes) else picture_size(path)) is None:
        return None
    shares = (
        [min(max(n / side, 0), 1) for n, side in zip(box.in_pixels(*size), 2 * size, strict=True)]
        for box in boxes
    )
    return [[left, top, right - left, bottom - top] for left, top, right, bottom in shares]


def picture_size(path: str) -> tuple[int, int] | None:
    if is_url(path):
        return None
    try:
        return read_header(Path(path)).size or read_scaled(path, lambda *_: 1)[1]
    except BadImageError:
        return None
