import csv
import io
import json
import sqlite3
from contextlib import closing

import toy_world
from commands import eventually, json_lines, labels, refusal, run
from review_stream import side_by_side


def test_teaching_and_editing_a_running_stream_on_kafka(model, kafka, start, tmp_path):
    state, lessons = tmp_path / "state", tmp_path / "lessons"
    environment = kafka.environment | {"SPTNET_TOKEN": "sesame"}
    stream = start("stream", model.path, "--state", state, environment=environment)
    eventually(lambda: stream.get("/readyz")[0] == 200)
    sent = 0

    def classes(*arguments):
        return run("classes", *arguments, "--state", state, "--token", "sesame").stdout

    def next_label(number):
        nonlocal sent
        version = stream.metric("sptnet_catalog_version", role="discoverer")
        eventually(lambda: stream.metric("sptnet_catalog_version", role="worker") >= version)
        sent += 1
        kafka.send([(f"{sent}".encode(), toy_world.picture(number, sent))])
        return next(r["label"] for r in kafka.answers(sent) if r["id"] == str(sent))

    toy_world.write_pictures(lessons / "=pear", [30] * 4)
    toy_world.write_pictures(lessons / "plum", [31] * 4)
    (lessons / "plum" / "notes.png").write_text("words")
    assert "Nothing was taught" in refusal(
        "classes", "add", lessons, "--url", stream.url, environment=environment
    )
    assert "SPTNET_TOKEN" in refusal("classes", "list", "--state", state)
    (lessons / "plum" / "notes.png").unlink()
    assert classes("add", lessons).splitlines() == [
        "1: Taught “=pear” with 4 images",
        "2: Taught “plum” with 4 images",
    ]
    assert (next_label(30), next_label(31)) == ("=pear", "plum")
    classes("merge", "plum", "=pear")
    assert next_label(31) == "=pear"
    classes("undo")
    assert next_label(31) == "plum"
    table = [*csv.DictReader(io.StringIO(classes("list")))]
    assert [row["name"] for row in table[-2:]] == ["'=pear", "plum"]
    eventually(lambda: sorted(kafka.folded().values()) == ["=pear", "plum", "plum", "plum"])
    run("backup", "--state", state, "--out", tmp_path / "copy")
    elsewhere = ("--state", tmp_path / "copy", "--url", stream.url, "--token", "sesame")
    assert "another stream" in refusal("classes", "undo", *elsewhere)
    assert stream.url in refusal("review", model.path, "--state", state)


def test_edits_of_a_stopped_stream_go_out_when_it_starts(model, streamed, state, truth):
    rare = [name for name in truth if truth[name] == "class-20"]
    assert "Made “rare”" in run("classes", "create", *rare, "--name=rare", "--state", state).stdout
    assert {labels(state)[name]["label"] for name in rare} == {"rare"}
    assert "no class 'rear'" in refusal("classes", "retire", "rear", "--state", state)
    assert "not a state folder" in refusal("review", model.path, "--state", state / "mistyped")

    done = run("stream", model.path, "--state", state, "--folder", streamed[0] / "images")
    assert {result["id"]: result["label"] for result in json_lines(done.stdout)} == dict.fromkeys(
        rare, "rare"
    )
    last_event = json.loads((state / "classes.jsonl").read_text().splitlines()[-1])
    assert (last_event["kind"], last_event["name"]) == ("created", "rare")


def test_adding_the_boxes_of_a_coco_file_and_moving_one(model, state, tmp_path):
    frame, boxes = side_by_side([30, 31])
    (tmp_path / "pair.png").write_bytes(frame)
    annotations = [
        {"id": n, "image_id": 1, "category_id": n, "bbox": [x, y, right - x, bottom - y]}
        for n, (x, y, right, bottom) in enumerate(boxes, 1)
    ]
    coco = {
        "images": [{"id": 1, "file_name": "pair.png"}],
        "annotations": annotations,
        "categories": [{"id": 1, "name": "pear"}, {"id": 2, "name": "red-plum"}],
    }
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    run("classes", "add", tmp_path / "coco.json", "--state", state)
    move = ("classes", "move", tmp_path / "pair.png", "--to", "Red Plum", "--state", state)
    assert "4,4,44,44; 52,4,92,44" in refusal(*move)
    assert "“pear” ended" in run(*move, "--box", "4,4,44,44").stdout
    listed = run("classes", "images", "red-plum", "--json", "--state", state).stdout
    assert sorted(row["box"] for row in json_lines(listed)) == boxes


def test_a_stream_that_stores_no_images_stores_no_examples(model, tmp_path):
    state, images = tmp_path / "state", tmp_path / "pear"
    toy_world.write_pictures(images, [30] * 2)
    run("stream", model.path, "--state", state, "--folder", images, "--stored-images", 0)
    assert "Taught “pear”" in run("classes", "add", images, "--state", state).stdout
    assert {row["label"] for row in labels(state).values()} == {"pear"}
    with closing(sqlite3.connect(state / "state.sqlite")) as db:
        assert db.execute("SELECT count(*) FROM images").fetchone() == (0,)
