"""The cache that spares the network repeated images, known by the hash of their bytes."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Hashable

_OVERHEAD_BYTES = 400


def content_key(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


class LruCache[Value]:
    """A thread-safe least-recently-used cache, bounded in bytes."""

    def __init__(self, max_bytes: int = 2**25) -> None:
        self._free_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][0]

    def put(self, key: Hashable, value: Value, size: int) -> None:
        with self._lock:
            if key in self._entries:
                return
            self._entries[key] = value, size + _OVERHEAD_BYTES
            self._free_bytes -= size + _OVERHEAD_BYTES
            while self._free_bytes < 0:
                self._free_bytes += self._entries.popitem(last=False)[1][1]
