"""Checks that the ONNX networks give the embeddings that torch does."""

import numpy as np
import torch

from sptnet.formats.errors import UserError
from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import INPUT
from sptnet.inference.session import open_network, relative_errors
from sptnet.training.base_encoder import BaseEncoder
from sptnet.training.tracing import TOLERANCE

from .network import build_network, build_with_taps
from .weights import Weights

_HALF_TOLERANCE = 2e-2
_HALF_LIMIT = float(np.finfo(np.float16).max) / 4


def check_parity(network: bytes, encoder: BaseEncoder, pixels: Pixels) -> float:
    """Return the largest relative error of an embedding, or fail if it is too large or NaN."""
    with torch.inference_mode():
        expected = encoder(torch.from_numpy(pixels)).numpy()
    (found,) = _run(network, pixels)
    if not (np.isfinite(expected).all() and np.isfinite(found).all()):
        raise UserError("The model gives NaN. Export an earlier --stage, or train again.")
    error = float(relative_errors(found, expected).max())
    if not error <= TOLERANCE:
        raise UserError(f"The ONNX model differs from torch by {error:.2%}, so none was written.")
    return error


def fits_half(weights: Weights, pixels: Pixels) -> bool:
    """Say whether the fp16 network gives the same embeddings, with headroom in every layer.

    ONNX Runtime's CPU kernels compute partly in fp32, so magnitudes are checked separately.
    """
    expected, *inputs = _run(build_with_taps(weights), pixels)
    layers = (
        layer
        for block in weights.blocks[:-1]
        for layer in (block.qkv, block.attention_out, block.mlp_in, block.mlp_out)
    )
    for rows, layer in zip(inputs, layers, strict=True):
        values = (rows, layer.weight, rows @ layer.weight + layer.bias)
        if not max(abs(array).max() for array in values) < _HALF_LIMIT:
            return False
    (found,) = _run(build_network(weights, half=True), pixels)
    return bool(relative_errors(found, expected).max() <= _HALF_TOLERANCE)


def _run(network: bytes, pixels: Pixels) -> list[np.ndarray]:
    return open_network(network).run(None, {INPUT: pixels})
