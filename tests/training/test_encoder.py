import pytest
import timm
import torch
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from tiny_backbone import BACKBONE, write_weights

from sptnet.formats.errors import UserError
from sptnet.training.augmentations import crop, random_crops
from sptnet.training.backbone import load_model
from sptnet.training.encoder import Encoder
from sptnet.training.prompts import Prompts
from sptnet.training.settings import PromptSettings


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        (PromptSettings(), 105_120),
        (PromptSettings(global_width=0), 35_280),
        (PromptSettings(global_width=0, shared=True), 180),
    ],
)
def test_the_variants_have_the_papers_parameter_counts(settings, count):
    assert sum(values.numel() for values in Prompts(224, 16, settings).parameters()) == count


@examples(max_examples=25)
@given(st.sampled_from([14, 16]), st.integers(0, 7), st.integers(0, 21), st.booleans())
def test_prompts_cover_the_borders_and_nothing_else(patch, width, frame, shared):
    size = 3 * patch
    prompts = Prompts(size, patch, PromptSettings(width, frame, shared))
    prompts.initialise(1.0, seed=0)
    line = torch.arange(size)
    edge = (line % patch < width) | (line % patch >= patch - width)
    edge |= (line < frame) | (line >= size - frame)

    assert torch.equal(prompts() != 0, (edge[:, None] | edge).expand(3, -1, -1))


@pytest.mark.parametrize(
    "name",
    ["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2", "vit_base_patch16_224.dino"],
)
def test_the_cls_only_last_block_equals_timms(name):
    torch.manual_seed(0)
    vit = timm.create_model(name, img_size=112, depth=2, embed_dim=48, num_classes=0)
    for parameter in vit.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    encoder = Encoder(vit, PromptSettings())
    pixels = torch.randint(256, (3, 112, 112, 3), dtype=torch.uint8)

    torch.testing.assert_close(encoder(pixels), vit(encoder.normalise(pixels)), atol=1e-4, rtol=0)


def test_crops_stay_inside_the_image_and_half_are_flipped():
    ramp = torch.linspace(0, 1, 32).expand(200, 1, 32, 32)

    lines = crop(ramp, random_crops(200, 0.5, torch.Generator().manual_seed(0)))[:, 0, 0]

    spans = lines[:, -1] - lines[:, 0]
    assert spans.abs().min() > 0.49 and 70 < (spans < 0).sum() < 130
    assert (lines.diff().abs() > 0).all()  # Outside it, the edge would repeat.


def test_weights_that_do_not_fit_are_refused(tmp_path):
    weights = write_weights(tmp_path / "tiny.safetensors")
    (tmp_path / "pickle.pt").write_bytes(b"\x80\x04not safetensors")
    short = {name: tensor for name, tensor in load_file(weights).items() if name != "norm.bias"}
    save_file(short, tmp_path / "short.safetensors")

    for name, size, file, message in [
        (BACKBONE, 50, weights, "such as 48"),
        (BACKBONE, 48, tmp_path / "pickle.pt", "not a safetensors file"),
        (BACKBONE, 48, tmp_path / "short.safetensors", "norm.bias"),
        ("test_resnet", 48, weights, "does not fit test_resnet"),
        ("no_such_model", 48, weights, "timm has no model"),
    ]:
        with pytest.raises(UserError, match=message):
            load_model(name, size, file)
