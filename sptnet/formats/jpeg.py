"""JPEG decoding that tells missing data from harmless flaws.

libjpeg fills in missing data and only warns. Pillow hides the warning, and simplejpeg raises it.
Both wrap libjpeg-turbo and give the same pixels.
"""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import simplejpeg
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from sptnet.formats.errors import BadImageError

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _HUFFMAN_TABLES = 0xDA, 0xC4
_METADATA = range(0xE0, 0xF0)
# Any marker but the restart markers, which lie inside a scan's data.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# Encoders write some tens. Each scan costs the decoder a pass over the whole picture.
_MAX_SCANS = 1000
_EMPTY_SECTOR = bytes(512)
# libjpeg reads this far ahead of the bits that it needs.
_LOOKAHEAD = bytes(8)
# The code counts of the standard's luminance AC table, which codes no picture as a run of zeros.
_STANDARD_TABLE = bytes([0, 2, 1, 3, 3, 2, 4, 3, 5, 5, 4, 4, 0, 0, 1, 125])
# Copying to RGB is four times quicker than converting later, unless the picture is reduced first.
_MAX_COPIED_BYTES = 2**22
_INCOMPLETE = "damaged image: part of the JPEG data is missing"


class _Segment(NamedTuple):
    marker: int
    header: bytes  # From the marker on.
    coded: bytes  # A scan's entropy-coded data, and empty for other segments.


def load(image: JpegImageFile, data: bytes, size: int) -> Image.Image:
    """Decode `data`, whose header is `image`, at the smallest scale with sides of `size`."""
    full_size = image.size
    image.draft(None, (size, size))
    progressive = "progressive" in image.info
    single_scan = not progressive and next(_scan_headers(data))[4] == image.layers
    if not single_scan:
        _require_all_scans(data, image.layers, progressive)
    if data.endswith(2 * _LOOKAHEAD + _END):  # Zeros can happen to fit, with no warning.
        return _load_flawed(data, size, single_scan)
    try:
        pixels = simplejpeg.decode_jpeg(
            data,
            {"L": "GRAY", "RGB": "RGBX", "CMYK": "CMYK"}[image.mode],
            min_width=image.width,
            min_height=image.height,
            min_factor=math.inf if image.size == full_size else 2,
        )
    except ValueError:
        return _load_flawed(data, size, single_scan)
    # Pillow stores RGB as RGBX, so that mode shares the array. Adobe's CMYK is inverted.
    layout = {"RGB": "RGBX", "CMYK": "CMYK;I"}.get(image.mode, image.mode)
    mode = "RGBX" if layout == "RGBX" and pixels.size > _MAX_COPIED_BYTES else image.mode
    picture = Image.frombuffer(mode, pixels.shape[1::-1], pixels, "raw", layout, 0, 1)
    picture.info = image.info
    return picture


def _load_flawed(data: bytes, size: int, single_scan: bool) -> Image.Image:
    """Decode a file that drew a warning or ends in zeros, if its data is whole.

    libjpeg reports only its first warning, so a harmless one can hide missing data.
    """
    segments = []
    for segment in _segments(data):
        segments.append(segment)
        if single_scan and segment.marker == _SCAN:
            break
    while segments[-1].marker != _SCAN:
        segments.pop()
    # Zeros decode as valid data, but they are what an interrupted copy leaves.
    before_zeros = segments[-1].coded.partition(_EMPTY_SECTOR)[0].rstrip(b"\0")
    trimmed = [*segments[:-1], segments[-1]._replace(coded=before_zeros + _LOOKAHEAD)]
    if single_scan:
        # With no end marker, Pillow raises if the data ends before the picture does.
        with suppress(OSError):
            return _load_with_pillow(_join(trimmed), size)
    elif "premature end" not in _first_warning(trimmed):
        return _load_with_pillow(_join(segments) + _END, size)
    # Optimised tables can code a flat area as zeros. Then the data fits the picture exactly.
    tables = b"".join(segment.header for segment in segments if segment.marker == _HUFFMAN_TABLES)
    if _STANDARD_TABLE in tables or _first_warning(segments):
        raise BadImageError(_INCOMPLETE)
    return _load_with_pillow(_join(segments) + _END, size)


def _load_with_pillow(data: bytes, size: int) -> Image.Image:
    image = JpegImageFile(io.BytesIO(data))
    image.draft(None, (size, size))
    image.load()
    return image


def _first_warning(segments: list[_Segment]) -> str:
    data = _join([segment for segment in segments if segment.marker not in _METADATA]) + _END
    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_width=1, min_height=1)
    except ValueError as warning:
        return str(warning)
    return ""


def _require_all_scans(data: bytes, components: int, progressive: bool) -> None:
    """Refuse a file that ends between two scans, of which libjpeg gives no warning."""
    finished: set[tuple[int, int]] = set()
    for count, header in enumerate(_scan_headers(data), 1):
        if count > _MAX_SCANS:
            raise BadImageError(f"more than the limit of {_MAX_SCANS:,} JPEG scans")
        first, last, bits = header[-3:] if progressive else (0, 63, 0)
        if bits & 0x0F == 0:  # The scan brings these coefficients' lowest bit.
            finished.update((c, k) for c in header[5:-3:2] for k in range(first, last + 1))
    if len(finished) < 64 * components:
        raise BadImageError(_INCOMPLETE)


def _headers(data: bytes) -> Iterator[tuple[int, slice]]:
    """Yield the marker and the span of each segment's header, up to the end marker."""
    end = 0
    while (found := _MARKER.search(data, end)) and found[0] != _END:
        end = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield found[0][1], slice(found.start(), end)


def _segments(data: bytes) -> Iterator[_Segment]:
    """Yield the segments, without any stray bytes between them."""
    for marker, span in _headers(data):
        end = span.stop
        if marker == _SCAN:
            end = found.start() if (found := _MARKER.search(data, end)) else len(data)
        yield _Segment(marker, data[span], data[span.stop : end])


def _scan_headers(data: bytes) -> Iterator[bytes]:
    """Each is: marker (2), length (2), n, n * (component, tables), first, last, bit positions."""
    return (data[span] for marker, span in _headers(data) if marker == _SCAN)


def _join(segments: list[_Segment]) -> bytes:
    return _START + b"".join(segment.header + segment.coded for segment in segments)
