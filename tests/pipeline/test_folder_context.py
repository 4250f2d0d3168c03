import csv
import io
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import toy_world
from commands import eventually, json_lines, run
from PIL import Image
from s3_server import serve_s3
from toy_frames import frame, write_table

from sptnet.discovery.inputs import text_codes
from sptnet.formats.datasets import list_examples
from sptnet.pipeline.rediscoverer import Rediscoverer
from sptnet.pipeline.retraining.switch import switch
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.edits import Edit
from sptnet.pipeline.state.labels import current_labels
from sptnet.pipeline.state.reader import read_state

FRAMES = 90


def by_box(rows):
    return {(row["id"], json.dumps(row.get("box"))): row for row in rows}


def assert_classes_found(pairs, classes):
    """Each true class has one label of its own. The oddest pictures may stay novel, as one-offs."""
    placed = [(true, label) for true, label in pairs if label]
    assert len({*placed}) == len({label for _, label in placed}) == classes
    assert len(placed) >= 0.98 * len(pairs)


def stream(model, state, folder, *options, **keywords):
    arguments = ("stream", model.path, "--state", state, "--folder", folder, *options)
    return json_lines(run(*arguments, **keywords).stdout)


@pytest.fixture(scope="module")
def site(model, tmp_path_factory):
    """Two cameras' bursts of three frames, with three boxes each, streamed once."""
    root, numbers, rows, truth = tmp_path_factory.mktemp("site"), toy_world.arrivals(270), {}, {}
    for index in range(FRAMES):
        name, shown = f"camera-{index // 45}/{index:03}.png", numbers[3 * index :][:3]
        data, rows[name] = frame(shown, index, f"2026:03:01 04:{index // 3:02}:{index % 3:02}")
        (root / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "in" / name).write_bytes(data)
        truth |= {(name, json.dumps(box)): n for box, n in zip(rows[name], shown, strict=True)}
    rows["camera-0/000.png"].append([900, 900, 990, 990])
    options = ("--metadata", write_table(root / "in/boxes.csv", rows), "--camera-from", 1)
    results = stream(model, root / "state", root / "in", *options, "--rediscover-images", 100)
    return root, options, results, truth


@pytest.fixture
def state(site, tmp_path):
    return (site[0] / "state").copy(tmp_path / "state")


def test_each_box_is_labelled_and_its_results_fold_to_the_labels(site):
    root, _, results, truth = site
    labels, first = by_box(current_labels(root / "state")), by_box(reversed(results))
    assert labels.keys() == {*truth, ("camera-0/000.png", "[900, 900, 990, 990]")}
    assert {key: row["label"] for key, row in by_box(results).items()} == {
        key: row["label"] for key, row in labels.items()
    }
    assert_classes_found([(number, labels[key]["label"]) for key, number in truth.items()], 8)
    revisions = [result for result in results if result["revision"]]
    assert {result["labelled_by"] for result in revisions} == {"model"}
    assert len({result["catalog_version"] for result in results}) > 2
    assert all(row["novelty"] == first[key]["novelty"] for key, row in labels.items())


def test_labels_have_the_camera_scene_time_and_box(site):
    rows = [*csv.DictReader(io.StringIO(run("labels", "--state", site[0] / "state").stdout))]
    assert len({row["scene"] for row in rows}) == FRAMES // 3
    wanted = ["camera-1", "camera-1@2026-03-01T04:29:00", "2026-03-01T04:29:02", "33.5", "model"]
    assert [rows[-1][name] for name in ("camera", "scene", "time", "xmin", "labelled_by")] == wanted


def test_a_file_is_answered_again_only_for_other_boxes(site, state, model, tmp_path):
    root, options, *_ = site
    assert stream(model, state, root / "in", *options) == []
    assert [result["id"] for result in stream(model, state, root / "in")] == ["boxes.csv"]
    table = write_table(tmp_path / "new.csv", {"camera-1/089.png": [[2, 2, 14, 14]]})
    answered = [
        r for r in stream(model, state, root / "in", "--metadata", table) if not r["revision"]
    ]
    assert [result["id"] for result in answered] == ["camera-1/089.png"]
    assert [row["id"] for row in current_labels(state)].count("camera-1/089.png") == 1


def test_crops_share_a_frame_that_goes_with_their_thumbnails(state, model):
    def frames():
        with closing(sqlite3.connect(state / "state.sqlite")) as db:
            return db.execute("SELECT count(*) FROM frames").fetchone()[0]

    with read_state(state) as reader:
        keys = sorted(reader.samples.keys_of("camera-0/001.png"))
        origin, around = reader.samples.origin(keys[2]), reader.samples.frame(keys[2])
        assert (origin.camera, origin.box) == ("camera-0", (33.5, 1.5, 46.5, 14.5))
        assert len(reader.samples.cameras()) == 3 * FRAMES
    assert Image.open(io.BytesIO(around.jpeg)).size == (48, 16)
    assert around.outline.xmin == pytest.approx(33.5 / 48) and frames() == FRAMES
    with closing(Discoverer(state, model, StreamSettings(stored_images=5))) as discoverer:
        discoverer.delete_thumbnails(keys[:1])
        assert frames() == FRAMES - 1
        with closing(Rediscoverer(discoverer)) as rediscoverer:
            rediscoverer.run()
    assert 1 <= frames() <= 5


def test_dataset_and_switch_keep_the_context(site, state, model, tmp_path):
    before = [*current_labels(state)]
    found = next(row for row in before if row["status"] == "discovered")
    run("classes", "rename", found["label"], "marten", "--state", state)
    run("dataset", "--state", state, "--out", tmp_path / "out")
    examples = list_examples(tmp_path / "out/labels.csv")
    assert {each.label for each in examples} == {"marten"}
    assert all(each.camera and each.scene and each.box is None for each in examples)
    named = [*current_labels(state)]
    switch(state, model, toy_world.write_model(tmp_path / "next", seed=1), "cpu")
    assert [*current_labels(state)] == named


def test_a_label_says_whether_a_person_chose_it(state, model):
    def apply(class_id, by_person):
        def build(snapshot):
            class_ids = np.where(snapshot.samples.keys == 1, class_id, snapshot.samples.class_ids)
            catalog = replace(snapshot.catalog, version=snapshot.catalog.version + 1)
            return Edit(snapshot, catalog, class_ids, [], by_person=by_person)

        published = []
        discoverer.edit(build)
        discoverer.publish(lambda _, batch: published.extend(json.loads(a.value) for a in batch))
        first, *others = current_labels(state)
        assert first["novelty"] == arrived["novelty"]
        assert "person" not in {row["labelled_by"] for row in others}
        return first["labelled_by"], [result["labelled_by"] for result in published]

    arrived = next(current_labels(state))
    own, other = arrived["class_id"], (arrived["class_id"] + 1) % 6
    with closing(Discoverer(state, model, StreamSettings())) as discoverer:
        assert apply(own, {1: True}) == ("person", ["person"])
        assert apply(own, {}) == ("person", [])
        assert apply(own, {1: False}) == ("model", ["model"])
        assert apply(other, {1: True}) == ("person", ["person"])
        assert apply(own, {}) == ("model", ["model"])


def test_cameras_scenes_and_weights_are_stored_for_discovery(state, model):
    with closing(Discoverer(state, model, StreamSettings())) as discoverer:
        held = discoverer.snapshot().samples
    streamed, rows = held.take(held.keys > 0), [*current_labels(state)]
    for name, codes in (("camera", streamed.cameras), ("scene", streamed.scenes)):
        texts = [row[name] for row in rows if row["status"] != "rejected"]
        assert codes.tolist() == text_codes(texts, len(texts), name).tolist()


def test_repeats_lose_their_weight_in_the_state_and_in_memory(model, tmp_path):
    toy_world.write_pictures(tmp_path / "in", [*toy_world.KNOWN] * 5)
    for copy in range(10):
        (tmp_path / f"in/copy-{copy}.png").write_bytes(toy_world.picture(10, 0))
    stream(model, tmp_path / "state", tmp_path / "in")
    with closing(Discoverer(tmp_path / "state", model, StreamSettings())) as discoverer:
        snapshot = discoverer.snapshot()
        assert np.count_nonzero(snapshot.samples.weights[-10:]) == 1
        catalog = replace(snapshot.catalog, version=snapshot.catalog.version + 1)
        weights = np.full(len(snapshot.samples), 2.0)
        discoverer.apply(Edit(snapshot, catalog, snapshot.samples.class_ids, []), weights)
        assert (discoverer.snapshot().samples.weights == 2).all()


def test_a_site_without_labels_finds_its_classes(tmp_path):
    model = toy_world.write_model(tmp_path / "model", known=[0, 1], labelled=False)
    truth = toy_world.write_pictures(tmp_path / "in", [0, 1, 10, 11] * 30)
    stream(model, tmp_path / "state", tmp_path / "in", "--rediscover-images", 50)
    rows = [*current_labels(tmp_path / "state")]
    assert {row["status"] for row in rows} - {"novel"} == {"discovered"}
    assert_classes_found([(truth[row["id"]], row["label"]) for row in rows], 4)


def test_an_s3_prefix_is_read_once_and_watched(model, start, tmp_path):
    folder, state = tmp_path / "s3/bucket/in", tmp_path / "state"
    truth = toy_world.write_pictures(folder / "north", [0, 1, 2])
    with serve_s3(tmp_path / "s3") as environment:
        results = stream(
            model, state, "s3://bucket/in", "--camera-from", 1, environment=environment
        )
        assert [(r["id"], r["label"], r["camera"]) for r in results] == [
            (f"north/{name}", label, "north") for name, label in truth.items()
        ]
        arguments = ("--state", state, "--folder", "s3://bucket/in/", "--watch", "--port", 0)
        watching = start("stream", model.path, *arguments, environment=environment)
        (folder / "north/000000.png").touch()
        toy_world.write_pictures(tmp_path / "south", [3])
        (tmp_path / "south").move_into(folder)
        eventually(lambda: watching.results)
        watching.stop()
    assert [(r["id"], r["label"]) for r in watching.results] == [("south/000000.png", "class-3")]
