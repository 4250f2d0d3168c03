"""From a trained encoder to plain weights."""

from typing import Any

import numpy as np
import torch
from torch import nn

from sptnet.training.backbone import ACTIVATIONS
from sptnet.training.cues import EPSILON
from sptnet.training.encoder import Encoder

from .weights import Block, Cues, Linear, Norm, Weights


@torch.no_grad()
def fold(encoder: Encoder) -> Weights:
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
    ones = np.ones(encoder.vit.embed_dim, np.float32)
    centre, weight = _array(encoder.cues.centre), _array(encoder.cues.weight)
    return Cues(tuple(encoder.pooling_depths), Norm(ones, 0 * ones, EPSILON), centre, weight)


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
