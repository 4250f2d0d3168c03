"""Checks that the ONNX networks give the outputs that torch does."""

import numpy as np
import torch

from sptnet.formats.errors import UserError
from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import INPUT
from sptnet.inference.session import open_network, relative_errors
from sptnet.inference.synthetic import synthetic_images
from sptnet.training.base_encoder import BaseEncoder
from sptnet.training.subject.encoders import NormalEncoder, RegionEncoder, SubjectEncoder
from sptnet.training.tracing import TOLERANCE

from .network import build_network, build_with_taps
from .weights import Weights

_HALF_TOLERANCE = 2e-2
# Rounding shifts a region by a sliver of a pixel, which the second look magnifies.
_SECOND_LOOK_TOLERANCE = 1e-2
_HALF_LIMIT = float(np.finfo(np.float16).max) / 4


def check_parity(network: bytes, encoder: BaseEncoder, pixels: Pixels) -> float:
    """Return the largest error of any output, or fail if it is too large or NaN."""
    expected, found = _torch_outputs(encoder, pixels), _run(network, pixels)
    if not all(np.isfinite(table).all() for table in (*expected, *found)):
        raise UserError("The model gives NaN. Export an earlier --stage, or train again.")
    error = _largest_error(found, expected)
    if not error <= (_SECOND_LOOK_TOLERANCE if isinstance(encoder, SubjectEncoder) else TOLERANCE):
        raise UserError(f"The ONNX model differs from torch by {error:.2%}, so none was written.")
    return error


def fits_half(weights: Weights, pixels: Pixels) -> bool:
    """Say whether the fp16 network gives the same embeddings, with headroom in every layer.

    ONNX Runtime's CPU kernels compute partly in fp32, so magnitudes are checked separately.
    """
    _, *inputs = _run(build_with_taps(weights), pixels)
    layers = (
        layer
        for block in weights.blocks[:-1]
        for layer in (block.qkv, block.attention_out, block.mlp_in, block.mlp_out)
    )
    for rows, layer in zip(inputs, layers, strict=True):
        values = (rows, layer.weight, rows @ layer.weight + layer.bias)
        if not max(abs(array).max() for array in values) < _HALF_LIMIT:
            return False
    if weights.second_look or weights.normal:
        # A GPU session is checked on these, and where it looks in them is less stable.
        pixels = np.concatenate([pixels, [*synthetic_images(2, weights.image_size)]])
    expected, found = (_run(build_network(weights, half), pixels) for half in (False, True))
    return _largest_error(found, expected) <= _HALF_TOLERANCE


@torch.inference_mode()
def _torch_outputs(encoder: BaseEncoder, pixels: Pixels) -> list[np.ndarray]:
    if not isinstance(encoder, RegionEncoder):
        return [encoder(torch.from_numpy(pixels)).numpy()]
    embeddings, regions, scores = encoder.find(torch.from_numpy(pixels))
    anomalies = [encoder.anomalies(scores)] if isinstance(encoder, NormalEncoder) else []
    return [table.numpy() for table in (embeddings, regions, *anomalies)]


def _largest_error(found: list[np.ndarray], expected: list[np.ndarray]) -> float:
    """That of embeddings is relative. Regions and anomalies lie between 0 and 1."""
    others = [abs(a - b).max() for a, b in zip(found[1:], expected[1:], strict=True)]
    return float(np.max([relative_errors(found[0], expected[0]).max(), *others]))


def _run(network: bytes, pixels: Pixels) -> list[np.ndarray]:
    return open_network(network).run(None, {INPUT: pixels})
