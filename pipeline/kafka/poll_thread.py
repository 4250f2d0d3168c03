"""Polling in a thread of its own, so that a finished answer never waits for a poll."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .reader import Reader

_POLL_SECONDS = 0.1


class PollThread:
    """Owns the reader, which is not thread-safe, until it is closed."""

    def __init__(self, reader: Reader) -> None:
        self.polling: Future[list[Any]] | None = None
        self._reader = reader
        self._thread = ThreadPoolExecutor(1)
        self._done = 0

    def request(self, limit: int) -> None:
        """Start a poll, unless one is yet to be collected."""
        if self.polling is None:
            self.polling, self._done = self._thread.submit(self._poll, self._done, limit), 0

    def collect(self) -> list[Any] | None:
        """Return the records of a poll that has ended, or None."""
        if self.polling is None or not self.polling.done():
            return None
        ended, self.polling = self.polling, None
        return ended.result()

    def done(self, count: int) -> None:
        """As `Reader.done`, which is called before the next poll."""
        self._done += count

    def close(self) -> None:
        self._thread.shutdown()
        self._reader.done(self._done)

    def _poll(self, done: int, limit: int) -> list[Any]:
        self._reader.done(done)
        return self._reader.poll(_POLL_SECONDS, limit)
