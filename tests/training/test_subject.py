"""Finding the subject of whole frames, and the second look at it."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_backbone import draw_classes, tiny_machine, tiny_settings, write_weights

import sptnet
from sptnet.export.exporter import export
from sptnet.export.folding import fold
from sptnet.export.variants import VitVariant, quantised_weights
from sptnet.inference.session import relative_errors
from sptnet.training.run import train, train_examples
from sptnet.training.subject import stage
from sptnet.training.subject.probe import Probe
from sptnet.training.subject.regions import find_regions, patch_centres, zoom


@pytest.fixture(scope="module")
def looking_run(tmp_path_factory):
    """Takes a second look with a tuned last block, at frames of twice the backbone's side."""
    folder = tmp_path_factory.mktemp("looking")
    for path in draw_classes(folder / "labelled", count=13).glob("*/*.png"):
        Image.open(path).resize((96, 96)).save(path)
    settings = tiny_settings(write_weights(folder / "tiny.safetensors"), "fast")
    settings = replace(settings, subject="on", judge=False)
    return train(folder / "labelled", None, folder / "run", settings, tiny_machine(folder))


@pytest.mark.parametrize("seed", range(5))
def test_a_region_holds_the_strongest_subject_and_not_a_far_weaker_one(seed):
    random, places = np.random.default_rng(seed), patch_centres(16)
    centre, radius = random.uniform(0.1, 0.3, 2), random.uniform(0.06, 0.12)
    subject, other = (np.abs(places - c).max(axis=1) < radius for c in (centre, 1 - centre))
    scores = random.normal(0, 0.5, 256) + 7 * subject + 4 * other

    (region,) = find_regions(torch.tensor(scores[None]).float()).numpy()

    inside = ((places >= region[:2]) & (places <= region[2:])).all(axis=1)
    assert inside[subject].all() and not inside[other].any()


def test_a_map_with_no_subject_gives_the_whole_frame():
    regions = find_regions(torch.tensor([[0.0], [-3.0], [5.0]]).expand(3, 256))
    assert (regions[:, 2:] - regions[:, :2] > 0.95).all()


def test_zooming_in_on_whole_pixels_gives_those_pixels():
    pixels = torch.rand(1, 32, 32, 3, generator=torch.Generator().manual_seed(0))
    found = zoom(pixels, torch.tensor([[4, 12, 20, 28]]) / 32, 16)
    torch.testing.assert_close(found, pixels[:, 12:28, 4:20])


def test_the_probe_finds_more_subjects_than_the_attention_that_it_learnt_from():
    generator, images = torch.Generator().manual_seed(0), torch.arange(100)
    patches = torch.randn(100, 36, 16, generator=generator)
    subjects, elsewhere = torch.randint(36, (2, 100), generator=generator)
    patches[images, subjects, :4] += 3
    attended = torch.where(images % 2 == 0, subjects, elsewhere)

    probe = Probe(16)
    probe.fit(patches, (3.0 * torch.nn.functional.one_hot(attended, 36)).softmax(dim=1))

    assert (probe(patches).argmax(dim=1) == subjects).float().mean() > 0.95


def test_the_exported_model_looks_where_training_did(looking_run, tmp_path):
    model = export(looking_run.path, tmp_path / "model")
    results = sptnet.Recognizer.load(model.path).predict([e.path for e in looking_run.examples])

    assert (model.about["stage"], looking_run.base_of("subject")) == ("subject", "last_block")
    regions = np.array([result["subject"] for result in results]) / 96
    np.testing.assert_allclose(regions, looking_run.regions("subject"), atol=0.02)
    assert "takes a second look" in (looking_run.path / "report.html").read_text()


def test_int8_and_smaller_variants_take_a_second_look_with_one_copy_of_the_weights(looking_run):
    exact, crops = VitVariant(fold(looking_run.load_encoder("subject"))), looking_run.crops
    quantised = quantised_weights(exact, crops)

    found = VitVariant(exact.weights, quantised).embed(crops)
    smaller = VitVariant(exact.weights.with_grid(2), quantised.with_grid(2))

    assert np.median(relative_errors(found, looking_run.embeddings("subject"))) < 0.1
    assert smaller.image_size == 64 and smaller.embed(crops).shape == found.shape
    whole_frame = VitVariant(fold(looking_run.load_encoder("last_block")))
    assert len(exact.network) < 1.3 * len(whole_frame.network)


@pytest.mark.parametrize(
    ("largest", "least_gain", "reason"),
    [(0, -100, "fills most of the frame"), (1, 101, "gains less"), (1, -100, None)],
)
def test_the_trial_decides_and_the_report_says_why(
    looking_run, tmp_path, monkeypatch, largest, least_gain, reason
):
    monkeypatch.setattr(stage, "LARGE_SIDE", largest)
    monkeypatch.setattr(stage, "MIN_GAIN", least_gain)
    settings = replace(looking_run.settings, subject="auto", judge=True)

    run = train_examples(
        looking_run.examples, tmp_path / "run", settings, machine=tiny_machine(tmp_path)
    )

    about = json.loads((run.path / "run.json").read_text())["subject"]
    assert (run.best_stage == "subject") == (reason is None) == (about["base"] is not None)
    assert (reason or "changes the held-out recall") in (run.path / "report.html").read_text()
