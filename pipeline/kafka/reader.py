"""A consumer that commits only finished work, and reports every gap in the offsets."""

import logging
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import (
    AuthorizationError,
    CommitFailedError,
    CorruptRecordError,
    KafkaError,
    LogTruncationError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    RebalanceInProgressError,
    RetriableError,
)
from kafka.structs import MemberState

from ..monitoring.health import LoopHealth
from ..monitoring.metrics import LOST_MESSAGES
from ..records import Message, Source
from .cluster import Cluster
from .dead_letters import send_dead_letters
from .internals import discard_fetch, request_rejoin
from .lag import LagMonitor
from .publisher import Publisher

log = logging.getLogger(__name__)

_COMMIT_EVERY_SECONDS = 0.5
_JOIN_POLL_SECONDS = 2
_TIMEOUT_MS = 3000


class CorruptRecord(NamedTuple):
    """A placeholder for a record that kafka-python cannot parse."""

    topic: str
    partition: int
    offset: int
    timestamp: None = None
    key: None = None
    value: None = None
    headers: tuple[()] = ()


class Reader:
    """Shares the topic with its group or, given `offsets`, reads all of it from there."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        publisher: Publisher,
        stop: threading.Event,
        health: LoopHealth,
        offsets: Mapping[int, int] | None = None,
    ) -> None:
        self.topic = cluster.topic(name)
        self._cluster, self._publisher, self._stop, self._health = cluster, publisher, stop, health
        self._group = cluster.topic(health.role)
        self._shared = offsets is None
        # Left to reset its offsets itself, the client would skip deleted messages in silence.
        self._consumer = cluster.consumer(
            member=self._shared, group_id=self._group, auto_offset_reset="none"
        )
        self._start_at = offsets or {}
        self._assigned: set[int] | None = None
        self._in_work_until: dict[int, int] = {}
        self._jumped_to: dict[int, int] = {}
        self._uncommitted: dict[int, int] = {}
        self._last_commit = 0.0
        self._corrupt: CorruptRecord | None = None
        LOST_MESSAGES.labels(health.role)
        if self._shared:
            self._consumer.subscribe([self.topic])
        self.lag = LagMonitor(cluster, self.topic, health)

    def poll(self, timeout: float, limit: int) -> list[Any]:
        records = self._poll(timeout, limit)
        # kafka-python discards a join that ends between two polls, so these are long and gapless.
        while self._shared and not self._stop.is_set():
            if self._consumer.group_metadata().state == MemberState.STABLE:
                break
            self._health.alive()
            request_rejoin(self._consumer)
            records += self._poll(_JOIN_POLL_SECONDS, limit)
        assigned = {partition.partition for partition in self._consumer.assignment()}
        if self._shared and assigned != self._assigned and not self._stop.is_set():
            self._assigned = assigned
            if assigned:
                log.info("Reading partitions %s of %s", sorted(assigned), self.topic)
            else:
                log.warning("Standing by: %s has fewer partitions than workers", self.topic)
        self.lag.follow(assigned)
        return records

    def done(self, offsets: Mapping[int, int]) -> None:
        """Note the next offset to read in each partition, all earlier work being safe."""
        offsets = dict(offsets)
        for number, offset in offsets.items():
            if self._in_work_until.get(number) == offset:
                del self._in_work_until[number]
        # A jump is committed only when the messages before it are safe.
        for number in self._jumped_to.keys() - self._in_work_until.keys():
            offsets[number] = self._jumped_to.pop(number)
        self._uncommitted.update(offsets)
        self.lag.advance(offsets)
        if time.monotonic() - self._last_commit >= _COMMIT_EVERY_SECONDS:
            self._commit()

    def close(self) -> None:
        self._commit()
        self.lag.close()
        self._consumer.close(autocommit=False, timeout_ms=_TIMEOUT_MS)

    def _assign_new_partitions(self) -> None:
        assigned = self._consumer.assignment()
        numbers = self._consumer.partitions_for_topic(self.topic)
        if added := {TopicPartition(self.topic, number) for number in numbers} - assigned:
            self._consumer.assign([*assigned, *added])
            for partition in added:
                # Only a new state may find the start of a partition gone, and not report it.
                if self._start_at:
                    self._consumer.seek(partition, self._start_at.get(partition.partition, 0))
                else:
                    self._consumer.seek_to_beginning(partition)

    def _poll(self, timeout: float, limit: int) -> list[Any]:
        try:
            records = self._fetch(timeout, limit)
        except RetriableError:  # The lag monitor says what is wrong with the broker.
            self._stop.wait(timeout)
            return []
        for record in records:
            self._in_work_until[record.partition] = record.offset + 1
            self._jumped_to.pop(record.partition, None)
        return records

    def _fetch(self, timeout: float, limit: int) -> list[Any]:
        try:
            if not self._shared:
                self._assign_new_partitions()
            batches = self._consumer.poll(round(timeout * 1000), limit)
            return [record for batch in batches.values() for record in batch]
        except NoOffsetForPartitionError as error:
            # The start is committed too, or a later loss to retention would pass for a new group.
            for partition, first in self._first_offsets(error.args[0]).items():
                self._jump(partition, first)
        except OffsetOutOfRangeError as error:
            for partition, first in self._first_offsets(error.args[0]).items():
                self._report_gap(partition, error.args[0][partition], first)
        except LogTruncationError as error:
            for partition, first in self._first_offsets(error.divergent_offsets).items():
                agreed = error.divergent_offsets[partition]
                wanted = self._consumer.position(partition, _TIMEOUT_MS) or 0
                self._report_gap(partition, wanted, agreed.offset if agreed else first)
        except CorruptRecordError:
            return self._skip_corrupt_record()
        return []

    def _first_offsets(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return self._consumer.beginning_offsets([*partitions], _TIMEOUT_MS)

    def _jump(self, partition: TopicPartition, offset: int) -> None:
        self._consumer.seek(partition, offset)
        self._jumped_to[partition.partition] = offset

    def _report_gap(self, partition: TopicPartition, wanted: int, found: int) -> None:
        if found > wanted:
            reason = f"offsets {wanted} to {found - 1} were deleted before they were read"
            LOST_MESSAGES.labels(self._health.role).inc(found - wanted)
        else:
            reason = f"the broker no longer has offset {wanted}, so reading goes back to {found}"
        log.error("%s, partition %d: %s", *partition, reason)
        source = Source(partition.topic, partition.partition, wanted, 0)
        gap = Message(source.address, source, b"", [])
        send_dead_letters(self._cluster, self._publisher, [(gap, reason)])
        self._jump(partition, found)

    def _skip_corrupt_record(self) -> list[Any]:
        """Fetch the record once more, then step over it: it must not stop every reader in turn."""
        if not (partition := discard_fetch(self._consumer)):
            return []
        before = self._corrupt
        offset = self._consumer.position(partition, _TIMEOUT_MS)
        self._corrupt = CorruptRecord(self.topic, partition.partition, offset)
        if self._corrupt != before:
            return []
        self._consumer.seek(partition, offset + 1)
        return [self._corrupt]

    def _commit(self) -> None:
        self._last_commit = time.monotonic()
        offsets = {
            partition: OffsetAndMetadata(self._uncommitted[partition.partition], "", -1)
            for partition in self._consumer.assignment()
            if partition.partition in self._uncommitted
        }
        try:
            if offsets:
                self._consumer.commit(offsets, timeout_ms=_TIMEOUT_MS)
            self._uncommitted.clear()
        except AuthorizationError:
            raise
        except CommitFailedError, RebalanceInProgressError:
            pass  # A rebalance came first. At worst, some messages are answered twice.
        except KafkaError as error:
            if self.lag.reachable:
                log.warning("Could not commit for %s (%s)", self._group, type(error).__name__)
