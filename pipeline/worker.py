"""The worker: decodes, embeds and assigns. It keeps nothing that a restart would miss."""

import time
from collections import Counter, deque
from concurrent.futures import Future, wait
from itertools import islice
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.embedder import Embedded, Embedder
from sptnet.inference.recognizer import starting_catalog
from sptnet.inference.results import Answer, answer, to_result

from .monitoring.metrics import CATALOG_VERSION, STAGE_SECONDS, worker_metrics
from .records import Message, Observation
from .settings import StreamSettings

MAX_PENDING_BYTES = 2**27
MIN_THUMBNAIL_SIZE = 224
# A flood of one new class must stay visible after re-discovery has given it an id.
CLASS_IS_NEW_FOR_SECONDS = 1800
_FIRST_THUMBNAILS_OF_A_CLASS = 50
_LATER_THUMBNAILS_ONE_IN = 10
_SURE = 0.9


def stream_embedder(model: ModelFolder, settings: StreamSettings, **options: Any) -> Embedder:
    """Return an embedder that no image can crash, and that makes the thumbnails."""
    size = max(MIN_THUMBNAIL_SIZE, model.image_size) if settings.stored_images else None
    return Embedder(model, settings.device, isolate_decoding=True, thumbnail_size=size, **options)


class Worker:
    """Messages go in through `submit`, and come out of `take` in the same order."""

    def __init__(self, model: ModelFolder, settings: StreamSettings) -> None:
        self.model = model
        self._metrics = worker_metrics()
        self.catalog = starting_catalog(model)
        self.embedder = stream_embedder(model, settings, observe=self._metrics.observe_stage)
        self._metrics.provider.labels(self.embedder.provider).set(1)
        self._pending: deque[tuple[Message, Future[Embedded]]] = deque()
        self._pending_bytes = 0
        self._found_at: dict[int, float] | None = None
        self._answered: Counter[int] = Counter()

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def oldest(self) -> Future[Embedded] | None:
        """Once this is done, `take` has something to give."""
        return self._pending[0][1] if self._pending else None

    @property
    def room(self) -> int:
        """How many more messages it should be given now."""
        if self._pending_bytes >= MAX_PENDING_BYTES:
            return 0
        return max(0, self.embedder.window - len(self._pending))

    def use(self, catalog: Catalog) -> None:
        """Answer with this catalog from now on. The first one's classes do not count as new."""
        if catalog is self.catalog and self._found_at is not None:
            return
        now = -float("inf") if self._found_at is None else time.monotonic()
        before = self._found_at or {}
        self._found_at = {info.id: before.get(info.id, now) for info in catalog.classes}
        self.catalog = catalog
        CATALOG_VERSION.labels("worker").set(catalog.version)

    def submit(self, message: Message) -> None:
        if message.refusal is None:
            future = self.embedder.submit(message.data, message.digest)
        else:
            future = Future()
            future.set_result(Embedded(None, reason=message.refusal))
        self._pending.append((message, future))
        self._pending_bytes += len(message.data)

    def take(self, limit: int, timeout: float | None) -> list[tuple[Message, Observation]]:
        """Wait for the older half of the queue, and answer up to `limit` messages that are ready.

        So batches grow with the backlog, and the network has work while one is delivered.
        Without a `timeout` in seconds, the batch does not depend on the machine's speed.
        """
        awaited = min(limit, max(1, len(self._pending) // 2))
        wait([future for _, future in islice(self._pending, awaited)], timeout)
        limit = awaited if timeout is None else limit
        messages: list[Message] = []
        images: list[Embedded] = []
        while self._pending and len(messages) < limit and self._pending[0][1].done():
            message, future = self._pending.popleft()
            self._pending_bytes -= len(message.data)
            messages.append(message)
            images.append(future.result())
        if not messages:
            return []
        with STAGE_SECONDS.labels("assign").time():
            answers = answer(images, self.catalog, self.model.id)
        answered = []
        for message, image, given in zip(messages, images, answers, strict=True):
            self._count(given)
            result = to_result(message.id, given, message.source.to_json())
            jpeg = image.thumbnail if self._needs_thumbnail(given) else None
            answered.append((message, Observation(result, message.headers, image.embedding, jpeg)))
        return answered

    def close(self) -> None:
        self.embedder.close()

    def _count(self, given: Answer) -> None:
        self._metrics.images.labels(given["status"]).inc()
        if given["novelty"] is not None:
            self._metrics.novelty.observe(given["novelty"])
        if given["class_id"] is not None:
            self._answered[given["class_id"]] += 1
        if given["status"] == "novel" or self._is_new(given["class_id"]):
            self._metrics.novel_class_images.inc()

    def _is_new(self, class_id: int | None) -> bool:
        if class_id is None or self._found_at is None:
            return False
        info, age = self.catalog.info(class_id), time.monotonic() - self._found_at[class_id]
        return age < CLASS_IS_NEW_FOR_SECONDS and not (info.reviewed or info.dismissed)

    def _needs_thumbnail(self, given: Answer) -> bool:
        """A reviewer needs every doubtful image, and only a sample of the others."""
        if given["class_id"] is None or (given["confidence"] or 0) < _SURE:
            return True
        count = self._answered[given["class_id"]]
        return count <= _FIRST_THUMBNAILS_OF_A_CLASS or count % _LATER_THUMBNAILS_ONE_IN == 0
