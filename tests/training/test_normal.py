"""A normal class: from `train --normal` to a stream's answers."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from commands import json_lines, run
from tiny_backbone import IMAGE_SIZE, draw_parts, tiny_machine, tiny_settings, write_weights
from train_commands import call, flags

from sptnet.export.exporter import export
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.training.run import train_examples
from sptnet.training.run_folder import RunFolder
from sptnet.training.subject.search import SubjectSearch

RATE = 0.1


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """Good parts and a few rusty ones are labelled. Ink is new."""
    folder = tmp_path_factory.mktemp("line")
    draw_parts(folder / "labelled", {"good": 200, "rust": 12})
    draw_parts(folder / "unlabelled", {"good": 30, "ink": 20}, seed=1)
    call(
        *("train", folder / "labelled", "--unlabelled", folder / "unlabelled"),
        *("--normal", "good", "--false-alarms", RATE, "--out", folder / "run"),
        *("--cache", folder / "cache", *flags(folder, "precision=float32")),
    )
    return RunFolder.open(folder / "run")


@pytest.fixture(scope="module")
def model(line):
    return export(line.path, line.path.parent / "model")


@pytest.fixture(scope="module")
def shift(model):
    """A state, where the spots of its stream lie, and its results with their final labels."""
    images, state = model.path.parent / "shift", model.path.parent / "state"
    spots = draw_parts(images, {"good": 300, "rust": 15, "ink": 15}, seed=2)
    results = json_lines(run("stream", model.path, "--state", state, "--folder", images).stdout)
    return state, spots, [*{result["id"]: result for result in results}.values()]


def test_a_stream_flags_the_set_share_of_good_parts_and_finds_each_spot(shift):
    _, spots, rows = shift
    good = [row for row in rows if row["id"].startswith("good")]
    assert np.mean([row["label"] != "good" for row in good]) == pytest.approx(RATE, abs=0.05)
    for row in rows:
        assert (row["label"] == "good") == (row["anomaly"] < 1 - RATE)
        if spot := spots.get(row["id"].split("/")[1]):
            left, top, right, bottom = np.array(row["subject"]) / IMAGE_SIZE
            assert left < spot[0] < right and top < spot[1] < bottom and right - left < 0.9
    named = {
        kind: {r["label"] for r in rows if r["id"].startswith(kind)} for kind in ("rust", "ink")
    }
    assert named["rust"] == {"rust"} and not named["ink"] & {"good", "rust"}


def test_retraining_keeps_the_normal_class_under_its_new_name(model, shift, tmp_path):
    call("classes", "rename", "good", "fine", "--state", shift[0])

    options = ("--out", tmp_path / "next", "--exact", "--cache-gigabytes", 0)
    call("retrain", model.path, "--state", shift[0], *options)

    about = ModelFolder.open(tmp_path / "next" / "model").about
    assert about["normal"] == {"class": "fine", "threshold": 1 - RATE}


def test_the_runs_labels_and_report_follow_the_anomaly(line):
    with (line.path / "labels.csv").open() as file:
        labels = {row["path"]: row["label"] for row in csv.DictReader(file)}

    for example, anomaly in zip(line.examples, line.anomalies("normal"), strict=True):
        if example.label is None:
            assert (labels[str(example.path)] == "good") == (anomaly < 1 - RATE)
    report = (line.path / "report.html").read_text()
    assert "10% of new normal images" in report and "Missed at 0.1" in report


def test_a_run_and_its_model_evaluate_alike(line, model, tmp_path):
    draw_parts(tmp_path / "truth", {"good": 100, "ink": 10}, seed=3)

    of_run, of_model = (
        json.loads(call("evaluate", path, tmp_path / "truth", "--cache-gigabytes", 0))["normal"]
        for path in (line.path, model.path)
    )

    assert of_run["auroc"] > 95 and of_run["missed"] == 0
    assert of_model == pytest.approx(of_run, abs=3)


def test_the_normal_class_may_be_the_only_one_and_a_stopped_run_resumes(
    line, tmp_path, monkeypatch
):
    good = [example for example in line.examples if example.label == "good"]

    def train():
        return train_examples(good, tmp_path / "run", line.settings, machine=tiny_machine(tmp_path))

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SubjectSearch, "findings", interrupt)
        train()
    resumed = train()

    expected = line.peak_scores("normal")[[example.label == "good" for example in line.examples]]
    np.testing.assert_allclose(resumed.peak_scores("normal"), expected, atol=1e-3)
    assert "miss rate is not known" in (resumed.path / "report.html").read_text()


def test_after_tuning_only_held_out_images_calibrate(line, tmp_path):
    tuned = tiny_settings(write_weights(tmp_path / "tiny.safetensors"), "fast")
    settings = replace(tuned, normal="good", judge=False)

    run = train_examples(line.examples, tmp_path / "run", settings, machine=tiny_machine(tmp_path))

    is_good = np.array([example.label == "good" for example in run.examples])
    assert run.normal["base"] == "last_block"
    assert run.normal["images"] == (run.held_out & is_good).sum() < 100


@pytest.mark.parametrize(
    ("count", "changes", "message"),
    [
        (None, {"normal": "Good"}, "no labelled class: 'Good'. The classes are good, rust"),
        (3, {}, "from 4 scenes or more, and there are 3"),
        (None, {"backbone": "test_resnet.r160_in1k"}, "--normal reads the patches of a plain ViT"),
        (None, {"subject": "on"}, "Leave out --subject"),
    ],
)
def test_mistakes_are_refused_before_a_run_begins(line, tmp_path, count, changes, message):
    with pytest.raises(UserError, match=message):
        train_examples(line.examples[:count], tmp_path / "run", replace(line.settings, **changes))
    assert not (tmp_path / "run").exists()
