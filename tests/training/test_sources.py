"""Training on boxes, cameras, scenes and links, and with few labels or none."""

import base64
import csv
import io
import json
import re
import shutil
from collections import Counter
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import json_lines
from commands import run as command
from https_server import HttpsServer
from PIL import Image
from s3_server import serve_s3
from tiny_backbone import draw_classes, draw_frames, tiny_machine, tiny_settings, write_weights
from train_commands import TINY, call, flags

from sptnet.discovery.inputs import text_codes
from sptnet.discovery.samples import Samples
from sptnet.discovery.settings import DiscoverySettings
from sptnet.export.exporter import export
from sptnet.formats.boxes import Box
from sptnet.formats.crops import read_frame
from sptnet.formats.datasets import Example, list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.groups import split_groups
from sptnet.formats.model_folder import INPUT, NETWORK, SAMPLES
from sptnet.formats.stored_examples import starting_examples
from sptnet.inference.session import open_network
from sptnet.training import loading
from sptnet.training.run import train, train_examples
from sptnet.training.run_folder import RunFolder
from sptnet.training.validation import cross_validate


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return tiny_settings(write_weights(tmp_path_factory.mktemp("vit") / "w.safetensors"), "frozen")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return draw_frames(tmp_path_factory.mktemp("boxed"), scenes=32)


@pytest.fixture(scope="module")
def boxed_run(table, settings):
    folder = table.parent
    return train(
        table, None, folder / "run", replace(settings, preset="full"), tiny_machine(folder)
    )


@pytest.fixture
def train_command(tmp_path):
    def train_with(*arguments):
        options = ("--out", tmp_path / "run", "--cache", tmp_path / "cache", "--device", "cpu")
        call("train", *arguments, *options, *flags(tmp_path, *TINY))
        return RunFolder.open(tmp_path / "run")

    return train_with


def served_pixels(example, examples, size=48):
    boxes = [other.box for other in examples if other.path == example.path]
    return read_frame(example.path, size, boxes).pixels(example.box)


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_every_stage_embeds_the_crops_that_serving_takes(boxed_run, table):
    examples = boxed_run.examples
    pixels = torch.from_numpy(np.stack([served_pixels(example, examples) for example in examples]))

    assert examples == list_examples(table) and len(examples) == 128
    for stage in boxed_run.stages:
        expected = boxed_run.load_encoder(stage)(pixels)
        np.testing.assert_allclose(boxed_run.embeddings(stage), expected, atol=5e-3)


def test_an_image_is_decoded_once_and_its_crops_are_cached(table, settings, tmp_path, monkeypatch):
    decodes = Counter()
    monkeypatch.setattr(
        loading, "read_frame", lambda path, *rest: decodes.update([path]) or read_frame(path, *rest)
    )
    examples, machine = list_examples(table)[:8], tiny_machine(tmp_path)

    train_examples(examples, tmp_path / "first", settings, None, machine, report=False)
    train_examples(examples, tmp_path / "again", settings, None, machine, report=False)
    assert list(decodes.values()) == [1] * 4

    # Without its small box, an image is decoded at another scale.
    train_examples(examples[::2], tmp_path / "large", settings, None, machine, report=False)
    assert list(decodes.values()) == [2] * 4
    for changed in (replace(examples[0], box=Box(0, 0, 99, 99)), replace(examples[0], scene="x")):
        with pytest.raises(UserError, match="on other images"):
            train_examples([changed, *examples[1:]], tmp_path / "first", settings, None, machine)


def test_whole_scenes_are_held_out(boxed_run):
    scenes = np.array([example.scene for example in boxed_run.examples])

    assert 16 <= boxed_run.held_out.sum() <= 64
    assert not set(scenes[boxed_run.held_out]) & set(scenes[~boxed_run.held_out])


def test_the_report_shows_crops_and_scores_new_scenes_and_cameras(boxed_run):
    page = (boxed_run.path / "report.html").read_text()

    assert "New scenes" in page and "New cameras" in page
    assert boxed_run.cross_validation["cameras"]["groups"] == 3
    scenes = boxed_run.cross_validation["scenes"]
    assert (scenes["groups"], scenes["images"]) == (32, 128) and scenes["micro"] > 90
    pictures = re.findall(r'data:image/jpeg;base64,([^"]+)', page)
    assert pictures
    for encoded in pictures:  # A frame is black between its subjects.
        picture = Image.open(io.BytesIO(base64.b64decode(encoded)))
        assert max(picture.getpixel((picture.width * 9 // 16, picture.height // 2))) > 12


def test_cross_validation_gives_no_credit_for_remembering_scenes():
    random = np.random.default_rng(0)
    looks = random.normal(size=(40, 64)).repeat(6, axis=0)
    embeddings = (looks + 0.05 * random.normal(size=looks.shape)).astype("f4")
    examples = [Example(Path(str(n)), "ab"[n // 120], scene=str(n // 6)) for n in range(240)]

    score = cross_validate(embeddings, examples, split_groups(examples), DiscoverySettings(), 0)

    assert score["images"] == 240 and score["groups"] == 40 and score["micro"] < 75


def test_a_model_keeps_the_box_camera_and_scene_of_its_samples(boxed_run, tmp_path):
    model = export(boxed_run.path, tmp_path / "model")

    samples = Samples.from_bytes(model.verified(SAMPLES).read_bytes())
    origins = [starting_examples(model)[key] for key in samples.keys.tolist()]
    assert origins == [replace(example, label=None) for example in boxed_run.examples]
    assert len(model.about["trade_off"]) > 1
    assert (samples.cameras == text_codes([e.camera for e in origins], 128, "cameras")).all()
    assert (samples.scenes == text_codes([e.scene for e in origins], 128, "scenes")).all()
    pixels = np.stack([served_pixels(example, origins, model.image_size) for example in origins])
    found = open_network(model.verified(NETWORK).read_bytes()).run(None, {INPUT: pixels})[0]
    np.testing.assert_allclose(found, samples.embeddings, atol=1e-2)


def test_split_train_and_evaluate_follow_the_boxes(table, tmp_path, train_command):
    split, model = tmp_path / "split", tmp_path / "model"
    call("split", table, "--out", split, "--seed", 1)
    labelled, truth = (list_examples(split / name) for name in ("labelled.csv", "truth.csv"))
    run = train_command(split / "labelled.csv", "--unlabelled", split / "unlabelled.csv")
    export(run.path, model, exact=True)

    of_run = json.loads(call("evaluate", run.path, split / "truth.csv", "--cache", tmp_path))
    of_model = json.loads(call("evaluate", model, split / "truth.csv"))

    assert not {e.scene for e in labelled} & {e.scene for e in truth}
    assert Counter((e.label, e.box, e.camera, e.scene) for e in labelled + truth) == Counter(
        (e.label, e.box, e.camera, e.scene) for e in list_examples(table)
    )
    assert len(list(split.glob("*/*.jpg"))) == 64
    assert run.examples == labelled + [replace(example, label=None) for example in truth]
    assert of_run["images"] == len(truth) and of_run["names_fixed"]["old"] > 80
    assert of_model["names_fixed"] == pytest.approx(of_run["names_fixed"], abs=4)


def test_coco_labels_beside_a_detectors_boxes(tmp_path, train_command):
    examples = list_examples(draw_frames(tmp_path / "data", scenes=8))[:16]
    coco = {
        "images": [{"id": n, "file_name": f"frames/{n:03}.jpg"} for n in range(8)],
        "categories": [{"id": n, "name": f"class-{n}"} for n in range(4)],
        "annotations": [
            {"image_id": n // 2, "category_id": int(e.label[-1]), "bbox": [x, y, r - x, b - y]}
            for n, e in enumerate(examples)
            for x, y, r, b in [e.box]
        ],
    }
    detections = [
        {"category": "1", "conf": confidence, "bbox": box}
        for confidence, box in (
            (0.9, [0.025, 0.1, 0.4, 0.8]),
            (0.3, [0.7, 0.25, 0.125, 0.25]),
            (0.9, [1.5, 1.5, 0.1, 0.1]),
        )
    ]
    detected = {
        "detection_categories": {"1": "animal"},
        "images": [{"file": f"frames/{n:03}.jpg", "detections": detections} for n in range(7, 10)],
    }
    for name, content in (("coco.json", coco), ("detected.json", detected)):
        (tmp_path / "data" / name).write_text(json.dumps(content))

    run = train_command(
        *(tmp_path / "data/coco.json", "--unlabelled", tmp_path / "data/detected.json"),
        *("--min-confidence", 0.5, "--camera-from", -1, "--preset", "frozen"),
    )

    assert [e.box for e in run.examples[:16]] == [e.box for e in examples]
    rows = read_rows(run.path / "labels.csv")
    assert [(Path(r["path"]).name, r["xmin"], r["status"] == "rejected") for r in rows] == [
        *(("008.jpg", "0.025", False), ("009.jpg", "0.025", False)),
        *(("008.jpg", "1.5", True), ("009.jpg", "1.5", True)),
    ]
    assert {row["camera"] for row in rows} == {"frames"}
    assert "outside the picture" in (run.path / "report.html").read_text()


def test_an_s3_prefix_is_copied_into_the_run(tmp_path, train_command, monkeypatch):
    draw_classes(tmp_path / "s3" / "photos" / "labelled", count=4)
    with serve_s3(tmp_path / "s3") as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        run = train_command("s3://photos/labelled", "--preset", "frozen")
        call("split", "s3://photos/labelled", "--out", tmp_path / "split")

    assert run.examples[0].link == "s3://photos/labelled/class-0/0-000.png"
    assert len(list_examples(tmp_path / "split" / "truth.csv")) == 12
    moved = run.path.rename(tmp_path / "moved")
    origins = starting_examples(export(moved, tmp_path / "model", exact=True)).values()
    assert len(origins) == 16 and all(e.path.is_relative_to(moved) for e in origins)


def test_links_need_permission_and_their_signatures_are_not_stored(
    tmp_path, train_command, monkeypatch
):
    paths = sorted(draw_classes(tmp_path / "images", range(2), count=3).rglob("*.png"))
    with closing(HttpsServer(tmp_path)) as web:
        for name, value in web.environment.items():
            monkeypatch.setenv(name, value)
        lines = ["url,label"]
        for path in paths:
            web.routes[f"/{path.name}"] = path.read_bytes()
            lines.append(f"{web.url}/{path.name}?X-Amz-Signature=hush,{path.parent.name}")
        (tmp_path / "links.csv").write_text("\n".join(lines))
        with pytest.raises(UserError, match="allowed"):
            train_command(tmp_path / "links.csv")
        run = train_command(tmp_path / "links.csv", "--allow-links", web.url, "--preset", "frozen")

    assert len(run.examples) == 6
    files = [path for path in run.path.rglob("*") if path.is_file()]
    assert not any(b"hush" in path.read_bytes() or "hush" in path.name for path in files)


@pytest.mark.parametrize("form", ["loose", "table", "option", "one class"])
def test_a_run_with_no_labels_or_one_class_exports_and_streams(form, tmp_path, train_command):
    images = draw_classes(tmp_path / "images", count=25)
    (loose := tmp_path / "loose").mkdir()
    names = [f"loose/{path.copy_into(loose).name}" for path in images.rglob("*.png")]
    (tmp_path / "table.csv").write_text("\n".join(["path", *names]))
    arguments = {
        "loose": [loose],
        "table": [tmp_path / "table.csv"],
        "option": ["--unlabelled", images],
        "one class": [draw_classes(tmp_path / "one", [0], 20, seed=1), "--unlabelled", loose],
    }

    run = train_command(*arguments[form])

    assert run.stages == ("frozen",)
    assert sum(info.known for info in run.fit("frozen").catalog.classes) == (form == "one class")
    if form in ("loose", "one class"):
        model = export(run.path, tmp_path / "model").path
        later = draw_classes(tmp_path / "later", count=5, seed=2)
        done = command("stream", model, "--state", tmp_path / "state", "--folder", later)
        answers = {result["id"]: result["label"] for result in json_lines(done.stdout)}
        pairs = Counter((name.split("/")[0], label) for name, label in answers.items() if label)
        assert len(pairs) == len({label for _, label in pairs}) == 4 and pairs.total() >= 16
        assert json.loads(call("evaluate", model, later))["names_fixed"]["all"] >= 80


def test_finding_nothing_is_an_error_that_leaves_the_folder_free(settings, tmp_path):
    images, machine = draw_classes(tmp_path / "images", count=1), tiny_machine(tmp_path)
    min(images.glob("*/*")).unlink()  # It takes four images to found a class.
    with pytest.raises(UserError, match="no class was found among the 3 images"):
        train(None, images, tmp_path / "run", settings, machine)
    with pytest.raises(UserError, match="Give the images"):
        train(None, None, tmp_path / "run", settings, machine)

    shutil.rmtree(images)
    every_stage = replace(settings, preset="full")
    run = train(None, draw_classes(images, count=25), tmp_path / "run", every_stage, machine)

    assert run.best_stage == "frozen" and len(read_rows(run.path / "labels.csv")) == 100
