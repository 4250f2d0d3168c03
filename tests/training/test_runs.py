"""Whole runs, from Python."""

import csv
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from filelock import FileLock
from tiny_backbone import draw_classes, tiny_machine

from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.images import decode
from sptnet.training.run import train, train_examples
from sptnet.training.run_folder import history_file, read_tensors
from sptnet.training.settings import AllBlocksSettings
from sptnet.training.training_set import TrainingSet
from sptnet.training.validation import Holdout


@pytest.fixture
def again(full_run, tmp_path):
    """Train on the images of `full_run`, or on others, with some of its settings changed."""

    def train_again(examples=full_run.examples, out=tmp_path / "run", priors=None, **changes):
        settings = replace(full_run.settings, **changes)
        return train_examples(examples, out, settings, priors, tiny_machine(tmp_path), report=False)

    return train_again


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def between(self, start, end):
        return self.text.split(start)[-1].split(end)[0]


def assert_embeddings_are_the_encoders(run):
    pixels = torch.from_numpy(np.stack([decode(e.path, 48) for e in run.examples]))
    for stage in run.stages:
        expected = run.load_encoder(stage)(pixels)
        np.testing.assert_allclose(run.embeddings(stage), expected, atol=5e-3)


def test_each_stage_keeps_the_embeddings_that_its_weights_give(full_run):
    assert full_run.stages == ("frozen", "all_blocks", "last_block", "prompts")
    assert_embeddings_are_the_encoders(full_run)
    prompted = [bool(full_run.load_encoder(s).prompt_image().any()) for s in full_run.stages]
    assert prompted == [False, False, False, True]


def test_images_that_the_scratch_space_cannot_hold_are_still_embedded(again):
    assert_embeddings_are_the_encoders(again(scratch_gigabytes=40 * 3 * 48 * 48e-9))


def test_only_the_final_pass_sees_every_class_and_no_pass_sees_the_held_out_images(
    again, monkeypatch
):
    passes, build = [], TrainingSet.build

    def spy(embeddings, labels, start, indices, settings):
        passes.append((np.array(labels), indices))
        return build(embeddings, labels, start, indices, settings)

    monkeypatch.setattr(TrainingSet, "build", spy)
    recalls = iter([50, 55, 60, 55])
    monkeypatch.setattr(Holdout, "score", lambda *_: {"all": next(recalls)})

    run = again()

    assert run.best_stage == "last_block" and run.held_out.sum() == 12
    assert [len(set(labels) - {None}) for labels, _ in passes] == [3, 3, 3, 3, 4, 4]
    assert not any(run.held_out[indices].any() for _, indices in passes)
    assert not any(labels[run.held_out].any() for labels, _ in passes[:4])


@pytest.mark.parametrize(("recall", "kept"), [(49, False), (51, True)])
def test_later_stages_build_on_all_blocks_only_if_it_did_no_harm(again, monkeypatch, recall, kept):
    recalls = iter([50, recall, 60])
    monkeypatch.setattr(Holdout, "score", lambda *_: {"all": next(recalls)})

    run = again(preset="deep")

    first = [run.load_encoder(stage).vit.blocks[0].mlp.fc1.weight for stage in run.stages]
    assert run.best_stage == "last_block" and not torch.equal(first[0], first[1])
    assert torch.equal(first[2], first[1 if kept else 0])
    assert_embeddings_are_the_encoders(run)


def test_tuning_all_blocks_lowers_its_loss(again):
    run = again(preset="deep", judge=False, all_blocks=AllBlocksSettings(steps=30, rate=3e-4))

    curves = read_tensors(history_file(run.path, "all_blocks"))["curves"]
    assert curves[:, 0].tolist() == list(range(1, 31))
    assert curves[-5:, 1:].sum() < 0.8 * curves[:5, 1:].sum()


def test_a_tie_goes_to_the_earlier_stage(full_run):
    assert full_run.scores["frozen"]["all"] == 100 and full_run.best_stage == "frozen"


def test_a_stage_that_does_harm_is_not_the_best(again, full_run):
    blinding = replace(full_run.settings.prompts, start_noise=1e6)

    run = again(prompts=blinding)

    assert run.scores["prompts"]["all"] < run.scores["frozen"]["all"]
    assert run.best_stage != "prompts"


def test_given_priors_start_the_catalog(again):
    run = again(preset="frozen", priors={"class-0": 90, "class-1": 10, "absent": 5})

    priors = run.fit("frozen").catalog.priors

    assert priors[0] / priors[1] == pytest.approx(9) and priors.sum() == pytest.approx(1)


def test_a_finished_run_is_never_overwritten(again, full_run, tmp_path):
    out = shutil.copytree(full_run.path, tmp_path / "run")
    before = {path: path.read_bytes() for path in out.glob("[!.]*")}

    assert again().best_stage == full_run.best_stage
    with pytest.raises(UserError, match="holds a run with seed = 0"):
        again(seed=1)
    with pytest.raises(UserError, match="holds a run on other images"):
        again(full_run.examples[1:])
    with pytest.raises(UserError, match="already exists"):
        again(out=full_run.path.parent)
    with FileLock(out / ".lock"), pytest.raises(UserError, match="Another process"):
        again()
    assert before == {path: path.read_bytes() for path in out.glob("[!.]*")}


def test_a_run_that_failed_at_once_does_not_block_the_corrected_one(again, tmp_path):
    (tmp_path / "notes.png").write_text("not a picture")
    with pytest.raises(UserError, match="None of the labelled images can be read"):
        again([Example(tmp_path / "notes.png", "a")])

    assert again(preset="frozen").stages == ("frozen",)


@pytest.mark.parametrize("labels", [["a"], ["a", "b"], ["a", "a", None]])
def test_a_few_images_are_enough_for_every_stage(full_run, tmp_path, labels):
    examples = [Example(e.path, y) for e, y in zip(full_run.examples, labels, strict=False)]

    run = train_examples(
        examples, tmp_path / "run", full_run.settings, None, tiny_machine(tmp_path)
    )

    assert run.best_stage == "frozen" and np.isfinite(run.embeddings("prompts")).all()


def test_the_report_and_the_labels_tell_what_is_wrong_with_the_data(full_run, tmp_path, caplog):
    labelled = draw_classes(tmp_path / "labelled")
    unlabelled = draw_classes(tmp_path / "unlabelled", range(6), seed=1)
    (labelled / "class-0" / "0-000.png").rename(labelled / "class-1" / "misfiled.png")
    shutil.copy(labelled / "class-2" / "2-003.png", labelled / "class-2" / "twin.png")
    (labelled / "class-3").rename(labelled / "=<script>alert(1)")
    (unlabelled / "cut.png").write_bytes((labelled / "class-2" / "twin.png").read_bytes()[:200])
    settings = replace(full_run.settings, preset="fast", judge=False)

    run = train(labelled, unlabelled, tmp_path / "run", settings, tiny_machine(tmp_path))

    page = Page(run.path / "report.html")
    assert "script" not in page.tags and "=<script>alert(1)" in page.text
    assert all(link.startswith(("data:image/", "#")) for link in page.links)
    assert "class-1, or class-0?" in page.between("Likely label mistakes", "Near-duplicates")
    assert "cut.png: damaged image" in page.text and "cut.png" in caplog.text
    assert "Near-duplicates" in page.text and "twin.png" in page.text
    with (run.path / "labels.csv").open() as table:
        rows = {row["path"].rpartition("/")[2]: row for row in csv.DictReader(table)}
    assert len(rows) == 73 and rows["cut.png"]["status"] == "rejected"
    assert (rows["2-000.png"]["label"], rows["2-000.png"]["status"]) == ("class-2", "known")
    assert rows["3-000.png"]["label"] == "'=<script>alert(1)"
    assert rows["4-000.png"]["status"] == rows["5-000.png"]["status"] == "discovered"
    assert rows["4-000.png"]["label"] in page.between("Discovered classes", "Settings")
