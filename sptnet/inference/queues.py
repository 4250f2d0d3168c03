"""A queue between threads that moves many items for the price of one."""

import math
import threading
from collections import deque
from collections.abc import Sequence


class BatchQueue[Item]:
    def __init__(self) -> None:
        self._items: deque[Item] = deque()
        self._changed = threading.Condition()
        self._closed = False

    def put(self, items: Sequence[Item]) -> None:
        with self._changed:
            self._items.extend(items)
            self._changed.notify()

    def take(self, most: int, takers: int = 1) -> list[Item]:
        """Wait for an item, and return a fair share of those at hand. Once closed, return none."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._closed)
            count = min(most, math.ceil(len(self._items) / takers))
            taken = [self._items.popleft() for _ in range(count)]
            if self._items:
                self._changed.notify()
            return taken

    def drain(self) -> list[Item]:
        with self._changed:
            items, self._items = list(self._items), deque()
            return items

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
