"""A worker on Kafka. The order is: observations, results and dead letters, then the commit."""

import json
import logging
import threading
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing
from typing import Any

from ..monitoring.health import LoopHealth
from ..monitoring.metrics import STAGE_SECONDS
from ..records import Observation
from ..worker import Answered, Worker
from .catalog_log import CatalogLog
from .cluster import Cluster
from .dead_letters import send_dead_letters
from .group_reader import GroupReader
from .messages import to_message
from .observations import pack
from .poll_thread import PollThread
from .publisher import Publisher, Record, TooLargeError

log = logging.getLogger(__name__)

_CATALOG_SECONDS = 0.2
_BATCH = 500
_LINGER_SECONDS = 1
# A full worker that waits for links still polls, or the group would take it for dead.
_IDLE_POLL_SECONDS = 1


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
        worker, polled_at = self._worker, time.monotonic()
        while worker.busy or poller.polling or not stop.is_set():
            awaited: list[Future[Any] | None] = [poller.polling, worker.oldest]
            wait([future for future in awaited if future], _CATALOG_SECONDS, FIRST_COMPLETED)
            records = poller.collect()
            worker.submit([*map(to_message, records or [])])
            is_due = worker.room or time.monotonic() - polled_at > _IDLE_POLL_SECONDS
            if is_due and not stop.is_set():
                poller.request(worker.room)
                polled_at = time.monotonic()
            self._refresh_catalog()
            ready = worker.oldest and worker.oldest.done()
            answered = worker.take(_BATCH, _LINGER_SECONDS) if ready else []
            if answered:
                self._publish(answered)
                poller.done(len(answered))
            if answered or (records is not None and not worker.busy):
                health.progressed()
            elif worker.fetching:  # A restart would not bring the link back.
                health.alive()

    def _refresh_catalog(self) -> None:
        if time.monotonic() < self._next_catalog_poll:
            return
        self._next_catalog_poll, worker = time.monotonic() + _CATALOG_SECONDS, self._worker
        self._log.poll()
        self._log.require_live(worker.model)
        newer = self._log.newer_catalog(worker.model.id, worker.catalog.version)
        worker.use(newer or worker.catalog)

    def _publish(self, answered: Answered) -> None:
        observations = [seen for _, parts in answered for seen in parts]
        topic = self._cluster.topic("results")
        values = [json.dumps(seen.result).encode() for seen in observations]
        results = [
            Record(topic, seen.result["id"].encode(), value, seen.headers)
            for seen, value in zip(observations, values, strict=True)
        ]
        rejected = [(message, why) for message, parts in answered if (why := _rejection(parts))]
        with STAGE_SECONDS.labels("publish").time():
            # Observations go first, so that no result exists which the discoverer cannot revise.
            try:
                self._publish_observations(observations, values)
            except TooLargeError as error:
                log.warning("%s Some images go without their thumbnail.", error)
                self._publish_observations(
                    [seen._replace(thumbnail=None, frame=None) for seen in observations], values
                )
            self._publisher.publish(results)
            send_dead_letters(self._cluster, self._publisher, rejected)

    def _publish_observations(self, observations: list[Observation], results: list[bytes]) -> None:
        topic = self._cluster.topic("observations")
        records = [Record(topic, key, value) for key, value in pack(observations, results)]
        self._publisher.publish(records)


def _rejection(parts: list[Observation]) -> str | None:
    """Return the reason for a message's one dead letter, if any of its results is a rejection."""
    rejected = [seen for seen in parts if "reason" in seen.result]
    if not rejected:
        return None
    reason = rejected[0].result["reason"]
    if len(rejected) == len(parts):
        return reason
    return f"{len(rejected)} of {len(parts)} boxes, such as {rejected[0].box_key}: {reason}"
