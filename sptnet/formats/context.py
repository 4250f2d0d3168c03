"""What is known of an image besides its pixels, and its form as JSON, headers and cells."""

import json
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sptnet.formats.boxes import MAX_BOXES, AnyBox, BadBox, parse_box
from sptnet.formats.errors import UserError
from sptnet.formats.times import parse_time

MAX_NAME_LENGTH = 256
COLUMNS = ("camera", "scene", "time", "xmin", "ymin", "xmax", "ymax")
_HEADER_PREFIX = "sptnet."
_FIELDS = ("camera", "scene", "time", "boxes", "failure")
_MAX_FAILURE_LENGTH = 300
_INVISIBLE = str.maketrans("", "", "\0\u200b\ufeff")
_BOXES_FORM = "boxes must be a JSON list of [xmin, ymin, xmax, ymax]"


@dataclass(frozen=True, slots=True)
class Context:
    """`boxes` is None for the whole frame, and empty if a detector found nothing.

    With a `failure`, the image is rejected for that reason. Boxes are distinct, and more than
    `MAX_BOXES` are a failure.
    """

    camera: str | None = None
    scene: str | None = None
    time: str | None = None
    boxes: tuple[AnyBox, ...] | None = None
    failure: str | None = None

    def __post_init__(self) -> None:
        boxes = None if self.boxes is None else tuple(dict.fromkeys(self.boxes))
        failure = self.failure and tidy_text(self.failure[:_MAX_FAILURE_LENGTH])
        if boxes and len(boxes) > MAX_BOXES:
            failure = f"{len(boxes):,} boxes, more than the limit of {MAX_BOXES:,}"
        object.__setattr__(self, "boxes", None if failure else boxes)
        object.__setattr__(self, "failure", failure or None)

    @property
    def is_empty(self) -> bool:
        return self.boxes == ()

    @property
    def parts(self) -> tuple[AnyBox | None, ...]:
        """The box of each of the image's results. Every image has at least one."""
        return self.boxes or (None,)

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in _FIELDS}
        if self.boxes is not None:
            fields["boxes"] = [box.to_json() for box in self.boxes]
        return {name: value for name, value in fields.items() if value is not None}

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Context:
        """Read users' fields. A bad box becomes a `BadBox`, and other mistakes are raised."""
        time, boxes = parse_name(fields.get("time"), "time"), fields.get("boxes")
        if boxes is not None:
            if not isinstance(boxes, list | tuple):
                raise UserError(_BOXES_FORM)
            if boxes and all(isinstance(value, int | float) for value in boxes):
                boxes = [boxes]
            boxes = tuple(box if isinstance(box, BadBox) else parse_box(box) for box in boxes)
        return cls(
            parse_name(fields.get("camera"), "camera"),
            parse_name(fields.get("scene"), "scene"),
            parse_time(time) if time else None,
            boxes,
            str(fields.get("failure") or ""),
        )

    def to_headers(self) -> list[tuple[str, bytes]]:
        fields = self.to_json()
        if "boxes" in fields:
            fields["boxes"] = json.dumps(fields["boxes"], separators=(",", ":"))
        return [(_HEADER_PREFIX + name, text.encode()) for name, text in fields.items()]

    @classmethod
    def from_headers(cls, headers: Iterable[tuple[str, bytes | None]]) -> Context:
        """Read a Kafka message's headers. One that cannot be read becomes the `failure`."""
        given, fields = dict(headers), {}
        for name in _FIELDS:
            if value := given.get(_HEADER_PREFIX + name):
                try:
                    fields[name] = json.loads(value) if name == "boxes" else value.decode()
                except ValueError, RecursionError:
                    why = _BOXES_FORM if name == "boxes" else "not UTF-8 text"
                    return cls(failure=f"bad header {_HEADER_PREFIX}{name}: {why}")
        try:
            return cls.from_json(fields)
        except UserError as error:
            return cls(failure=f"bad header: {error}")


def to_cells(
    camera: str | None, scene: str | None, time: str | None, box: AnyBox | None
) -> list[object]:
    """Return a CSV row's cells under `COLUMNS`."""
    corners = [*(box or ()), "", "", "", ""][:4]
    return [camera or "", scene or "", time or "", *corners]


def parse_name(value: Any, kind: str) -> str | None:
    """Return a camera's or a scene's name as tidy text, or None if it is blank."""
    if isinstance(value, list | dict):
        raise UserError(f"the {kind} must be text or a number.")
    name = "" if value is None else tidy_text(str(value))
    if len(name) > MAX_NAME_LENGTH:
        raise UserError(f"the {kind} is longer than the limit of {MAX_NAME_LENGTH} characters.")
    return name or None


def tidy_text(text: str) -> str:
    """Normalise to NFC, drop invisible characters and collapse white space."""
    text = text.encode(errors="backslashreplace").decode()
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())
