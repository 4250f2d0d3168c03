"""Writing to Kafka, with every record confirmed."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from kafka.errors import KafkaError, KafkaTimeoutError, MessageSizeTooLargeError, RetriableError

from sptnet.formats.errors import UserError
from sptnet.pipeline.health import Pulse
from sptnet.pipeline.kafka.cluster import Cluster
from sptnet.pipeline.records import Headers

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20


class Record(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    headers: Headers | None = None
    partition: int | None = None


class TooLargeError(UserError):
    """A record is over a topic's limit."""


class Publisher:
    """Outlasts a broker outage. Once told to stop, it gives up after a grace period."""

    def __init__(self, cluster: Cluster, stop: threading.Event, pulse: Pulse) -> None:
        self._cluster = cluster
        self._stop = stop
        self._pulse = pulse
        self._producer = cluster.producer()
        self._deadline: float | None = None

    def publish(self, records: Sequence[Record]) -> None:
        """Return once the broker has all of the records, in order, each at least once."""
        confirmed = 0
        while confirmed < len(records):
            futures = []
            try:
                for record in records[confirmed:]:
                    futures.append(self._producer.send(**record._asdict()))
                # flush() returns normally after failed sends, so each future is checked.
                for future in futures:
                    self._await(future)
                    confirmed += 1
            except MessageSizeTooLargeError as error:
                raise TooLargeError(
                    f"A record is too large for {records[confirmed].topic}. "
                    "Raise the topic's max.message.bytes."
                ) from error
            except KafkaError as error:
                if not isinstance(error, RetriableError | KafkaTimeoutError):
                    raise
                log.warning("Cannot write to Kafka (%s). Trying again.", type(error).__name__)
                self.keep_waiting()
                time.sleep(1)

    def close(self) -> None:
        try:
            self._producer.close(timeout=1)
        except KafkaTimeoutError:
            log.warning("Closed with unconfirmed records. Their sources will be read again.")

    def _await(self, future: Any) -> None:
        while not future.is_done:
            try:
                future.get(timeout=1)
            except KafkaTimeoutError:
                self.keep_waiting()
        future.get()

    def keep_waiting(self) -> None:
        """Call this while waiting for the broker. It raises when the grace period is over."""
        self._pulse.alive()
        if self._stop.is_set():
            self._deadline = self._deadline or time.monotonic() + _GRACE_SECONDS
            if time.monotonic() > self._deadline:
                raise UserError(
                    f"Stopped while Kafka at {self._cluster.servers} was away. "
                    "Unconfirmed work will be done again at the next start."
                )
