"""The worker: decodes, embeds and assigns. It keeps nothing that a restart would miss."""

import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import islice
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats.context import Context
from sptnet.formats.errors import UnavailableError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.embedder import Embedder
from sptnet.inference.intake import Intake, completed
from sptnet.inference.jobs import Job, wait_for
from sptnet.inference.recognizer import starting_catalog
from sptnet.inference.results import Result, answer, context_fields, to_result

from .audit.sampling import Sampler
from .monitoring.metrics import CATALOG_VERSION, STAGE_SECONDS, worker_metrics
from .records import Message, Observation
from .settings import StreamSettings
from .thumbnail_policy import ThumbnailPolicy

MAX_PENDING_BYTES = 2**27
MIN_THUMBNAIL_SIZE = 224
# A flood of one new class must stay visible after re-discovery has given it an id.
CLASS_IS_NEW_FOR_SECONDS = 1800
# In a slow stream, that time passes before enough of its images have come to raise an alert.
CLASS_IS_NEW_FOR_IMAGES = 50
# Each result has its own box. All of them in each result would grow with their square.
_NOT_ECHOED = "sptnet.boxes"

type Answered = list[tuple[Message, list[Observation]]]


def stream_embedder(model: ModelFolder, settings: StreamSettings, **options: Any) -> Embedder:
    """Return an embedder that no image can crash, and that makes the thumbnails."""
    size = max(MIN_THUMBNAIL_SIZE, model.image_size) if settings.stored_images else None
    return Embedder(model, settings.device, isolate_decoding=True, thumbnail_size=size, **options)


class Worker:
    """Messages go in through `submit`, and come out of `take` in the same order.

    A link that fails for now is retried for `patience` seconds, and then `take` raises.
    """

    def __init__(
        self, model: ModelFolder, settings: StreamSettings, patience: float = math.inf
    ) -> None:
        self.model = model
        self.fetcher = Fetcher(settings.allow_links, patience)
        self._metrics = worker_metrics()
        self.catalog = starting_catalog(model)
        self.embedder = stream_embedder(model, settings, observe=self._metrics.observe_stage)
        self._metrics.provider.labels(self.embedder.provider).set(1)
        self._intake = Intake(self.embedder, self.fetcher)
        self._pending: deque[tuple[Message, Job]] = deque()
        self._pending_bytes = self._pending_results = 0
        self._abandoned = False
        self._found_at: dict[int, float] | None = None
        self._answered: Counter[int] = Counter()
        self._sampler = Sampler()
        self._thumbnails = ThumbnailPolicy(settings.stored_images)

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def fetching(self) -> bool:
        return self._intake.fetching > 0

    @property
    def oldest(self) -> Future[None] | None:
        """Once this is done, `take` has something to give."""
        return self._pending[0][1].future if self._pending else None

    @property
    def room(self) -> int:
        """How many more messages it should be given now."""
        if self._pending_bytes >= MAX_PENDING_BYTES:
            return 0
        return max(0, self.embedder.window - self._pending_results)

    def use(self, catalog: Catalog) -> None:
        """Answer with this catalog from now on. The first one's classes do not count as new."""
        if catalog is self.catalog and self._found_at is not None:
            return
        now = -float("inf") if self._found_at is None else time.monotonic()
        before = self._found_at or {}
        self._found_at = {info.id: before.get(info.id, now) for info in catalog.classes}
        self.catalog = catalog
        CATALOG_VERSION.labels("worker").set(catalog.version)

    def submit(self, messages: Sequence[Message]) -> None:
        if self._abandoned:  # An answer would let the transport commit past the abandoned ones.
            return
        images = [(each.link or each.path or each.data, _context(each)) for each in messages]
        jobs = self._intake.start(images, hold=True, time_files=True)
        self._pending += zip(messages, jobs, strict=True)
        self._pending_bytes += sum(len(message.data) for message in messages)
        self._pending_results += sum(len(job.parts) for job in jobs)

    def take(self, limit: int, timeout: float | None) -> Answered:
        """Wait for the older half of the queue, and answer ready messages up to `limit` results.

        So batches grow with the backlog, and the network has work while one is delivered. The
        last message's boxes may pass the limit. Without a `timeout` in seconds, the batch does not
        depend on the machine's speed.
        """
        awaited = min(limit, max(1, len(self._pending) // 2))
        wait_for([job for _, job in islice(self._pending, awaited)], timeout)
        ready = self._pop_ready(awaited if timeout is None else limit, limit)
        if not ready:
            return []
        observations = iter(self._observe(ready))
        return [(message, [*islice(observations, len(job.parts))]) for message, job in ready]

    def stop_fetching(self) -> None:
        """Leave the first link that has not arrived unanswered, with all the messages after it."""
        self._intake.close()

    def close(self) -> None:
        self.stop_fetching()
        self.embedder.close()

    def _pop_ready(self, messages: int, results: int) -> list[tuple[Message, Job]]:
        ready: list[tuple[Message, Job]] = []
        while self._pending and len(ready) < messages and results > 0:
            message, job = self._pending[0]
            if not job.done or (ready and job.error):
                break
            if self._intake.closed and isinstance(job.error, UnavailableError):
                self._pending.clear()
                self._abandoned = True
                break
            parts = job.result()
            if message.path:
                message.digest, message.refusal = (
                    job.digest,
                    None if job.digest else parts[0].reason,
                )
            ready.append(self._pending.popleft())
            self._pending_bytes -= len(message.data)
            self._pending_results -= len(parts)
            results -= len(parts)
        return ready

    def _observe(self, ready: list[tuple[Message, Job]]) -> list[Observation]:
        rows = [(message, job, n) for message, job in ready for n in range(len(job.parts))]
        parts = [job.parts[n] for _, job, n in rows]
        with STAGE_SECONDS.labels("assign").time():
            answers = answer(parts, self.catalog, self.model.id)
        results = []
        for (message, job, n), given in zip(rows, answers, strict=True):
            about = context_fields(completed(message.context, job), job.task.boxes[n])
            results.append(to_result(message.id, given, message.source.to_json(), about=about))
        draws = self._sampler.draw([(message.source, n) for message, _, n in rows])
        shown = [needed or row in draws for row, needed in enumerate(self._count(results))]
        with STAGE_SECONDS.labels("thumbnail").time():
            wanted = [(job, n, keep) for (_, job, n), keep in zip(rows, shown, strict=True)]
            thumbnails = self.embedder.thumbnails(wanted)
        observations = []
        for row, ((message, _, _), part, jpeg) in enumerate(
            zip(rows, parts, thumbnails, strict=True)
        ):
            headers = [header for header in message.headers if header[0] != _NOT_ECHOED]
            pictures = jpeg, part.frame if jpeg else None
            observations.append(
                Observation(
                    results[row], headers, part.embedding, *pictures, draws.get(row), part.outline
                )
            )
        return observations

    def _count(self, results: list[Result]) -> list[bool]:
        """Update the metrics and the classes' counts. Return which results need a thumbnail."""
        metrics, needed, novel = self._metrics, [], 0
        for status, count in Counter(result["status"] for result in results).items():
            metrics.images.labels(status).inc(count)
        for result in results:
            if result["novelty"] is None:
                needed.append(False)
                continue
            metrics.novelty.observe(result["novelty"])
            if (class_id := result["class_id"]) is not None:
                self._answered[class_id] += 1
            novel += (is_novel := class_id is None or self._is_new(class_id))
            if camera := result.get("camera"):
                metrics.cameras.count(camera, is_novel)
            needed.append(self._thumbnails.keeps(result, self._answered[class_id or 0]))
        metrics.novel_class_images.inc(novel)
        return needed

    def _is_new(self, class_id: int | None) -> bool:
        if class_id is None or self._found_at is None:
            return False
        info, age = self.catalog.info(class_id), time.monotonic() - self._found_at[class_id]
        is_rare = age < math.inf and self._answered[class_id] <= CLASS_IS_NEW_FOR_IMAGES
        return (age < CLASS_IS_NEW_FOR_SECONDS or is_rare) and not (info.reviewed or info.dismissed)


def _context(message: Message) -> Context:
    if message.refusal is None:
        return message.context
    return replace(message.context, failure=message.refusal)
