import json
from contextlib import closing

import pytest
import toy_world
from hypothesis import given, settings
from hypothesis import strategies as st

from sptnet.pipeline.kafka.observations import pack, unpack
from sptnet.pipeline.records import Message, Source
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.worker import Worker

GOOD = toy_world.picture(3, 500)


@pytest.fixture(scope="module")
def worker(model):
    with closing(Worker(model, StreamSettings())) as started:
        yield started


def mangle(cut, place, noise):
    return (GOOD[:place] + noise + GOOD[place + len(noise) :])[:cut]


places = st.integers(0, len(GOOD))
payloads = st.binary(max_size=40) | st.builds(mangle, places, places, st.binary(max_size=4))
headers = st.lists(st.tuples(st.text(max_size=5), st.binary(max_size=5)), max_size=2)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text(), payloads, headers), max_size=5))
def test_mangled_messages_get_answers_in_order_and_spare_the_next(worker, contents):
    messages = [
        Message(key, Source("images", 0, offset, 0), data, sent)
        for offset, (key, data, sent) in enumerate([*contents, ("good", GOOD, [])])
    ]
    worker.submit(messages)
    answered = [pair for _ in messages for pair in worker.take(25, None)]
    assert answered[-1][1][0].result["label"] == "class-3"
    sent = [observation for _, (observation,) in answered]
    ((_, value),) = pack(sent, [json.dumps(each.result).encode() for each in sent])
    for message, observation, received in zip(messages, sent, unpack(value), strict=True):
        assert (received.result["id"], received.source) == (message.id, message.source)
        assert (received.headers, received.thumbnail) == (message.headers, observation.thumbnail)
        assert (received.embedding is None) == bool(received.result.get("reason"))


def test_batches_grow_with_the_backlog_and_leave_the_network_work(worker):
    worker.submit([Message("good", Source.in_folder(n), GOOD, []) for n in range(70)])
    assert [len(worker.take(25, None)) for _ in range(9)] == [25, 22, 11, 6, 3, 1, 1, 1, 0]
