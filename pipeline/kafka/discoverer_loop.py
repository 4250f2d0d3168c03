"""The discoverer on Kafka. The order is: one transaction, the catalog, the outbox, the commit."""

import logging
import threading
import time
from contextlib import ExitStack, closing
from typing import Any

from sptnet.discovery.catalog import Catalog

from ..monitoring.health import LoopHealth
from ..records import Announcement, Observation
from ..rediscoverer import Rediscoverer
from ..state.checkpoints import KafkaCheckpoint
from ..state.discoverer import Discoverer
from ..state.reader import read_state
from .catalog_log import CatalogLog
from .cluster import Cluster
from .observations import unpack
from .publisher import Publisher, Record
from .standalone_reader import StandaloneReader
from .takeover import claim_stream, require_claim

log = logging.getLogger(__name__)

_BATCH = 1000
# After so few, it waits for more: a transaction costs as much as a hundred observations.
_FEW = 125
_LINGER_SECONDS = 0.2
# With each such step of lag, the memory takes fewer of the images that already have a class.
_LAG_PER_SAMPLING_STEP = 5000
_SPARSEST_SAMPLING = 100
# A catalog topic that is not compacted loses old records.
_REPUBLISH_SECONDS = 3600


class DiscovererLoop:
    def __init__(self, cluster: Cluster, discoverer: Discoverer, take_over: bool) -> None:
        self._cluster = cluster
        self._discoverer = discoverer
        self._take_over = take_over
        self._unstored: list[Observation] = []
        self._records = 0
        self._published_version = 0
        self._published_at = time.monotonic()

    def run(self, stop: threading.Event, health: LoopHealth) -> None:
        cluster, discoverer = self._cluster, self._discoverer
        with ExitStack() as stack:
            self._publisher = stack.enter_context(closing(Publisher(cluster, stop, health)))
            self._log = stack.enter_context(closing(CatalogLog(cluster, self._publisher)))
            self._claim = claim_stream(self._log, discoverer, self._take_over)
            discoverer.publish(self._deliver)
            topic = cluster.topic("observations")
            with read_state(discoverer.folder) as state:
                table = state.checkpoints
                stored = KafkaCheckpoint(topic, table.offsets(topic), table.leader_epochs(topic))
            reader = StandaloneReader(cluster, self._publisher, stop, health, stored)
            stack.enter_context(closing(reader))
            rediscoverer = stack.enter_context(closing(Rediscoverer(discoverer, background=True)))
            log.info("Discovering from catalog version %d", discoverer.catalog.version)
            self._stored = stored
            while not stop.is_set():
                # Kafka keeps what slow re-discovery has no room for, and workers never wait.
                limit = min(_BATCH, rediscoverer.room)
                behind = reader.lag.messages >= _BATCH
                taken = self._observe(reader, limit, 0.1 if behind else 0)
                rediscoverer.tick()
                discoverer.publish(self._deliver)
                finished = 0 if self._unstored else self._records
                self._records -= finished
                reader.done(finished)
                health.progressed()
                if not limit or (
                    not behind and taken <= min(limit // 4, _FEW) and not self._unstored
                ):
                    stop.wait(_LINGER_SECONDS)

    def _observe(self, reader: StandaloneReader, limit: int, timeout: float) -> int:
        """Store up to `limit` observations, and return how many. A poll may bring more.

        Its positions are stored with the last of them. A crash before that replays the others.
        """
        if limit and not self._unstored and (records := reader.poll(timeout, _BATCH)):
            self._unstored, self._records = _parse(records), len(records)
            reader.lag.per_record = max(1, len(self._unstored) / len(records))
        batch, self._unstored = self._unstored[:limit], self._unstored[limit:]
        stored = self._stored
        if not self._unstored and reader.positions:
            self._stored = reader.checkpoint
        # Positions also move with no record: at the first start, and over a gap.
        if batch or not self._stored.offsets.items() <= stored.offsets.items():
            one_in = 1 + reader.lag.messages // _LAG_PER_SAMPLING_STEP
            self._discoverer.observe(batch, self._stored, min(one_in, _SPARSEST_SAMPLING))
        return len(batch)

    def _deliver(self, catalog: Catalog, batch: list[Announcement]) -> None:
        if time.monotonic() - self._published_at > _REPUBLISH_SECONDS:
            self._published_version, self._published_at = 0, time.monotonic()
        if not self._published_version:
            for model in self._claim.models[1:]:
                with read_state(self._discoverer.folder) as state:
                    last = state.load_catalog(model)
                self._log.write_snapshot(self._claim, model, last.version, last.to_bytes(), True)
        if catalog.version != self._published_version:
            model = self._discoverer.model.id
            data, whole = catalog.to_bytes(), not self._published_version
            self._log.write_snapshot(self._claim, model, catalog.version, data, whole)
            self._published_version = catalog.version
        self._log.poll()
        # A fenced discoverer must not publish results for a catalog that readers ignore.
        require_claim(self._log, self._claim)
        for channel, partition in (("classes", 0), ("results", None)):
            topic = self._cluster.topic(channel)
            self._publisher.publish(
                [
                    Record(topic, item.key.encode(), item.value.encode(), item.headers, partition)
                    for item in batch
                    if item.channel == channel
                ]
            )


def _parse(records: list[Any]) -> list[Observation]:
    observations = []
    for record in records:
        try:
            observations += unpack(record.value or b"")
        except ValueError, TypeError:
            log.error("Skipped offset %d of %s: not a worker's", record.offset, record.topic)
    return observations
