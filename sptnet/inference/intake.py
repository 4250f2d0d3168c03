"""From an image or a link, with its context, to an outcome for each of its boxes."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from sptnet.formats.context import Context
from sptnet.formats.errors import BadLinkError, UnavailableError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.images import ImageSource
from sptnet.formats.links import Link
from sptnet.inference.decoders import Task
from sptnet.inference.embedder import Embedder
from sptnet.inference.jobs import Embedded, Job

MAX_FETCHED_BYTES = 2**27


def unembedded(context: Context) -> Embedded | None:
    """Return the one outcome of an image that needs no decoding: a failure, or an empty frame."""
    return Embedded(None, reason=context.failure) if context.failure or context.is_empty else None


def completed(context: Context, job: Job) -> Context:
    """Add the time that the image's decoder has read."""
    return replace(context, time=job.time) if job.time else context


class Intake:
    """Fetches overlap with the network. Any thread may start images.

    A link's lasting failure rejects its boxes. A passing one that outlasts the fetcher's patience,
    or `close`, ends its job with an `UnavailableError`.
    """

    def __init__(self, embedder: Embedder, fetcher: Fetcher) -> None:
        self.fetching = 0
        """How many links have yet to arrive."""
        self.closed = False
        self._embedder = embedder
        self._fetcher = fetcher
        self._fetched_bytes = 0
        self._changed = threading.Condition()

    def start(
        self,
        images: Sequence[tuple[ImageSource | Link, Context]],
        hold: bool = False,
        time_files: bool = False,
    ) -> list[Job]:
        """Return a job for each image, with an outcome for each of its `context.parts`.

        An image with a camera gets its EXIF's time, so that frames form scenes. With `time_files`,
        so does any file. For `hold`, see `Task`.
        """
        jobs, at_hand = [], []
        for source, context in images:
            is_file = not isinstance(source, bytes | Link)
            timed = not context.time and (time_files if is_file else bool(context.camera))
            # A link's bytes are not kept, so its thumbnail could not be made again after a crash.
            if isinstance(source, Link):
                job = Job(Task(b"", context.parts, timed))
            else:
                job = Job(Task(source, context.parts, timed, hold))
            jobs.append(job)
            if settled := unembedded(context):
                job.finish_with(settled)
            elif isinstance(source, Link):
                self._fetch(source, job)
            else:
                at_hand.append(job)
        self._embedder.start(at_hand)
        return jobs

    def close(self) -> None:
        """Give up the links that have not arrived. Images at hand are still embedded."""
        with self._changed:
            self.closed = True
            self._changed.notify_all()
        self._fetcher.close()

    def _fetch(self, link: Link, job: Job) -> None:
        job.future.add_done_callback(lambda _: self._hold(job, b""))
        with self._changed:
            if self.closed:
                job.finish(UnavailableError("Fetching has stopped."))
                return
            self.fetching += 1
            fetched = self._fetcher.submit(link)
        fetched.add_done_callback(partial(self._arrived, job))

    def _arrived(self, job: Job, fetched: Future[bytes]) -> None:
        with self._changed:
            self.fetching -= 1
            # Waiting here holds up the fetcher's thread, and so bounds what it reads ahead.
            self._changed.wait_for(lambda: self.closed or self._fetched_bytes < MAX_FETCHED_BYTES)
        try:
            if self.closed:
                raise UnavailableError("Fetching has stopped.")
            self._hold(job, fetched.result())
        except BadLinkError as error:
            job.finish_with(Embedded(None, reason=str(error)))
        except Exception as error:
            job.finish(error)
        else:
            self._embedder.start([job])

    def _hold(self, job: Job, data: bytes) -> None:
        """Give a link's job its bytes, or take them away."""
        assert isinstance(job.task.source, bytes)
        with self._changed:
            self._fetched_bytes += len(data) - len(job.task.source)
            job.task = job.task._replace(source=data)
            self._changed.notify_all()
