"""Messages that sptnet 0.1.0 left in the topics. `released_topics/record.py` recorded them."""

import json
from base64 import b64decode
from contextlib import closing
from pathlib import Path

from commands import eventually, json_lines, labels
from kafka import KafkaProducer
from kafka_stream import messages

from sptnet.formats.images import decode
from sptnet.pipeline.kafka.observations import unpack

RELEASED = Path(__file__).with_name("released_topics")
MESSAGES = json_lines((RELEASED / "messages.jsonl").read_text())


def values(topic):
    return [b64decode(message["value"]) for message in MESSAGES if message["topic"] == topic]


def test_observations_are_read_whole():
    results = [*map(json.loads, values("results"))]
    observations = {o.result["id"]: o for (o,) in map(unpack, values("observations"))}
    assert len(observations) == 13
    assert all(observation.result in results for observation in observations.values())
    assert observations.pop("words").embedding is None
    for observation in observations.values():
        assert observation.embedding.shape == (16,) and observation.headers == [("trace", b"\xff1")]
        assert decode(observation.thumbnail, 4).shape == (4, 4, 3)


def test_a_stream_carries_on_from_the_released_topics(mock, start, tmp_path):
    options = {"bootstrap_servers": mock.broker.address, **mock.broker.client_options}
    with closing(KafkaProducer(**options)) as producer:
        for message in MESSAGES:
            headers = [(name, b64decode(value)) for name, value in message["headers"].items()]
            record = b64decode(message["value"]), message["key"].encode(), headers
            producer.send(f"{mock.prefix}.{message['topic']}", *record).get(60)
    for name in ("results", "classes"):
        eventually(lambda name=name: len(mock.records(name)) == len(values(name)))
    before, state = mock.folded(), tmp_path / "state"

    arguments = ("stream", RELEASED / "model", "--state", state, "--take-over")
    stream = start(*arguments, environment=mock.environment)
    stream.says("Discovering")
    eventually(lambda: len(labels(state)) == 13)
    eventually(lambda: mock.agrees_with(state))
    assert mock.folded() == before and [*before.values()].count("new-3") == 10

    mock.send(messages([10], start=99))
    (result,) = eventually(lambda: [r for r in mock.values("results") if r["id"] == "image-99"])
    assert (result["class_id"], result["label"]) == (3, "new-3")
    assert "Skipped" not in stream.log
    # Users' programs read old and new messages alike.
    old_event, *new_events = mock.values("classes")
    assert new_events and all(event.items() >= _undated(old_event) for event in new_events)
    assert result.keys() >= json.loads(values("results")[0]).keys()


def _undated(event):
    return {key: value for key, value in event.items() if key != "catalog_version"}.items()
