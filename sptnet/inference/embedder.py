"""From images to embeddings, with decoding overlapped with the network."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.boxes import box_key
from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import ImageSource, open_encoded
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.decoders import Decoded, Decoder, FrameThumbnail, IsolatedDecoder, Parts
from sptnet.inference.devices import Device
from sptnet.inference.futures import forward, in_order
from sptnet.inference.repeats import LruCache, content_key
from sptnet.inference.session import open_session

# Called with a stage ("decode", "embed" or "repeat"), the images it took at once, and its seconds.
StageObserver = Callable[[str, int, float], None]

_MAX_DECODERS = 32
_MAX_HASHED_FILE_BYTES = 2**26


class Embedded(NamedTuple):
    """An embedding, or else the reason why there is none. With neither, the frame is empty."""

    embedding: NDArray[np.float32] | None
    thumbnail: bytes | None = None
    reason: str | None = None
    frame: FrameThumbnail | None = None

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        pictures = len(self.thumbnail or b"") + (len(self.frame.jpeg) if self.frame else 0)
        return pictures + (0 if self.embedding is None else self.embedding.nbytes)


class _Request(NamedTuple):
    source: ImageSource
    boxes: Parts
    future: Future[list[Embedded]]
    key: bytes | None


class _Job(NamedTuple):
    """One crop. The jobs of an image share its future, its key and its outcomes by position."""

    decoded: Decoded
    position: int
    total: int
    outcomes: dict[int, Embedded]
    future: Future[list[Embedded]]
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
        self._repeats = LruCache[list[Embedded]]() if answer_repeats else None
        # One image may have a thousand crops, so the callers' window does not bound them.
        self._free_slots = threading.Semaphore(self.window)
        self._settling = threading.Lock()
        self._encoded: SimpleQueue[_Request | None] = SimpleQueue()
        self._decoded: SimpleQueue[_Job | None] = SimpleQueue()
        kind = IsolatedDecoder if isolate_decoding else Decoder
        self._decoders = [
            _start(self._decode_loop, kind(model.image_size, thumbnail_size))
            for _ in range(min(usable_cpus(), _MAX_DECODERS))
        ]
        self._runners = [_start(self._network_loop) for _ in range(self._session.concurrency)]

    def submit(self, source: ImageSource) -> Future[Embedded]:
        """Embed a whole frame."""
        whole: Future[Embedded] = Future()
        forward(self.submit_parts(source, [None]), whole, lambda parts: parts[0])
        return whole

    def submit_parts(
        self, source: ImageSource, boxes: Parts, key: bytes | None = None
    ) -> Future[list[Embedded]]:
        """Embed each box from one decode. The bytes' `content_key` saves hashing them again."""
        future: Future[list[Embedded]] = Future()
        self._encoded.put(_Request(source, boxes, future, key))
        return future

    def embed(self, sources: Iterable[ImageSource]) -> Iterator[Embedded]:
        """Yield one outcome for each source, in order."""
        return (whole for (whole,) in self.embed_parts((source, [None]) for source in sources))

    def embed_parts(self, images: Iterable[tuple[ImageSource, Parts]]) -> Iterator[list[Embedded]]:
        """Yield the outcomes of each image's boxes, in order."""
        return in_order(
            ((self.submit_parts(*image), len(image[1])) for image in images), self.window
        )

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
            source, boxes, future, key = request
            started, stage, crops = time.perf_counter(), "decode", []
            try:
                if self._repeats and not key:
                    source, key = _with_key(source)
                # All the boxes together decide the scale at which each is cut.
                key = key and content_key(key + "".join(map(box_key, boxes)).encode())
                if key and self._repeats and (known := self._repeats.get(key)):
                    stage = "repeat"
                    future.set_result(known)
                else:
                    crops = decoder.decode_parts(source, boxes)
            except BadImageError as error:
                future.set_result([Embedded(None, reason=str(error))] * len(boxes))
            except Exception as error:
                future.set_exception(error)
            self._observe(stage, 1, time.perf_counter() - started)
            self._queue_crops(crops, future, key)
        self._encoded.put(None)
        decoder.close()

    def _queue_crops(
        self, crops: list[Decoded | str], future: Future[list[Embedded]], key: bytes | None
    ) -> None:
        bad = {n: Embedded(None, reason=why) for n, why in enumerate(crops) if isinstance(why, str)}
        if crops and len(bad) == len(crops):
            future.set_result([*bad.values()])
        for position, crop in enumerate(crops):
            if isinstance(crop, Decoded):
                self._free_slots.acquire()
                self._decoded.put(_Job(crop, position, len(crops), bad, future, key))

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
            self._free_slots.release(len(batch))
            self._run(batch)
        self._decoded.put(None)

    def _run(self, batch: list[_Job]) -> None:
        started = time.perf_counter()
        try:
            embeddings = self._session.run(
                np.stack([job.decoded.pixels for job in batch])
            ).embeddings
        except Exception as error:
            for job in batch:
                with suppress(InvalidStateError):  # Another crop of its image failed first.
                    job.future.set_exception(error)
            return
        self._observe("embed", len(batch), time.perf_counter() - started)
        for job, embedding in zip(batch, embeddings, strict=True):
            if np.isfinite(embedding).all():
                # A copy of the row keeps alive neither its batch nor the runtime's arena.
                outcome = Embedded(embedding.copy(), job.decoded.thumbnail, None, job.decoded.frame)
            else:
                outcome = Embedded(None, reason="the network gave no finite embedding")
            self._settle(job, outcome)

    def _settle(self, job: _Job, outcome: Embedded) -> None:
        with self._settling:
            job.outcomes[job.position] = outcome
            if len(job.outcomes) < job.total:
                return
        outcomes = [job.outcomes[position] for position in range(job.total)]
        if job.key and self._repeats and not any(each.reason for each in outcomes):
            self._repeats.put(job.key, outcomes, sum(each.size for each in outcomes))
        job.future.set_result(outcomes)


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
