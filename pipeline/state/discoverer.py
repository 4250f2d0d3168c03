"""The discoverer: the one writer of the catalog and the ledger.

Every change is one transaction that holds the state, the transport's position and the outbox.
"""

import logging
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.memory import Memory
from sptnet.discovery.rediscover import ClassEvent
from sptnet.discovery.samples import Samples
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.embedder import Embedder
from sptnet.inference.results import Answer, answer_embeddings, describe, to_result

from ..monitoring import class_mix
from ..monitoring.metrics import CATALOG_VERSION, STAGE_SECONDS, discoverer_metrics
from ..records import Announcement, Observation
from ..settings import StreamSettings
from ..worker import stream_embedder
from .ledger import Entry, ledger_class
from .lineage import FORMER_NAMES
from .store import Store

log = logging.getLogger(__name__)


class Discoverer:
    catalog: Catalog
    memory: Memory

    def __init__(
        self,
        store: Store,
        model: ModelFolder,
        settings: StreamSettings,
        embedder: Embedder | None = None,
    ) -> None:
        self.store = store
        self.model = model
        self.settings = settings
        self.metrics = discoverer_metrics()
        self._embedder = embedder
        self.lock = threading.RLock()
        """Held by any thread that reads or changes the store, the memory or the catalog."""
        if (current := store.get("model")) != model.id:
            raise UserError(
                f"{store.folder} belongs to model {current}, and {model.path} is model {model.id}. "
                "Use that model, a new state folder, or sptnet-cli switch."
            )
        self._load()

    @property
    def embedder(self) -> Embedder:
        """The worker's in this process, or one of its own, started when first needed."""
        with self.lock:
            if self._embedder is None:
                self._embedder = stream_embedder(self.model, self.settings)
                weakref.finalize(self, self._embedder.close)
            return self._embedder

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Change the store, the memory and the catalog together, or none of them."""
        with self.lock, STAGE_SECONDS.labels("store").time():
            try:
                with self.store.transaction():
                    yield
            except BaseException:
                self._load()
                raise
            self._report()

    def observe(
        self, observations: Sequence[Observation], checkpoint: Callable[[], None], one_in: int = 1
    ) -> None:
        """Enter workers' answers in the ledger, and revise those that the state disagrees with.

        `checkpoint` stores the transport's position. Of the images that were given a class, the
        memory takes `one_in`, weighted to match. It takes every novel one.
        """
        observations = self._into_this_space(observations)
        with self.changing():
            checkpoint()
            doubted_through = self.store.get("doubted_through", 0)
            fresh: list[tuple[Entry, Observation, int]] = []
            for observation, own in zip(observations, self._answer(observations), strict=True):
                said = ledger_class(observation.result)
                entry = self.store.ledger.find(observation.result["id"], observation.source)
                # After a restore, the results topic may hold revisions that the ledger lacks.
                version = observation.result["catalog_version"]
                doubted = version <= doubted_through
                doubted |= version < self.store.lineage.since.get(observation.result["model"], 0)
                if entry is None or (entry.class_id is None and said is not None):
                    doubted |= entry is not None
                    entry = self.store.ledger.add(observation)
                    if own is not None:
                        fresh.append((entry, observation, _class_or_novel(own)))
                else:
                    own = None
                verdict = own or self._recall(entry)
                if doubted or not self._same(said, ledger_class(verdict)):
                    self._revise(entry, verdict)
            self._remember(fresh, one_in)
            self.store.ledger.keep_latest(self.settings.ledger_rows)

    def adopt(
        self,
        catalog: Catalog,
        samples: Samples,
        class_ids: np.ndarray,
        events: Sequence[ClassEvent],
        revise_all: bool = False,
    ) -> None:
        """Inside `changing`, move to a newer catalog in which `samples` have `class_ids`."""
        assert catalog.version > self.catalog.version
        self._note_former_names(catalog)
        self.catalog = catalog
        self.store.save_catalog(self.model.id, catalog)
        for event in events:
            log.info("Class %d, %r: %s", event.class_id, event.name, event.kind)
            self.store.announce_event(event, catalog.version)
            self.metrics.class_events.labels(event.kind).inc()
        changed = samples.class_ids != class_ids
        self.memory.relabel(samples.keys[changed], class_ids[changed])
        self.store.samples.relabel(samples.keys[changed], class_ids[changed])
        # A merge is one event, so an image that only follows an alias is not revised.
        moved = catalog.positions(samples.class_ids) != catalog.positions(class_ids)
        rows = np.flatnonzero((moved | revise_all) & (samples.keys > 0))
        if len(rows):
            answers = answer_embeddings(
                samples.embeddings[rows], catalog, self.model.id, class_ids[rows].tolist()
            )
            for key, given in zip(samples.keys[rows].tolist(), answers, strict=True):
                if entry := self.store.ledger.get(key):
                    self._revise(entry, given)
        settings = self.settings
        if settings.stored_images:  # Storing no more is not an order to delete what is there.
            self.store.samples.cap_images(settings.stored_images_per_class, settings.stored_images)
        latest = self.store.ledger.latest_classes(class_mix.RECENT + class_mix.BASELINE)
        self.metrics.class_mix_shift.set(class_mix.mix_shift(catalog.positions(latest)))

    def publish(self, deliver: Callable[[Catalog, list[Announcement]], None]) -> None:
        """Empty the outbox. `deliver` gets the catalog that covers each batch, and confirms it."""
        while True:
            with self.lock:
                catalog, batch = self.catalog, self.store.outbox()
            deliver(catalog, batch)
            if not batch:
                return
            with self.lock:
                self.store.clear_outbox(batch[-1].sequence)

    def _load(self) -> None:
        self.catalog = self.store.load_catalog(self.model.id)
        samples = self.store.samples.load(self.catalog.dim)
        self.memory = Memory(samples, self.catalog.settings.memory_size)
        self._report()

    def _into_this_space(self, observations: Sequence[Observation]) -> list[Observation]:
        """Embed the copies that an earlier model's workers sent. Their other answers stand."""
        converted = list(observations)
        copies: dict[int, bytes] = {}
        for place, observation in enumerate(observations):
            if (model := observation.result["model"]) == self.model.id:
                continue
            if model not in self.store.lineage.models:
                raise UserError(
                    f"Workers with model {model} wrote to this stream, and this state "
                    f"belongs to model {self.model.id}. Give each model its own --topic-prefix."
                )
            converted[place] = replace(observation, embedding=None)
            if observation.thumbnail:
                copies[place] = observation.thumbnail
        if copies:
            for place, image in zip(copies, self.embedder.embed(copies.values()), strict=True):
                converted[place] = replace(observations[place], embedding=image.embedding)
        return converted

    def _answer(self, observations: Sequence[Observation]) -> list[Answer | None]:
        """Return the current catalog's answer for each image that has an embedding."""
        answers: list[Answer | None] = []
        outdated: dict[int, np.ndarray] = {}
        for place, observation in enumerate(observations):
            result = observation.result
            answers.append(None if observation.embedding is None else result)
            used = result["model"], result["catalog_version"]
            is_current = used == (self.model.id, self.catalog.version)
            if observation.embedding is not None and not is_current:
                outdated[place] = observation.embedding
        if outdated:
            again = answer_embeddings(np.stack([*outdated.values()]), self.catalog, self.model.id)
            for place, given in zip(outdated, again, strict=True):
                answers[place] = given
        return answers

    def _recall(self, entry: Entry) -> Answer:
        status, label, class_id = describe(entry.class_id, self.catalog)
        recalled: Answer = {
            "status": status,
            "label": label,
            "class_id": class_id,
            "confidence": entry.confidence,
            "novelty": entry.novelty,
            "candidates": [],
            "model": self.model.id,
            "catalog_version": self.catalog.version,
        }
        if entry.reason is not None:
            recalled["reason"] = entry.reason
        return recalled

    def _same(self, first: int | None, second: int | None) -> bool:
        if first is None or second is None:
            return first is second
        return self.catalog.resolve(first) == self.catalog.resolve(second)

    def _revise(self, entry: Entry, given: Answer) -> None:
        # An image's class changes only with the catalog, whose version rises even over a restore.
        revision = self.catalog.version
        self.store.ledger.revise(entry.key, given, revision)
        result = to_result(entry.id, given, entry.source.to_json(), revision)
        self.store.announce("results", entry.id, result, entry.headers)
        self.metrics.revisions.inc()

    def _remember(self, fresh: list[tuple[Entry, Observation, int]], one_in: int) -> None:
        kept = [row for row in fresh if row[2] == NOVEL or row[0].key % one_in == 0]
        if not kept:
            return
        keys = np.array([entry.key for entry, _, _ in kept])
        embeddings = np.array([observation.embedding for _, observation, _ in kept])
        class_ids = np.array([class_id for _, _, class_id in kept])
        weights = np.where(class_ids == NOVEL, 1, one_in)
        samples = Samples(keys, embeddings, class_ids, np.zeros(len(kept), bool), weights)
        self.store.samples.add(samples)
        if self.settings.stored_images:
            self.store.samples.add_images((e.key, o.thumbnail) for e, o, _ in kept if o.thumbnail)
        evicted = self.memory.add(samples)
        self.store.samples.remove(evicted.keys)
        self.metrics.novel_evicted.inc(evicted.novel)

    def _note_former_names(self, newer: Catalog) -> None:
        """A model that was trained before a rename or a merge still uses the old name."""
        kept = {(info.name, info.id) for info in newer.classes}
        chosen = {(i.name, i.id) for i in self.catalog.classes if i.known or i.reviewed}
        if gone := sorted(chosen - kept):
            self.store.set(FORMER_NAMES, self.store.get(FORMER_NAMES, []) + gone)

    def _report(self) -> None:
        known = sum(info.known for info in self.catalog.classes)
        self.metrics.classes.labels("known").set(known)
        self.metrics.classes.labels("discovered").set(len(self.catalog.classes) - known)
        self.metrics.vectors.set(len(self.memory))
        self.metrics.novel_buffer.set(self.memory.novel_count)
        CATALOG_VERSION.labels("discoverer").set(self.catalog.version)


def _class_or_novel(given: Answer) -> int:
    return NOVEL if given["class_id"] is None else given["class_id"]
