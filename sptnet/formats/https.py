"""One HTTPS request, with limits on size and time. No error or log line holds the URL."""

import logging
import re
import time
from contextvars import ContextVar
from typing import NamedTuple

import urllib3

from sptnet.formats.errors import BadLinkError, UnavailableError

_CHUNK_BYTES = 2**18
_ERROR_BYTES = 4096
_REDIRECTS = (301, 302, 303, 307, 308)

_requesting = ContextVar("requesting", default=False)
# urllib3 logs whole URLs, signatures included.
for _module in ("connection", "connectionpool", "poolmanager", "response"):
    logging.getLogger(f"urllib3.{_module}").addFilter(lambda _: not _requesting.get())


class Reply(NamedTuple):
    status: int
    body: bytes
    location: str | None

    @property
    def code(self) -> str:
        """An object store's name for the error, such as NoSuchKey, or ""."""
        found = re.search(rb"<Code>(\w{1,40})</Code>", self.body)
        return found[1].decode() if found else ""

    def failure(self) -> BadLinkError | UnavailableError:
        is_passing = self.status in (408, 425, 429) or self.status >= 500
        kind = UnavailableError if is_passing else BadLinkError
        return kind(f"HTTP {self.status} {self.code}".strip())


class Client:
    """Keeps connections open, follows no redirect, and may be shared between threads."""

    def __init__(self, connections: int, max_bytes: int) -> None:
        self._pool = urllib3.PoolManager(num_pools=connections, maxsize=connections, retries=False)
        self._max_bytes = max_bytes

    def get(self, url: str, deadline: float) -> Reply:
        """`deadline` is a `time.monotonic()`."""
        token = _requesting.set(True)
        try:
            timeout = urllib3.Timeout(total=_seconds_left(deadline))
            response = self._pool.urlopen(
                "GET", url, redirect=False, preload_content=False, timeout=timeout
            )
            try:
                body = self._read(response, deadline)
            finally:
                response.close()  # A connection whose reply was read whole is already back.
                response.release_conn()
            location = response.headers.get("Location") if response.status in _REDIRECTS else None
            return Reply(response.status, body, location)
        except urllib3.exceptions.LocationValueError:
            raise BadLinkError("an invalid link") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise UnavailableError(f"no complete reply ({type(error).__name__})") from None
        finally:
            _requesting.reset(token)

    def close(self) -> None:
        self._pool.clear()

    def _read(self, response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
        if response.status != 200:
            return response.read1(_ERROR_BYTES)
        chunks: list[bytes] = []
        length = 0
        while length + (response.length_remaining or 0) <= self._max_bytes:
            if not (chunk := response.read1(_CHUNK_BYTES, decode_content=True)):
                if response.length_remaining:
                    raise UnavailableError("the reply was cut short")
                return b"".join(chunks)
            chunks.append(chunk)
            length += len(chunk)
            _seconds_left(deadline)
        raise BadLinkError(f"more than the limit of {self._max_bytes:,} bytes")


def _seconds_left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise UnavailableError("no complete reply within the time limit")
    return left
