"""Decoding for the network, in this process or in a child process that isolates crashes."""

import faulthandler
import io
import multiprocessing
import signal
import socket
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image

from sptnet.formats.errors import BadImageError
from sptnet.formats.images import ImageSource, Pixels, read_picture, to_pixels

TIME_LIMIT_SECONDS = 60
_MAX_THUMBNAIL_ASPECT = 3
_MAX_REASON_BYTES = 500
_LENGTH_BYTES = 8


class Decoded(NamedTuple):
    pixels: Pixels
    thumbnail: bytes | None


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
        picture = read_picture(source, self.size)
        thumbnail = _thumbnail(picture, self.thumbnail_size) if self.thumbnail_size else None
        return Decoded(to_pixels(picture, self.size), thumbnail)

    def close(self) -> None:
        pass


class IsolatedDecoder(Decoder):
    """Decodes bytes in a child process, so that a crash or a hang costs only that image."""

    def __init__(self, size: int, thumbnail_size: int | None = None) -> None:
        super().__init__(size, thumbnail_size)
        self._start()

    def decode(self, source: ImageSource) -> Decoded:
        assert isinstance(source, bytes)
        # A child can be killed for reasons that are not the image's fault, so it gets two tries.
        for _ in range(2):
            with suppress(EOFError, OSError):
                return self._request(source)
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

    def _request(self, encoded: bytes) -> Decoded:
        if not self._ready:
            self._await_child()
        self._pipe.send(encoded)
        pixels, rest = self._pipe.receive(), self._pipe.receive()
        if not pixels:
            raise BadImageError(rest.decode(errors="replace"))
        shape = (self.size, self.size, 3)
        return Decoded(np.frombuffer(pixels, np.uint8).reshape(shape), rest or None)


def _serve(decoder: Decoder, end: socket.socket) -> None:
    pipe = _Pipe(end)
    # The parent drains its queue after these signals, and needs its decoders for that.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with suppress(EOFError, OSError):
        pipe.send(b"ready")
        while True:
            encoded = pipe.receive()
            # A child that hangs must end even if its parent has been killed.
            faulthandler.dump_traceback_later(2 * TIME_LIMIT_SECONDS, exit=True)
            try:
                pixels, thumbnail = decoder.decode(encoded)
                reply = pixels.tobytes(), thumbnail or b""
            except BadImageError as error:
                reply = b"", str(error).encode(errors="replace")[:_MAX_REASON_BYTES]
            faulthandler.cancel_dump_traceback_later()
            for part in reply:
                pipe.send(part)


def _thumbnail(picture: Image.Image, size: int) -> bytes:
    scale = size / min(picture.size)
    if scale < 0.8 or max(picture.size) > _MAX_THUMBNAIL_ASPECT * size:
        width, height = (
            min(round(side * min(scale, 1)), _MAX_THUMBNAIL_ASPECT * size) for side in picture.size
        )
        picture = picture.resize((width, height), Image.Resampling.BICUBIC)
    encoded = io.BytesIO()
    # A picture that the network enlarges would have its JPEG artefacts enlarged too.
    if scale > 2:
        picture.save(encoded, "JPEG", quality=98, subsampling=0)
    else:
        picture.save(encoded, "JPEG", quality=90)
    return encoded.getvalue()
