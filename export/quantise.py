"""Static INT8. Every scale is fixed at export, so an image's batch cannot change its answer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .calibration import Range
from .weights import Block, IntegerLinear, Linear, Norm, Weights

# Rounding a little more coarsely costs far less than clipping one of a ViT's huge activations.
_HEADROOM = 1.1
# Without VNNI, x86 adds two neighbouring products in 16 bits, which hold 255 x 128 and no more.
_PAIR_LIMIT = 128
_MAX_OUTLIER_RATIO = 4


def quantise(weights: Weights, ranges: Iterator[Range]) -> Weights:
    """The last block stays in fp32: it sees one token, and it is the one that training tunes."""
    blocks = [_block(block, ranges) for block in weights.blocks[:-1]]
    patch = None if weights.second_look else _patch(weights.patch)  # Its pixels are not whole.
    return replace(weights, blocks=(*blocks, weights.blocks[-1]), integer_patch=patch)


def _patch(patch: np.ndarray) -> IntegerLinear:
    """Quantise with error diffusion along the pixels, so that flat colour adds no error."""
    weight = patch.reshape(-1, patch.shape[-1])
    scale = _scale(weight)
    sums = np.rint((weight / scale).reshape(-1, 3, len(scale)).cumsum(axis=0))
    integers = np.diff(sums, axis=0, prepend=0).reshape(weight.shape)
    bias = 128 * (weight - integers * scale).sum(axis=0, dtype=np.float32)
    return IntegerLinear(integers.astype(np.int8), bias, scale, zero_point=0)


def _block(block: Block, ranges: Iterator[Range]) -> Block:
    """Each layer's input gain and shift are folded into the layer before, where that is linear."""
    to_qkv, to_attention_out, to_mlp_in, to_mlp_out = (next(ranges) for _ in range(4))

    # Attention averages the values, so their gain and shift pass through it.
    gain, shift, attention_out = _centred(block.attention_out, to_attention_out)
    gains = np.concatenate([np.ones(2 * len(gain), np.float32), gain])
    shifts = np.concatenate([np.zeros(2 * len(gain), np.float32), shift])
    qkv = Linear(block.qkv.weight * gains, block.qkv.bias * gains + shifts)

    attention_norm, qkv = _after_norm(block.attention_norm, qkv, to_qkv)
    mlp_norm, mlp_in = _after_norm(block.mlp_norm, block.mlp_in, to_mlp_in)
    mlp_out = _after_activation(block.mlp_out, to_mlp_out)
    return Block(attention_norm, qkv, attention_out, mlp_norm, mlp_in, mlp_out)


def _after_norm(norm: Norm, layer: Linear, stats: Range) -> tuple[Norm, IntegerLinear]:
    gain, shift, quantised = _centred(layer, stats)
    return Norm(norm.gain * gain, norm.shift * gain + shift, norm.epsilon), quantised


def _centred(layer: Linear, stats: Range) -> tuple[np.ndarray, np.ndarray, IntegerLinear]:
    """Return the input's gain and shift into [-127, 127], and the layer quantised for them."""
    gain = 127 / _limits(layer, (stats.high - stats.low) / 2)
    shift = -gain * (stats.high + stats.low) / 2
    return gain, shift, _round(layer, stats, gain, shift, zero_point=128)


def _after_activation(layer: Linear, stats: Range) -> IntegerLinear:
    # A channel unused in calibration may be active for a new class: it gets the median range.
    magnitude = np.maximum(stats.high, max(np.median(stats.high), 0.1))
    # Without outlier channels, a per-tensor gain is as exact and saves a multiplication.
    per_tensor = magnitude.max() <= _MAX_OUTLIER_RATIO * np.median(stats.high)
    limits = (
        np.full_like(magnitude, _HEADROOM * magnitude.max())
        if per_tensor
        else _limits(layer, magnitude)
    )
    negative = max(-stats.low.min(), 0)
    zero_point = int(np.ceil(255 * negative / (limits.min() + negative)))
    gain = (255 - zero_point) / limits
    return replace(_round(layer, stats, gain, np.zeros_like(gain), zero_point), gain=gain)


def _limits(layer: Linear, magnitude: np.ndarray) -> np.ndarray:
    """Return each channel's clipping limit: SmoothQuant (Xiao et al., 2023) with alpha = 0.5."""
    magnitude = np.maximum(magnitude, 1e-3 * magnitude.mean() + 1e-12)
    relative = layer.weight / (np.linalg.norm(layer.weight, axis=0) + 1e-30)
    influence = np.linalg.norm(relative, axis=1)
    limits = np.sqrt(magnitude / (influence + 1e-3 * influence.mean() + 1e-12))
    return _HEADROOM * limits * (magnitude / limits).max()


def _round(
    layer: Linear, stats: Range, gain: np.ndarray, shift: np.ndarray, zero_point: int
) -> IntegerLinear:
    weight = layer.weight / gain[:, None]
    output = stats.mean @ layer.weight + layer.bias
    scale = _scale(weight)
    integers = np.rint(weight / scale)
    # Bias correction: the mean input gives the exact output.
    bias = output - (stats.mean * gain + shift) @ integers * scale
    return IntegerLinear(integers.astype(np.int8), bias, scale, zero_point)


def _scale(weight: np.ndarray) -> np.ndarray:
    """Return each column's step, with room for every weight to be rounded up by a whole one."""
    pairs = np.add.reduceat(weight, np.arange(0, len(weight), 2))
    steps = abs(weight).max(axis=0) / 126, abs(pairs).max(axis=0) / (_PAIR_LIMIT - 2)
    return np.maximum(*steps) + 1e-30
