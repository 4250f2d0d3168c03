"""When re-discovery runs, and how it stays out of a live stream's way."""

import logging
import threading
import time
from concurrent.futures import Future
from typing import NamedTuple

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.rediscover import Rediscovery, rediscover, rediscovery_due
from sptnet.discovery.samples import Samples

from .monitoring.metrics import STAGE_SECONDS
from .state.discoverer import Discoverer

log = logging.getLogger(__name__)


class _Snapshot(NamedTuple):
    catalog: Catalog
    samples: Samples
    last_key: int

    def rediscover(self) -> Rediscovery:
        with STAGE_SECONDS.labels("rediscover").time():
            return rediscover(self.catalog, self.samples)


class Rediscoverer:
    def __init__(self, discoverer: Discoverer) -> None:
        self._discoverer = discoverer
        self._settings = discoverer.settings
        self._running: tuple[_Snapshot, Future[Rediscovery]] | None = None
        self._last_run = time.monotonic()
        self._failed = False

    @property
    def unseen(self) -> int:
        """The images that have arrived since the last re-discovery took its snapshot."""
        store = self._discoverer.store
        with self._discoverer.lock:
            return store.ledger.last_key - store.get("rediscovered_through", 0)

    @property
    def due_by_count(self) -> bool:
        memory = len(self._discoverer.memory)
        return rediscovery_due(self.unseen, memory, self._settings.rediscover_images)

    @property
    def room(self) -> int:
        """How many images can be taken now, and push out none that re-discovery has yet to see."""
        discoverer = self._discoverer
        with discoverer.lock:
            room = discoverer.memory.capacity // 4
            if self._running:
                room -= discoverer.store.samples.count_after(self._running[0].last_key)
            elif self._failed:  # Waiting would not help, and would hold up the ledger.
                return room
            return max(0, min(room, discoverer.memory.novel_capacity - self._unseen_novel))

    def run(self) -> None:
        """Re-discover now, in this thread."""
        snapshot = self._snapshot()
        self._apply(snapshot, snapshot.rediscover())

    def tick(self) -> None:
        """Collect a background run that has ended, and start one that is due. Never waits."""
        if self._running and self._running[1].done():
            (snapshot, outcome), self._running = self._running, None
            self._last_run, self._failed = time.monotonic(), outcome.exception() is not None
            if self._failed:
                self._discoverer.metrics.rediscoveries.labels("failure").inc()
                log.error("Re-discovery failed, and will be retried", exc_info=outcome.exception())
            else:
                self._apply(snapshot, outcome.result())
        if self._running is None and self._due():
            self._running = self._snapshot(), Future()
            threading.Thread(target=_compute, args=self._running, daemon=True).start()

    def _due(self) -> bool:
        if time.monotonic() - self._last_run >= self._settings.rediscover_seconds:
            return self.unseen > 0
        with self._discoverer.lock:
            crowded = 2 * self._unseen_novel >= self._discoverer.memory.novel_capacity
        return not self._failed and (crowded or self.due_by_count)

    @property
    def _unseen_novel(self) -> int:
        discoverer = self._discoverer
        return discoverer.memory.novel_after(discoverer.store.get("rediscovered_through", 0))

    def _snapshot(self) -> _Snapshot:
        discoverer = self._discoverer
        with discoverer.lock:
            samples = discoverer.memory.snapshot()
            return _Snapshot(discoverer.catalog, samples, discoverer.store.ledger.last_key)

    def _apply(self, snapshot: _Snapshot, found: Rediscovery) -> None:
        discoverer = self._discoverer
        with discoverer.changing():
            # A person has changed the catalog meanwhile. That stands, and the next run sees it.
            if discoverer.catalog.version != snapshot.catalog.version:
                return
            discoverer.adopt(found.catalog, snapshot.samples, found.class_ids, found.events)
            discoverer.store.set("rediscovered_through", snapshot.last_key)
        discoverer.metrics.rediscoveries.labels("success").inc()


def _compute(snapshot: _Snapshot, outcome: Future[Rediscovery]) -> None:
    try:
        outcome.set_result(snapshot.rediscover())
    except Exception as error:
        outcome.set_exception(error)
