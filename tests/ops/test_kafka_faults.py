"""The reader and the publisher, against a broker that misbehaves."""

import threading
import time
from contextlib import closing

import pytest
from commands import eventually
from kafka import errors
from kafka_broker import PatientAssignor
from kafka_readers import read_through, reading, settle
from kafka_stream import NotUtf8
from prometheus_client import REGISTRY

from sptnet.formats.errors import UserError
from sptnet.pipeline.kafka import publisher as publishing
from sptnet.pipeline.kafka.dead_letters import send_dead_letters
from sptnet.pipeline.kafka.poll_thread import PollThread
from sptnet.pipeline.kafka.publisher import Publisher, Record
from sptnet.pipeline.kafka.reader import CorruptRecord
from sptnet.pipeline.kafka.send import send_folder
from sptnet.pipeline.monitoring.health import LoopHealth
from sptnet.pipeline.records import Message, Source


def publisher_for(cluster, stop=None):
    return closing(Publisher(cluster, stop or threading.Event(), LoopHealth("worker")))


def test_messages_lost_to_retention_are_reported_even_before_any_was_read(mock, cluster):
    with reading(cluster()) as reader:
        settle(reader)
    # The mock keeps 5 MiB of a partition.
    mock.send([*[(b"key", bytes(900_000))] * 9, (b"key", b"last")])
    lost = "sptnet_lost_messages_total", {"role": "worker"}
    lost_before = REGISTRY.get_sample_value(*lost)
    with reading(cluster()) as reader:
        first = read_through(reader, b"last")[0].offset
    assert REGISTRY.get_sample_value(*lost) - lost_before == first > 0
    (letter,) = mock.records("dead-letters")
    reason = dict(letter.headers)["sptnet.reason"].decode()
    assert reason == f"offsets 0 to {first - 1} were deleted before they were read"


def test_offsets_past_the_end_of_a_recreated_topic_go_back_to_its_start(mock, cluster):
    mock.send([(b"key", b"first"), (b"key", b"last")])
    with reading(cluster(), dict.fromkeys(range(8), 100)) as reader:
        assert [record.value for record in read_through(reader, b"last")] == [b"first", b"last"]
    assert b"offset 100" in dict(mock.records("dead-letters")[0].headers)["sptnet.reason"]


def test_a_batch_that_cannot_be_parsed_is_stepped_over(mock, cluster):
    for value, name in ((b"first", "name"), (b"odd", NotUtf8("x")), (b"last", "name")):
        mock.send([(b"key", value, [(name, b"")])])
    with reading(cluster(), {}) as reader:
        first, odd, _ = read_through(reader, b"last")
    assert first.value == b"first" and odd == CorruptRecord(reader.topic, first.partition, 1)


def test_a_static_member_starts(cluster):
    static = cluster(group_instance_id="worker-1")
    static.consumer().close()
    with closing(static.consumer(member=True, group_id="group")) as member:
        assert member.group_metadata().group_instance_id == "worker-1"


@pytest.mark.parametrize(
    "refusals",
    [
        [errors.KafkaStorageError, errors.NotEnoughReplicasError],
        [errors.UnknownError],
        [errors.OutOfOrderSequenceNumberError],
    ],
)
def test_writes_outlast_a_broker_that_refuses_for_a_while(mock, cluster, refusals):
    with publisher_for(cluster()) as publisher:
        mock.broker.refuse_writes(*refusals)
        publisher.publish([Record(f"{mock.prefix}.classes", b"", bytes([n])) for n in range(3)])
    assert [record.value[0] for record in mock.records("classes")] == [0, 1, 2]


def test_a_dead_letter_over_the_topics_limit_goes_without_its_bytes(mock, cluster):
    message = Message("id", Source("images", 3, 7, 0), b"bytes", [("sptnet.reason", b"old")])
    with publisher_for(cluster()) as publisher:
        mock.broker.refuse_writes(*[errors.MessageSizeTooLargeError] * 2)
        send_dead_letters(cluster(), publisher, [(message, "new")])
    (letter,) = mock.records("dead-letters")
    assert letter.value is None
    assert [value for _, value in letter.headers] == [b"new", b"images", b"3", b"7"]


def test_a_file_over_the_topics_limit_spares_the_next(mock, cluster, tmp_path):
    for name, size in (("a", 900), ("b", 10), ("c", 5)):
        (tmp_path / name).write_bytes(bytes(size))
    mock.broker.refuse_writes(errors.MessageSizeTooLargeError)
    with pytest.raises(UserError, match="1 of 3 files"):
        send_folder(tmp_path, cluster())
    assert sorted(record.key for record in mock.records("images")) == [b"b", b"c"]


def test_a_stop_during_an_outage_gives_up_after_its_grace(mock, cluster, monkeypatch):
    monkeypatch.setattr(publishing, "_GRACE_SECONDS", 0)
    stop, record = threading.Event(), Record(f"{mock.prefix}.classes", b"", b"")
    with publisher_for(cluster(), stop) as publisher:
        publisher.publish([record])
        mock.broker.go_down()
        stop.set()
        with pytest.raises(UserError, match="Stopped while Kafka"):
            publisher.publish([record])


def test_a_topic_that_the_broker_will_not_create_is_named(mock, cluster):
    mock.broker.withhold("other.images")
    with pytest.raises(UserError, match=r"other\.images is missing.*max\.message\.bytes"):
        cluster(prefix="other", max_block_ms=500).ensure_topics("results", "images")
    with closing(cluster().consumer()) as consumer:
        assert "other.results" in consumer.topics()


def test_a_loop_that_stalls_is_not_ready_and_one_that_is_stuck_is_not_healthy(monkeypatch):
    health, started = LoopHealth("worker"), time.monotonic()
    assert health.obstacle() == "worker: starting"
    health.started()
    assert health.obstacle() is None
    monkeypatch.setattr(time, "monotonic", lambda: started + 200)
    assert "stuck" in health.sickness() and "stuck" in health.obstacle()
    health.alive()
    assert health.sickness() is None and "stalled" in health.obstacle()
    health.progressed()
    assert health.obstacle() is None


def test_the_poll_thread_commits_what_is_done_and_nothing_that_was_only_fetched(mock, cluster):
    mock.send([(b"key", value) for value in (b"first", b"second", b"last")])
    with reading(cluster()) as reader, closing(PollThread(reader)) as poller:
        for _ in range(2):
            eventually(lambda: poller.request(1) or poller.collect())
        poller.request(1)
        poller.done(1)
    with reading(cluster()) as reader:
        assert [record.value for record in read_through(reader, b"last")] == [b"second", b"last"]


def test_a_rejoin_for_added_partitions_survives_the_end_of_a_poll(mock, cluster, monkeypatch):
    mock.send([(b"key", b"first")])
    with reading(cluster()) as reader:
        read_through(reader, b"first")
        # The mock cannot add partitions, so the client is made to forget that it knew them.
        reader._consumer._coordinator._assignment_snapshot = {}
        assign = PatientAssignor.assign
        # The next poll, of two seconds, ends between the assignment and the broker's confirmation.
        monkeypatch.setattr(PatientAssignor, "assign", lambda *a: time.sleep(1.2) or assign(*a))
        mock.send([(b"key", b"last")])
        read_through(reader, b"last")
