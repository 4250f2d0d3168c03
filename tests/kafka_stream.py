"""A stream's topics on a test broker, as an outside program sees them."""

import json
import uuid
from collections import defaultdict

import toy_world
from commands import eventually, json_lines, run
from fault_check import fold, source_of
from kafka import KafkaConsumer, KafkaProducer, TopicPartition


def messages(numbers, start=0):
    """Return a (key, value) pair for each of toy_world's class numbers."""
    return [
        (f"image-{index}".encode(), toy_world.picture(number, 1000 + index))
        for index, number in enumerate(numbers, start)
    ]


class NotUtf8(str):
    """A header name that makes its batch unparsable."""

    def encode(self, *_):
        return b"\xff"


class KafkaStream:
    """`environment` points sptnet-cli at these topics."""

    def __init__(self, broker):
        self.broker = broker
        self.prefix = f"test-{uuid.uuid4().hex[:8]}"
        broker.create_topics(self.prefix)
        self.environment = broker.environment | {
            "SPTNET_KAFKA": broker.address,
            "SPTNET_TOPIC_PREFIX": self.prefix,
            "SPTNET_PORT": "0",
            "SPTNET_REDISCOVER_SECONDS": "0.5",
        }
        self._options = {"bootstrap_servers": broker.address, **broker.client_options}
        self._consumers = {}
        self._records = defaultdict(list)

    def send(self, messages, **settings):
        """Send (key, value) or (key, value, headers) tuples to the images topic."""
        producer = KafkaProducer(**self._options, linger_ms=50, **settings)
        futures = [
            producer.send(f"{self.prefix}.images", value, key, *headers)
            for key, value, *headers in messages
        ]
        sent = [future.get(60) for future in futures]
        producer.close()
        return sent

    def records(self, name):
        """Return all that has been read of a topic so far, having polled it once more."""
        if name not in self._consumers:
            consumer = KafkaConsumer(**self._options, auto_offset_reset="earliest")
            topic = f"{self.prefix}.{name}"
            numbers = eventually(lambda: consumer.partitions_for_topic(topic))
            consumer.assign([TopicPartition(topic, number) for number in numbers])
            self._consumers[name] = consumer
        while batches := self._consumers[name].poll(200):
            self._records[name] += [record for batch in batches.values() for record in batch]
        return self._records[name]

    def values(self, name):
        return [json.loads(record.value) for record in self.records(name)]

    def answers(self, count):
        """Wait until `count` sources have a worker's result. Return the first one of each."""

        def by_source():
            results = [r for r in reversed(self.values("results")) if r["revision"] == 0]
            found = {source_of(result): result for result in results}
            return [*found.values()] if len(found) >= count else None

        return eventually(by_source)

    def folded(self):
        """Return each source's label, after revisions and class events."""
        folded = fold(self.values("results"), self.values("classes"))
        return {source: next(iter(labels)) for source, labels in folded.items() if len(labels) == 1}

    def agrees_with(self, state):
        done = run("labels", "--state", state, "--json", "--every-source")
        return self.folded() == {source_of(row): row["label"] for row in json_lines(done.stdout)}

    def close(self):
        for consumer in self._consumers.values():
            consumer.close()
