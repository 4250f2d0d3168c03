"""An image's time and size, from its header alone."""

import os
from contextlib import suppress
from typing import NamedTuple

from PIL import ExifTags, Image

from sptnet.formats.images import open_encoded, set_up_pillow, upright_size
from sptnet.formats.times import parse_time

# Pillow parses these headers in Python, so no file can crash the calling process.
_FORMATS = ("JPEG", "TIFF", "PNG")


class Header(NamedTuple):
    time: str | None = None
    size: tuple[int, int] | None = None  # Width and height, upright.


def read_time(source: str | os.PathLike[str] | bytes) -> str | None:
    # Searching a JPEG for the signature takes a tenth of the time that parsing its header does.
    if isinstance(source, bytes) and source.startswith(b"\xff\xd8") and b"Exif\0" not in source:
        return None
    return read_header(source).time


def read_header(source: str | os.PathLike[str] | bytes) -> Header:
    """What is missing or damaged is None. The decoder says what is wrong with a file."""
    set_up_pillow()
    time = size = None
    with suppress(Exception), open_encoded(source) as file:
        image = Image.open(file, formats=_FORMATS)
        if image.format == "PNG" and "exif" not in image.info:
            return Header(None, image.size)  # Looking further would decode it.
        # Pillow has already turned a TIFF's size.
        size = image.size if image.format == "TIFF" else upright_size(image)
        time = _capture_time(image.getexif())
    return Header(time, size)


def _capture_time(exif: Image.Exif) -> str | None:
    tags, base = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}, ExifTags.Base
    for time, offset in (
        (base.DateTimeOriginal, base.OffsetTimeOriginal),
        (base.DateTimeDigitized, base.OffsetTimeDigitized),
        (base.DateTime, base.OffsetTime),
    ):
        with suppress(KeyError, ValueError):  # An unset clock writes zeros or spaces.
            return parse_time(tags[time].strip("\0 ") + tags.get(offset, "").strip("\0 :"))
    return None
