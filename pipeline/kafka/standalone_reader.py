"""The discoverer's reader: all partitions of a topic, from the positions that its state holds."""

import threading
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition

from ..monitoring.health import LoopHealth
from ..state.checkpoints import KafkaCheckpoint
from . import internals
from .cluster import Cluster
from .publisher import Publisher
from .reader import Reader, to_offsets


class StandaloneReader(Reader):
    """It joins no group, and commits only so that Kafka's tools show its lag."""

    def __init__(
        self,
        cluster: Cluster,
        publisher: Publisher,
        stop: threading.Event,
        health: LoopHealth,
        stored: KafkaCheckpoint,
    ) -> None:
        super().__init__(cluster, stored.topic, publisher, stop, health, member=False)
        self._stored = stored

    @property
    def checkpoint(self) -> KafkaCheckpoint:
        """The positions after the last poll."""
        positions = self.positions.items()
        epochs = {p.partition: at.leader_epoch for p, at in positions if at.leader_epoch >= 0}
        return KafkaCheckpoint(self.topic, to_offsets(self.positions), epochs)

    def _poll_consumer(self, timeout: float, limit: int) -> list[Any]:
        numbers = self._consumer.partitions_for_topic(self.topic)
        assigned = self._consumer.assignment()
        if added := {TopicPartition(self.topic, number) for number in numbers} - assigned:
            self._consumer.assign([*assigned, *added])
        return super()._poll_consumer(timeout, limit)

    def _initialize(self, partitions: set[TopicPartition]) -> None:
        # Only a new state may find the start of a partition gone, and not report it.
        starts = {} if self._stored.offsets or self.positions else self._log_starts(partitions)
        for partition in partitions:
            offset = self._stored.offsets.get(partition.partition, 0)
            epoch = self._stored.leader_epochs.get(partition.partition)
            stored = OffsetAndMetadata(offset, "", -1 if epoch is None else epoch)
            internals.seek(self._consumer, partition, starts.get(partition, stored))
