"""Decoding an image once for all its boxes."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from PIL import Image

from sptnet.formats.boxes import AnyBox, Box
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import ImageSource, Pixels, read_scaled, to_pixels

# A crop is a square around the box, with this share of the box's longer side added on each side.
MARGIN = 0.1


@dataclass(frozen=True)
class Frame:
    """An upright sRGB picture, at a scale at which each box's crop keeps `size` pixels a side."""

    picture: Image.Image
    full_size: tuple[int, int]  # Width and height before scaling.
    size: int

    def crop(self, box: AnyBox | None) -> Image.Image:
        """Return the box with its margin, or the whole frame. A bad box raises `BadImageError`."""
        if box is None:
            return self.picture
        region = crop_region(box, *self.full_size)
        x, y = self.picture.width / self.full_size[0], self.picture.height / self.full_size[1]
        left, right = _whole_pixels(region.xmin * x, region.xmax * x, self.picture.width)
        top, bottom = _whole_pixels(region.ymin * y, region.ymax * y, self.picture.height)
        factor = max(1, min(right - left, bottom - top) // (2 * self.size))
        return self.picture.reduce(factor, (left, top, right, bottom))

    def region(self, box: AnyBox | None) -> Box:
        """Return what `crop` shows, in pixels of the picture before scaling."""
        return Box(0, 0, *self.full_size) if box is None else crop_region(box, *self.full_size)

    def pixels(self, box: AnyBox | None) -> Pixels:
        """Return the network's input, uint8 (size, size, 3)."""
        return to_pixels(self.crop(box), self.size)

    def overview(self, side: int) -> Image.Image:
        """Return the whole frame, with no side above `side` pixels."""
        scale = min(1, side / max(self.picture.size))
        width, height = (max(1, round(length * scale)) for length in self.picture.size)
        return self.picture.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=2)

    def locate(self, box: Box) -> Box:
        """Return the box as shares of the frame, for drawing it on the overview."""
        corners = zip(box.in_pixels(*self.full_size), 2 * self.full_size, strict=True)
        return Box(*(min(max(value / length, 0), 1) for value, length in corners))


def read_frame(source: ImageSource, size: int, boxes: Iterable[AnyBox | None] = ()) -> Frame:
    """Decode for the crops of `boxes`. Bad boxes raise only when they are cropped."""
    given = [box for box in boxes if box is not None]

    def shorter_side(width: int, height: int) -> int:
        shortest: float = min(width, height)
        for box in given:
            with suppress(BadImageError):
                region = crop_region(box, width, height)
                shortest = min(shortest, region.xmax - region.xmin, region.ymax - region.ymin)
        return math.ceil(size * min(width, height) / max(shortest, 1))

    return Frame(*read_scaled(source, shorter_side if given else lambda *_: size), size)


def decode_box(source: ImageSource, size: int, box: AnyBox | None) -> Pixels:
    return read_frame(source, size, [box]).pixels(box)


def crop_region(box: AnyBox, width: int, height: int) -> Box:
    """Return the crop in pixels. It is moved, and if need be cut, to lie inside the frame."""
    if box.problem or not isinstance(box, Box):
        raise BadImageError(box.problem)
    left, top, right, bottom = box.in_pixels(width, height)
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    if right <= left or bottom <= top:
        raise BadImageError(f"bad box: outside the picture of {width} x {height} pixels")
    side = max(right - left, bottom - top) * (1 + 2 * MARGIN)
    across, down = min(side, width), min(side, height)
    x = min(max((left + right - across) / 2, 0), width - across)
    y = min(max((top + bottom - down) / 2, 0), height - down)
    return Box(x, y, x + across, y + down)


def _whole_pixels(start: float, end: float, length: int) -> tuple[int, int]:
    first = min(round(start), length - 1)
    return first, min(max(round(end), first + 1), length)
