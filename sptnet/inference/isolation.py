"""Decoding in a child process: it has its own interpreter lock, and a crash stays in it."""

import faulthandler
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import msgpack
from PIL import Image

from sptnet.formats.boxes import parse_box
from sptnet.inference.children import Child, Pipe
from sptnet.inference.decoders import WHOLE_FRAME, Decoded, Decoder, Task
from sptnet.inference.slots import Slots, map_pixels

TIME_LIMIT_SECONDS = 60
_REPLY = msgpack.Decoder(list[Decoded])


class IsolatedDecoder(Decoder):
    """An image that crashes or hangs the child is rejected, and costs no other image.

    One thread calls `decode`. Another may call `ask` and then `thumbnails`, which a second thread
    of the child serves, so that they never wait for a decode.
    """

    def __init__(self, size: int, thumbnail_size: int | None, slots: Slots) -> None:
        super().__init__(size, thumbnail_size, slots.pixels)
        arguments = size, thumbnail_size, slots.descriptor
        self._child = Child(_serve, arguments, 2, [slots.descriptor])
        self._side_pipe: Pipe | None = None
        self._asked: Pipe | None = None

    def decode(self, tasks: Sequence[Task], slots: Sequence[int] = ()) -> list[Decoded]:
        if any(isinstance(task.source, Image.Image) for task in tasks):
            return super().decode(tasks, slots)
        if decoded := self._request(tasks, slots):
            return decoded
        # Each gets a second try alone, as a child can also be killed for no fault of an image's.
        decoded, first = [], 0
        for task in tasks:
            own, first = slots[first : first + len(task.boxes)], first + len(task.boxes)
            crashed = Decoded(["crashes or hangs the decoder"] * len(task.boxes))
            decoded += self._request([task], own) or [crashed]
        return decoded

    def ask(self, tickets: Mapping[int, bool]) -> None:
        """Start on `thumbnails`, so that several children work at once."""
        self._asked, pipe = None, self._side_pipe
        if pipe:
            with suppress(OSError):
                pipe.send(msgpack.encode(tickets))
                self._asked = pipe

    def thumbnails(self, tickets: Mapping[int, bool]) -> dict[int, bytes]:
        """Those of a child that has crashed are missing."""
        if (pipe := self._asked) is None or not any(tickets.values()):
            return {}
        try:
            return msgpack.decode(pipe.receive())
        except EOFError, OSError, ValueError:  # The last is of a pipe that a restart has closed.
            pipe.close()  # A late reply would be taken for the next one. The child now ends.
            return {}

    def close(self) -> None:
        self._child.close()

    def _request(self, tasks: Sequence[Task], slots: Sequence[int]) -> list[Decoded] | None:
        pipe, side_pipe = self._child.ready()
        if side_pipe is not self._side_pipe:
            for each in (pipe, side_pipe):
                each.end.settimeout(TIME_LIMIT_SECONDS)
            self._side_pipe = side_pipe
        message = msgpack.encode(([*map(_packed, tasks)], slots))
        try:
            pipe.send(message)
            return _REPLY.decode(pipe.receive())
        except EOFError, OSError:
            self._child.restart()
            return None


def _packed(task: Task) -> tuple[Any, ...]:
    source, boxes, *options = task
    if is_path := isinstance(source, str | os.PathLike):
        source = os.fsencode(source)
        if not source.startswith(b"/"):  # The child's working directory does not follow this one.
            source = os.getcwdb() + b"/" + source  # noqa: PTH109
    return is_path, source, boxes != WHOLE_FRAME and [b and b.to_json() for b in boxes], *options


def _unpacked(is_path: bool, source: bytes, boxes: list[Any], timed: bool, hold: bool) -> Task:
    parts = [box if box is None else parse_box(box) for box in boxes] if boxes else WHOLE_FRAME
    return Task(os.fsdecode(source) if is_path else source, parts, timed, hold)


def _serve(pipe: Pipe, side_pipe: Pipe, size: int, thumbnail_size: int | None, file: int) -> None:
    decoder = Decoder(size, thumbnail_size, map_pixels(file, size))
    threading.Thread(target=_serve_thumbnails, args=(side_pipe, decoder), daemon=True).start()
    while True:
        tasks, slots = msgpack.decode(pipe.receive())
        # A child that hangs must end even if its parent has been killed.
        faulthandler.dump_traceback_later(2 * TIME_LIMIT_SECONDS, exit=True)
        decoded = decoder.decode([_unpacked(*task) for task in tasks], slots)
        faulthandler.cancel_dump_traceback_later()
        pipe.send(msgpack.encode(decoded))


def _serve_thumbnails(pipe: Pipe, decoder: Decoder) -> None:
    with suppress(EOFError, OSError):
        while True:
            tickets = msgpack.decode(pipe.receive())
            encoded = decoder.thumbnails(tickets)
            if any(tickets.values()):
                pipe.send(msgpack.encode(encoded))
    os._exit(0)
