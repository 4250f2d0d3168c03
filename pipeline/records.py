"""What passes between a transport, the worker and the discoverer."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.boxes import box_key, parse_box
from sptnet.formats.context import Context
from sptnet.formats.links import Link
from sptnet.inference.results import Result
from sptnet.inference.thumbnails import FrameThumbnail

Headers = list[tuple[str, bytes]]
Channel = Literal["results", "classes"]
NO_CONTEXT = Context()


class Source(NamedTuple):
    """Where an image came from. The timestamp tells apart the offsets of a recreated topic."""

    topic: str
    partition: int
    offset: int
    timestamp: int

    @classmethod
    def in_folder(cls, position: int) -> Self:
        return cls("", -1, position, 0)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return cls.in_folder(fields["position"]) if "position" in fields else cls(**fields)

    @property
    def address(self) -> str:
        """The id of a message that has no key."""
        return f"{self.topic}/{self.partition}/{self.offset}"

    def to_json(self) -> dict[str, Any]:
        topic, partition, offset, timestamp = self
        if not topic:
            return {"position": offset}
        return {"topic": topic, "partition": partition, "offset": offset, "timestamp": timestamp}


@dataclass(slots=True)
class Message:
    id: str
    source: Source
    data: bytes
    headers: Headers
    refusal: str | None = None
    """Why the transport could not hand over the image."""
    digest: bytes | None = None
    """The `content_key` of a file."""
    context: Context = NO_CONTEXT
    link: Link | None = None
    """Where the image is to be fetched. `data` is then the link without its credentials."""
    path: Path | None = None
    """A file for the decoder to read, in place of `data`. The answer sets `digest` or `refusal`."""


class Draw(NamedTuple):
    """An image is offered for the audit because its random priority lies below `chance`."""

    priority: float
    chance: float


class Observation(NamedTuple):
    """A worker's answer for one image or box, with what the discoverer needs to give its own."""

    result: Result
    headers: Headers
    embedding: NDArray[np.float32] | None
    thumbnail: bytes | None = None
    frame: FrameThumbnail | None = None
    draw: Draw | None = None
    outline: list[float] | None = None
    """The subject in shares of the thumbnail's sides."""

    @property
    def source(self) -> Source:
        return Source.from_json(self.result["source"])

    @property
    def box_key(self) -> str:
        return box_key(parse_box(self.result["box"]) if "box" in self.result else None)


class Announcement(NamedTuple):
    """A result or a class event that waits in the outbox."""

    sequence: int
    channel: Channel
    key: str
    value: str
    headers: Headers


def pack_headers(headers: Headers) -> str:
    return json.dumps([(name, b64encode(v).decode()) for name, v in headers]) if headers else ""


def unpack_headers(text: str) -> Headers:
    return [(name, b64decode(value)) for name, value in json.loads(text)] if text else []
