import numpy as np
import onnxruntime
import pytest
import torch
from tiny_backbone import tiny_run

from sptnet.export.exporter import export
from sptnet.formats.images import decode
from sptnet.formats.model_folder import INPUT, NETWORK


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tiny_run(tmp_path_factory.mktemp("full"), "full")


def test_a_run_with_prompts_gives_the_same_embeddings_in_onnx_runtime(run, tmp_path):
    stage = run.stages[-1]
    model = export(run.path, tmp_path / "model", stage, exact=True)
    encoder = run.load_encoder(stage)
    pixels = np.stack([decode(path, model.image_size) for path, _ in run.examples])
    found = onnxruntime.InferenceSession(model.verified(NETWORK)).run(None, {INPUT: pixels})[0]
    with torch.no_grad():
        expected = encoder(torch.from_numpy(pixels))
        unprompted = encoder.finish(encoder.tokens(encoder.normalise(torch.from_numpy(pixels))))

    assert model.about["prompts"]
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert np.abs(found - unprompted.numpy()).max() > 2e-4
