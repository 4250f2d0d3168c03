"""Reading a topic: from the earliest offset, with every gap reported, and with its lag watched."""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    NoOffsetForPartitionError,
    OffsetOutOfRangeError,
    RetriableError,
)
from kafka.structs import MemberState

from sptnet.pipeline.health import Pulse
from sptnet.pipeline.kafka.cluster import Cluster
from sptnet.pipeline.kafka.dead_letters import send_dead_letter
from sptnet.pipeline.kafka.lag import LagWatch
from sptnet.pipeline.kafka.publisher import Publisher
from sptnet.pipeline.metrics import LOST_MESSAGES
from sptnet.pipeline.records import Message, Source

log = logging.getLogger(__name__)

_COMMIT_EVERY_SECONDS = 0.5


class Reader:
    """Shares the topic with its group or, given `offsets`, reads all of it from there."""

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        publisher: Publisher,
        stop: threading.Event,
        pulse: Pulse,
        offsets: Mapping[int, int] | None = None,
    ) -> None:
        self.topic = cluster.topic(name)
        self._cluster, self._publisher, self._stop, self._pulse = cluster, publisher, stop, pulse
        self._group = cluster.topic(pulse.role)
        # Left to reset its offsets itself, the client would skip deleted messages in silence.
        self._consumer = cluster.consumer(group_id=self._group, auto_offset_reset="none")
        self._shared = offsets is None
        self._uncommitted: dict[int, int] = {}
        self._last_commit = 0.0
        self._start_at = offsets or {}
        LOST_MESSAGES.labels(pulse.role)
        if self._shared:
            self._consumer.subscribe([self.topic])
        self.lag = LagWatch(cluster, self.topic, pulse)

    def poll(self, timeout: float, limit: int) -> list[Any]:
        if not self._shared:
            self._assign_new_partitions()
        records = self._poll(timeout, limit)
        # kafka-python discards a join that ends between two polls, and may then never settle.
        while self._rebalancing() and not self._stop.is_set():
            self._pulse.alive()
            records += self._poll(0.2, limit)
        self.lag.follow({partition.partition for partition in self._consumer.assignment()})
        return records

    def done(self, offsets: Mapping[int, int]) -> None:
        """Note the next offset to read in each partition, all earlier work being safe."""
        self._uncommitted.update(offsets)
        self.lag.advance(offsets)
        if time.monotonic() - self._last_commit >= _COMMIT_EVERY_SECONDS:
            self._commit()

    def close(self) -> None:
        self._commit()
        self.lag.close()
        self._consumer.close(autocommit=False, timeout_ms=3000)

    def _rebalancing(self) -> bool:
        return self._shared and self._consumer.group_metadata().state != MemberState.STABLE

    def _assign_new_partitions(self) -> None:
        assigned = self._consumer.assignment()
        numbers = self._consumer.partitions_for_topic(self.topic)
        if added := {TopicPartition(self.topic, number) for number in numbers} - assigned:
            self._consumer.assign([*assigned, *added])
            for partition in added:
                if partition.partition in self._start_at:
                    self._consumer.seek(partition, self._start_at[partition.partition])
                else:
                    self._consumer.seek_to_beginning(partition)

    def _poll(self, timeout: float, limit: int) -> list[Any]:
        try:
            try:
                batches = self._consumer.poll(round(timeout * 1000), limit)
                return [record for batch in batches.values() for record in batch]
            except NoOffsetForPartitionError as error:
                self._consumer.seek_to_beginning(*error.args[0])
            except OffsetOutOfRangeError as error:
                for partition, wanted in error.args[0].items():
                    self._report_gap(partition, wanted)
        except (RetriableError, KafkaTimeoutError) as error:
            log.warning("Cannot read %s for now (%s)", self.topic, type(error).__name__)
        return []

    def _report_gap(self, partition: TopicPartition, wanted: int) -> None:
        first = self._consumer.beginning_offsets([partition], 5000)[partition]
        if first > wanted:
            reason = f"offsets {wanted} to {first - 1} were deleted before they were read"
            LOST_MESSAGES.labels(self._pulse.role).inc(first - wanted)
        else:
            reason = f"offset {wanted} lies past the end, so the partition is read from its start"
        log.error("%s, partition %d: %s", *partition, reason)
        source = Source(partition.topic, partition.partition, wanted, 0)
        gap = Message(source.address, source, b"", [])
        send_dead_letter(self._cluster, self._publisher, gap, reason)
        self._consumer.seek(partition, first)
        self.done({partition.partition: first})

    def _commit(self) -> None:
        self._last_commit = time.monotonic()
        offsets = {
            partition: OffsetAndMetadata(self._uncommitted[partition.partition], "", -1)
            for partition in self._consumer.assignment()
            if partition.partition in self._uncommitted
        }
        try:
            if offsets:
                self._consumer.commit(offsets, timeout_ms=3000)
            self._uncommitted.clear()
        except AuthorizationError:
            raise
        except KafkaError as error:  # At worst, some messages are answered twice.
            log.warning("Could not commit for %s (%s)", self._group, type(error).__name__)
