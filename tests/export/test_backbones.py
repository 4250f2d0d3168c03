"""Whatever backbone `train` accepts, `export` takes."""

from functools import partial

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from tiny_backbone import draw_classes, tiny_machine

import sptnet
from sptnet.export.exporter import export
from sptnet.export.folding import fold
from sptnet.export.network import build_network
from sptnet.export.parity import check_parity
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import INPUT
from sptnet.inference.session import open_network
from sptnet.inference.synthetic import synthetic_images
from sptnet.training import backbone
from sptnet.training.encoder import Encoder
from sptnet.training.frozen_encoder import FrozenEncoder
from sptnet.training.run import train
from sptnet.training.settings import PromptSettings, TrainSettings
from sptnet.training.tracing import trace

SHRUNKEN = {"depth": 2, "embed_dim": 48, "num_heads": 3}


def test_every_plain_vit_in_timm_fits_the_hand_built_network():
    torch.manual_seed(0)
    others, exported = set(), {}
    for name in timm.list_models(module=["vision_transformer", "deit"]):
        size = 28 if "patch14" in name else 64
        vit = timm.create_model(name, img_size=size, num_classes=0, weight_init="skip", **SHRUNKEN)
        if not backbone.is_plain(vit):
            others.add(name)
            continue
        encoder = Encoder(vit, PromptSettings())
        if (structure := (repr(encoder), encoder.token_count)) not in exported:
            for parameter in encoder.parameters():
                torch.nn.init.normal_(parameter, std=0.2)
            pixels = np.stack(list(synthetic_images(2, size)))
            exported[structure] = check_parity(build_network(fold(encoder)), encoder, pixels)

    assert len(exported) > 10 and max(exported.values()) < 1e-4
    assert "vit_giant_patch14_dinov2" in others and "vit_large_patch14_dinov2" not in others


def test_a_convnet_trains_frozen_exports_and_serves(tmp_path):
    torch.manual_seed(0)
    weights = tmp_path / "resnet.safetensors"
    save_file(timm.create_model("test_resnet").state_dict(), weights)  # With its classifier.
    labelled = draw_classes(tmp_path / "labelled")
    settings = TrainSettings(backbone="test_resnet", weights=str(weights))

    run = train(labelled, None, tmp_path / "run", settings, tiny_machine(tmp_path))
    model = export(run.path, tmp_path / "model")

    assert (run.settings.preset, model.image_size) == ("frozen", 160)
    assert "Only a plain ViT has attention maps" in (run.path / "report.html").read_text()
    assert b"frozen_encoder.py" not in (model.path / "model.onnx").read_bytes()
    images = sorted(draw_classes(tmp_path / "fresh", count=3, seed=1).glob("*/*"))
    results = sptnet.Recognizer.load(model.path).predict(images)
    nearest = [result["candidates"][0]["label"] for result in results]
    assert nearest == [image.parent.name for image in images]


@pytest.mark.parametrize(
    "name", ["vit_small_plus_patch16_dinov3", "vit_base_patch16_siglip_224.webli"]
)
def test_other_transformers_give_timms_embedding_in_onnx(name):
    """The first has rotary positions and SwiGLU, and the second attention pooling."""
    torch.manual_seed(0)
    model = timm.create_model(name, img_size=32, num_classes=0, **SHRUNKEN | {"depth": 1}).eval()
    pixels, about = np.stack(list(synthetic_images(5, 32))), model.pretrained_cfg
    normalised = np.float32((pixels / 255 - about["mean"]) / about["std"]).transpose(0, 3, 1, 2)

    (found,) = open_network(trace(FrozenEncoder(model, 32))).run(None, {INPUT: pixels})

    assert not backbone.is_plain(model)
    np.testing.assert_allclose(found, model(torch.from_numpy(normalised)), atol=1e-4)


def test_a_model_without_pooling_is_averaged():
    create = partial(timm.create_model, num_classes=0, global_pool="")
    for model in (create("test_resnet"), create("test_vit", img_size=32)):
        assert FrozenEncoder(model, 32).output_width == model.num_features


def test_a_model_that_onnx_cannot_express_is_refused():
    model = timm.create_model("test_resnet", num_classes=0)
    model.forward = lambda images: torch.linalg.svdvals(images[:, 0])
    with pytest.raises(UserError, match="test_resnet cannot be exported"):
        trace(FrozenEncoder(model, 32))


@pytest.mark.parametrize(
    ("name", "size"),
    [("vit_small_patch14_dinov2", 224), ("vit_small_patch16_dinov3", 256), ("test_resnet", 160)],
)
def test_the_default_size_suits_the_backbone(name, size):
    assert backbone.default_size(name) == size


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"backbone": "vit_huge_patch14_224"}, "cannot be exported: its 631 million parameters"),
        ({"backbone": "resnet18", "preset": "fast"}, "cannot be tuned.*--preset frozen"),
    ],
)
def test_the_refusal_comes_before_the_weights_are_looked_for(tmp_path, given, reason):
    labelled = draw_classes(tmp_path / "labelled", count=1)
    settings = TrainSettings(weights="absent.safetensors", **given)
    with pytest.raises(UserError, match=reason):
        train(labelled, None, tmp_path / "run", settings, tiny_machine(tmp_path))
