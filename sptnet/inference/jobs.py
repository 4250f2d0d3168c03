"""An image on its way through the embedder, and what comes of it."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sptnet.inference.decoders import Decoder, Task
from sptnet.inference.thumbnails import FrameThumbnail

# While the oldest batch is answered, the others keep the decoders and the network at work.
_BATCHES_IN_FLIGHT = 4


class Embedded(NamedTuple):
    """An embedding, or else the reason why there is none. With neither, the frame is empty."""

    embedding: NDArray[np.float32] | None
    thumbnail: bytes | None = None
    reason: str | None = None
    frame: FrameThumbnail | None = None
    subject: list[float] | None = None
    """Where the network looked, in pixels of the upright picture."""
    anomaly: float | None = None
    outline: list[float] | None = None
    """The subject in shares of the thumbnail's sides."""
    ticket: int | None = None
    """Of a thumbnail that the decoder holds."""


class Job:
    """A future for each image would cost more than all else, so one is made only to wait on."""

    __slots__ = (
        "_future",
        "decoder",
        "digest",
        "done",
        "error",
        "missing",
        "parts",
        "task",
        "time",
    )

    def __init__(self, task: Task) -> None:
        self.task = task
        self.parts = [_PENDING] * len(task.boxes)
        self.missing = len(task.boxes)
        self.decoder: Decoder | None = None
        self.digest: bytes | None = None
        self.time: str | None = None
        self.error: BaseException | None = None
        self.done = False
        self._future: Future[None] | None = None

    def finish(self, error: BaseException | None = None) -> None:
        self.error, self.done = self.error or error, True
        if self._future:
            with suppress(InvalidStateError):
                self._future.set_result(None)

    def finish_with(self, part: Embedded) -> None:
        """Give all its boxes the same outcome."""
        self.parts = [part] * len(self.parts)
        self.finish()

    @property
    def future(self) -> Future[None]:
        """Ends when the job does. The first to ask for it must be the only one at that time."""
        if self._future is None:
            self._future = Future()
            if self.done:
                self.finish()
        return self._future

    def result(self) -> list[Embedded]:
        """Wait, and return the outcome of each box."""
        if not self.done:
            self.future.result()
        if self.error:
            raise self.error
        return self.parts


_PENDING = Embedded(None, reason="not embedded yet")


def wait_for(jobs: Sequence[Job], timeout: float | None = None) -> None:
    """Wait until all are done, or for `timeout` seconds."""
    deadline = None if timeout is None else time.monotonic() + timeout
    for job in reversed(jobs):  # They end roughly in order, so this wakes about once.
        if not job.done and wait([job.future], deadline and deadline - time.monotonic()).not_done:
            return


def in_batches[Item](
    weighted: Iterable[tuple[Item, int]], start: Callable[[list[Item]], list[Job]], window: int
) -> Iterator[list[tuple[Item, Job]]]:
    """Yield items with their finished jobs, in order, with about `window` of weight in flight."""
    pending: deque[tuple[list[Item], list[Job]]] = deque()

    def oldest() -> list[tuple[Item, Job]]:
        items, jobs = pending.popleft()
        wait_for(jobs)
        return [*zip(items, jobs, strict=True)]

    batch, total = [], 0
    for item, weight in weighted:
        batch.append(item)
        if (total := total + weight) >= window // _BATCHES_IN_FLIGHT:
            pending.append((batch, start(batch)))
            batch, total = [], 0
            if len(pending) == _BATCHES_IN_FLIGHT:
                yield oldest()
    if batch:
        pending.append((batch, start(batch)))
    while pending:
        yield oldest()
