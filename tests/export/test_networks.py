from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer

from sptnet.export.calibration import calibrate
from sptnet.export.folding import fold
from sptnet.export.network import build_network
from sptnet.export.parity import check_parity, fits_half
from sptnet.export.quantise import quantise
from sptnet.export.weights import IntegerLinear, Linear
from sptnet.formats.model_folder import INPUT
from sptnet.inference.session import open_network, relative_errors
from sptnet.inference.synthetic import synthetic_images
from sptnet.training.encoder import Encoder
from sptnet.training.settings import PromptSettings

PIXELS = np.stack(list(synthetic_images(7, 32)))
ARCHITECTURES = [
    {},
    {"reg_tokens": 4, "no_embed_class": True, "init_values": 0.5},
    {"pre_norm": True, "act_layer": "quick_gelu"},
    {"qkv_bias": False, "act_layer": "gelu_tanh"},
]


def random_encoder(**architecture):
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        vit = VisionTransformer(32, 8, embed_dim=48, depth=4, num_heads=3, **architecture)
        for parameter in vit.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    vit.pretrained_cfg = {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.25)}
    return Encoder(vit, PromptSettings())


def embed(weights, pixels=PIXELS):
    return open_network(build_network(weights)).run(None, {INPUT: pixels})[0]


def quantised(weights):
    return quantise(weights, calibrate(weights, PIXELS[:2]))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_kind_of_backbone_exports_in_every_precision(architecture):
    encoder = random_encoder(**architecture)
    weights = fold(encoder)
    assert check_parity(build_network(weights), encoder, PIXELS) < 1e-4
    assert 0 < relative_errors(embed(quantised(weights)), embed(weights)).mean() < 0.04
    assert fits_half(weights, PIXELS)


@pytest.mark.parametrize("architecture", ARCHITECTURES[:2])
def test_cues_are_exported_at_every_size(architecture):
    encoder = random_encoder(**architecture)
    pixels = np.stack(list(synthetic_images(40, 32)))
    with torch.no_grad():
        tokens, summaries = encoder.trunk(encoder.normalise(torch.from_numpy(pixels)))
    encoder.cues.fit(encoder.forward_cls(tokens).numpy(), summaries.numpy(), np.arange(40) % 4, 8)
    weights = fold(encoder)
    assert check_parity(build_network(weights), encoder, PIXELS) < 1e-4
    assert relative_errors(embed(quantised(weights)), embed(weights)).mean() < 0.06
    assert embed(weights.with_grid(3), PIXELS[:, :24, :24]).shape == (len(PIXELS), 48 + 8)


def test_an_int8_embedding_does_not_depend_on_its_batch():
    weights = quantised(fold(random_encoder()))
    alone = np.concatenate([embed(weights, pixels[None]) for pixels in PIXELS])
    np.testing.assert_allclose(embed(weights), alone, atol=1e-5)


def test_no_input_can_saturate_a_processor_without_vnni():
    weights = quantised(fold(random_encoder()))
    parts = [part for owner in (weights, *weights.blocks) for part in vars(owner).values()]
    layers = [part for part in parts if isinstance(part, IntegerLinear)]
    assert len(layers) == 13
    for layer in layers:
        pairs = layer.weight.astype(int).reshape(-1, 2, layer.weight.shape[1])
        for same_sign in (pairs.clip(min=0), pairs.clip(max=0)):
            assert 255 * abs(same_sign.sum(axis=1)).max() < 2**15


def test_dead_neurons_and_empty_columns_survive_rounding():
    weights = fold(random_encoder())
    first = weights.blocks[0]
    first.mlp_in.weight[:, :100], first.mlp_in.bias[:100] = 0, -50
    first.mlp_out.weight[:, 0], first.mlp_norm.gain[:3] = 0, 0
    assert relative_errors(embed(quantised(weights)), embed(weights)).mean() < 0.04


def test_fewer_patches_get_the_positions_that_timm_would_give_them():
    weights = fold(random_encoder())
    positions = torch.from_numpy(weights.positions).reshape(1, 16, -1)
    expected = resample_abs_pos_embed(positions, [3, 3], num_prefix_tokens=0).reshape(3, 3, -1)
    np.testing.assert_allclose(weights.with_grid(3).positions, expected, atol=1e-5)


def test_fp16_survives_a_residual_stream_that_it_could_not_hold():
    weights = fold(random_encoder())
    weights.prefix[0, 5] = weights.positions[0, 0, 5] = 1e5
    network = onnx.load_from_string(build_network(weights, half=True))
    onnx.checker.check_model(network, full_check=True)
    # Unlike ONNX Runtime on a CPU, the reference really stores every value in fp16.
    (found,) = ReferenceEvaluator(network).run(None, {INPUT: PIXELS})
    assert relative_errors(found, embed(weights)).max() < 0.01


def test_a_layer_near_the_limit_of_fp16_rules_it_out():
    weights = fold(random_encoder())
    first, *others = weights.blocks
    loud = replace(first, mlp_out=Linear(first.mlp_out.weight * 1e4, first.mlp_out.bias))
    assert not fits_half(replace(weights, blocks=(loud, *others)), PIXELS)
