"""One attempt to read what an allowed link names."""

import errno
import os
import stat
import time
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin

from sptnet.formats.errors import BadLinkError, UnavailableError, UserError
from sptnet.formats.files import is_clutter, sidecars
from sptnet.formats.links import AllowList, Link, Target

if TYPE_CHECKING:
    from sptnet.formats.https import Client
    from sptnet.formats.s3 import S3

MAX_REDIRECTS = 5
_FILE_ERRORS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG)


class Listed(NamedTuple):
    name: str  # Below the prefix: the image's id.
    link: Link
    signature: str  # Changes when the object does.


class Retriever:
    """Raises `BadLinkError` for a lasting failure, and `UnavailableError` for a passing one."""

    def __init__(self, allowed: AllowList, connections: int, max_bytes: int, timeout: float):
        self.allowed = allowed
        self._connections = connections
        self._max_bytes = max_bytes
        self._timeout = timeout

    def read(self, link: Link) -> bytes:
        target, prefix = self.allowed.check(link)
        deadline = time.monotonic() + self._timeout
        if target.scheme == "file":
            return self._read_file(Path(target.path), Path(prefix.path))
        if target.scheme == "https":
            return self._read_https(target, deadline)
        reply = self._client.get(self._s3.url(target.host, target.path), deadline)
        if reply.status != 200:
            raise self._s3.failure(reply)
        return reply.body

    def list(self, prefix: Link) -> list[Listed]:
        """Return the objects below an S3 prefix as `list_images` would a folder's files."""
        try:
            if prefix.scheme != "s3":
                raise BadLinkError("only folders and s3:// prefixes can be listed")
            target, _ = self.allowed.check(prefix)
        except BadLinkError as error:
            raise UserError(f"{prefix}: {error}.") from None
        depth = len(target.segments)
        folders: dict[tuple[str, ...], dict[str, Listed]] = defaultdict(dict)
        for key, signature in self._s3.list(target.host, "/".join(target.segments)).items():
            names = key.split("/")[depth:]
            if names and not any(map(is_clutter, names)):
                listed = Listed("/".join(names), Link(f"s3://{target.host}/{key}"), signature)
                folders[tuple(names[:-1])][names[-1]] = listed
        kept = [files[name] for files in folders.values() for name in {*files} - sidecars(files)]
        return sorted(kept, key=lambda listed: listed.name.split("/"))

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.close()

    @cached_property
    def _client(self) -> Client:
        from sptnet.formats.https import Client

        return Client(self._connections, self._max_bytes)

    @cached_property
    def _s3(self) -> S3:
        from sptnet.formats.s3 import S3

        return S3(self._timeout)

    def _read_https(self, target: Target, deadline: float) -> bytes:
        for _ in range(MAX_REDIRECTS + 1):
            origin = f"https://{target.host.removesuffix(':443')}"
            url = origin + target.path + (f"?{target.query}" if target.query else "")
            reply = self._client.get(url, deadline)
            if reply.status == 200:
                return reply.body
            if reply.location is None:
                raise reply.failure()
            try:
                target, _prefix = self.allowed.check(Link(urljoin(url, reply.location)))
                if target.scheme != "https":
                    raise ValueError
            except ValueError:
                raise BadLinkError("redirected outside the allowed prefixes") from None
        raise BadLinkError(f"more than the limit of {MAX_REDIRECTS} redirects")

    def _read_file(self, path: Path, root: Path) -> bytes:
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise BadLinkError("not a file")
            with open(path, "rb", opener=_open_without_waiting) as file:
                status = os.fstat(file.fileno())
                # A folder on the way may have become a symbolic link since the check.
                if path.resolve() != path or not os.path.samestat(status, path.lstat()):
                    raise UnavailableError("replaced while it was opened")
                if status.st_size > self._max_bytes:
                    raise BadLinkError(f"more than the limit of {self._max_bytes:,} bytes")
                return file.read(status.st_size)
        except OSError as error:
            is_lasting = error.errno in _FILE_ERRORS and _is_mounted(root)
            kind = BadLinkError if is_lasting else UnavailableError
            raise kind(f"cannot be read: {error.strerror}") from None


def _open_without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))


def _is_mounted(root: Path) -> bool:
    """A share that is away leaves a missing or empty folder."""
    try:
        with os.scandir(root) as entries:
            return next(entries, None) is not None
    except OSError:
        return False
