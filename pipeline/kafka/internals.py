"""Every use of kafka-python's private attributes. tests/ops/test_kafka_internals.py pins them."""

from contextlib import suppress
from functools import cache
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.net.transport import KafkaTCPTransport

_READ_BYTES = 2**20


@cache
def read_in_large_pieces() -> None:
    """Without TLS. The client reads 4 KiB at a time, and lets go of the interpreter for each."""
    read_in_small_pieces = KafkaTCPTransport._sock_recv

    def read(transport: KafkaTCPTransport) -> tuple[bytes, Exception | None]:
        with suppress(OSError):
            if data := transport._sock.recv(_READ_BYTES):
                return data, None
        return read_in_small_pieces(transport)  # It reports the end of the connection.

    KafkaTCPTransport._sock_recv = read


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


def positions(consumer: KafkaConsumer) -> dict[TopicPartition, OffsetAndMetadata]:
    """As `position` for each partition that has one, with its leader epoch and with no request."""
    return consumer._subscription.all_consumed_offsets()


def seek(consumer: KafkaConsumer, partition: TopicPartition, position: OffsetAndMetadata) -> None:
    """As `seek`, with a leader epoch, which the next poll checks against the broker's log."""
    consumer._subscription.seek(partition, position)


def ignore_committed_offsets(consumer: KafkaConsumer) -> None:
    """Leave new partitions without a position. The client's own lookup drops the leader epoch."""
    consumer._coordinator.refresh_committed_offsets_if_needed = lambda timeout_ms=None: True


def keep_leader_epochs(consumer: KafkaConsumer) -> None:
    """Stop an empty fetch response from erasing the leader epoch of a partition's position."""
    parse = consumer._fetcher.PartitionRecords

    def parse_from_position(offset: int, partition: TopicPartition, *args: Any, **kw: Any) -> Any:
        records = parse(offset, partition, *args, **kw)
        if position := positions(consumer).get(partition):
            records.leader_epoch = position.leader_epoch
        return records

    consumer._fetcher.PartitionRecords = parse_from_position


def hold_truncated_partitions(consumer: KafkaConsumer) -> None:
    """Fetch nothing past a truncation until a seek. The client would, before it raises."""
    complete = consumer._subscription.complete_validation

    def complete_if_valid(
        partition: TopicPartition, valid: OffsetAndMetadata | None = None
    ) -> None:
        if valid is not None:
            complete(partition, valid)

    consumer._subscription.complete_validation = complete_if_valid
