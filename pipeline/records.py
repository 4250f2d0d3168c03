"""What passes between a transport, the worker and the discoverer."""

import json
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.boxes import Box, box_key, parse_box
from sptnet.formats.context import Context
from sptnet.formats.links import Link
from sptnet.inference.decoders import FrameThumbnail
from sptnet.inference.results import Result

Headers = list[tuple[str, bytes]]
Channel = Literal["results", "classes"]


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
        return self._asdict() if self.topic else {"position": self.offset}


@dataclass(frozen=True)
class Message:
    id: str
    source: Source
    data: bytes
    headers: Headers
    refusal: str | None = None
    """Why the transport could not hand over the image."""
    digest: bytes | None = None
    """The `content_key` of the data, if the transport needed it too."""
    context: Context = field(default_factory=Context)
    link: Link | None = None
    """Where the image is to be fetched. `data` is then the link without its credentials."""


class Draw(NamedTuple):
    """An image is offered for the audit because its random priority lies below `chance`."""

    priority: float
    chance: float


@dataclass(frozen=True)
class Observation:
    """A worker's answer for one image or box, with what the discoverer needs to give its own."""

    result: Result
    headers: Headers
    embedding: NDArray[np.float32] | None
    thumbnail: bytes | None = None
    frame: FrameThumbnail | None = None
    draw: Draw | None = None

    @property
    def source(self) -> Source:
        return Source.from_json(self.result["source"])

    @property
    def box_key(self) -> str:
        return box_key(parse_box(self.result["box"]) if "box" in self.result else None)

    def to_bytes(self) -> bytes:
        """Return a line of JSON, then the vector, a crop's frame, and the thumbnail."""
        vector = b"" if self.embedding is None else self.embedding.astype("<f4").tobytes()
        # Inside the result, where a discoverer of release 0.1.0 ignores it.
        result = {**self.result, "draw": self.draw} if self.draw else self.result
        fields: list[Any] = [result, pack_headers(self.headers), len(vector)]
        if self.frame:
            fields += [len(self.frame.jpeg), self.frame.outline]
        pictures = [self.frame.jpeg if self.frame else b"", self.thumbnail or b""]
        return b"".join([json.dumps(fields).encode(), b"\n", vector, *pictures])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        line, _, rest = data.partition(b"\n")
        result, headers, length, *of_frame = json.loads(line)
        embedding = np.frombuffer(rest[:length], "<f4") if length else None
        rest, frame = rest[length:], None
        if of_frame:
            length, outline = of_frame
            rest, frame = rest[length:], FrameThumbnail(rest[:length], Box(*outline))
        draw = Draw(*result.pop("draw")) if "draw" in result else None
        return cls(result, unpack_headers(headers), embedding, rest or None, frame, draw)


class Announcement(NamedTuple):
    """A result or a class event that waits in the outbox."""

    sequence: int
    channel: Channel
    key: str
    value: str
    headers: Headers


def pack_headers(headers: Headers) -> str:
    pairs = [(name, b64encode(value).decode()) for name, value in headers]
    return json.dumps(pairs) if pairs else ""


def unpack_headers(text: str) -> Headers:
    return [(name, b64decode(value)) for name, value in json.loads(text or "[]")]
