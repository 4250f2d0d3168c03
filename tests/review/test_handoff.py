import json
import shutil
from contextlib import closing
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import toy_frames
import toy_world
from commands import eventually, labels, refusal, run
from hypothesis import given, settings
from hypothesis import strategies as st
from review_stream import opened

from sptnet.formats.errors import UserError
from sptnet.pipeline.handoff import fiftyone, label_studio, parquet
from sptnet.pipeline.handoff.importing import check_files
from sptnet.pipeline.handoff.rows import LabelRows
from sptnet.pipeline.handoff.truth import pair
from sptnet.pipeline.review import corrections, undo
from sptnet.pipeline.state.labels import current_labels
from sptnet.pipeline.state.reader import read_state


def export(state, folder, form, *options, **selection):
    folder.mkdir()
    with read_state(state) as reader:
        form.write(LabelRows(reader, **selection), folder, *options)
    return folder


def edit_parquet(folder, new_labels, confirmed=()):
    table = pq.read_table(folder / "labels.parquet")
    rows = [
        row
        | {"label": new_labels.get(row["id"], row["label"]), "confirmed": row["id"] in confirmed}
        for row in table.to_pylist()
    ]
    pq.write_table(pa.Table.from_pylist(rows, table.schema), folder / "edited.parquet")
    return folder / "edited.parquet"


def by_person(state):
    rows = (row for row in current_labels(state) if row["labelled_by"] == "person")
    return {(row["id"], *(row["box"] or ())[:1]): row["label"] for row in rows}


def of_class(state, name):
    return [row["id"] for row in current_labels(state) if row["label"] == name]


@pytest.fixture(scope="module")
def framed(model, tmp_path_factory):
    """Frames of three boxes in pixels, a whole frame, and a file that is no image."""
    root = tmp_path_factory.mktemp("framed")
    (root / "frames").mkdir()
    boxes = {}
    for name, numbers in {"a #1.png": [0, 1, 2], "b.png": [3, 4, 20]}.items():
        picture, boxes[name] = toy_frames.frame(numbers)
        (root / "frames" / name).write_bytes(picture)
    (root / "frames/whole.png").write_bytes(toy_frames.frame([5])[0])
    (root / "frames/words.png").write_text("words")
    table = toy_frames.write_table(root / "boxes.csv", boxes)
    options = ("--folder", root / "frames", "--metadata", table)
    run("stream", model.path, "--state", root / "state", *options)
    return root


class TestBoxes:
    @pytest.fixture
    def state(self, framed, tmp_path):
        return shutil.copytree(framed / "state", tmp_path / "state")

    def test_fiftyone_takes_changed_and_confirmed_labels(self, framed, state, api, tmp_path):
        file = export(state, tmp_path / "set", fiftyone) / "samples.json"
        first, second, whole = samples = json.loads(file.read_text())["samples"]
        assert first["filepath"] == str(framed / "frames/a #1.png")
        boxes = first["boxes"]["detections"]
        assert boxes[1]["bounding_box"] == pytest.approx([17.5 / 48, 1.5 / 16, 13 / 48, 13 / 16])
        assert second["boxes"]["detections"][2]["label"] == "(no class)"
        assert not check_files(api, [file.parent], False).labels

        boxes[0]["label"], boxes[1]["label"], boxes[2]["tags"] = "owl", "(no class)", ["confirmed"]
        second["boxes"]["detections"] = [{"label": "drawn by hand"}]
        whole["label"] = {"label": "Class 3"}
        file.write_text(json.dumps({"samples": samples}), encoding="utf-8-sig")
        found = check_files(api, [file.parent], False)
        assert found.new_boxes == 1
        assert "3 changed, 1 confirmed; made “owl”" in found.apply(api)["summary"]
        assert by_person(state) == {
            ("a #1.png", 1.5): "owl",
            ("a #1.png", 17.5): None,
            ("a #1.png", 33.5): "class-2",
            ("whole.png",): "class-3",
        }
        file.write_text(file.read_text()[:-20])
        with pytest.raises(UserError, match="cut short"):
            check_files(api, [file], False)

    def test_label_studio_takes_what_was_submitted(self, framed, state, api, tmp_path, monkeypatch):
        api.post("/classes/0/rename", name='<b> & "$image"')
        monkeypatch.setattr(label_studio, "_FILE_BYTES", 1500)
        folder = export(state, tmp_path / "set", label_studio, framed)
        files = sorted(folder.glob("tasks-*.json"))
        first, second, whole = tasks = [t for file in files for t in json.loads(file.read_text())]
        assert len(files) == 2
        assert unquote(first["data"]["image"]) == "/data/local-files/?d=frames/a #1.png"
        choice = ElementTree.parse(folder / "config.xml").find("Choices/Choice")
        assert choice.get("alias") == '<b> & "$image"' and "$" not in choice.get("value")
        assert not check_files(api, files, False).labels

        for task in tasks:
            task["annotations"] = [{"result": task.pop("predictions")[0]["result"]}]
        first["annotations"][0]["was_cancelled"] = True
        second["annotations"][0]["result"][0]["value"]["rectanglelabels"] = ["class-1"]
        whole["annotations"].append({"result": [], "was_cancelled": True, "updated_at": "2030"})
        files[0].write_text(json.dumps(tasks))
        check_files(api, files[:1], False).apply(api)
        assert by_person(state) == {
            ("b.png", 1.5): "class-1",
            ("b.png", 17.5): "class-4",
            ("whole.png",): "class-5",
        }
        files[0].write_text(json.dumps([whole["data"]]))
        with pytest.raises(UserError, match="not JSON-MIN"):
            check_files(api, files[:1], False)

    def test_true_boxes_are_matched_by_overlap(self, state, tmp_path):
        (tmp_path / "truth.csv").write_text(
            "id,label,xmin,ymin,xmax,ymax\n"
            "a #1.png,Class 0,0,0,15,15\n"
            "a #1.png,class-4,0.35,0.1,0.65,0.9\n"
            "a #1.png,class-2,40,0,48,5\n"
            "b.png,class-3,,,,\nwords.png,class-0,,,,\ngone.png,class-0,,,,\n"
        )
        with read_state(state) as reader:
            pairs = pair(LabelRows(reader), tmp_path / "truth.csv")
        assert pairs.truth == ["class-0", "class-4", *3 * ["class-3"]]
        assert pairs.answers == ["class-0", "class-1", "class-3", "class-4", None]
        assert +pairs.counts == {"unmatched_boxes": 1, "rejected": 1, "not_in_state": 1}


def test_parquet_goes_out_and_comes_back_as_one_decision(streamed, state, tmp_path):
    before = labels(state)
    run("export-labels", "--state", state, "--out", tmp_path / "set")
    rows = pq.read_table(tmp_path / "set/labels.parquet").to_pylist()
    assert [(row["id"], row["label"] or "") for row in rows] == [
        (name, row["label"]) for name, row in before.items()
    ]
    assert all(row["path"] == str(streamed[0] / "images" / row["id"]) for row in rows)
    with read_state(state) as reader:
        held = reader.samples.load(toy_world.DIM)
    np.testing.assert_array_equal(
        [row["embedding"] for row in rows], held.embeddings[held.keys > 0]
    )

    a, b, c = of_class(state, "class-0")[:3]
    edited = edit_parquet(tmp_path / "set", {a: "class-1", b: None}, confirmed=[c])
    done = run("import-labels", edited, "--state", state)
    assert done.stdout.startswith("1: Imported 3 labels: 2 changed, 1 confirmed")
    assert by_person(state) == {(a,): "class-1", (b,): None, (c,): "class-0"}
    run("classes", "undo", "--state", state)
    after = {row["id"]: row["label"] or "" for row in current_labels(state)}
    assert after == {name: row["label"] for name, row in before.items()} and not by_person(state)


def test_an_old_export_undoes_nothing_that_was_decided_since(state, api, tmp_path):
    folder = export(state, tmp_path / "set", parquet)
    found = api.get("/classes", kind="awaiting")[0]
    a, b, c = of_class(state, found["name"])[:3]
    api.post(f"/classes/{found['id']}/rename", name="owl")
    keys = [api.get("/images", id=name)[0]["key"] for name in (b, c)]
    api.post("/images/move", keys=keys, class_id=2)

    edited = edit_parquet(folder, {b: "class-3"}, confirmed=[a])
    with pytest.raises(UserError, match=f"such as '{b}'.*--overwrite"):
        check_files(api, [edited], False)
    check_files(api, [edited], True).apply(api)
    assert by_person(state) == {(a,): "owl", (b,): "class-3", (c,): "class-2"}
    assert not check_files(api, [edited], False).labels


def test_a_running_stream_on_kafka_publishes_the_corrections(model, kafka, start, tmp_path):
    state = tmp_path / "state"
    stream = start("stream", model.path, "--state", state, environment=kafka.environment)
    eventually(lambda: stream.get("/readyz")[0] == 200)
    kafka.send([(name, toy_world.picture(0, 3)) for name in (b"a b.png", b"../b.png")])
    eventually(lambda: len([*current_labels(state)]) == 2)
    options = ("--state", state, "--out", tmp_path / "none", "--format", "fiftyone")
    assert "--images" in refusal("export-labels", *options) and not (tmp_path / "none").exists()

    folder = export(state, tmp_path / "set", parquet, images="https://example.org/photos/")
    paths = {row["id"]: row["path"] for row in pq.read_table(folder / "labels.parquet").to_pylist()}
    assert paths == {"a b.png": "https://example.org/photos/a%20b.png", "../b.png": None}
    run("import-labels", edit_parquet(folder, dict.fromkeys(paths, "owl")), "--url", stream.url)
    eventually(lambda: [*kafka.folded().values()] == ["owl", "owl"])


def test_another_streams_export_is_refused(framed, api, tmp_path):
    folder = export(framed / "state", tmp_path / "set", parquet, classes=["class-5"])
    assert pq.read_table(folder / "labels.parquet")["id"].to_pylist() == ["whole.png"]
    with pytest.raises(UserError, match="none of these images"):
        check_files(api, [edit_parquet(folder, {"whole.png": "owl"})], False)


def test_an_import_leaves_room_for_discovery(tmp_path):
    model = toy_world.write_model(tmp_path / "model", memory_size=500)
    with closing(opened(model, tmp_path / "state")) as stream:
        with pytest.raises(UserError, match="can spare 160"):
            stream.decide(corrections.correct, {"owl": range(1, 200)})
        assert not stream.by_person()


def test_images_whose_vectors_were_evicted_are_corrected_too(tmp_path):
    model = toy_world.write_model(tmp_path / "model", memory_size=500)
    with closing(opened(model, tmp_path / "state")) as stream:
        stream.arrive(toy_world.arrivals(600, new=()))
        held = stream.discoverer.snapshot().samples.keys
        a, b, c = [key for key in stream.keys(0) if key not in held][:3]
        before = stream.picture()

        decision = stream.decide(corrections.correct, {"class-1": [a], "owl": [b], None: [c]})
        assert "3 changed" in decision.summary and stream.by_person() == {a, b, c}
        stream.decide(undo.undo, None)
        assert stream.picture() == before
        stream.decide(undo.redo, None)
        stream.arrive(toy_world.arrivals(60, new=()))
        stream.rediscover()

        now = stream.labels()
        assert [now[str(key - 1)] for key in (a, b, c)] == ["class-1", "owl", None]
        assert stream.by_person() == {a, b, c} and stream.answer(0) == "class-0"
        with pytest.raises(UserError, match="no answered image with the key 5000"):
            stream.decide(corrections.correct, {"owl": [5000]})


def test_any_import_is_applied_and_undone_whole(stream):
    names = st.sampled_from([None, "owl", "fox", *(info.name for info in stream.classes())])
    before = stream.picture()

    @settings(max_examples=10)
    @given(st.dictionaries(st.integers(1, 240), names, max_size=30), names)
    def check(wanted, for_a_whole_class):
        wanted |= dict.fromkeys(stream.keys(10), for_a_whole_class)
        groups = {name: [key for key in wanted if wanted[key] == name] for name in wanted.values()}
        stream.decide(corrections.correct, groups)
        now = stream.labels()
        assert {key: now[str(key - 1)] for key in stream.by_person()} == wanted
        stream.decide(undo.undo, None)
        assert stream.picture() == before

    check()


def test_evaluate_scores_a_state(streamed, state, truth, api, tmp_path):
    said = {row["id"]: row["label"] for row in current_labels(state)}
    old = [name for name in truth if int(truth[name][6:]) in toy_world.KNOWN]
    right = sum(said[name] == truth[name] for name in old)
    api.post("/classes/0/rename", name="zero")
    table = tmp_path / "truth.csv"
    table.write_text("id;label\n" + "".join(f"{name};{truth[name]}\n" for name in truth))
    scores = json.loads(run("evaluate", state, table).stdout)
    assert scores["images"] == len(truth) and scores["new_classes"] == 6
    assert scores["names_fixed"]["old"] == round(100 * right / len(old), 1)
    assert scores["same_name"] == round(100 * right / len(truth), 1)
    assert scores["names_fixed"]["new"] > 85
    novelty = {row["id"]: row["novelty"] for row in current_labels(state)}
    new = [novelty.pop(name) for name in truth.keys() - old]
    beaten = np.sign(np.subtract.outer(new, [*novelty.values()])).mean()
    assert scores["novelty_auroc"] == pytest.approx(50 + 50 * beaten, abs=0.05)

    for path, known in ((streamed[0] / "images/000000.png", True), ("other.png", False)):
        table.write_text(f"path,label\n{path},owl\n")
        with read_state(state) as reader:
            if known:
                assert pair(LabelRows(reader), table).truth == ["owl"]
            else:
                with pytest.raises(UserError, match=r"ids are such as '000000\.png'"):
                    pair(LabelRows(reader), table)
