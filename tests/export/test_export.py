from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from tiny_backbone import tiny_run

from sptnet.discovery.samples import Samples
from sptnet.export import exporter, sampling, variants
from sptnet.export.exporter import export
from sptnet.export.folding import fold
from sptnet.formats.errors import UserError
from sptnet.formats.images import decode
from sptnet.formats.model_folder import GPU_NETWORK, INPUT, NETWORK, SAMPLES
from sptnet.formats.stored_examples import starting_examples
from sptnet.inference.embedder import Embedder
from sptnet.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("full"), "full")


def test_a_run_with_prompts_gives_the_same_embeddings_in_onnx_runtime(run, tmp_path):
    stage = run.stages[-1]
    model = export(run.path, tmp_path / "model", stage, exact=True)
    encoder = run.load_encoder(stage)
    pixels = np.stack([decode(e.path, model.image_size) for e in run.examples])
    found = onnxruntime.InferenceSession(model.verified(NETWORK)).run(None, {INPUT: pixels})[0]
    with torch.no_grad():
        expected = encoder(torch.from_numpy(pixels))
        encoder.prompts.initialise(0, seed=0)
        unprompted = encoder(torch.from_numpy(pixels))

    assert model.about["prompts"] and found.shape[1] > encoder.vit.embed_dim
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert np.abs(found - unprompted.numpy()).max() > 2e-4


def test_a_network_that_differs_from_torch_is_not_written(run, tmp_path, monkeypatch):
    def fold_wrongly(encoder):
        weights = fold(encoder)
        return replace(weights, patch=weights.patch[:, :, ::-1])

    monkeypatch.setattr(exporter, "fold", fold_wrongly)
    with pytest.raises(UserError, match="differs from torch"):
        export(run.path, tmp_path / "model")
    assert not any(tmp_path.iterdir())


def test_weights_that_give_nan_are_not_written(run, tmp_path, monkeypatch):
    encoder = run.load_encoder(run.best_stage)
    encoder.vit.blocks[-1].mlp.fc2.bias[0] = torch.nan
    monkeypatch.setattr(RunFolder, "load_encoder", lambda *_: encoder)
    with pytest.raises(UserError, match="NaN"):
        export(run.path, tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_too_few_images_keep_fp32(run, tmp_path):
    assert export(run.path, tmp_path / "model").about["variant"] == "fp32, 48 px"


def test_exact_keeps_fp32_everywhere(large_run, tmp_path):
    model = export(large_run.path, tmp_path / "model", exact=True)
    assert (model.about["variant"], model.about["gpu_precision"]) == ("fp32, 48 px", "fp32")
    assert GPU_NETWORK not in model.checksums


def test_the_last_variant_that_passes_is_kept(fast_model):
    passed = [row["variant"] for row in fast_model.about["trade_off"] if row["passes"]]
    assert fast_model.about["variant"] == passed[-1] == f"INT8, {fast_model.image_size} px"


def test_a_variant_that_loses_accuracy_is_not_kept(large_run, tmp_path, monkeypatch):
    def blind(weights, ranges):
        return replace(weights, patch=weights.patch * 0)

    monkeypatch.setattr(variants, "quantise", blind)
    model = export(large_run.path, tmp_path / "model")
    assert model.about["variant"] == "fp32, 48 px"
    assert [row["passes"] for row in model.about["trade_off"]] == [True, False, False]


def test_starting_samples_are_what_serving_makes_of_their_images(fast_model):
    samples = Samples.from_bytes(fast_model.verified(SAMPLES).read_bytes())
    paths = {key: example.path for key, example in starting_examples(fast_model).items()}
    with Embedder(fast_model) as embedder:
        served = [image.embedding for image in embedder.embed(paths[key] for key in samples.keys)]
    np.testing.assert_array_equal(served, samples.embeddings)


def test_a_large_run_is_sampled_and_keeps_its_classes(large_run, tmp_path, monkeypatch):
    for_catalog = sampling.for_catalog
    monkeypatch.setattr(sampling, "for_catalog", lambda labels, _: for_catalog(labels, 300))
    model = export(large_run.path, tmp_path / "model")
    samples = Samples.from_bytes(model.verified(SAMPLES).read_bytes())
    folders = [starting_examples(model)[key].path.parent.name for key in samples.keys]
    assert len(samples) == 300
    assert folders == [f"class-{number}" for number in samples.class_ids]


def test_an_image_that_is_gone_is_named(large_run, tmp_path):
    path = large_run.examples[7].path
    path.rename(tmp_path / "away")
    try:
        with pytest.raises(UserError, match=f"{path.name} was trained on.*--exact"):
            export(large_run.path, tmp_path / "model")
        assert export(large_run.path, tmp_path / "model", exact=True).image_size == 48
    finally:
        (tmp_path / "away").rename(path)
