"""A worker on Kafka. The order is: observations, results and dead letters, then the commit."""

import json
import logging
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from ..monitoring.health import LoopHealth
from ..monitoring.metrics import STAGE_SECONDS
from ..records import Message, Observation, Source
from ..worker import Worker
from .catalog_log import CatalogLog
from .cluster import Cluster
from .dead_letters import send_dead_letters
from .group_reader import GroupReader
from .poll_thread import PollThread
from .publisher import Publisher, Record, TooLargeError
from .reader import CorruptRecord

log = logging.getLogger(__name__)

# Results repeat the key and the headers, and must fit any topic.
MAX_KEY_BYTES = 4096
MAX_HEADER_BYTES = 2**16
_CATALOG_SECONDS = 0.2
_BATCH = 256
_LINGER_SECONDS = 1


class WorkerLoop:
    def __init__(self, cluster: Cluster, worker: Worker) -> None:
        self._cluster = cluster
        self._worker = worker
        self._next_catalog_poll = 0.0

    def run(self, stop: threading.Event, health: LoopHealth) -> None:
        cluster, worker = self._cluster, self._worker
        with ExitStack() as stack:
            self._publisher = stack.enter_context(closing(Publisher(cluster, stop, health)))
            self._log = stack.enter_context(closing(CatalogLog(cluster, self._publisher)))
            self._log.join(worker.model)
            self._refresh_catalog()
            reader = GroupReader(cluster, self._publisher, stop, health, self._log)
            stack.enter_context(closing(reader))
            log.info("Answering %s with catalog version %d", reader.topic, worker.catalog.version)
            self._process(stack.enter_context(closing(PollThread(reader))), stop, health)

    def _process(self, poller: PollThread, stop: threading.Event, health: LoopHealth) -> None:
        worker = self._worker
        while worker.busy or poller.polling or not stop.is_set():
            awaited: list[Future[Any] | None] = [poller.polling, worker.oldest]
            wait([future for future in awaited if future], _CATALOG_SECONDS, FIRST_COMPLETED)
            records = poller.collect()
            for record in records or []:
                worker.submit(_to_message(record))
            if worker.room and not stop.is_set():
                poller.request(worker.room)
            self._refresh_catalog()
            ready = worker.oldest and worker.oldest.done()
            answered = worker.take(_BATCH, _LINGER_SECONDS) if ready else []
            if answered:
                self._publish(answered)
                poller.done(len(answered))
            if answered or (records is not None and not worker.busy):
                health.progressed()

    def _refresh_catalog(self) -> None:
        if time.monotonic() < self._next_catalog_poll:
            return
        self._next_catalog_poll, worker = time.monotonic() + _CATALOG_SECONDS, self._worker
        self._log.poll()
        self._log.require_live(worker.model)
        newer = self._log.newer_catalog(worker.model.id, worker.catalog.version)
        worker.use(newer or worker.catalog)

    def _publish(self, answered: list[tuple[Message, Observation]]) -> None:
        observations = [seen for _, seen in answered]
        topic = self._cluster.topic("results")
        results = [
            Record(topic, message.id.encode(), json.dumps(seen.result).encode(), message.headers)
            for message, seen in answered
        ]
        rejected = [(m, seen.result["reason"]) for m, seen in answered if "reason" in seen.result]
        with STAGE_SECONDS.labels("publish").time():
            # Observations go first, so that no result exists which the discoverer cannot revise.
            try:
                self._publish_observations(observations)
            except TooLargeError as error:
                log.warning("%s Some images go without their thumbnail.", error)
                self._publish_observations([replace(seen, thumbnail=None) for seen in observations])
            self._publisher.publish(results)
            send_dead_letters(self._cluster, self._publisher, rejected)

    def _publish_observations(self, observations: list[Observation]) -> None:
        topic = self._cluster.topic("observations")
        records = [Record(topic, o.result["id"].encode(), o.to_bytes()) for o in observations]
        self._publisher.publish(records)


def _to_message(record: Any) -> Message:
    timestamp = -1 if record.timestamp is None else record.timestamp
    source = Source(record.topic, record.partition, record.offset, timestamp)
    # kafka-python can receive a null header value, and cannot send one.
    headers = [(name, value or b"") for name, value in record.headers]
    key, refusal = record.key, None
    if isinstance(record, CorruptRecord):
        refusal = "its Kafka batch is damaged, or has a header name that is not UTF-8"
    if key and len(key) > MAX_KEY_BYTES:
        key, refusal = None, f"the key is longer than the limit of {MAX_KEY_BYTES:,} bytes"
    if sum(len(name.encode()) + len(value) + 8 for name, value in headers) > MAX_HEADER_BYTES:
        headers, refusal = [], f"the headers are over the limit of {MAX_HEADER_BYTES:,} bytes"
    image_id = key.decode(errors="backslashreplace") if key else source.address
    return Message(image_id, source, record.value or b"", headers, refusal)
