"""Answering an image again from the hash of its bytes."""

import hashlib
import threading
from collections import OrderedDict

_OVERHEAD_BYTES = 400


def content_key(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class Repeats[Value]:
    """Keeps the values that were used last, up to a number of bytes. Any thread may use it."""

    def __init__(self, most_bytes: int = 2**25) -> None:
        self._room = most_bytes
        self._entries: OrderedDict[bytes, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: bytes) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: bytes, value: Value, size: int) -> None:
        with self._lock:
            if key in self._entries:
                return
            self._entries[key] = value, size + _OVERHEAD_BYTES
            self._room -= size + _OVERHEAD_BYTES
            while self._room < 0:
                self._room += self._entries.popitem(last=False)[1][1]
