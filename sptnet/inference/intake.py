"""From an image or a link, with its context, to an outcome for each of its boxes."""

import threading
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from sptnet.formats.context import Context
from sptnet.formats.errors import BadLinkError, UnavailableError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.images import ImageSource
from sptnet.formats.links import Link
from sptnet.formats.scenes import complete
from sptnet.inference.embedder import Embedded, Embedder
from sptnet.inference.futures import forward

MAX_FETCHED_BYTES = 2**27


class EmbeddedImage(NamedTuple):
    context: Context
    parts: list[Embedded]
    """One for each of `context.parts`."""


def unembedded(context: Context) -> Embedded | None:
    """Return the one outcome of an image that needs no decoding: a failure, or an empty frame."""
    return Embedded(None, reason=context.failure) if context.failure or context.is_empty else None


class Intake:
    """Fetches overlap with the network. Any thread may submit.

    A link's lasting failure rejects its boxes. A passing one that outlasts the fetcher's patience,
    or `close`, is raised by the future as `UnavailableError`.
    """

    def __init__(self, embedder: Embedder, fetcher: Fetcher) -> None:
        self.fetching = 0
        """How many links have yet to arrive."""
        self.closed = False
        self._embedder = embedder
        self._fetcher = fetcher
        self._fetched_bytes = 0
        self._changed = threading.Condition()

    def submit(
        self, source: ImageSource | Link, context: Context, key: bytes | None = None
    ) -> Future[EmbeddedImage]:
        outcome: Future[EmbeddedImage] = Future()
        if settled := unembedded(context):
            outcome.set_result(EmbeddedImage(context, [settled]))
        elif isinstance(source, Link):
            self._fetch(source, context, outcome)
        else:
            self._embed(source, context, outcome, key)
        return outcome

    def close(self) -> None:
        """Give up the links that have not arrived. Images at hand are still embedded."""
        with self._changed:
            self.closed = True
            self._changed.notify_all()
        self._fetcher.close()

    def _fetch(self, link: Link, context: Context, outcome: Future[EmbeddedImage]) -> None:
        with self._changed:
            if self.closed:
                outcome.set_exception(UnavailableError("Fetching has stopped."))
                return
            self.fetching += 1
            fetched = self._fetcher.submit(link)
        fetched.add_done_callback(partial(self._arrived, context, outcome))

    def _arrived(
        self, context: Context, outcome: Future[EmbeddedImage], fetched: Future[bytes]
    ) -> None:
        with self._changed:
            self.fetching -= 1
            # Waiting here holds up the fetcher's thread, and so bounds what it reads ahead.
            self._changed.wait_for(lambda: self.closed or self._fetched_bytes < MAX_FETCHED_BYTES)
        try:
            if self.closed:
                raise UnavailableError("Fetching has stopped.")
            data = fetched.result()
        except BadLinkError as error:
            rejected = [Embedded(None, reason=str(error))] * len(context.parts)
            outcome.set_result(EmbeddedImage(context, rejected))
        except Exception as error:
            outcome.set_exception(error)
        else:
            size = len(data)
            self._hold(size)
            outcome.add_done_callback(lambda _: self._hold(-size))
            self._embed(data, context, outcome)

    def _hold(self, size: int) -> None:
        with self._changed:
            self._fetched_bytes += size
            self._changed.notify_all()

    def _embed(
        self,
        source: ImageSource,
        context: Context,
        outcome: Future[EmbeddedImage],
        key: bytes | None = None,
    ) -> None:
        if context.camera and isinstance(source, bytes):  # With a time, its frames form scenes.
            context = complete(context, "", source)
        parts = self._embedder.submit_parts(source, context.parts, key)
        forward(parts, outcome, partial(EmbeddedImage, context))
