"""Hashing and decoding image files on a thread pool, in order and with bounded prefetch."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import Pixels, decode, open_encoded

_PREFETCH = 256


def digests(paths: Iterable[Path]) -> Iterator[str | BadImageError]:
    return _prefetched(_digest, paths)


def decoded(paths: Iterable[Path], size: int) -> Iterator[Pixels | BadImageError]:
    return _prefetched(lambda path: decode(path, size), paths)


def _digest(path: Path) -> str:
    with open_encoded(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _prefetched[T](read: Callable[[Path], T], paths: Iterable[Path]) -> Iterator[T | BadImageError]:
    def attempt(path: Path) -> T | BadImageError:
        try:
            return read(path)
        except BadImageError as error:
            return error

    with ThreadPoolExecutor(min(usable_cpus(), 16)) as pool:
        yield from pool.map(attempt, paths, buffersize=_PREFETCH)
