"""The product's readers of the images topic, driven in the test's own process."""

import threading
from contextlib import ExitStack, closing, contextmanager

from commands import eventually

from sptnet.pipeline.kafka.catalog_log import CatalogLog
from sptnet.pipeline.kafka.group_reader import GroupReader
from sptnet.pipeline.kafka.publisher import Publisher
from sptnet.pipeline.kafka.standalone_reader import StandaloneReader
from sptnet.pipeline.monitoring.health import LoopHealth
from sptnet.pipeline.state.checkpoints import KafkaCheckpoint


@contextmanager
def reading(cluster, offsets=None, leader_epochs=()):
    """Yield a member of the workers' group or, given `offsets`, a standalone reader."""
    stop, health = threading.Event(), LoopHealth("worker")
    with ExitStack() as stack:
        (deadline := threading.Timer(120, stop.set)).start()
        stack.callback(deadline.cancel)
        publisher = stack.enter_context(closing(Publisher(cluster, stop, health)))
        if offsets is None:
            catalog_log = stack.enter_context(closing(CatalogLog(cluster, publisher)))
            catalog_log.catch_up()
            reader = GroupReader(cluster, publisher, stop, health, catalog_log)
        else:
            stored = KafkaCheckpoint(cluster.topic("images"), offsets, dict(leader_epochs))
            reader = StandaloneReader(cluster, publisher, stop, health, stored)
        yield stack.enter_context(closing(reader))


def read_through(reader, last_value):
    records = []

    def arrived():
        polled = reader.poll(0.1, 100)
        records.extend(polled)
        reader.done(len(polled))
        return records and records[-1].value == last_value

    eventually(arrived)
    return records


def settle(reader):
    """Poll an idle topic, at least once, until the reader has its positions."""

    def positioned():
        assert not reader.poll(0.1, 100)
        reader.done(0)
        return reader.positions

    return eventually(positioned)
