"""Writing to Kafka, with every record confirmed."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from kafka.errors import (
    AuthorizationError,
    KafkaError,
    KafkaTimeoutError,
    MessageSizeTooLargeError,
    RecordListTooLargeError,
    RetriableError,
)

from sptnet.formats.errors import UserError

from ..monitoring.health import LoopHealth
from ..records import Headers
from .cluster import Cluster
from .internals import abort_sends

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20
_WARN_AFTER_SECONDS = 10
_TRIES = 3


class Record(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    headers: Headers | None = None
    partition: int | None = None


class TooLargeError(UserError):
    """A record is over a topic's limit."""


class Publisher:
    """A thread-safe producer that retries through outages, until 20 s after `stop` is set."""

    def __init__(self, cluster: Cluster, stop: threading.Event, health: LoopHealth) -> None:
        self._cluster = cluster
        self._stop = stop
        self._health = health
        self._producer = cluster.producer()
        self._deadline: float | None = None
        self._lock = threading.Lock()

    def publish(self, records: Sequence[Record]) -> None:
        """Return once the broker has all of the records, in order, each at least once."""
        with self._lock:  # A refusal replaces the producer.
            self._publish(records)

    def _publish(self, records: Sequence[Record]) -> None:
        confirmed = failures = 0
        while confirmed < len(records):
            try:
                # flush() returns normally after failed sends, so each future is checked.
                for future in [self._send(record) for record in records[confirmed:]]:
                    self._await(future, records[confirmed].topic)
                    confirmed, failures = confirmed + 1, 0
            except KafkaError as error:
                # After any refusal, an idempotent producer fails all that it is given.
                self.close()
                self._producer = self._cluster.producer()
                topic, failures = records[confirmed].topic, failures + 1
                if isinstance(error, MessageSizeTooLargeError | RecordListTooLargeError):
                    raise TooLargeError(
                        f"A record is too large for {topic}. Raise the topic's max.message.bytes."
                    ) from error
                if isinstance(error, AuthorizationError) or failures == _TRIES:
                    raise
                log.warning("Cannot write to %s (%s). Trying again.", topic, type(error).__name__)

    def keep_waiting(self) -> None:
        """Call this while waiting for the broker. It raises when the grace period is over."""
        self._health.alive()
        if self._stop.is_set():
            self._deadline = self._deadline or time.monotonic() + _GRACE_SECONDS
            if time.monotonic() > self._deadline:
                raise UserError(
                    f"Stopped while Kafka at {self._cluster.servers} was away. "
                    "Unconfirmed work will be done again at the next start."
                )

    def close(self) -> None:
        abort_sends(self._producer)
        self._producer.close()

    def _send(self, record: Record) -> Any:
        topic, key, value, headers, partition = record
        while True:
            try:
                return self._producer.send(topic, value, key, headers, partition)
            except RetriableError:
                log.warning("Waiting for Kafka to say where %s is", record.topic)
                self.keep_waiting()
                time.sleep(1)

    def _await(self, future: Any, topic: str) -> None:
        waited = 0
        while not future.is_done:
            try:
                future.get(timeout=1)
            except KafkaTimeoutError:
                self.keep_waiting()
                if (waited := waited + 1) == _WARN_AFTER_SECONDS:
                    log.warning("Still waiting for Kafka to take a record for %s", topic)
        future.get()
