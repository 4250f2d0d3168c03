"""Export's check of itself: from image files, ONNX Runtime must agree with torch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from sptnet.formats.errors import UserError
from sptnet.formats.images import decode
from sptnet.formats.model_folder import INPUT
from sptnet.training.encoder import Encoder

TOLERANCE = 1e-3


def relative_errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)


def check_parity(network: bytes, encoder: Encoder, images: Sequence[Path]) -> float:
    """Return the largest relative error of an embedding, or fail if it is too large or NaN."""
    pixels = np.stack([decode(path, encoder.image_size) for path in images])
    with torch.inference_mode():
        expected = encoder(torch.from_numpy(pixels)).numpy()
    session = onnxruntime.InferenceSession(network, providers=["CPUExecutionProvider"])
    found = session.run(None, {INPUT: pixels})[0]
    if not (np.isfinite(expected).all() and np.isfinite(found).all()):
        raise UserError("The model gives NaN. Export an earlier --stage, or train again.")
    error = float(relative_errors(found, expected).max())
    if not error <= TOLERANCE:
        raise UserError(f"The ONNX model differs from torch by {error:.2%}, so none was written.")
    return error
