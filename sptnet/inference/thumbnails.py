"""The small copies of images that are kept for review. They carry no metadata."""

import io
from typing import NamedTuple

from PIL import Image

from sptnet.formats.boxes import Box
from sptnet.formats.crops import Frame
from sptnet.formats.resizing import resize

FRAME_THUMBNAIL_SIDE = 320
_MAX_ASPECT = 3


class FrameThumbnail(NamedTuple):
    """A small JPEG of the frame that a crop was cut from, with the box in shares of its sides."""

    jpeg: bytes
    outline: Box


class Thumbnail(NamedTuple):
    """A picture at its final size. Encoding is most of the work, and many are never asked for."""

    picture: Image.Image
    is_tiny: bool

    @classmethod
    def of(cls, picture: Image.Image, size: int) -> Thumbnail:
        scale = size / min(picture.size)
        if scale < 0.8 or max(picture.size) > _MAX_ASPECT * size:
            sides = (min(round(side * min(scale, 1)), _MAX_ASPECT * size) for side in picture.size)
            picture = resize(picture, *sides)
        return cls(picture, scale > 2)

    @property
    def nbytes(self) -> int:
        return 4 * self.picture.width * self.picture.height

    def encode(self) -> bytes:
        if self.is_tiny:  # The network enlarges it, and would enlarge its JPEG artefacts too.
            return _jpeg(self.picture, quality=98, subsampling=0)
        return _jpeg(self.picture, quality=90)


def frame_jpeg(frame: Frame) -> bytes:
    return _jpeg(frame.overview(FRAME_THUMBNAIL_SIDE), quality=80)


def _jpeg(picture: Image.Image, **options: int) -> bytes:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", **options)
    return encoded.getvalue()
