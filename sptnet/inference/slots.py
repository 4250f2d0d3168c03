"""The memory that decoders write the network's input to, which child processes share."""

import mmap
import os
import tempfile
import threading

import numpy as np

from sptnet.formats.images import Pixels


class Slots:
    """Room for `count` images. On Linux it is no file in /dev/shm, which containers keep small."""

    def __init__(self, count: int, size: int) -> None:
        if hasattr(os, "memfd_create"):
            self._file = os.fdopen(os.memfd_create("sptnet-pixels"), "r+b")
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._file.truncate(count * size * size * 3)
        self.descriptor = self._file.fileno()
        self.pixels = map_pixels(self.descriptor, size)
        self._is_free = bytearray(b"\1" * count)
        self._freed = threading.Condition()

    def take(self, count: int) -> list[int]:
        """Wait for a run of free slots. The lowest goes first, so the others are seldom touched."""
        with self._freed:
            while (first := self._is_free.find(b"\1" * count)) < 0:
                self._freed.wait()
            self._is_free[first : first + count] = bytes(count)
        return [*range(first, first + count)]

    def free(self, slots: list[int]) -> None:
        with self._freed:
            for slot in slots:
                self._is_free[slot] = 1
            self._freed.notify_all()

    def batch(self, slots: list[int], spare: Pixels) -> Pixels:
        """Return these slots' pixels: in place if they are a run, or else copied to `spare`."""
        first, count = slots[0], len(slots)
        if slots == [*range(first, first + count)]:
            return self.pixels[first : first + count]
        # Any mode but "raise" copies straight to `out`.
        return np.take(self.pixels, slots, axis=0, out=spare[:count], mode="clip")

    def close(self) -> None:
        self._file.close()


def map_pixels(descriptor: int, size: int) -> Pixels:
    return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8).reshape(-1, size, size, 3)
