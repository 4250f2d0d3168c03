"""Reading a run's images, on several threads and never far ahead."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import Pixels, decode, open_encoded

_AHEAD = 256


def digests(paths: Iterable[Path]) -> Iterator[str | BadImageError]:
    return _read_ahead(_digest, paths)


def decoded(paths: Iterable[Path], size: int) -> Iterator[Pixels | BadImageError]:
    return _read_ahead(lambda path: decode(path, size), paths)


def _digest(path: Path) -> str:
    with open_encoded(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]


def _read_ahead[Read](
    read: Callable[[Path], Read], paths: Iterable[Path]
) -> Iterator[Read | BadImageError]:
    def attempt(path: Path) -> Read | BadImageError:
        try:
            return read(path)
        except BadImageError as error:
            return error

    pool = ThreadPoolExecutor(min(usable_cpus(), 16))
    waiting: deque[Future[Read | BadImageError]] = deque()
    try:
        for path in paths:
            waiting.append(pool.submit(attempt, path))
            if len(waiting) > _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
