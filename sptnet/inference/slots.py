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
        self._free = list(reversed(range(count)))
        self._freed = threading.Condition()

    def take(self, count: int) -> list[int]:
        """Wait for free slots. The latest to be freed go first, so few are ever touched."""
        with self._freed:
            self._freed.wait_for(lambda: len(self._free) >= count)
            return [self._free.pop() for _ in range(count)]

    def free(self, slots: list[int]) -> None:
        with self._freed:
            self._free += slots
            self._freed.notify_all()

    def close(self) -> None:
        self._file.close()


def map_pixels(descriptor: int, size: int) -> Pixels:
    return np.frombuffer(mmap.mmap(descriptor, 0), np.uint8).reshape(-1, size, size, 3)
