"""From encoded images to the network's input: reading, hashing, decoding and cutting."""

import hashlib
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from msgspec import Struct
from PIL import Image

from sptnet.formats.boxes import AnyBox, Box
from sptnet.formats.crops import read_frame
from sptnet.formats.errors import BadImageError
from sptnet.formats.exif import read_time
from sptnet.formats.images import ImageSource, Pixels, open_encoded, to_pixels
from sptnet.inference.repeats import content_key
from sptnet.inference.thumbnails import FrameThumbnail, Thumbnail, frame_jpeg

# A larger file is hashed and decoded from the disk.
_MAX_READ_BYTES = 2**26
_MAX_HELD_BYTES = 2**27
_MAX_REASON_BYTES = 500

type Parts = Sequence[AnyBox | None]
WHOLE_FRAME: Parts = (None,)


class Task(NamedTuple):
    source: ImageSource
    boxes: Parts = WHOLE_FRAME
    timed: bool = False
    """Read the time from its EXIF."""
    hold: bool = False
    """Keep its thumbnails unencoded, for `Decoder.thumbnails`."""


class Crop(Struct, array_like=True, gc=False):
    region: tuple[float, float, float, float]
    """What the network sees, in pixels of the upright picture."""
    pixels: bytes | None = None
    """Only if no slot was left for them."""
    thumbnail: bytes | None = None
    frame: FrameThumbnail | None = None
    ticket: int | None = None
    """Of a thumbnail that is held."""


class Decoded(Struct, array_like=True, gc=False):
    crops: list[Crop | str]
    """For each box its crop, or why it has none."""
    digest: bytes | None = None
    """The `content_key`, if it could be read."""
    time: str | None = None


class Decoder:
    """Decodes each image once for all its boxes. With a `thumbnail_size`, crops get thumbnails."""

    def __init__(self, size: int, thumbnail_size: int | None, pixels: Pixels | None = None) -> None:
        self._size, self._thumbnail_size, self._pixels = size, thumbnail_size, pixels
        self._held: dict[int, Thumbnail] = {}
        self._held_bytes = 0
        self._lock = threading.Lock()
        # A process that replaces another must not give out the same tickets.
        self._tickets = count(int.from_bytes(os.urandom(7)))

    def decode(self, tasks: Sequence[Task], slots: Sequence[int] = ()) -> list[Decoded]:
        """Write the crop of the tasks' nth box to the row of `pixels` that the nth slot names."""
        free = iter(slots)
        return [self._decode(task, iter([next(free, None) for _ in task.boxes])) for task in tasks]

    def thumbnails(self, tickets: Mapping[int, bool]) -> dict[int, bytes]:
        """Let go of held thumbnails, and encode those marked True. Another thread may call this."""
        with self._lock:
            held = {ticket: self._held.pop(ticket) for ticket in tickets if ticket in self._held}
            self._held_bytes -= sum(thumbnail.nbytes for thumbnail in held.values())
        return {ticket: each.encode() for ticket, each in held.items() if tickets[ticket]}

    def close(self) -> None:
        pass

    def _decode(self, task: Task, slots: Iterator[int | None]) -> Decoded:
        decoded = Decoded([])
        try:
            source, decoded.digest = _read(task.source)
            if task.timed and not isinstance(source, Image.Image):
                decoded.time = read_time(source)
            frame = read_frame(source, self._size, task.boxes)
        except BadImageError as error:
            decoded.crops = [_reason(error)] * len(task.boxes)
            return decoded
        overview = frame_jpeg(frame) if self._thumbnail_size and any(task.boxes) else None
        for box, slot in zip(task.boxes, slots, strict=True):
            try:
                picture, crop = frame.crop(box), Crop(frame.region(box))
            except BadImageError as error:
                decoded.crops.append(_reason(error))
                continue
            pixels = to_pixels(picture, self._size)
            if slot is None or self._pixels is None:
                crop.pixels = pixels.tobytes()
            else:
                self._pixels[slot] = pixels
            if self._thumbnail_size:
                thumbnail = Thumbnail.of(picture, self._thumbnail_size)
                if task.hold and self._held_bytes < _MAX_HELD_BYTES:
                    crop.ticket = self._hold(thumbnail)
                else:
                    crop.thumbnail = thumbnail.encode()
            if overview and isinstance(box, Box):
                crop.frame = FrameThumbnail(overview, frame.locate(box))
            decoded.crops.append(crop)
        return decoded

    def _hold(self, thumbnail: Thumbnail) -> int:
        with self._lock:
            self._held[ticket := next(self._tickets)] = thumbnail
            self._held_bytes += thumbnail.nbytes
        return ticket


def _read(source: ImageSource) -> tuple[ImageSource, bytes | None]:
    """A file is read once, so that the bytes that are hashed are those that are decoded."""
    if isinstance(source, str | os.PathLike):
        with open_encoded(source) as file:
            try:
                if os.fstat(file.fileno()).st_size > _MAX_READ_BYTES:
                    return source, hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
                source = file.read()
            except OSError as error:
                raise BadImageError(f"cannot be read: {error.strerror}") from error
    return source, content_key(source) if isinstance(source, bytes) else None


def _reason(error: BadImageError) -> str:
    return str(error).encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="replace")
