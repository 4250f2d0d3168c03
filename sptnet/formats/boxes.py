"""Boxes around the subjects of an image."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

MAX_BOXES = 1000
# No subject fits in a corner's first two pixels, and detectors overshoot 1 a little.
_RELATIVE_BELOW = 2
_MAX_COORDINATE = 1e9
_DECIMALS = 6
_MAX_TEXT = 60


class Box(NamedTuple):
    """Corners in the upright picture: in pixels, or as shares of its width and height."""

    xmin: float
    ymin: float
    xmax: float
    ymax: float

    @property
    def relative(self) -> bool:
        return max(self) < _RELATIVE_BELOW

    @property
    def problem(self) -> str | None:
        """Why no picture can be cut to this box, or None."""
        if self.xmax <= self.xmin or self.ymax <= self.ymin:
            return "bad box: xmax must be above xmin, and ymax above ymin"
        return None

    def in_pixels(self, width: int, height: int) -> Box:
        x, y = (width, height) if self.relative else (1, 1)
        return Box(self.xmin * x, self.ymin * y, self.xmax * x, self.ymax * y)

    def to_json(self) -> list[float]:
        return list(self)


class BadBox(NamedTuple):
    """The text that stood where four coordinates should."""

    text: str

    @property
    def problem(self) -> str:
        return "bad box: not four valid coordinates"

    def to_json(self) -> str:
        return self.text


type AnyBox = Box | BadBox


def parse_box(value: Any, layout: str = "corners") -> AnyBox:
    """Read four numbers, or what `to_json` gave.

    `layout` is "corners" (xmin, ymin, xmax, ymax), "corner" (xmin, ymin, width, height) or
    "centre" (x, y, width, height).
    """
    if isinstance(value, list | tuple):
        with suppress(TypeError, ValueError, OverflowError):
            x, y, a, b = map(float, value)
            if layout == "centre":
                x, y = x - a / 2, y - b / 2
            corners = (x, y, a, b) if layout == "corners" else (x, y, x + a, y + b)
            if all(abs(number) < _MAX_COORDINATE for number in corners):  # False for NaN.
                rounded = (round(number, _DECIMALS) for number in corners)
                return Box(*(int(n) if n.is_integer() else n for n in rounded))
    return bad_box(value)


def bad_box(value: Any) -> BadBox:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return BadBox(text[:_MAX_TEXT].encode(errors="replace").decode())


def box_key(box: AnyBox | None) -> str:
    """Return text that tells an image's results apart: the box's JSON, or "" without a box."""
    return "" if box is None else json.dumps(box.to_json(), separators=(",", ":"))
