import io
import resource
import sys
from collections import Counter

import numpy as np
import pytest
import toy_world
from commands import eventually, labels, run
from kafka_stream import messages
from PIL import Image


def test_images_that_crash_or_hang_the_decoder_cost_only_themselves(
    model, kafka, with_faults, start
):
    environment = with_faults | {"FAULTY_DECODER": "1"}
    worker = start("stream", model.path, "--role", "worker", environment=environment)
    worker.says("Answering")
    kafka.send([(b"crash", b"crash"), (b"hang", b"hang"), *messages([0] * 20)])
    reasons = Counter(result.get("reason") for result in kafka.answers(22))
    assert reasons == {None: 20, "crashes or hangs the decoder": 2}
    eventually(lambda: len(kafka.records("dead-letters")) == 2)
    worker.stop()


def test_a_20_mb_image_passes_and_a_larger_file_spares_the_rest(model, kafka, start, tmp_path):
    toy_world.write_pictures(tmp_path / "images", [0])
    noise, encoded = np.random.default_rng(0).bytes(2650**2 * 3), io.BytesIO()
    Image.frombytes("RGB", (2650, 2650), noise).save(encoded, "BMP")
    assert encoded.tell() > 20 * 2**20
    (tmp_path / "images/big.bmp").write_bytes(encoded.getvalue())
    (tmp_path / "images/a-giant.bmp").write_bytes(bytes(33 * 2**20))

    sent = run("send", tmp_path / "images", environment=kafka.environment, check=False)
    assert "a-giant.bmp was not sent" in sent.stderr and "1 of 3 files" in sent.stderr
    start("stream", model.path, "--role", "worker", environment=kafka.environment)
    answers = {result["id"]: result.get("reason") for result in kafka.answers(2)}
    assert answers == {"000000.png": None, "big.bmp": None}


def test_sigterm_in_mid_stream_drains_and_commits(model, kafka, start):
    arguments = ("stream", model.path, "--role", "worker")
    first = start(*arguments, environment=kafka.environment)
    first.says("Answering")
    kafka.send(messages([0] * 2000))
    eventually(lambda: first.metric("sptnet_images_total"))
    first.stop()
    start(*arguments, environment=kafka.environment)
    kafka.send(messages([0] * 50, start=2000))
    kafka.answers(2050)
    assert len(kafka.records("results")) == 2050


def test_an_outage_shows_in_readiness_and_is_outlasted(model, mock, start, tmp_path):
    stream = start("stream", model.path, "--state", tmp_path / "s", environment=mock.environment)
    eventually(lambda: stream.get("/readyz")[0] == 200)
    mock.broker.go_down()
    eventually(lambda: stream.get("/readyz")[1].count("cannot reach Kafka") == 2)
    assert (stream.get("/readyz")[0], stream.get("/healthz")[0]) == (503, 200)
    assert stream.metric("sptnet_broker_reachable") == 0
    mock.broker.come_up()
    mock.send(messages([0] * 5))
    mock.answers(5)
    eventually(lambda: stream.get("/readyz")[0] == 200)
    assert "nothing listens there" in stream.log


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_stops_the_discoverer_and_loses_nothing(model, kafka, start, tmp_path):
    state = tmp_path / "state"
    arguments = ("stream", model.path, "--state", state)
    first = start(*arguments, environment=kafka.environment)
    first.says("Discovering")
    resource.prlimit(first.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
    kafka.send(messages(toy_world.arrivals(300)))
    first.says(f"Error: Cannot write to {state}")
    assert first.process.wait(60) == 1 and "Traceback" not in first.log

    start(*arguments, environment=kafka.environment)
    kafka.answers(300)
    eventually(lambda: kafka.agrees_with(state))
    assert len(labels(state)) == 300


def test_slow_rediscovery_holds_up_no_answer_and_drops_no_novel_image(
    kafka, with_faults, start, tmp_path
):
    """Ten times what the memory holds arrives during one run of re-discovery."""
    model = toy_world.write_model(tmp_path / "model", memory_size=400)
    state, gate = tmp_path / "state", tmp_path / "gate"
    environment = with_faults | {"REDISCOVERY_WAITS_FOR": str(gate)}
    stream = start("stream", model.path, "--state", state, environment=environment)
    stream.says("Discovering")
    numbers = np.random.default_rng(0).choice([*toy_world.KNOWN, 10, 11, 12], 4000).tolist()
    kafka.send(messages(numbers))
    kafka.answers(4000)
    assert stream.metric("sptnet_memory_vectors") <= 400

    gate.touch()
    new = [f"image-{index}" for index, number in enumerate(numbers) if number >= 10]

    def nearly_all_discovered():
        rows = labels(state)
        return sum(rows[name]["status"] == "discovered" for name in new) > 0.9 * len(new)

    eventually(lambda: not stream.metric("sptnet_consumer_lag_messages"))
    eventually(lambda: kafka.agrees_with(state))
    eventually(nearly_all_discovered)
    assert stream.metric("sptnet_novel_evicted_images_total") == 0
