"""The discoverer: the one writer of the catalog and the ledger.

Every change is one transaction that holds the state, the transport's position and the outbox.
"""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, cast

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.inputs import text_codes
from sptnet.discovery.memory import Memory
from sptnet.discovery.samples import Samples, is_streamed
from sptnet.formats import state_folder
from sptnet.formats.context import Context
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.inference.embedder import Embedder
from sptnet.inference.results import Answer, Result, answer_embeddings, no_class, to_result

from ..audit.sampling import PICTURES_A_DAY
from ..monitoring import class_mix
from ..monitoring.metrics import CATALOG_VERSION, STAGE_SECONDS, discoverer_metrics
from ..records import Announcement, Observation
from ..settings import StreamSettings
from ..worker import stream_embedder
from .checkpoints import Checkpoint, FolderCheckpoint
from .decision_log import Decision
from .edits import Backlog, Edit, Example, Snapshot
from .ledger import Entry, ledger_class
from .scenes import with_scenes
from .store import Store

log = logging.getLogger(__name__)


class Discoverer:
    """Holds a state folder until closed. Any thread may call it. For queries, see `read_state`."""

    catalog: Catalog

    def __init__(
        self,
        folder: Path,
        model: ModelFolder,
        settings: StreamSettings,
        embedder: Embedder | None = None,
    ) -> None:
        self.folder = folder
        self.model = model
        self.settings = settings
        self.metrics = discoverer_metrics()
        self._embedder = embedder
        self._lock = threading.RLock()
        self._snapshot: Callable[[], Snapshot | None] = lambda: None
        with ExitStack() as on_error, self._locked():
            self._store = on_error.enter_context(closing(Store(folder, model)))
            self._lineage = self._store.lineage
            if (current := self._store.get("model")) != model.id:
                raise UserError(
                    f"{folder} belongs to model {current}, and {model.path} is model {model.id}. "
                    "Use that model, a new state folder, or sptnet-cli switch."
                )
            self._load()
            on_error.pop_all()

    def close(self) -> None:
        with self._locked():
            self._store.close()

    @property
    def embedder(self) -> Embedder:
        """The worker's in this process, or one of its own, started when first needed."""
        with self._locked():
            if self._embedder is None:
                self._embedder = stream_embedder(self.model, self.settings)
                weakref.finalize(self, self._embedder.close)
            return self._embedder

    def snapshot(self) -> Snapshot:
        """While the state is unchanged, this is the same object."""
        with self._locked():
            if (snapshot := self._snapshot()) is None:
                stored = self._store.ledger.last_key, self._store.samples.thumbnail_keys()
                snapshot = Snapshot(self.catalog, self._memory.snapshot(), *stored)
                self._snapshot = weakref.ref(snapshot)
            return snapshot

    def apply(self, edit: Edit, weights: np.ndarray | None = None) -> bool:
        """Store an edit. Return False, with nothing changed, if its base catalog is outdated.

        A re-discovery also gives new `weights`, one for each sample of the base.
        """
        with self._changing():
            if edit.base.catalog.version != self.catalog.version:
                return False
            self._save_catalog(edit)
            self._save_labels(edit)
            self._save_evicted(edit)
            if weights is not None:
                self._save_weights(edit.base.samples, weights)
            self._store.set(**edit.meta)
            if edit.decision:
                self._store.decisions.add(edit.decision, edit.catalog.version)
            settings = self.settings
            if settings.stored_images:  # Storing no more is not an order to delete what is there.
                caps = settings.stored_images_per_class, settings.stored_images
                self._store.samples.cap_thumbnails(*caps)
            latest = self._store.ledger.latest_classes(class_mix.RECENT + class_mix.BASELINE)
            self.metrics.class_mix_shift.set(class_mix.mix_shift(self.catalog.positions(latest)))
        return True

    def edit(self, build: Callable[[Snapshot], Edit]) -> Decision | None:
        """Build an edit and apply it, with no change in between. Return its logged decision."""
        with self._locked():
            self.apply(edit := build(self.snapshot()))
            return self._store.decisions.latest(1)[0] if edit.decision else None

    def observe(
        self,
        observations: Sequence[Observation],
        checkpoint: Checkpoint | None = None,
        one_in: int = 1,
        overflow: int = 0,
    ) -> None:
        """Enter workers' answers in the ledger, and revise those that the state disagrees with.

        Of the images that were given a class, the memory takes `one_in`, weighted to match. It
        takes every novel one. It evicts only when it is more than `overflow` over its capacity.
        """
        observations = self._into_this_space(observations)
        with self._changing():
            if checkpoint:
                self._store.checkpoints.save(checkpoint)
            from_folder = isinstance(checkpoint, FolderCheckpoint)
            gap = self.settings.scene_gap
            observations = with_scenes(observations, self._store, gap, in_order=from_folder)
            if from_folder:  # No worker has published these.
                results = ((seen.result["id"], seen.result, "") for seen in observations)
                self._store.announce("results", results)
            self._remember(self._enter(observations), one_in)
            self._evict(overflow)
            self._store.ledger.keep_latest(self.settings.ledger_rows)

    def publish(self, deliver: Callable[[Catalog, list[Announcement]], None]) -> None:
        """Empty the outbox. `deliver` gets the catalog that covers each batch, and confirms it."""
        while True:
            with self._locked():
                catalog, batch = self.catalog, self._store.outbox()
            deliver(catalog, batch)
            if not batch:
                return
            with self._locked():
                self._store.clear_outbox(batch[-1].sequence)

    def backlog(self) -> Backlog:
        with self._locked():
            seen, memory = self._store.get("rediscovered_through", 0), self._memory
            images, novel = self._store.ledger.last_key - seen, memory.novel_after(seen)
            return Backlog(images, novel, len(memory), memory.capacity, memory.novel_capacity)

    def vectors_since(self, snapshot: Snapshot) -> int:
        with self._locked():
            return self._store.samples.count_after(snapshot.last_key)

    def set_meta(self, **values: Any) -> None:
        with self._changing():
            self._store.set(**values)

    def reply(self, key: int, truth: int | None) -> bool:
        """Store what a picture of the audit shows. Return False if it waits for no reply."""
        with self._locked(), self._store.transaction():
            return self._store.audit.reply(key, truth, self.catalog.version)

    def withdraw_reply(self, key: int) -> bool:
        with self._locked(), self._store.transaction():
            return self._store.audit.withdraw(key)

    def delete_thumbnails(self, keys: Collection[int]) -> int:
        """Erase thumbnails from the disk, and return how many there were."""
        with self._locked():
            with self._changing():
                samples, audit = self._store.samples, self._store.audit
                deleted = sum(bool(samples.thumbnail(key) or audit.picture(key)) for key in keys)
                samples.remove_thumbnails(keys)
                audit.remove_pictures(keys)
            self._store.truncate_log()
        return deleted

    def verify(self) -> None:
        """Read the whole state, and raise a UserError if it is damaged."""
        with self._locked():
            self._store.verify()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock, state_folder.explaining(self.folder, "use"):
            yield

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Change the store, the memory and the catalog together, or none of them."""
        with self._locked(), STAGE_SECONDS.labels("store").time():
            self._snapshot = lambda: None
            try:
                with self._store.transaction():
                    yield
            except BaseException:
                self._load()
                raise
            self._report()

    def _load(self) -> None:
        self.catalog = self._store.load_catalog(self.model.id)
        samples = self._store.samples.load(self.catalog.dim)
        self._memory = Memory(samples, self.catalog.settings.memory_size)
        self._report()

    def _save_catalog(self, edit: Edit) -> None:
        assert edit.catalog.version > self.catalog.version
        # A model that was trained before a rename or a merge still uses the old name.
        chosen = {(i.name, i.id) for i in self.catalog.classes if i.known or i.reviewed}
        if gone := sorted(chosen - {(info.name, info.id) for info in edit.catalog.classes}):
            self._store.set(former_names=self._store.get("former_names", []) + gone)
        self._store.audit.note_names(self.catalog, edit.catalog)
        self.catalog = edit.catalog
        self._store.save_catalog(self.model.id, edit.catalog, edit.events)
        for event in edit.events:
            log.info("Class %d, %r: %s", event.class_id, event.name, event.kind)
            self.metrics.class_events.labels(event.kind).inc()

    def _save_labels(self, edit: Edit) -> None:
        held, catalog, class_ids = edit.base.samples, edit.catalog, edit.class_ids
        pinned = held.pinned if edit.pinned is None else edit.pinned
        removed = np.zeros(len(held), bool) if edit.removed is None else edit.removed
        changed = (class_ids != held.class_ids) | (pinned != held.pinned)
        for table in (self._memory, self._store.samples):
            table.pin(held.keys[changed], class_ids[changed], pinned[changed])
            table.remove(held.keys[removed])
        if edit.taught:
            self._add_examples(*edit.taught)
        # A merge is one event, so an image whose published class leads to its own is not revised.
        told = self._store.ledger.classes_of_samples()
        published = [*map(told.get, held.keys.tolist(), held.class_ids.tolist(), strict=True)]
        moved = catalog.positions(np.array(published)) != catalog.positions(class_ids)
        was_chosen = np.isin(held.keys, [*self._store.ledger.keys_by_person()])
        kept = (was_chosen & ~moved).tolist()
        is_chosen = np.array(
            [*map(edit.by_person.get, held.keys.tolist(), kept, strict=True)], bool
        )
        revised = moved | (is_chosen != was_chosen) | edit.revise_all
        rows = np.flatnonzero(revised & is_streamed(held.keys) & ~removed)
        entries = self._store.ledger.get_all(held.keys[rows].tolist())
        rows = rows[np.isin(held.keys[rows], [*entries])]
        if len(rows):
            marks = zip(held.keys[rows].tolist(), is_chosen[rows].tolist(), strict=True)
            marked = [entries[key]._replace(by_person=mark) for key, mark in marks]
            chosen, anomalies = class_ids[rows].tolist(), [entry.anomaly for entry in marked]
            answers = answer_embeddings(
                held.embeddings[rows], catalog, self.model.id, chosen, anomalies
            )
            self._publish_revisions([*map(self._revision, marked, answers, strict=True)])

    def _save_evicted(self, edit: Edit) -> None:
        entries = self._store.ledger.get_all([*edit.evicted]).values()
        changed = [entry._replace(**edit.evicted[entry.key]._asdict()) for entry in entries]
        self._publish_revisions([self._revision(entry, self._recall(entry)) for entry in changed])

    def _save_weights(self, held: Samples, weights: np.ndarray) -> None:
        changed = weights != held.weights
        for table in (self._memory, self._store.samples):
            table.reweigh(held.keys[changed], weights[changed])

    def _add_examples(self, samples: Samples, examples: Sequence[Example]) -> None:
        for key, example in zip(samples.keys.tolist(), examples, strict=True):
            self._store.samples.add_example(key, example.id, example.box, example.context)
        samples = _with_codes(samples, [example.context for example in examples])
        self._add_samples(samples, examples)
        self._evict()

    def _add_samples(self, samples: Samples, images: Sequence[Example | Observation]) -> None:
        self._store.samples.add(samples)
        for key, image in zip(samples.keys.tolist(), images, strict=True):
            if image.thumbnail and self.settings.stored_images:
                self._store.samples.add_thumbnail(key, image.thumbnail, image.frame, image.outline)
        self._memory.append(samples)

    def _into_this_space(self, observations: Sequence[Observation]) -> list[Observation]:
        """Embed the thumbnails that an earlier model's workers sent. Their other answers stand."""
        converted = list(observations)
        thumbnails: dict[int, bytes] = {}
        for index, observation in enumerate(observations):
            if (model := observation.result["model"]) == self.model.id:
                continue
            if model not in self._lineage.models:
                raise UserError(
                    f"Workers with model {model} wrote to this stream, and this state "
                    f"belongs to model {self.model.id}. Give each model its own --topic-prefix."
                )
            converted[index] = observation._replace(embedding=None)
            if observation.thumbnail:
                thumbnails[index] = observation.thumbnail
        if thumbnails:
            for index, image in zip(
                thumbnails, self.embedder.embed(thumbnails.values()), strict=True
            ):
                seen = observations[index]
                result = {name: value for name, value in seen.result.items() if name != "anomaly"}
                result |= {} if image.anomaly is None else {"anomaly": image.anomaly}
                converted[index] = seen._replace(
                    result=cast(Result, result), embedding=image.embedding
                )
        return converted

    def _answer(self, observations: Sequence[Observation]) -> list[Answer | None]:
        """Return the current catalog's answer for each image that has an embedding."""
        answers: list[Answer | None] = []
        outdated: dict[int, np.ndarray] = {}
        for index, observation in enumerate(observations):
            result = observation.result
            answers.append(None if observation.embedding is None else result)
            used = result["model"], result["catalog_version"]
            is_current = used == (self.model.id, self.catalog.version)
            if observation.embedding is not None and not is_current:
                outdated[index] = observation.embedding
        if outdated:
            embeddings = np.array([*outdated.values()])
            anomalies = [observations[index].result.get("anomaly") for index in outdated]
            again = answer_embeddings(embeddings, self.catalog, self.model.id, None, anomalies)
            for index, given in zip(outdated, again, strict=True):
                answers[index] = given
        return answers

    def _recall(self, entry: Entry) -> Answer:
        status, label, class_id = entry.describe(self.catalog)
        recalled = no_class(entry.reason, self.catalog, self.model.id)
        recalled["status"], recalled["label"], recalled["class_id"] = status, label, class_id
        recalled["confidence"] = entry.confidence
        return recalled

    def _same(self, first: int | None, second: int | None) -> bool:
        if first is None or second is None:
            return first is second
        return self.catalog.resolve(first) == self.catalog.resolve(second)

    def _enter(self, observations: Sequence[Observation]) -> list[tuple[Entry, Observation, int]]:
        """Write the ledger and the revisions. Return the new rows that have an embedding."""
        ledger, now = self._store.ledger, time.time()
        doubted_through = self._store.get("doubted_through", 0)
        places = [(seen.result["id"], seen.source, seen.box_key) for seen in observations]
        entries, keys = ledger.find_all(places), count(ledger.last_key + 1)
        added, revisions, fresh, drawn = [], [], [], []
        for place, seen, own in zip(places, observations, self._answer(observations), strict=True):
            said, entry = ledger_class(seen.result), entries.get(place)
            # After a restore, the results topic may hold revisions that the ledger lacks.
            version = seen.result["catalog_version"]
            doubted = version <= doubted_through
            doubted |= version < self._lineage.since.get(seen.result["model"], 0)
            if entry is None or (entry.class_id is None and said is not None):
                doubted |= entry is not None
                added.append(entry := Entry.of(next(keys), place, seen, now))
                if own is not None:
                    fresh.append((entry, seen, _class_or_novel(own)))
                    # A doubted answer's class id may mean another class in this state.
                    if seen.draw and not doubted:
                        drawn.append((entry, seen))
            else:
                own = None
            verdict = own or self._recall(entry)
            if doubted or not self._same(said, ledger_class(verdict)):
                revisions.append(self._revision(entry, verdict))
                entry = revisions[-1][0]
            entries[place] = entry
        ledger.add(added)
        self._publish_revisions(revisions)
        if drawn and self.settings.stored_images:
            self._store.audit.add(drawn, min(PICTURES_A_DAY, self.settings.stored_images))
        return fresh

    def _revision(self, entry: Entry, given: Answer) -> tuple[Entry, Result]:
        # An image's class changes only with the catalog, whose version rises even over a restore.
        revision = self.catalog.version
        entry = entry._replace(
            class_id=ledger_class(given), confidence=given["confidence"], revision=revision
        )
        given = cast(Answer, {**given, "novelty": entry.novelty, **entry.outputs})
        result = to_result(entry.id, given, entry.source.to_json(), revision, entry.about)
        if labeller := entry.labelled_by(self.catalog):
            result["labelled_by"] = labeller
        return entry, result

    def _publish_revisions(self, revisions: Sequence[tuple[Entry, Result]]) -> None:
        self._store.ledger.revise(entry for entry, _ in revisions)
        self._store.announce("results", ((e.id, result, e.headers) for e, result in revisions))
        self.metrics.revisions.inc(len(revisions))

    def _remember(self, fresh: list[tuple[Entry, Observation, int]], one_in: int) -> None:
        kept = [row for row in fresh if row[2] == NOVEL or row[0].key % one_in == 0]
        if not kept:
            return
        entries, observations, class_ids = zip(*kept, strict=True)
        samples = Samples(
            np.array([entry.key for entry in entries]),
            np.array([seen.embedding for seen in observations]),
            np.array(class_ids),
            np.zeros(len(kept), bool),
            np.where(np.equal(class_ids, NOVEL), 1, one_in),
            verdicts=self.catalog.verdicts([entry.anomaly for entry in entries]),
        )
        self._add_samples(_with_codes(samples, entries), observations)

    def _evict(self, overflow: int = 0) -> None:
        evicted = self._memory.evict(overflow)
        self._store.samples.remove(evicted.keys)
        self.metrics.novel_evicted.inc(evicted.novel)

    def _report(self) -> None:
        known = sum(info.known for info in self.catalog.classes)
        self.metrics.classes.labels("known").set(known)
        self.metrics.classes.labels("discovered").set(len(self.catalog.classes) - known)
        self.metrics.vectors.set(len(self._memory))
        self.metrics.novel_buffer.set(self._memory.novel_count)
        CATALOG_VERSION.labels("discoverer").set(self.catalog.version)


def _with_codes(samples: Samples, contexts: Sequence[Context | Entry]) -> Samples:
    cameras = text_codes([context.camera for context in contexts], len(samples), "cameras")
    scenes = text_codes([context.scene for context in contexts], len(samples), "scenes")
    return replace(samples, cameras=cameras, scenes=scenes)


def _class_or_novel(given: Answer) -> int:
    return NOVEL if given["class_id"] is None else given["class_id"]
