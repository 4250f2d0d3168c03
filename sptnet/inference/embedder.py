"""From images to embeddings, with decoding overlapped with the network."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import ImageSource, open_encoded
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.decoders import Decoded, Decoder, IsolatedDecoder
from sptnet.inference.devices import Device
from sptnet.inference.repeats import LruCache, content_key
from sptnet.inference.session import open_session

# Called with a stage ("decode", "embed" or "repeat"), the images it took at once, and its seconds.
StageObserver = Callable[[str, int, float], None]

_MAX_DECODERS = 32
_MAX_HASHED_FILE_BYTES = 2**26


class Embedded(NamedTuple):
    """An embedding, or else the reason why the image has none."""

    embedding: NDArray[np.float32] | None
    thumbnail: bytes | None = None
    reason: str | None = None


class _Request(NamedTuple):
    source: ImageSource
    future: Future[Embedded]
    key: bytes | None


class _Job(NamedTuple):
    decoded: Decoded
    future: Future[Embedded]
    key: bytes | None


class Embedder:
    """Any thread may submit images. Callers keep at most about `window` of them in flight."""

    def __init__(
        self,
        model: ModelFolder,
        device: str = Device.AUTO,
        *,
        isolate_decoding: bool = False,
        thumbnail_size: int | None = None,
        answer_repeats: bool = True,
        observe: StageObserver = lambda stage, images, seconds: None,
    ) -> None:
        self._session = open_session(model, device)
        self.provider = self._session.provider
        self.window = max(128, 4 * self._session.concurrency * self._session.batch_size)
        self._observe = observe
        self._repeats = LruCache[Embedded]() if answer_repeats else None
        self._encoded: SimpleQueue[_Request | None] = SimpleQueue()
        self._decoded: SimpleQueue[_Job | None] = SimpleQueue()
        kind = IsolatedDecoder if isolate_decoding else Decoder
        self._decoders = [
            _start(self._decode_loop, kind(model.image_size, thumbnail_size))
            for _ in range(min(usable_cpus(), _MAX_DECODERS))
        ]
        self._runners = [_start(self._network_loop) for _ in range(self._session.concurrency)]

    def submit(self, source: ImageSource, key: bytes | None = None) -> Future[Embedded]:
        """A caller that has the bytes' `content_key` saves hashing them again."""
        future: Future[Embedded] = Future()
        self._encoded.put(_Request(source, future, key))
        return future

    def embed(self, sources: Iterable[ImageSource]) -> Iterator[Embedded]:
        """Yield one outcome for each source, in order."""
        pending: deque[Future[Embedded]] = deque()
        for source in sources:
            pending.append(self.submit(source))
            if len(pending) >= self.window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        """Stop the threads and child processes. Images that still wait are cancelled."""
        for queue, threads in ((self._encoded, self._decoders), (self._decoded, self._runners)):
            with suppress(Empty):
                while job := queue.get_nowait():
                    job.future.cancel()
            queue.put(None)
            for thread in threads:
                thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decode_loop(self, decoder: Decoder) -> None:
        while request := self._encoded.get():
            source, future, key = request
            started, stage = time.perf_counter(), "decode"
            try:
                if self._repeats and not key:
                    source, key = _with_key(source)
                if key and self._repeats and (known := self._repeats.get(key)):
                    stage = "repeat"
                    future.set_result(known)
                else:
                    self._decoded.put(_Job(decoder.decode(source), future, key))
            except BadImageError as error:
                future.set_result(Embedded(None, reason=str(error)))
            except Exception as error:
                future.set_exception(error)
            self._observe(stage, 1, time.perf_counter() - started)
        self._encoded.put(None)
        decoder.close()

    def _network_loop(self) -> None:
        while job := self._decoded.get():
            # A batch is whatever is decoded already, so batching adds no latency.
            batch = [job]
            with suppress(Empty):
                while len(batch) < self._session.batch_size:
                    if (job := self._decoded.get_nowait()) is None:
                        self._decoded.put(None)
                        break
                    batch.append(job)
            self._run(batch)
        self._decoded.put(None)

    def _run(self, batch: list[_Job]) -> None:
        started = time.perf_counter()
        try:
            embeddings = self._session.run(np.stack([job.decoded.pixels for job in batch]))
        except Exception as error:
            for job in batch:
                job.future.set_exception(error)
            return
        self._observe("embed", len(batch), time.perf_counter() - started)
        for (decoded, future, key), embedding in zip(batch, embeddings, strict=True):
            if not np.isfinite(embedding).all():
                future.set_result(Embedded(None, reason="the network gave no finite embedding"))
                continue
            # The row is copied so that it keeps alive neither its batch nor the runtime's arena.
            embedded = Embedded(embedding.copy(), decoded.thumbnail)
            if key and self._repeats:
                self._repeats.put(key, embedded, embedding.nbytes + len(decoded.thumbnail or b""))
            future.set_result(embedded)


def _with_key(source: ImageSource) -> tuple[ImageSource, bytes | None]:
    """A file is read once, so that the bytes that are hashed are those that are decoded."""
    if isinstance(source, str | os.PathLike):
        with open_encoded(source) as file, suppress(OSError):  # The decoder will give the reason.
            if os.fstat(file.fileno()).st_size <= _MAX_HASHED_FILE_BYTES:
                source = file.read()
    return source, content_key(source) if isinstance(source, bytes) else None


def _start(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
