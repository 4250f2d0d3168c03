"""From images to embeddings, a batch at a time, with decoding overlapped with the network."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from sptnet.formats.boxes import box_key
from sptnet.formats.cpus import usable_cpus
from sptnet.formats.images import ImageSource
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.decoders import WHOLE_FRAME, Crop, Decoded, Decoder, Parts, Task
from sptnet.inference.devices import Device
from sptnet.inference.isolation import IsolatedDecoder
from sptnet.inference.jobs import Embedded, Job, in_batches
from sptnet.inference.queues import BatchQueue
from sptnet.inference.repeats import LruCache, content_key
from sptnet.inference.session import Outputs, open_session
from sptnet.inference.slots import Slots

# Called with a stage ("decode", "embed" or "repeat"), the images it took at once, and its seconds.
StageObserver = Callable[[str, int, float], None]

_MAX_DECODERS = 32
# The images that a decoder takes at once: enough to make a round trip to its process cheap, and
# to be a batch for a GPU as they lie.
_CHUNK = 32
_MIN_WINDOW = 128
_NOT_FINITE = Embedded(None, reason="the network gave no finite embedding")


class _Input(NamedTuple):
    """A crop that waits for the network in a slot."""

    job: Job
    position: int
    crop: Crop
    slot: int
    key: Hashable


class _Row(NamedTuple):
    """The network's outputs for one crop."""

    embedding: np.ndarray
    subject: list[float] | None
    anomaly: float | None


class Embedder:
    """Any thread may start jobs. Callers keep at most about `window` crops in flight."""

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
        self._session = session = open_session(model, device)
        self.provider = session.provider
        self._decoder_count = min(usable_cpus(), _MAX_DECODERS)
        being_decoded, being_run = (
            self._decoder_count * _CHUNK,
            session.concurrency * session.batch_size,
        )
        # Threads share the interpreter's lock, and cannot feed a network that takes batches.
        is_fast = session.batch_size > 1
        self.window = max(_MIN_WINDOW, 4 * being_run, 3 * being_decoded * is_fast)
        self._observe = observe
        self._repeats = LruCache[_Row]() if answer_repeats else None
        self._slots = Slots(being_decoded + 2 * max(being_run, _CHUNK), model.image_size)
        self._settling, self._asking = threading.Lock(), threading.Lock()
        self._encoded, self._decoded = BatchQueue[Job](), BatchQueue[_Input]()

        def decoder() -> Decoder:
            if (isolate_decoding or is_fast) and os.name == "posix":
                return IsolatedDecoder(model.image_size, thumbnail_size, self._slots)
            return Decoder(model.image_size, thumbnail_size, self._slots.pixels)

        self._decoders = [_start(self._decode_loop, decoder()) for _ in range(self._decoder_count)]
        self._runners = [_start(self._network_loop) for _ in range(session.concurrency)]

    def start(self, jobs: list[Job]) -> list[Job]:
        if jobs:
            self._encoded.put(jobs)
        return jobs

    def embed(self, sources: Iterable[ImageSource]) -> Iterator[Embedded]:
        """Yield one outcome for each source, in order."""
        return (whole for (whole,) in self.embed_parts(zip(sources, repeat(WHOLE_FRAME))))

    def embed_parts(self, images: Iterable[tuple[ImageSource, Parts]]) -> Iterator[list[Embedded]]:
        """Yield the outcomes of each image's boxes, in order."""
        jobs = ((Job(Task(source, boxes)), len(boxes)) for source, boxes in images)
        return (
            job.result() for batch in in_batches(jobs, self.start, self.window) for _, job in batch
        )

    def thumbnails(self, parts: Sequence[tuple[Job, int, bool]]) -> list[bytes | None]:
        """For each finished job, position of a box and whether it is wanted, give the thumbnail.

        Call it once for every box of a task with `hold`, or its decoder keeps the picture.
        """
        tickets: dict[Decoder, dict[int, bool]] = defaultdict(dict)
        for job, position, wanted in parts:
            if job.decoder and (ticket := job.parts[position].ticket) is not None:
                tickets[job.decoder][ticket] = wanted
        with self._asking:
            for decoder, asked in tickets.items():
                if isinstance(decoder, IsolatedDecoder):
                    decoder.ask(asked)
            made = {decoder: decoder.thumbnails(asked) for decoder, asked in tickets.items()}

        def thumbnail(job: Job, position: int) -> bytes | None:
            if job.decoder is None or (ticket := job.parts[position].ticket) is None:
                return job.parts[position].thumbnail
            if jpeg := made[job.decoder].get(ticket):
                return jpeg
            (again,) = self.start([Job(job.task._replace(hold=False))])  # Its decoder has crashed.
            return again.result()[position].thumbnail

        return [thumbnail(job, position) if wanted else None for job, position, wanted in parts]

    def close(self) -> None:
        """Stop the threads and child processes. Images that still wait are cancelled."""
        for job in self._encoded.drain():
            job.finish(CancelledError())
        self._encoded.close()
        self._fail(self._decoded.drain(), CancelledError())
        for thread in self._decoders:
            thread.join()
        self._fail(self._decoded.drain(), CancelledError())
        self._decoded.close()
        for thread in self._runners:
            thread.join()
        self._slots.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decode_loop(self, decoder: Decoder) -> None:
        while jobs := self._encoded.take(_CHUNK, self._decoder_count):
            for chunk, crops in _chunks(jobs):
                slots, started = self._slots.take(min(crops, _CHUNK)), time.perf_counter()
                try:
                    decoded = decoder.decode([job.task for job in chunk], slots)
                except Exception as error:
                    self._slots.free(slots)
                    for job in chunk:
                        job.finish(error)
                    continue
                self._observe("decode", len(chunk), time.perf_counter() - started)
                for job, image in zip(chunk, decoded, strict=True):
                    job.decoder, job.digest, job.time = decoder, image.digest, image.time
                self._queue_crops(chunk, decoded, slots)
        decoder.close()

    def _queue_crops(self, jobs: list[Job], decoded: list[Decoded], slots: list[int]) -> None:
        inputs: list[_Input] = []
        unplaced: list[_Input] = []
        settled, repeats, places = [], 0, iter(slots)
        for job, image in zip(jobs, decoded, strict=True):
            image_key = self._repeats and _key(image.digest, job.task.boxes)
            for position, crop in enumerate(image.crops):
                slot, key = next(places, -1), image_key and (image_key, position)
                if isinstance(crop, str):
                    settled.append((job, position, Embedded(None, reason=crop)))
                elif key and self._repeats and (row := self._repeats.get(key)):
                    settled.append((job, position, _embedded(crop, row)))
                    repeats += 1
                else:
                    (unplaced if slot < 0 else inputs).append(
                        _Input(job, position, crop, slot, key)
                    )
        if len(inputs) < len(slots):
            self._slots.free([*set(slots) - {each.slot for each in inputs}])
        if repeats:
            self._observe("repeat", repeats, 0)
        self._decoded.put(inputs)
        self._settle(settled)
        for each in unplaced:
            (slot,) = self._slots.take(1)
            self._slots.pixels[slot].reshape(-1)[:] = np.frombuffer(each.crop.pixels or b"", "u1")
            each.crop.pixels = None
            self._decoded.put([each._replace(slot=slot)])

    def _network_loop(self) -> None:
        batch_size = self._session.batch_size
        spare = np.empty((batch_size, *self._slots.pixels.shape[1:]), np.uint8)
        # A batch is whatever is decoded already, so batching adds no latency.
        while inputs := self._decoded.take(batch_size):
            started, slots = time.perf_counter(), [each.slot for each in inputs]
            try:
                rows = _rows(self._session.run(self._slots.batch(slots, spare)))
            except Exception as error:
                self._fail(inputs, error)
                continue
            self._slots.free(slots)
            self._observe("embed", len(inputs), time.perf_counter() - started)
            outcomes = []
            for (job, position, crop, _, key), row in zip(inputs, rows, strict=True):
                if row and key and self._repeats:
                    self._repeats.put(key, row, row.embedding.nbytes)
                outcome = _embedded(crop, row) if row else _NOT_FINITE._replace(ticket=crop.ticket)
                outcomes.append((job, position, outcome))
            self._settle(outcomes)

    def _settle(self, outcomes: list[tuple[Job, int, Embedded]]) -> None:
        finished = []
        with self._settling:
            for job, position, outcome in outcomes:
                job.parts[position] = outcome
                job.missing -= 1
                if not job.missing:
                    finished.append(job)
        for job in finished:
            job.finish()

    def _fail(self, inputs: list[_Input], error: BaseException) -> None:
        self._slots.free([each.slot for each in inputs])
        for each in inputs:
            each.job.finish(error)


def _chunks(jobs: list[Job]) -> Iterator[tuple[list[Job], int]]:
    """Yield runs of jobs, and their crops: at most `_CHUNK`, unless one image has more."""
    chunk: list[Job] = []
    crops = 0
    for job in jobs:
        if chunk and crops + len(job.parts) > _CHUNK:
            yield chunk, crops
            chunk, crops = [], 0
        chunk.append(job)
        crops += len(job.parts)
    yield chunk, crops


def _key(digest: bytes | None, boxes: Parts) -> bytes | None:
    """All the boxes together decide the scale at which each is cut."""
    if digest and boxes != WHOLE_FRAME:
        return content_key(digest + "".join(map(box_key, boxes)).encode())
    return digest


def _rows(outputs: Outputs) -> list[_Row | None]:
    """Split a batch's outputs. A copy of a row keeps alive neither its batch nor the arena."""
    embeddings, subject, anomaly = outputs
    subjects = (
        repeat(None) if subject is None else subject.astype(float).clip(0, 1).round(6).tolist()
    )
    anomalies = repeat(None) if anomaly is None else anomaly.astype(float).round(6).tolist()
    rows = zip(outputs.finite.tolist(), embeddings, subjects, anomalies, strict=False)
    return [_Row(row.copy(), *others) if finite else None for finite, row, *others in rows]


def _embedded(crop: Crop, row: _Row) -> Embedded:
    subject = None
    if row.subject:
        left, top, right, bottom = crop.region
        axes = zip(row.subject, 2 * [(left, right), (top, bottom)], strict=True)
        subject = [round(start + share * (end - start), 1) for share, (start, end) in axes]
    pictures = crop.thumbnail, None, crop.frame
    return Embedded(row.embedding, *pictures, subject, row.anomaly, row.subject, crop.ticket)


def _start(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, daemon=True)
    thread.start()
    return thread
