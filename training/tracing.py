"""An encoder as an ONNX network, through torch's own exporter."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

import numpy as np
import torch

from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import INPUT, OUTPUT
from sptnet.inference.session import open_network, relative_errors
from sptnet.inference.synthetic import synthetic_images

from .base_encoder import BaseEncoder

OPSET = 23  # The first with a fused Attention.
TOLERANCE = 1e-3  # Between the embeddings of torch and of ONNX Runtime, in fp32.


def trace(encoder: BaseEncoder) -> bytes:
    """Return the network in fp32, having checked it in ONNX Runtime on another batch size."""
    pixels = np.stack(list(synthetic_images(3, encoder.image_size)))
    example, check = torch.from_numpy(pixels[:2]), pixels[2:]
    refusal = f"{encoder.architecture} cannot be exported"
    try:
        with _quiet():
            program = torch.onnx.export(
                encoder,
                (example,),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
        assert program is not None
        model = program.model_proto
        for node in model.graph.node:  # Their stack traces would make the space depend on paths.
            node.ClearField("metadata_props")
        network = model.SerializeToString()
        (found,) = open_network(network).run(None, {INPUT: check})
    except ImportError:  # The command line names the missing extra.
        raise
    except Exception as error:  # The errors of torch and ONNX Runtime share no base class.
        raise UserError(
            f"{refusal}: its ONNX form fails ({type(error).__name__}). Choose another --backbone."
        ) from error
    difference = relative_errors(found, encoder(torch.from_numpy(check)).numpy()).max()
    if not difference <= TOLERANCE:
        raise UserError(
            f"{refusal}: its ONNX form differs from torch by {difference:.2%}. "
            "Check its weights, or choose another --backbone."
        )
    return network


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports its internals through logs, warnings and prints."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
