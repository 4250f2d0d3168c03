"""Decoding for the network, in this process or in a child process that isolates crashes."""

import faulthandler
import io
import json
import multiprocessing
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from sptnet.formats.boxes import AnyBox, Box, parse_box
from sptnet.formats.crops import read_frame
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import ImageSource, Pixels, to_pixels

TIME_LIMIT_SECONDS = 60
FRAME_THUMBNAIL_SIDE = 320
_MAX_THUMBNAIL_ASPECT = 3
_MAX_REASON_BYTES = 500
_LENGTH_BYTES = 8


type Parts = Sequence[AnyBox | None]


class FrameThumbnail(NamedTuple):
    """A small JPEG of the frame that a crop was cut from, with the box in shares of its sides."""

    jpeg: bytes
    outline: Box


class Decoded(NamedTuple):
    pixels: Pixels
    thumbnail: bytes | None
    frame: FrameThumbnail | None = None


class _Pipe:
    """Length-prefixed messages over a socket: five times faster than multiprocessing.Pipe."""

    def __init__(self, end: socket.socket) -> None:
        self.end, self._reader = end, end.makefile("rb")

    def send(self, message: bytes) -> None:
        self.end.sendall(len(message).to_bytes(_LENGTH_BYTES))
        if message:
            self.end.sendall(message)

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(_LENGTH_BYTES)))

    def close(self) -> None:
        self._reader.close()
        self.end.close()

    def _read(self, length: int) -> bytes:
        if len(data := self._reader.read(length)) < length:
            raise EOFError
        return data


class Decoder:
    """Gives uint8 (size, size, 3) and, with a `thumbnail_size`, a JPEG without metadata."""

    def __init__(self, size: int, thumbnail_size: int | None = None) -> None:
        self.size = size
        self.thumbnail_size = thumbnail_size

    def decode(self, source: ImageSource) -> Decoded:
        (whole,) = self.decode_parts(source, [None])
        assert isinstance(whole, Decoded)
        return whole

    def decode_parts(self, source: ImageSource, boxes: Parts) -> list[Decoded | str]:
        """Decode once, and give each box's crop or why it has none. None is the whole frame."""
        frame = read_frame(source, self.size, boxes)
        overview = None
        if self.thumbnail_size and any(boxes):
            overview = _jpeg(frame.overview(FRAME_THUMBNAIL_SIDE), quality=80)
        parts: list[Decoded | str] = []
        for box in boxes:
            try:
                picture = frame.crop(box)
            except BadImageError as error:
                parts.append(str(error))
                continue
            thumbnail = _thumbnail(picture, self.thumbnail_size) if self.thumbnail_size else None
            around = None
            if overview and isinstance(box, Box):
                around = FrameThumbnail(overview, frame.locate(box))
            parts.append(Decoded(to_pixels(picture, self.size), thumbnail, around))
        return parts

    def close(self) -> None:
        pass


class IsolatedDecoder(Decoder):
    """Decodes bytes in a child process, so that a crash or a hang costs only that image."""

    def __init__(self, size: int, thumbnail_size: int | None = None) -> None:
        super().__init__(size, thumbnail_size)
        self._start()

    def decode_parts(self, source: ImageSource, boxes: Parts) -> list[Decoded | str]:
        assert isinstance(source, bytes)
        # A child can be killed for reasons that are not the image's fault, so it gets two tries.
        for _ in range(2):
            with suppress(EOFError, OSError):
                return self._request(source, boxes)
            self.close()
            self._start()
        raise BadImageError("crashes or hangs the decoder")

    def close(self) -> None:
        self._pipe.close()
        self._child.kill()
        self._child.join()

    def _start(self) -> None:
        context = multiprocessing.get_context("spawn")
        ours, theirs = socket.socketpair()
        self._pipe = _Pipe(ours)
        decoder = Decoder(self.size, self.thumbnail_size)
        self._child = context.Process(target=_serve, args=(decoder, theirs), daemon=True)
        self._child.start()
        theirs.close()
        self._ready = False

    def _await_child(self) -> None:
        # Until it has started, a child also dies of the SIGTERM that is meant for the stream.
        for _ in range(3):
            with suppress(EOFError, OSError):
                self._ready = bool(self._pipe.receive())
                self._pipe.end.settimeout(TIME_LIMIT_SECONDS)
                return
            self.close()
            self._start()
        # Not a BadImageError: no image caused this.
        raise RuntimeError("The decoding process did not start.")

    def _request(self, encoded: bytes, boxes: Parts) -> list[Decoded | str]:
        if not self._ready:
            self._await_child()
        self._pipe.send(json.dumps([box and box.to_json() for box in boxes]).encode())
        self._pipe.send(encoded)
        reply = json.loads(self._pipe.receive())
        if isinstance(reply, str):
            raise BadImageError(reply)
        overview = self._pipe.receive()
        return [
            part if isinstance(part, str) else self._receive_crop(overview, part) for part in reply
        ]

    def _receive_crop(self, overview: bytes, outline: list[float] | None) -> Decoded:
        pixels = np.frombuffer(self._pipe.receive(), np.uint8).reshape(self.size, self.size, 3)
        frame = FrameThumbnail(overview, Box(*outline)) if outline else None
        return Decoded(pixels, self._pipe.receive() or None, frame)


def _serve(decoder: Decoder, end: socket.socket) -> None:
    pipe = _Pipe(end)
    # The parent drains its queue after these signals, and needs its decoders for that.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        pipe.send(b"ready")
        while True:
            boxes = [box if box is None else parse_box(box) for box in json.loads(pipe.receive())]
            encoded = pipe.receive()
            # A child that hangs must end even if its parent has been killed.
            faulthandler.dump_traceback_later(2 * TIME_LIMIT_SECONDS, exit=True)
            reply = _reply(decoder, encoded, boxes)
            faulthandler.cancel_dump_traceback_later()
            for part in reply:
                pipe.send(part)


def _reply(decoder: Decoder, encoded: bytes, boxes: Parts) -> list[bytes]:
    """Return the image's rejection, or each box's reason or outline and then the pictures."""
    try:
        parts = decoder.decode_parts(encoded, boxes)
    except BadImageError as error:
        reason = str(error).encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="replace")
        return [json.dumps(reason).encode()]
    summary = [
        part if isinstance(part, str) else part.frame and part.frame.outline for part in parts
    ]
    crops = [part for part in parts if isinstance(part, Decoded)]
    overview = next((crop.frame.jpeg for crop in crops if crop.frame), b"")
    pictures = [data for crop in crops for data in (crop.pixels.tobytes(), crop.thumbnail or b"")]
    return [json.dumps(summary).encode(), overview, *pictures]


def _thumbnail(picture: Image.Image, size: int) -> bytes:
    scale = size / min(picture.size)
    if scale < 0.8 or max(picture.size) > _MAX_THUMBNAIL_ASPECT * size:
        width, height = (
            min(round(side * min(scale, 1)), _MAX_THUMBNAIL_ASPECT * size) for side in picture.size
        )
        picture = picture.resize((width, height), Image.Resampling.BICUBIC)
    # A picture that the network enlarges would have its JPEG artefacts enlarged too.
    return _jpeg(picture, quality=98, subsampling=0) if scale > 2 else _jpeg(picture, quality=90)


def _jpeg(picture: Image.Image, **options: int) -> bytes:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", **options)
    return encoded.getvalue()
