"""Fetching many links at once, and retrying those that fail for a while."""

import hashlib
import itertools
import logging
import math
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from sptnet.formats.errors import BadLinkError, UnavailableError
from sptnet.formats.links import AllowList, Link, Target
from sptnet.formats.retrieval import Listed, Retriever

log = logging.getLogger(__name__)

MAX_BYTES = 2**26
TIME_LIMIT_SECONDS = 60.0
# At 50 ms a fetch, 640 images a second.
CONCURRENCY = 32
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0
# With those pauses, about five minutes.
_FAILURES_BESIDE_A_WORKING_LINK = 10
_WARN_EVERY_SECONDS = 10.0


class Fetcher:
    """Fetches links below the `allowed` prefixes. With none, every link is a `BadLinkError`.

    A passing failure is retried for `patience` seconds, or until `close`, and then raised as
    `UnavailableError`. A link that keeps failing while another below its prefix works is a
    `BadLinkError`, so that it cannot hold up a stream for ever.
    """

    def __init__(
        self,
        allowed: Iterable[str] = (),
        patience: float = math.inf,
        concurrency: int = CONCURRENCY,
        max_bytes: int = MAX_BYTES,
        timeout: float = TIME_LIMIT_SECONDS,
    ) -> None:
        self.concurrency = concurrency
        self._patience = patience
        self._retriever = Retriever(AllowList(allowed), concurrency, max_bytes, timeout)
        self._threads = ThreadPoolExecutor(concurrency, "fetch")
        self._closed = threading.Event()
        self._last_good: dict[Target, Link] = {}
        self._warned_at = -math.inf

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def require_allowed(self, link: Link) -> None:
        """Raise `BadLinkError` for a link that would not be fetched."""
        try:
            self._retriever.allowed.check(link)
        except BadLinkError as error:
            raise BadLinkError(f"{link}: {error}") from None

    def submit(self, link: Link) -> Future[bytes]:
        """Start a fetch. The caller bounds how many it holds."""
        return self._threads.submit(self.fetch, link)

    def fetch(self, link: Link) -> bytes:
        try:
            return self._fetch(link)
        except (BadLinkError, UnavailableError) as error:
            raise type(error)(f"{link}: {error}") from None

    def fetch_all(self, links: Iterable[Link]) -> Iterator[bytes | BadLinkError]:
        """Yield each link's bytes or lasting failure in order, at most `concurrency` ahead."""
        waiting, pending = iter(links), deque[Future[bytes]]()
        while True:
            room = self.concurrency - len(pending)
            pending.extend(map(self.submit, itertools.islice(waiting, room)))
            if not pending:
                return
            try:
                yield pending.popleft().result()
            except BadLinkError as error:
                yield error

    def download(self, links: Iterable[Link], folder: Path) -> Iterator[Path | BadLinkError]:
        """As `fetch_all`, into files named after the links. An unchanged file is left as it is."""
        ahead, named = itertools.tee(links)
        for link, data in zip(named, self.fetch_all(ahead), strict=True):
            yield data if isinstance(data, BadLinkError) else _save(data, link, folder)

    def list(self, prefix: Link) -> list[Listed]:
        return self._retriever.list(prefix)

    def close(self) -> None:
        """Stop retrying, and cancel the fetches that have not started."""
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._retriever.close()

    def _fetch(self, link: Link) -> bytes:
        _, prefix = self._retriever.allowed.check(link)
        started, pause, failures_alone = time.monotonic(), _FIRST_PAUSE_SECONDS, 0
        while True:
            try:
                data = self._retriever.read(link)
            except UnavailableError as error:
                is_alone = pause == _LONGEST_PAUSE_SECONDS and self._another_works(prefix, link)
                failures_alone = failures_alone + 1 if is_alone else 0
                if failures_alone >= _FAILURES_BESIDE_A_WORKING_LINK:
                    raise BadLinkError(f"{error}, time after time while other links work") from None
                if (now := time.monotonic()) + pause - started > self._patience:
                    raise
                if now - self._warned_at > _WARN_EVERY_SECONDS:
                    self._warned_at = now
                    log.warning("Cannot fetch %s for now, and will try again: %s", link, error)
                if self._closed.wait(pause):
                    raise
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                self._last_good[prefix] = link
                return data

    def _another_works(self, prefix: Target, link: Link) -> bool:
        other = self._last_good.get(prefix, link)
        if other == link or self._closed.is_set():
            return False
        try:
            with suppress(BadLinkError):  # It has expired or gone, and the server says so.
                self._retriever.read(other)
        except UnavailableError:
            return False
        return True


def _save(data: bytes, link: Link, folder: Path) -> Path:
    digest = hashlib.sha256(str(link).encode()).hexdigest()
    name = re.sub(r"[^\w.-]", "_", str(link).partition("?")[0].rpartition("/")[2], flags=re.A)
    path = folder / digest[:2] / f"{digest[2:24]}-{name[-80:]}"
    if not (path.is_file() and path.read_bytes() == data):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{uuid.uuid4().hex}")
        partial.write_bytes(data)
        partial.replace(path)
    return path
