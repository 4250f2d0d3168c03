"""From a trained encoder to plain weights."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import nn

from sptnet.training.backbone import ACTIVATIONS
from sptnet.training.cues import EPSILON
from sptnet.training.encoder import Encoder
from sptnet.training.subject.encoders import DETAIL, NormalEncoder, SubjectEncoder

from .weights import Block, Cues, Linear, Norm, NormalPatches, Prototypes, SecondLook, Weights


def fold(encoder: Encoder | SubjectEncoder | NormalEncoder) -> Weights:
    if isinstance(encoder, SubjectEncoder):
        norm = replace(_standardising(encoder.base), shift=-_array(encoder.probe.centre))
        look = SecondLook(encoder.depth, norm, _array(encoder.probe.weight), DETAIL)
        return replace(_vit(encoder.base), second_look=look)
    if isinstance(encoder, NormalEncoder):
        return replace(_vit(encoder.base), normal=_normal(encoder))
    return _vit(encoder)


@torch.no_grad()
def _vit(encoder: Encoder) -> Weights:
    """Fold normalisation and prompts into the first layer, and LayerScale into the blocks.

    Patch embedding is linear: tokens(x) = tokens(prompted black image) + x @ weight / (255 * std).
    """
    vit = encoder.vit
    mean, std = encoder.mean.reshape(1, 3, 1, 1), encoder.std.reshape(1, 3, 1, 1)
    black = (-mean / std).expand(1, 3, *vit.patch_embed.img_size) + encoder.prompt_image()
    tokens = _array(vit._pos_embed(vit.patch_embed(black))[0])
    prefix, positions = np.split(tokens, [vit.num_prefix_tokens])
    return Weights(
        patch=_array((vit.patch_embed.proj.weight / (255 * std)).permute(2, 3, 1, 0)),
        positions=positions.reshape(*vit.patch_embed.grid_size, -1),
        prefix=prefix,
        first_norm=None if isinstance(vit.norm_pre, nn.Identity) else _norm(vit.norm_pre),
        blocks=tuple(_block(block) for block in vit.blocks),
        final_norm=_norm(vit.norm),
        heads=vit.blocks[0].attn.num_heads,
        activation=ACTIVATIONS[type(vit.blocks[0].mlp.act)],
        cues=_cues(encoder),
    )


def _cues(encoder: Encoder) -> Cues | None:
    if not encoder.cues.weight.numel():
        return None
    centre, weight = _array(encoder.cues.centre), _array(encoder.cues.weight)
    return Cues(tuple(encoder.pooling_depths), _standardising(encoder), centre, weight)


def _normal(encoder: NormalEncoder) -> NormalPatches:
    normal, norm = encoder.normal, _standardising(encoder.base)
    layers = tuple(
        Prototypes(mirrored, depth, norm, **{k: _array(v) for k, v in layer.named_buffers()})
        for (mirrored, depth), layer in zip(
            product((False, True), encoder.depths), normal.layers, strict=True
        )
    )
    means, deviations = _array(normal.place_means), _array(normal.place_deviations)
    return NormalPatches(layers, means, deviations, _array(normal.knots), float(normal.bandwidth))


def _standardising(encoder: Encoder) -> Norm:
    ones = np.ones(encoder.vit.embed_dim, np.float32)
    return Norm(ones, 0 * ones, EPSILON)


def _block(block: Any) -> Block:
    return Block(
        _norm(block.norm1),
        _linear(block.attn.qkv),
        _linear(block.attn.proj, block.ls1),
        _norm(block.norm2),
        _linear(block.mlp.fc1),
        _linear(block.mlp.fc2, block.ls2),
    )


def _linear(layer: nn.Linear, layer_scale: nn.Module | None = None) -> Linear:
    weight = layer.weight.T
    bias = weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    gain = getattr(layer_scale, "gamma", 1)
    return Linear(_array(weight * gain), _array(bias * gain))


def _norm(layer: nn.LayerNorm) -> Norm:
    return Norm(_array(layer.weight), _array(layer.bias), layer.eps)


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().contiguous().numpy().copy()
