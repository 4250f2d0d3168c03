"""Scheduling re-discovery, which the caller waits for or which runs in the background."""

import logging
import threading
import time
from concurrent.futures import Future

from sptnet.discovery.outcome import Rediscovery
from sptnet.discovery.schedule import rediscovery_due
from sptnet.inference.devices import Device

from .monitoring.metrics import STAGE_SECONDS
from .rediscovery_process import RediscoveryProcess
from .state.discoverer import Discoverer
from .state.edits import Edit, Snapshot

log = logging.getLogger(__name__)


class Rediscoverer:
    def __init__(self, discoverer: Discoverer, background: bool = False) -> None:
        self._discoverer = discoverer
        self._settings = discoverer.settings
        self._running: tuple[Snapshot, Future[Rediscovery]] | None = None
        self._last_run = time.monotonic()
        self._failed = False
        self._process = RediscoveryProcess(self._settings.device != Device.CPU, background)

    def close(self) -> None:
        self._process.close()

    @property
    def unseen(self) -> int:
        """The images that have arrived since the last re-discovery took its snapshot."""
        return self._discoverer.backlog().images

    @property
    def due_by_count(self) -> bool:
        backlog = self._discoverer.backlog()
        return rediscovery_due(backlog.images, backlog.vectors, self._settings.rediscover_images)

    @property
    def room(self) -> int:
        """How many images the memory can take, and evict none that re-discovery has yet to see."""
        backlog = self._discoverer.backlog()
        room = backlog.capacity // 4
        if self._running:
            room -= self._discoverer.vectors_since(self._running[0])
        elif self._failed:  # Waiting would not help, and would hold up the ledger.
            return room
        return max(0, min(room, backlog.novel_capacity - backlog.novel))

    def run(self) -> None:
        """Re-discover now, and wait for it."""
        snapshot = self._discoverer.snapshot()
        apply_rediscovery(self._discoverer, snapshot, self._rediscovered(snapshot))

    def tick(self) -> None:
        """Collect a background run that has ended, and start one that is due. Never waits."""
        if self._running and self._running[1].done():
            (snapshot, outcome), self._running = self._running, None
            self._last_run, self._failed = time.monotonic(), outcome.exception() is not None
            if self._failed:
                self._discoverer.metrics.rediscoveries.labels("failure").inc()
                log.error("Re-discovery failed, and will be retried", exc_info=outcome.exception())
            else:
                apply_rediscovery(self._discoverer, snapshot, outcome.result())
        if self._running is None and self._due():
            self._running = self._discoverer.snapshot(), Future()
            threading.Thread(target=self._compute, args=self._running, daemon=True).start()

    def _due(self) -> bool:
        if time.monotonic() - self._last_run >= self._settings.rediscover_seconds:
            return self.unseen > 0
        backlog = self._discoverer.backlog()
        crowded = 2 * backlog.novel >= backlog.novel_capacity
        return not self._failed and (crowded or self.due_by_count)

    def _rediscovered(self, snapshot: Snapshot) -> Rediscovery:
        with STAGE_SECONDS.labels("rediscover").time():
            return self._process.run(snapshot.catalog, snapshot.samples)

    def _compute(self, snapshot: Snapshot, outcome: Future[Rediscovery]) -> None:
        try:
            outcome.set_result(self._rediscovered(snapshot))
        except Exception as error:
            outcome.set_exception(error)


def apply_rediscovery(discoverer: Discoverer, snapshot: Snapshot, found: Rediscovery) -> None:
    meta = {"rediscovered_through": snapshot.last_key}
    edit = Edit(snapshot, found.catalog, found.class_ids, found.events, meta=meta)
    # If a person has changed the catalog meanwhile, that stands, and the next run sees it.
    if discoverer.apply(edit, found.weights):
        discoverer.metrics.rediscoveries.labels("success").inc()
