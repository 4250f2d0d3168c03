import toy_world
from commands import eventually, labels, refusal, run
from kafka_stream import messages


def test_every_image_is_answered_and_the_results_fold_to_the_labels(model, kafka, start, tmp_path):
    truth = toy_world.write_pictures(tmp_path / "images", toy_world.arrivals(600))
    run("send", tmp_path / "images", environment=kafka.environment)
    state = tmp_path / "state"
    stream = start("stream", model.path, "--state", state, environment=kafka.environment)
    assert {result["id"] for result in kafka.answers(600)} == truth.keys()
    eventually(lambda: stream.metric("sptnet_classes", status="discovered") == 2)
    eventually(lambda: kafka.agrees_with(state))
    assert any(result["revision"] for result in kafka.values("results"))
    assert stream.metric("sptnet_images_total") == 600
    stream.stop()

    again = start("stream", model.path, "--state", state, environment=kafka.environment)
    kafka.send(messages([10] * 5, start=600))
    added = [result for result in kafka.answers(605) if result["id"] not in truth]
    assert sum(result["status"] == "discovered" for result in added) >= 4
    assert again.metric("sptnet_images_total") == 5
    eventually(lambda: len(labels(state)) == 605)


def test_odd_messages(model, kafka, start, tmp_path):
    state = tmp_path / "state"
    stream = start("stream", model.path, "--state", state, environment=kafka.environment)
    stream.says("Answering")
    good = toy_world.picture(0, 0)
    kafka.send(
        [
            (None, good),
            (b"twice", good),
            (b"twice", toy_world.picture(1, 0)),
            (b"null", None),
            (b"words", b"not a picture", [("trace", b"\xff1")]),
            (b"\xff", good),
            (b"k" * 5000, good),
        ]
    )
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        kafka.send([(codec.encode(), good + bytes(2000))], compression_type=codec)
    kafka.answers(11)
    eventually(lambda: kafka.agrees_with(state))

    rows = labels(state)
    assert len(rows) == 10 and rows["twice"]["label"] == "class-1"
    assert {rows[name]["label"] for name in ("gzip", "snappy", "lz4", "zstd", r"\xff")} == {
        "class-0"
    }
    assert sorted(row["status"] for name, row in rows.items() if ".images/" in name) == [
        "known",
        "rejected",
    ]
    eventually(lambda: len(kafka.records("dead-letters")) == 3)
    letter = next(record for record in kafka.records("dead-letters") if record.key == b"words")
    result = next(record for record in kafka.records("results") if record.key == b"words")
    source = next(value for value in kafka.values("results") if value["id"] == "words")["source"]
    assert result.headers == [("trace", b"\xff1")]
    assert letter.value == b"not a picture"
    assert dict(letter.headers) == {
        "trace": b"\xff1",
        "sptnet.reason": b"not an image in a supported format",
        **{
            f"sptnet.{name}": str(source[name]).encode()
            for name in ("topic", "partition", "offset")
        },
    }


def test_workers_share_one_catalog_and_outlive_the_discoverer(model, kafka, start, tmp_path):
    def play(role):
        options = ("--role", role, "--state", tmp_path / "state")
        return start("stream", model.path, *options, environment=kafka.environment)

    early, discoverer = play("worker"), play("discoverer")
    early.says("Answering")  # A topic that a broker creates for the sender has one partition.
    kafka.send(messages([10] * 40))
    eventually(lambda: discoverer.metric("sptnet_classes", status="discovered") == 1)
    kafka.answers(40)
    eventually(lambda: kafka.agrees_with(tmp_path / "state"))
    discoverer.kill()

    late, sent = play("worker"), 40
    late.says("Answering")
    while not late.metric("sptnet_images_total", status="discovered"):
        assert sent < 1000, "the late worker got no partition"
        kafka.send(messages([10] * 20, start=sent))
        sent += 20
        answers = kafka.answers(sent)
    assert len({result["class_id"] for result in answers if result["status"] == "discovered"}) == 1
    eventually(lambda: len({w.metric("sptnet_catalog_version") for w in (early, late)}) == 1)

    play("discoverer")
    eventually(lambda: kafka.agrees_with(tmp_path / "state"))


def test_strangers_are_refused_and_a_backup_can_take_over(model, kafka, start, tmp_path):
    environment, state, copy = kafka.environment, tmp_path / "state", tmp_path / "copy"
    first = start("stream", model.path, "--state", state, environment=environment)
    kafka.send(messages([0] * 5))
    kafka.answers(5)
    run("backup", "--state", state, "--out", copy)
    kafka.send(messages([10] * 30, start=5))
    eventually(lambda: kafka.values("classes"))

    other = toy_world.write_model(tmp_path / "other", seed=1).path
    assert "runs model" in refusal("stream", other, "--role", "worker", environment=environment)
    restore = ("stream", model.path, "--state", copy)
    assert "--take-over" in refusal(*restore, "--role", "discoverer", environment=environment)

    start(*restore, "--take-over", environment=environment)
    first.says("Another discoverer has taken over")
    kafka.send(messages([11] * 30, start=35))
    kafka.answers(65)
    eventually(lambda: len({event["class_id"] for event in kafka.values("classes")}) == 2)
    eventually(lambda: kafka.agrees_with(copy))
    final = [row["label"] for row in labels(copy).values()]
    assert sorted(final.count(event["name"]) > 25 for event in kafka.values("classes"))[0]
