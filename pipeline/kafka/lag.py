"""Consumer lag and broker reachability, in a thread that a stuck poll loop cannot freeze."""

import logging
import threading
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
        self.per_record = 1.0
        """How many messages a record holds, for a topic of batches."""
        self.reachable = True
        self.offsets: dict[TopicPartition, int] = {}
        """Where finished work ends in each partition. The reader replaces it as a whole."""
        self._cluster, self._topic, self._health = cluster, topic, health
        self._consumer = cluster.consumer()
        self._closed = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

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
        offsets = self.offsets
        # An empty poll says nothing about the broker, so even a standby worker sends a request.
        partitions = [*offsets] or [TopicPartition(self._topic, 0)]
        ends = self._consumer.end_offsets(partitions, _TIMEOUT_MS)
        records = sum(max(0, ends[partition] - offset) for partition, offset in offsets.items())
        return round(records * self.per_record)
