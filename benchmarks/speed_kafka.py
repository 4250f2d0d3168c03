"""Timing `stream --kafka` from outside. The broker and this client share the stream's cores."""

import json
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from commands import Service
from kafka_broker import PARTITIONS, MockBroker

IN_FLIGHT = 300  # The mock broker keeps only 5 MiB of a partition.
PATIENCE_SECONDS = 60


class Timing(NamedTuple):
    rate: float
    waits: np.ndarray
    """Seconds from sending an image to reading its result."""
    megabytes: float
    """The peak resident memory of the process and of its decoders, summed."""
    rediscoveries: float


def full_load(model, images, role):
    return _time(model, images, role, np.zeros(len(images)))


def paced(model, images, rate):
    """Send at random times, `rate` a second on average."""
    return _time(model, images, "all", np.random.default_rng(0).exponential(1 / rate, len(images)))


def _time(model, images, role, gaps):
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(closing(MockBroker()))
        broker.create_topics()
        options = ("--kafka", broker.address, "--role", role, "--port", 0)
        service = Service(
            scratch / "stream",
            *("stream", model.path, "--state", scratch / "state", *options),
            environment=broker.environment,
        )
        stack.callback(service.kill)
        client = stack.enter_context(closing(_Client(broker.address)))
        client.exchange([b"to see that it has joined its group"], np.zeros(1), "warm-up")
        sent, answered = client.exchange(images, gaps, "image")
        process = psutil.Process(service.process.pid)
        return Timing(
            len(images) / (answered.max() - sent.min()),
            answered - sent,
            sum(map(_peak_megabytes, [process, *process.children()])),
            service.metric("sptnet_rediscoveries_total", outcome="success"),
        )


class _Client:
    def __init__(self, address):
        common = {"bootstrap.servers": address, "socket.nagle.disable": True}
        self._producer = Producer(common | {"linger.ms": 0})
        self._consumer = Consumer(common | {"group.id": "speed", "fetch.wait.max.ms": 10})
        numbers = range(PARTITIONS["results"])
        self._consumer.assign(
            [TopicPartition("sptnet.results", n, OFFSET_BEGINNING) for n in numbers]
        )

    def exchange(self, images, gaps, prefix):
        """Return when each image was sent, and when its first result was read."""
        sent, answered = np.zeros((2, len(images)))
        room = threading.Semaphore(IN_FLIGHT)

        def send():
            for number, due in enumerate(time.perf_counter() + gaps.cumsum()):
                time.sleep(max(0, due - time.perf_counter()))
                room.acquire()
                sent[number] = time.perf_counter()
                self._producer.produce("sptnet.images", images[number], f"{prefix} {number}")
                self._producer.poll(0)

        threading.Thread(target=send, daemon=True).start()
        while not answered.all():
            message = self._consumer.poll(PATIENCE_SECONDS)
            assert message and not message.error(), "The stream has stopped answering."
            result = json.loads(message.value())
            name, number = result["id"].split()
            if name == prefix and result["revision"] == 0 and not answered[int(number)]:
                answered[int(number)] = time.perf_counter()
                room.release()
        return sent, answered

    def close(self):
        self._consumer.close()


def _peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
