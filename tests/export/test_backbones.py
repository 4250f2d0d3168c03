"""Whatever backbone `train` accepts, `export` takes."""

import numpy as np
import pytest
import timm
import torch

from sptnet.export.folding import fold
from sptnet.export.network import build_network
from sptnet.export.parity import check_parity
from sptnet.formats.errors import UserError
from sptnet.inference.synthetic import synthetic_images
from sptnet.training import backbone
from sptnet.training.settings import TrainSettings


def test_every_timm_vit_is_refused_by_train_or_exported(monkeypatch):
    create = timm.create_model
    shrunken = {"depth": 2, "embed_dim": 48, "num_heads": 3}
    monkeypatch.setattr(
        timm, "create_model", lambda name, **given: create(name, **given | shrunken)
    )
    monkeypatch.setattr(backbone, "load_vit", lambda name, size, _: backbone.build_vit(name, size))
    torch.manual_seed(0)
    refused, exported = set(), {}
    for name in timm.list_models(module=["vision_transformer", "deit"]):
        size = 28 if "patch14" in name else 64
        try:
            encoder = backbone.load_encoder(TrainSettings(backbone=name, image_size=size))
        except UserError:
            refused.add(name)
            continue
        if (structure := (repr(encoder), encoder.token_count)) not in exported:
            for parameter in encoder.parameters():
                torch.nn.init.normal_(parameter, std=0.2)
            pixels = np.stack(list(synthetic_images(2, size)))
            exported[structure] = check_parity(build_network(fold(encoder)), encoder, pixels)

    assert len(exported) > 10 and max(exported.values()) < 1e-4
    assert "vit_giant_patch14_dinov2" in refused and "vit_large_patch14_dinov2" not in refused


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("vit_giant_patch14_dinov2", "MLPs"),
        ("vit_intern300m_patch14_448", "norms"),
        ("vit_huge_patch14_224", "631 million parameters"),
    ],
)
def test_the_refusal_comes_before_the_weights_are_looked_for(name, reason):
    with pytest.raises(UserError, match=f"{name} cannot be exported.*{reason}"):
        backbone.load_encoder(TrainSettings(backbone=name, weights="absent.safetensors"))
