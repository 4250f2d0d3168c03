"""The worker: decodes, embeds and assigns. It keeps nothing that a restart would miss."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import replace
from itertools import islice
from typing import Any

from sptnet.discovery.catalog import Catalog
from sptnet.formats.errors import UnavailableError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.embedder import Embedder
from sptnet.inference.intake import EmbeddedImage, Intake
from sptnet.inference.recognizer import starting_catalog
from sptnet.inference.results import Answer, answer, context_fields, to_result

from .audit.sampling import Sampler
from .monitoring.metrics import CATALOG_VERSION, STAGE_SECONDS, worker_metrics
from .records import Draw, Message, Observation
from .settings import StreamSettings

MAX_PENDING_BYTES = 2**27
MIN_THUMBNAIL_SIZE = 224
# A flood of one new class must stay visible after re-discovery has given it an id.
CLASS_IS_NEW_FOR_SECONDS = 1800
# In a slow stream, that time passes before enough of its images have come to raise an alert.
CLASS_IS_NEW_FOR_IMAGES = 50
_FIRST_THUMBNAILS_OF_A_CLASS = 50
_LATER_THUMBNAILS_ONE_IN = 10
_SURE = 0.9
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
        self._pending: deque[tuple[Message, Future[EmbeddedImage]]] = deque()
        self._pending_bytes = self._pending_results = 0
        self._abandoned = False
        self._found_at: dict[int, float] | None = None
        self._answered: Counter[int] = Counter()
        self._sampler = Sampler()

    @property
    def busy(self) -> bool:
        return bool(self._pending)

    @property
    def fetching(self) -> bool:
        return self._intake.fetching > 0

    @property
    def oldest(self) -> Future[EmbeddedImage] | None:
        """Once this is done, `take` has something to give."""
        return self._pending[0][1] if self._pending else None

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

    def submit(self, message: Message) -> None:
        if self._abandoned:  # An answer would let the transport commit past the abandoned ones.
            return
        context = message.context
        if message.refusal is not None:
            context = replace(context, failure=message.refusal)
        future = self._intake.submit(message.link or message.data, context, message.digest)
        self._pending.append((replace(message, context=context), future))
        self._pending_bytes += len(message.data)
        self._pending_results += len(context.parts)

    def take(self, limit: int, timeout: float | None) -> Answered:
        """Wait for the older half of the queue, and answer ready messages up to `limit` results.

        So batches grow with the backlog, and the network has work while one is delivered. The
        last message's boxes may pass the limit. Without a `timeout` in seconds, the batch does not
        depend on the machine's speed.
        """
        awaited = min(limit, max(1, len(self._pending) // 2))
        wait([future for _, future in islice(self._pending, awaited)], timeout)
        ready = self._pop_ready(awaited if timeout is None else limit, limit)
        if not ready:
            return []
        with STAGE_SECONDS.labels("assign").time():
            parts = [part for _, image in ready for part in image.parts]
            answers = answer(parts, self.catalog, self.model.id)
        places = [(sent.source, box) for sent, image in ready for box in range(len(image.parts))]
        draws = self._sampler.draw(places)
        drawn = ((given, draws.get(index)) for index, given in enumerate(answers))
        return [(message, self._observations(message, image, drawn)) for message, image in ready]

    def stop_fetching(self) -> None:
        """Leave the first link that has not arrived unanswered, with all the messages after it."""
        self._intake.close()

    def close(self) -> None:
        self.stop_fetching()
        self.embedder.close()

    def _pop_ready(self, messages: int, results: int) -> list[tuple[Message, EmbeddedImage]]:
        ready: list[tuple[Message, EmbeddedImage]] = []
        while self._pending and len(ready) < messages and results > 0:
            message, future = self._pending[0]
            if not future.done() or (ready and future.exception()):
                break
            if self._intake.closed and isinstance(future.exception(), UnavailableError):
                self._pending.clear()
                self._abandoned = True
                break
            ready.append((message, future.result()))
            self._pending.popleft()
            self._pending_bytes -= len(message.data)
            self._pending_results -= len(message.context.parts)
            results -= len(message.context.parts)
        return ready

    def _observations(
        self, message: Message, image: EmbeddedImage, answers: Iterator[tuple[Answer, Draw | None]]
    ) -> list[Observation]:
        headers = [header for header in message.headers if header[0] != _NOT_ECHOED]
        observations = []
        for box, part in zip(image.context.parts, image.parts, strict=True):
            (given, draw), about = next(answers), context_fields(image.context, box)
            self._count(given, image.context.camera)
            result = to_result(message.id, given, message.source.to_json(), about=about)
            is_shown = draw or self._needs_thumbnail(given)
            pictures = (part.thumbnail, part.frame) if is_shown else (None, None)
            observations.append(Observation(result, headers, part.embedding, *pictures, draw))
        return observations

    def _count(self, given: Answer, camera: str | None) -> None:
        self._metrics.images.labels(given["status"]).inc()
        if given["novelty"] is None:
            return
        self._metrics.novelty.observe(given["novelty"])
        if given["class_id"] is not None:
            self._answered[given["class_id"]] += 1
        is_novel = given["status"] == "novel" or self._is_new(given["class_id"])
        self._metrics.novel_class_images.inc(is_novel)
        if camera:
            self._metrics.cameras.count(camera, is_novel)

    def _is_new(self, class_id: int | None) -> bool:
        if class_id is None or self._found_at is None:
            return False
        info, age = self.catalog.info(class_id), time.monotonic() - self._found_at[class_id]
        is_rare = age < math.inf and self._answered[class_id] <= CLASS_IS_NEW_FOR_IMAGES
        return (age < CLASS_IS_NEW_FOR_SECONDS or is_rare) and not (info.reviewed or info.dismissed)

    def _needs_thumbnail(self, given: Answer) -> bool:
        """A reviewer needs every doubtful image, and only a sample of the others."""
        if given["class_id"] is None or (given["confidence"] or 0) < _SURE:
            return True
        count = self._answered[given["class_id"]]
        return count <= _FIRST_THUMBNAILS_OF_A_CLASS or count % _LATER_THUMBNAILS_ONE_IN == 0
