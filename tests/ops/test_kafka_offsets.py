"""Offsets that expire, transaction markers and truncated logs: no silent loss, no false alarm."""

from contextlib import closing

import confluent_kafka
import pytest
from commands import eventually
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka_readers import read_through, reading, settle
from kafka_stream import messages
from prometheus_client import REGISTRY

from sptnet.pipeline.state.reader import read_state

# The key whose records go to partition 1 of the mock's images topic.
KEY, PARTITION = b"key", 1


def send(stream, *values):
    sent = stream.send([(KEY, value) for value in values])
    assert sent[0].partition == PARTITION


def reports(stream):
    """Return the reason of each dead letter."""
    return [dict(r.headers)["sptnet.reason"].decode() for r in stream.records("dead-letters")]


def values(reader, last):
    return [record.value for record in read_through(reader, last)]


def committed(cluster):
    partition = TopicPartition(cluster.topic("images"), PARTITION)
    with closing(cluster.consumer(group_id=cluster.topic("worker"))) as consumer:
        return consumer.committed(partition, metadata=True)


def commit(cluster, offset, epoch=-1, partitions=(PARTITION,)):
    """Join the workers' group, commit and leave."""
    topic, position = cluster.topic("images"), OffsetAndMetadata(offset, "", epoch)
    with closing(cluster.consumer(member=True, group_id=cluster.topic("worker"))) as consumer:
        consumer.subscribe([topic])
        while not consumer.assignment():
            consumer.poll(500)
        consumer.commit({TopicPartition(topic, number): position for number in partitions})


def expire_offsets(cluster):
    """The mock never expires offsets, but answers for -1 just as a broker does for none."""
    commit(cluster, -1, partitions=range(8))
    assert committed(cluster) is None


@pytest.fixture
def committed_epochs(monkeypatch):
    """Keep each commit's leader epoch, as a broker does. The mock returns the latest epoch."""
    epochs, write, read = {}, KafkaConsumer.commit, KafkaConsumer.committed

    def commit(consumer, offsets, **options):
        write(consumer, offsets, **options)
        epochs.update({partition: at.leader_epoch for partition, at in offsets.items()})

    def committed(consumer, partition, **options):
        position = read(consumer, partition, **options)
        return position and position._replace(leader_epoch=epochs[partition])

    monkeypatch.setattr(KafkaConsumer, "commit", commit)
    monkeypatch.setattr(KafkaConsumer, "committed", committed)


def lost():
    return REGISTRY.get_sample_value("sptnet_lost_messages_total", {"role": "worker"})


@pytest.mark.parametrize("read", [0, 2, 4])
def test_after_offsets_expire_exactly_the_unread_messages_are_reported(mock, cluster, read):
    with reading(cluster()) as reader:
        if read:
            send(mock, *[b"read"] * (read - 1), b"last read")
            read_through(reader, b"last read")
        settle(reader)
    send(mock, *[b"unread"] * (4 - read), b"kept")
    mock.broker.delete_records(reader.topic, PARTITION, before=4)
    expire_offsets(cluster())
    before = lost()
    with reading(cluster()) as reader:
        assert values(reader, b"kept") == [b"kept"]
    assert lost() - before == 4 - read
    expected = [f"offsets {read} to 3 were deleted before they were read"] if read < 4 else []
    assert reports(mock) == expected


def test_a_new_group_on_an_old_topic_has_lost_nothing(mock, cluster):
    send(mock, b"old", b"kept")
    mock.broker.delete_records(f"{mock.prefix}.images", PARTITION, before=1)
    with reading(cluster()) as reader:
        assert values(reader, b"kept") == [b"kept"]
    assert not reports(mock)


def test_a_group_without_offsets_skips_nothing_that_the_topic_holds(mock, cluster):
    send(mock, b"first", b"last")
    with reading(cluster()) as reader:
        read_through(reader, b"last")
    expire_offsets(cluster())
    with reading(cluster()) as reader:
        assert values(reader, b"last") == [b"first", b"last"]
    assert not reports(mock)


def test_offsets_pass_a_transaction_marker_once_the_records_before_it_are_done(mock, cluster):
    topic = f"{mock.prefix}.images"
    settings = {"bootstrap.servers": mock.broker.address, "transactional.id": "camera"}
    producer = confluent_kafka.Producer(settings, log_level=0)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(topic, b"image", partition=PARTITION)
    producer.commit_transaction(60)

    lenient = cluster(check_crcs=False)  # The mock's markers have no checksum.
    with reading(lenient) as reader:
        eventually(lambda: reader.poll(0.1, 100))
        eventually(lambda: reader.poll(0.1, 100) or reader.positions[topic, PARTITION].offset == 2)
        reader.done(0)
        assert reader.lag.offsets.get((topic, PARTITION), 0) == 0
    assert getattr(committed(lenient), "offset", 0) == 0

    with reading(lenient) as reader:
        (record,) = eventually(lambda: reader.poll(0.1, 100))
        reader.done(1)
        eventually(lambda: settle(reader) and reader.lag.offsets[topic, PARTITION] == 2)
        eventually(lambda: reader.lag.messages == 0)
    assert (record.offset, committed(lenient).offset) == (0, 2)

    mock.broker.delete_records(topic, PARTITION, before=2)
    send(mock, b"next")
    with reading(lenient) as reader:
        assert values(reader, b"next") == [b"next"]
    assert not reports(mock)


@pytest.mark.usefixtures("committed_epochs")
def test_positions_keep_their_leader_epoch_while_the_topic_is_idle(mock, cluster):
    topic = f"{mock.prefix}.images"
    mock.broker.elect_leader(topic, PARTITION)
    send(mock, b"last")
    with reading(cluster()) as reader:
        read_through(reader, b"last")
        for _ in range(5):
            settle(reader)
    assert committed(cluster()) == OffsetAndMetadata(1, "", 1)


@pytest.mark.usefixtures("leader_epochs", "committed_epochs")
@pytest.mark.parametrize("in_group", [True, False])
@pytest.mark.parametrize("offset", [2, 4])
def test_a_log_that_was_truncated_and_grew_again_is_read_from_the_cut(
    mock, cluster, in_group, offset
):
    """Epoch 0 ends at offset 2. A position of 4 in that epoch is from before a truncation."""
    send(mock, b"0", b"1")
    if in_group:  # Now, since the mock refuses a commit with an old epoch.
        commit(cluster(), offset, epoch=0)
    mock.broker.elect_leader(f"{mock.prefix}.images", PARTITION)
    send(mock, b"2", b"3", b"4")
    with reading(cluster(), None if in_group else {PARTITION: offset}, {PARTITION: 0}) as reader:
        records = eventually(lambda: reader.poll(0.1, 100))
    assert [record.value for record in records] == [b"2", b"3", b"4"]
    cut = ["the log was cut before offset 4, so reading goes back to 2"]
    assert reports(mock) == (cut if offset == 4 else [])


def test_the_state_stores_where_reading_began_and_gaps_and_leader_epochs(
    model, mock, start, tmp_path
):
    topic, state = f"{mock.prefix}.observations", tmp_path / "state"

    def play(role):
        options = ("--role", role, "--state", state)
        return start("stream", model.path, *options, environment=mock.environment)

    def stored(what="offsets"):
        with read_state(state) as opened:
            return getattr(opened.checkpoints, what)(topic)

    discoverer, _ = play("discoverer"), play("worker")
    discoverer.says("Discovering")
    eventually(lambda: len(stored()) == 16)
    discoverer.stop()
    mock.send(messages([0]))
    mock.answers(1)
    (observation,) = eventually(lambda: mock.records("observations"))
    mock.broker.delete_records(topic, observation.partition, before=1)

    play("discoverer")
    eventually(lambda: stored()[observation.partition] == 1)
    assert reports(mock) == ["offsets 0 to 0 were deleted before they were read"]

    mock.broker.elect_leader(topic, observation.partition)
    mock.send(messages([0]))
    eventually(lambda: stored("leader_epochs")[observation.partition] == 1)
