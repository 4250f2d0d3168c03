"""Consumer lag and broker reachability, in a thread that a stuck poll loop cannot freeze."""

import logging
import threading
from collections.abc import Mapping
from contextlib import closing

from kafka import TopicPartition
from kafka.errors import KafkaError

from ..monitoring.health import LoopHealth
from ..monitoring.metrics import CONSUMER_LAG
from .cluster import Cluster

log = logging.getLogger(__name__)

_EVERY_SECONDS = 2
_TIMEOUT_MS = 4000


class LagMonitor:
    def __init__(self, cluster: Cluster, topic: str, health: LoopHealth) -> None:
        self.messages = 0
        self.reachable = True
        self._cluster, self._topic, self._health = cluster, topic, health
        # It only reads the group's offsets, and never joins.
        self._consumer = cluster.consumer(group_id=cluster.topic(health.role))
        self._partitions: set[int] = set()
        self._done: dict[int, int] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def follow(self, partitions: set[int]) -> None:
        if partitions != self._partitions:
            self._partitions, self._done = partitions, {}

    def advance(self, offsets: Mapping[int, int]) -> None:
        self._done.update(offsets)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        logged = None
        with closing(self._consumer):
            while not self._closed.is_set():
                try:
                    self.messages, problem = self._measure(), None
                    CONSUMER_LAG.labels(self._health.role).set(self.messages)
                except (KafkaError, KeyError) as error:  # KeyError: a partition went unanswered.
                    fallback = f"Kafka does not serve {self._topic} ({type(error).__name__})."
                    problem = str(self._cluster.diagnose() or fallback)
                self.reachable = problem is None
                self._health.broker_answered(self.reachable)
                if problem != logged:
                    log.warning(problem or "Kafka answers again.")
                logged = problem
                self._closed.wait(_EVERY_SECONDS)

    def _measure(self) -> int:
        assigned = [TopicPartition(self._topic, number) for number in self._partitions]
        # An empty poll says nothing about the broker, so even a standby worker sends a request.
        ends = self._consumer.end_offsets(assigned or [TopicPartition(self._topic, 0)], _TIMEOUT_MS)
        return sum(max(0, ends[partition] - self._position(partition)) for partition in assigned)

    def _position(self, partition: TopicPartition) -> int:
        position = self._done.get(partition.partition)
        if position is None:
            position = self._consumer.committed(partition, timeout_ms=_TIMEOUT_MS)
        if position is None:
            position = self._consumer.beginning_offsets([partition], _TIMEOUT_MS)[partition]
        return self._done.setdefault(partition.partition, position)
