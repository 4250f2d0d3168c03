"""Both roles in one loop over a folder. Results go to a file, such as stdout."""

import threading
from contextlib import closing
from typing import TextIO

from sptnet.discovery.catalog import Catalog
from sptnet.formats.listing import Describer, Place
from sptnet.formats.progress import progress

from ..monitoring.health import LoopHealth
from ..records import Announcement
from ..rediscoverer import Rediscoverer
from ..state.discoverer import Discoverer
from ..state.reader import read_state
from ..worker import Worker
from .source import FolderSource

CLASS_EVENTS = "classes.jsonl"
_BATCH = 250
_POLL_SECONDS = 0.1
# Vectors that may exceed the memory's capacity while they wait for a slow re-discovery.
_OVERFLOW = 20_000


class FolderStream:
    def __init__(
        self,
        folder: Place,
        describer: Describer,
        watch: bool,
        worker: Worker,
        discoverer: Discoverer,
        results: TextIO,
    ) -> None:
        self._watch = watch
        self._worker = worker
        self._discoverer = discoverer
        self._results = results
        self._folder, self._describer = folder, describer

    def run(self, stop: threading.Event, health: LoopHealth) -> None:
        with closing(Rediscoverer(self._discoverer, self._watch)) as self._rediscoverer:
            self._run(stop, health)

    def _run(self, stop: threading.Event, health: LoopHealth) -> None:
        with read_state(self._discoverer.folder, live=True) as state:
            self._state, fetcher = state, self._worker.fetcher
            self._source = FolderSource(self._folder, self._describer, fetcher, state, self._watch)
            health.started()
            self._answer_all(stop, health)
        if not stop.is_set() and self._rediscoverer.unseen:
            self._rediscoverer.run()
        self._discoverer.publish(self._deliver)

    def _answer_all(self, stop: threading.Event, health: LoopHealth) -> None:
        with progress(None, "Streaming", None if self._watch else len(self._source)) as bar:
            while True:
                while not stop.is_set() and (messages := self._source.take(self._worker.room)):
                    self._worker.submit(messages)
                if not self._worker.busy and (stop.is_set() or not (self._watch or self._source)):
                    break
                health.set_obstacle(self._source.error)
                answered = self._live_step(stop) if self._watch else self._reproducible_step()
                bar.update(answered)
                if answered or not self._worker.busy:
                    health.progressed()
                elif self._worker.fetching:  # A restart would not bring the link back.
                    health.alive()
        self._answer(0, None, _OVERFLOW)  # Stores the files that needed no answer.
        if not stop.is_set():
            self._discoverer.observe([])  # Evicts.

    def _live_step(self, stop: threading.Event) -> int:
        self._rediscoverer.tick()
        room = self._rediscoverer.room
        if not self._worker.busy:
            stop.wait(_POLL_SECONDS)
        return self._answer(min(_BATCH, room or _BATCH), _POLL_SECONDS, 0 if room else _OVERFLOW)

    def _reproducible_step(self) -> int:
        """Evictions and re-discoveries fall at fixed counts, whatever the machine's speed."""
        interval = self._discoverer.settings.rediscover_images
        # An image's boxes stay together, so the last image may have passed the count.
        passed = self._rediscoverer.unseen % interval < self._state.ledger.rows_of_last_source()
        if passed and self._rediscoverer.due_by_count:
            self._rediscoverer.run()
        unseen = self._rediscoverer.unseen
        return self._answer(min(_BATCH - unseen % _BATCH, interval - unseen % interval), None)

    def _answer(self, limit: int, timeout: float | None, overflow: int = 0) -> int:
        self._worker.use(self._discoverer.catalog)
        answered = self._worker.take(limit, timeout)
        observations = [observation for _, parts in answered for observation in parts]
        if not self._watch and len(observations) < limit:  # The fixed count is yet to come.
            overflow = _OVERFLOW
        if checkpoint := self._source.checkpoint(len(answered)):
            self._discoverer.observe(observations, checkpoint, overflow=overflow)
        self._discoverer.publish(self._deliver)
        return len(answered)

    def _deliver(self, _: Catalog, batch: list[Announcement]) -> None:
        if events := [item.value + "\n" for item in batch if item.channel == "classes"]:
            with (self._discoverer.folder / CLASS_EVENTS).open("a") as file:
                file.writelines(events)
        self._results.writelines(item.value + "\n" for item in batch if item.channel == "results")
        self._results.flush()
