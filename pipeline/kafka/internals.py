"""Every use of kafka-python's private attributes. tests/ops/test_kafka_internals.py pins them."""

from kafka import KafkaConsumer, KafkaProducer, TopicPartition


def abort_sends(producer: KafkaProducer) -> None:
    """Drop unconfirmed records. With any left, `close` raises and its thread keeps sending."""
    producer._sender.force_close()


def request_rejoin(consumer: KafkaConsumer) -> None:
    """Ask for a join again. Halfway through one for added partitions, the client forgets it."""
    consumer._coordinator.request_rejoin()


def discard_fetch(consumer: KafkaConsumer) -> TopicPartition | None:
    """Drop the fetch that raised CorruptRecordError, or poll spins on it. Return its partition."""
    if not (fetched := consumer._fetcher._next_partition_records):
        return None
    fetched.drain()
    return fetched.topic_partition
