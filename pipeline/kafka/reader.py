"""A consumer that commits only finished work, and reports every gap in the offsets.

A position is the next offset to read, with the leader epoch of the record before it. The epoch
shows when the log was truncated and has since grown past that offset (KIP-320).
"""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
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

from ..monitoring.health import LoopHealth
from ..monitoring.metrics import LOST_MESSAGES
from ..records import Message, Source
from . import internals
from .cluster import Cluster
from .dead_letters import send_dead_letters
from .lag import LagMonitor
from .publisher import Publisher

log = logging.getLogger(__name__)

TIMEOUT_MS = 3000
_COMMIT_EVERY_SECONDS = 0.5

type Positions = dict[TopicPartition, OffsetAndMetadata]


class CorruptRecord(NamedTuple):
    """A placeholder for a record that kafka-python cannot parse."""

    topic: str
    partition: int
    offset: int
    leader_epoch: int = -1
    timestamp: None = None
    key: None = None
    value: None = None
    headers: tuple[()] = ()


class Reader(ABC):
    """Subclasses say which partitions to read, and where each starts. It is not thread-safe."""

    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        publisher: Publisher,
        stop: threading.Event,
        health: LoopHealth,
        member: bool,
    ) -> None:
        self.topic = topic
        self.positions: Positions = {}
        """After the last poll. They pass transaction markers and gaps, which have no record."""
        self._cluster, self._publisher, self._stop, self._health = cluster, publisher, stop, health
        self._group = cluster.topic(health.role)
        # Left to reset its offsets itself, the client would skip deleted messages in silence.
        self._consumer = cluster.consumer(
            member=member, group_id=self._group, auto_offset_reset="none"
        )
        internals.ignore_committed_offsets(self._consumer)
        internals.hold_truncated_partitions(self._consumer)
        self._in_flight: deque[tuple[TopicPartition, OffsetAndMetadata]] = deque()
        self._finished: Positions = {}
        self._committed: Positions = {}
        self._last_commit = 0.0
        self._corrupt: CorruptRecord | None = None
        LOST_MESSAGES.labels(health.role)
        self.lag = LagMonitor(cluster, self.topic, health)

    def poll(self, timeout: float, limit: int) -> list[Any]:
        """With a `limit` of 0 it only keeps its place in the group, and seldom gives a record."""
        try:
            records = self._fetch(timeout, limit) if limit else self._fetch_paused(timeout)
        except RetriableError:  # The lag monitor logs what is wrong with the broker.
            self._stop.wait(timeout)
            return []
        for record in records:
            after = OffsetAndMetadata(record.offset + 1, "", record.leader_epoch)
            self._in_flight.append((TopicPartition(self.topic, record.partition), after))
        self.positions = internals.positions(self._consumer)
        return records

    def done(self, count: int) -> None:
        """Note that the output of the oldest `count` records in flight is safe. Call it often."""
        finished = self._finished | dict(self._in_flight.popleft() for _ in range(count))
        busy = {partition for partition, _ in self._in_flight}
        finished |= {p: position for p, position in self.positions.items() if p not in busy}
        self._finished = {p: finished[p] for p in finished.keys() & self.positions.keys()}
        self.lag.offsets = {p: position.offset for p, position in self._finished.items()}
        if time.monotonic() - self._last_commit >= _COMMIT_EVERY_SECONDS:
            self._commit()

    def close(self) -> None:
        self._commit()
        self.lag.close()
        self._consumer.close(autocommit=False, timeout_ms=TIMEOUT_MS)

    @abstractmethod
    def _initialize(self, partitions: set[TopicPartition]) -> None:
        """Seek in each of these newly assigned partitions."""

    def _poll_consumer(self, timeout: float, limit: int) -> list[Any]:
        batches = self._consumer.poll(round(timeout * 1000), limit)
        return [record for batch in batches.values() for record in batch]

    def _fetch(self, timeout: float, limit: int) -> list[Any]:
        try:
            return self._poll_consumer(timeout, limit)
        except NoOffsetForPartitionError as error:
            self._initialize(set(error.args[0]))
        except OffsetOutOfRangeError as error:
            for partition, first in self._log_starts(error.args[0]).items():
                self._seek_over_gap(partition, error.args[0][partition], first)
        except LogTruncationError as error:
            self._rewind(error.divergent_offsets)
        except CorruptRecordError:
            return self._skip_corrupt_record()
        return []

    def _fetch_paused(self, timeout: float) -> list[Any]:
        self._consumer.pause(*self._consumer.assignment())
        try:
            return self._fetch(timeout, 1)  # A partition that is assigned meanwhile is not paused.
        finally:
            self._consumer.resume(*self._consumer.paused())

    def _log_starts(self, partitions: Iterable[TopicPartition]) -> Positions:
        offsets = self._consumer.beginning_offsets([*partitions], TIMEOUT_MS)
        return {p: OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}

    def _rewind(self, divergent: dict[TopicPartition, OffsetAndMetadata | None]) -> None:
        """Go back to where each truncated log diverges or, if that is unknown, to its start."""
        positions = internals.positions(self._consumer)
        for partition, first in self._log_starts(divergent.keys() & positions.keys()).items():
            found = divergent[partition] or first
            self._seek_over_gap(partition, positions[partition].offset, found)

    def _seek_over_gap(
        self, partition: TopicPartition, wanted: int, position: OffsetAndMetadata
    ) -> None:
        found = position.offset
        if found != wanted:
            if found > wanted:
                reason = f"offsets {wanted} to {found - 1} were deleted before they were read"
                LOST_MESSAGES.labels(self._health.role).inc(found - wanted)
            else:
                reason = f"the log was cut before offset {wanted}, so reading goes back to {found}"
            log.error("%s, partition %d: %s", *partition, reason)
            source = Source(partition.topic, partition.partition, wanted, 0)
            gap = Message(source.address, source, b"", [])
            send_dead_letters(self._cluster, self._publisher, [(gap, reason)])
        internals.seek(self._consumer, partition, position)

    def _skip_corrupt_record(self) -> list[Any]:
        """Fetch the record once more, then step over it: it must not stop every reader in turn."""
        if not (partition := internals.discard_fetch(self._consumer)):
            return []
        before, position = self._corrupt, internals.positions(self._consumer)[partition]
        self._corrupt = CorruptRecord(self.topic, partition.partition, position.offset)
        if self._corrupt != before:
            return []
        self._consumer.seek(partition, position.offset + 1)
        return [self._corrupt]

    def _commit(self) -> None:
        self._last_commit = time.monotonic()
        try:
            if self._finished and self._finished != self._committed:
                self._consumer.commit(self._finished, timeout_ms=TIMEOUT_MS)
            self._committed = self._finished
        except AuthorizationError:
            raise
        except CommitFailedError, RebalanceInProgressError:
            pass  # A rebalance came first. At worst, some messages are answered twice.
        except KafkaError as error:
            if self.lag.reachable:
                log.warning("Could not commit for %s (%s)", self._group, type(error).__name__)


def to_offsets(positions: Positions) -> dict[int, int]:
    return {partition.partition: position.offset for partition, position in positions.items()}
