"""A worker's reader: a member of the consumer group that shares the images topic.

A broker deletes the offsets of a group that has been empty for a week, and the group then looks
new. So workers also back their offsets up on the catalog topic. The backup only shows what was
lost. Reading restarts at the log's start, since the topic may have been recreated too.
"""

import logging
import threading
import time
from collections.abc import Iterable
from typing import Any

from kafka import TopicPartition
from kafka.structs import MemberState

from ..monitoring.health import LoopHealth
from . import internals
from .catalog_log import CatalogLog
from .cluster import Cluster
from .publisher import Publisher
from .reader import TIMEOUT_MS, Positions, Reader, to_offsets

log = logging.getLogger(__name__)

_JOIN_POLL_SECONDS = 2
# Every starting process reads the backups that compaction has not yet removed.
_BACK_UP_EVERY_SECONDS = 60


class GroupReader(Reader):
    """`catalog_log` must have caught up, and is polled by its owner."""

    def __init__(
        self,
        cluster: Cluster,
        publisher: Publisher,
        stop: threading.Event,
        health: LoopHealth,
        catalog_log: CatalogLog,
    ) -> None:
        super().__init__(cluster, cluster.topic("images"), publisher, stop, health, member=True)
        self._catalog_log = catalog_log
        self._assigned: list[int] | None = None
        self._backed_up: dict[int, int] = {}
        self._next_backup = 0.0
        self._consumer.subscribe([self.topic])

    def poll(self, timeout: float, limit: int) -> list[Any]:
        records = super().poll(timeout, limit)
        # kafka-python discards a join that ends between two polls, so these are long and gapless.
        while self._consumer.group_metadata().state != MemberState.STABLE:
            if self._stop.is_set():
                return records
            self._health.alive()
            internals.request_rejoin(self._consumer)
            records += super().poll(_JOIN_POLL_SECONDS, limit)
        assigned = sorted(partition.partition for partition in self._consumer.assignment())
        if assigned != self._assigned:
            self._assigned = assigned
            if assigned:
                log.info("Reading partitions %s of %s", assigned, self.topic)
            else:
                log.warning("Standing by: %s has fewer partitions than workers", self.topic)
        return records

    def close(self) -> None:
        self._next_backup = 0.0
        super().close()

    def _initialize(self, partitions: set[TopicPartition]) -> None:
        backup = dict(self._catalog_log.worker_offsets) or self._back_up_all_partitions()
        committed = self._fetch_committed(partitions)
        for partition, position in committed.items():
            internals.seek(self._consumer, partition, position)
        for partition, first in self._log_starts(partitions - committed.keys()).items():
            # A partition that the backup lacks was added since, and so began at 0.
            wanted = min(backup.get(partition.partition, 0), first.offset)
            self._seek_over_gap(partition, wanted, first)

    def _back_up_all_partitions(self) -> dict[int, int]:
        """Write a stream's first backup. What was deleted before a new group began is no loss."""
        numbers = self._consumer.partitions_for_topic(self.topic)
        partitions = [TopicPartition(self.topic, number) for number in numbers]
        offsets = to_offsets(self._log_starts(partitions) | self._fetch_committed(partitions))
        self._catalog_log.write_worker_offsets(offsets)
        return offsets

    def _fetch_committed(self, partitions: Iterable[TopicPartition]) -> Positions:
        committed = self._consumer.committed
        found = {p: committed(p, metadata=True, timeout_ms=TIMEOUT_MS) for p in partitions}
        return {partition: position for partition, position in found.items() if position}

    def _commit(self) -> None:
        super()._commit()
        offsets, now = to_offsets(self._committed), time.monotonic()
        is_due = now >= self._next_backup and self.lag.reachable
        if is_due and offsets and offsets != self._backed_up and self._committed == self._finished:
            self._catalog_log.write_worker_offsets(offsets)
            self._backed_up, self._next_backup = offsets, now + _BACK_UP_EVERY_SECONDS
