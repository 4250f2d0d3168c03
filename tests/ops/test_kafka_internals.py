"""kafka-python's private attributes, on real clients. Check `internals.py` when one fails."""

import ast
from contextlib import closing
from pathlib import Path

import pytest
from commands import eventually
from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CorruptRecordError, LogTruncationError, NoOffsetForPartitionError
from kafka_stream import NotUtf8

from sptnet.pipeline.kafka import internals


def test_no_other_module_touches_a_private_attribute():
    for path in set(Path(internals.__file__).parent.glob("*.py")) - {Path(internals.__file__)}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1]:
                own = ast.unparse(node.value) in ("self", "super()")
                assert own or node.attr in ("_asdict", "_replace"), (path.name, ast.unparse(node))


def test_a_producer_with_unconfirmed_records_closes_after_abort_sends(mock, cluster):
    producer, topic = cluster().producer(), f"{mock.prefix}.classes"
    producer.send(topic, b"confirmed").get(60)
    mock.broker.go_down()
    unconfirmed = producer.send(topic, b"unconfirmed")
    internals.abort_sends(producer)
    producer.close()
    assert eventually(unconfirmed.failed)


def test_large_reads_bring_a_record_whole_and_notice_a_closed_connection(mock, cluster):
    partition, value = TopicPartition(f"{mock.prefix}.classes", 0), bytes(range(256)) * 12_000
    with closing(cluster().producer()) as producer:
        producer.send(partition.topic, value).get(60)
    with closing(cluster().consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([partition])
        consumer.end_offsets([partition])
        mock.broker.go_down()
        mock.broker.come_up()
        assert eventually(lambda: consumer.poll(500))[partition][0].value == value


def test_request_rejoin_starts_a_new_generation(mock, cluster):
    with closing(cluster().consumer(member=True, group_id="group")) as consumer:

        def generation():
            consumer.poll(2000)
            return consumer.assignment() and consumer.group_metadata().generation_id

        consumer.subscribe([f"{mock.prefix}.classes"])
        first = eventually(generation)
        internals.request_rejoin(consumer)
        eventually(lambda: generation() > first)


def test_discard_fetch_names_the_partition_of_a_corrupt_record(mock, cluster):
    (sent,) = mock.send([(b"key", b"value", [(NotUtf8("x"), b"")])])
    with closing(cluster().consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign([TopicPartition(sent.topic, number) for number in range(8)])
        with pytest.raises(CorruptRecordError):
            eventually(lambda: consumer.poll(100))
        assert internals.discard_fetch(consumer) == sent.topic_partition
        assert internals.discard_fetch(consumer) is None


def test_a_position_is_left_to_us_and_keeps_its_epoch_through_empty_fetches(mock, cluster):
    partition = TopicPartition(f"{mock.prefix}.classes", 0)
    with closing(cluster().consumer(group_id="group", auto_offset_reset="none")) as consumer:
        consumer.assign([partition])
        consumer.commit({partition: OffsetAndMetadata(0, "", 0)})
        internals.ignore_committed_offsets(consumer)
        with pytest.raises(NoOffsetForPartitionError):
            eventually(lambda: consumer.poll(100))
        internals.seek(consumer, partition, OffsetAndMetadata(0, "", 0))
        eventually(lambda: consumer.poll(100) or consumer.highwater(partition) == 0)
        assert internals.positions(consumer) == {partition: OffsetAndMetadata(0, "", 0)}


@pytest.mark.usefixtures("leader_epochs")
def test_a_truncated_partition_gives_no_record_before_a_seek(mock, cluster):
    (first,) = mock.send([(b"key", b"first")])
    mock.broker.elect_leader(*first.topic_partition)
    mock.send([(b"key", b"later")] * 3)
    with closing(cluster().consumer(auto_offset_reset="none")) as consumer:
        internals.hold_truncated_partitions(consumer)
        consumer.assign([first.topic_partition])
        consumer.partitions_for_topic(first.topic)
        internals.seek(consumer, first.topic_partition, OffsetAndMetadata(2, "", 0))
        with pytest.raises(LogTruncationError):
            eventually(lambda: consumer.poll(100))
        assert not consumer.poll(500)
        consumer.seek(first.topic_partition, 1)
        assert eventually(lambda: consumer.poll(100))[first.topic_partition][0].offset == 1
