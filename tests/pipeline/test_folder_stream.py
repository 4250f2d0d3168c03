import os
import shutil

import pytest
import toy_world
from commands import eventually, json_lines, labels, refusal, run

from sptnet.discovery.scores import score

KNOWN = [toy_world.name(number) for number in toy_world.KNOWN]


@pytest.fixture(scope="module")
def finished(model, tmp_path_factory):
    """The folder, the truth, the state and the output of one uninterrupted run."""
    root = tmp_path_factory.mktemp("finished")
    truth = toy_world.write_pictures(root / "images", toy_world.arrivals(900))
    done = run("stream", model.path, "--state", root / "state", "--folder", root / "images")
    return root / "images", truth, root / "state", json_lines(done.stdout)


def test_new_classes_are_found_and_earlier_answers_revised(finished):
    _, truth, state, results = finished
    final = labels(state)
    scores = score([*truth.values()], [final[name]["label"] or None for name in truth], KNOWN)
    assert scores.all > 95 and scores.discovered_classes == 2

    on_arrival = [result for result in results if result["revision"] == 0]
    assert [result["id"] for result in on_arrival] == [*truth]
    of_new_classes = [result for result in on_arrival if truth[result["id"]] not in KNOWN]
    assert of_new_classes[0]["status"] == "novel"
    assert sum(result["status"] == "discovered" for result in of_new_classes[-40:]) >= 34

    folded = {r["id"]: r["label"] or "" for r in sorted(results, key=lambda r: r["revision"])}
    assert folded == {name: row["label"] for name, row in final.items()}
    assert [e["kind"] for e in json_lines((state / "classes.jsonl").read_text())] == ["created"] * 2


def test_predict_knows_discovered_classes_only_with_the_state(model, finished, tmp_path):
    (tmp_path / "new.png").write_bytes(toy_world.picture(10, 0))
    (alone,) = json_lines(run("predict", model.path, tmp_path / "new.png").stdout)
    (taught,) = json_lines(run("predict", model.path, tmp_path, "--state", finished[2]).stdout)
    assert (alone["status"], alone["label"], alone["class_id"]) == ("novel", None, None)
    assert taught["status"] == "discovered"


def test_a_killed_run_carries_on_to_the_same_labels(model, finished, start, tmp_path):
    images, _, uninterrupted, _ = finished
    command = ("stream", model.path, "--state", tmp_path / "state", "--folder", images)
    first = start(*command)
    eventually(lambda: len(first.results) > 300)
    first.kill()
    run(*command)
    assert labels(tmp_path / "state") == labels(uninterrupted)
    assert run(*command).stdout == ""


def test_a_backup_carries_on_like_its_original(model, finished, tmp_path):
    images, _, state, _ = finished
    run("backup", "--state", state, "--out", tmp_path / "copy")
    assert labels(tmp_path / "copy") == labels(state)
    shutil.copytree(images, tmp_path / "images")
    toy_world.write_pictures(tmp_path / "images", [10], start=900)
    done = run("stream", model.path, "--state", tmp_path / "copy", "--folder", tmp_path / "images")
    added = [result for result in json_lines(done.stdout) if result["revision"] == 0]
    assert [(result["id"], result["status"]) for result in added] == [("000900.png", "discovered")]
    assert "already exists" in refusal("backup", "--state", state, "--out", tmp_path / "copy")


def test_bad_files_are_rejected_and_the_stream_goes_on(model, tmp_path):
    good = toy_world.picture(0, 0)
    files = {"a.png": b"", "b.png": good[:60], "c.png": b"words", "=d.JPG": good, ".DS_Store": b"x"}
    (tmp_path / "images").mkdir()
    for name, data in files.items():
        (tmp_path / "images" / name).write_bytes(data)
    run("stream", model.path, "--state", tmp_path / "state", "--folder", tmp_path / "images")
    rows = labels(tmp_path / "state")
    assert {name: (row["status"], row["reason"].split(":")[0]) for name, row in rows.items()} == {
        "'=d.JPG": ("known", ""),
        "a.png": ("rejected", "empty"),
        "b.png": ("rejected", "damaged image"),
        "c.png": ("rejected", "not an image in a supported format"),
    }


def test_a_watched_folder(model, start, tmp_path):
    images, state = tmp_path / "images", tmp_path / "state"
    images.mkdir()
    options = ("--state", state, "--folder", images, "--watch", "--port", 0)
    stream = start("stream", model.path, *options, "--rediscover-seconds", 0.5)
    eventually(lambda: stream.get("/readyz")[0] == 200)
    assert "Another sptnet process" in refusal("stream", model.path, *options)

    def label_of(name):
        return next((r["label"] for r in reversed(stream.results) if r["id"] == name), None)

    (tmp_path / "old.png").write_bytes(toy_world.picture(1, 0))
    os.utime(tmp_path / "old.png", (0, 0))
    (tmp_path / "old.png").rename(images / "old.png")
    whole = toy_world.picture(2, 0)
    (images / "slow.png").write_bytes(whole[:50])
    eventually(lambda: label_of("old.png") == "class-1")
    with (images / "slow.png").open("ab") as file:
        file.write(whole[50:])
    (images / "old.png").write_bytes(toy_world.picture(3, 0))
    os.utime(images / "old.png", (0, 0))
    eventually(lambda: (label_of("old.png"), label_of("slow.png")) == ("class-3", "class-2"))

    toy_world.write_pictures(images, [10] * 20)
    eventually(lambda: stream.metric("sptnet_classes", status="discovered") == 1)
    eventually(lambda: stream.metric("sptnet_novel_class_images_total") >= 20)
    eventually(lambda: label_of("000019.png"))
    assert stream.metric("sptnet_provider_info", provider="CPUExecutionProvider") == 1
    stream.stop()
    final = labels(state)
    assert len(final) == 22 and final["old.png"]["label"] == "class-3"
    assert final["slow.png"]["label"] == "class-2"


def test_mistakes_are_named_and_change_nothing(model, finished, tmp_path):
    images, _, state, _ = finished
    other = toy_world.write_model(tmp_path / "other", seed=1).path
    before = labels(state)
    assert "belongs to model" in refusal("stream", other, "--state", state, "--folder", images)
    assert "belongs to model" in refusal("predict", other, images, "--state", state)
    assert "other files" in refusal("stream", model.path, "--state", other, "--folder", images)
    assert "not a model folder" in refusal("stream", state, "--state", state, "--folder", images)
    assert "either" in refusal("stream", model.path, "--state", state)
    assert "did not get CUDA" in refusal("predict", model.path, images, "--device", "cuda")
    assert "not a state folder" in refusal("labels", "--state", images)
    assert labels(state) == before
