"""The network on a GPU, with I/O binding and a few pre-warmed batch sizes."""

import logging
import sys
from contextlib import redirect_stdout, suppress
from queue import SimpleQueue
from typing import Any

import numpy as np
import onnxruntime

from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import GPU_NETWORK, INPUT, NETWORK, OUTPUT, ModelFolder
from sptnet.inference.session import (
    CUDA,
    CpuSession,
    Outputs,
    open_network,
    output_names,
    relative_errors,
)
from sptnet.inference.synthetic import synthetic_images

log = logging.getLogger(__name__)

TENSORRT = "TensorrtExecutionProvider"
# A GPU tunes its kernels anew for each shape, so a batch is padded to one of these.
BATCH_SIZES = (1, 8, 32, 64)
TOLERANCE = 0.03


class _Buffer:
    def __init__(
        self, session: onnxruntime.InferenceSession, shape: list[int], memory: str
    ) -> None:
        self._session = session
        self._staged = np.zeros(shape, np.uint8)
        self._input = onnxruntime.OrtValue.ortvalue_from_shape_and_type(shape, np.uint8, memory)
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input(INPUT, self._input)
        self._names = output_names(session)
        for name in self._names:
            self._binding.bind_output(name, memory)

    def run(self, pixels: Pixels) -> Outputs:
        self._staged[: len(pixels)] = pixels
        self._input.update_inplace(self._staged)
        self._binding.synchronize_inputs()
        self._session.run_with_iobinding(self._binding)
        padded = self._binding.copy_outputs_to_cpu()
        return Outputs.named(self._names, [table[: len(pixels)] for table in padded])


class BoundSession:
    """Double-buffered, so copies overlap compute. An image that overflows fp16 runs on the CPU."""

    concurrency = 2
    batch_size = BATCH_SIZES[-1]

    def __init__(
        self, session: onnxruntime.InferenceSession, size: int, memory: str, cpu: CpuSession
    ) -> None:
        self.provider: str = session.get_providers()[0]
        self._cpu = cpu
        self._idle: SimpleQueue[dict[int, _Buffer]] = SimpleQueue()
        for _ in range(self.concurrency):
            buffers = {n: _Buffer(session, [n, size, size, 3], memory) for n in BATCH_SIZES}
            for buffer in buffers.values():
                buffer.run(np.zeros((1, size, size, 3), np.uint8))
            self._idle.put(buffers)

    def run(self, pixels: Pixels) -> Outputs:
        outputs = self.run_on_device(pixels)
        if (overflown := ~outputs.finite).any():
            for table, exact in zip(outputs, self._cpu.run(pixels[overflown]), strict=True):
                if table is not None:
                    table[overflown] = exact
        return outputs

    def run_on_device(self, pixels: Pixels) -> Outputs:
        buffers = self._idle.get()
        try:
            return buffers[min(n for n in BATCH_SIZES if n >= len(pixels))].run(pixels)
        finally:
            self._idle.put(buffers)


def open_gpu(model: ModelFolder, cpu: CpuSession) -> BoundSession | None:
    """Return a session on TensorRT where it is installed, or else on CUDA, if either works."""
    with redirect_stdout(sys.stderr):  # It prints each library that it cannot load.
        onnxruntime.preload_dlls()
    half = model.about.get("gpu_precision") == "fp16"
    cuda = (CUDA, {"use_tf32": int(half)})
    choices: list[list[Any]] = [[cuda]]
    if half:
        with suppress(ImportError, OSError):
            # This loads libnvinfer. TensorRT 10's `tensorrt` module has no build for Python 3.14.
            import tensorrt_libs  # noqa: F401

            choices.insert(0, [(TENSORRT, _tensorrt_options(model.image_size)), cuda])
    return first_that_works(model, cpu, choices, "cuda")


def first_that_works(
    model: ModelFolder, cpu: CpuSession, choices: list[list[Any]], memory: str
) -> BoundSession | None:
    """Try lists of providers in turn. One works if it gives the embeddings that the CPU does."""
    network = model.verified(GPU_NETWORK if GPU_NETWORK in model.checksums else NETWORK)
    pixels = np.stack(list(synthetic_images(2, model.image_size)))
    expected = open_network(network).run([OUTPUT], {INPUT: pixels})[0]
    for providers in choices:
        name = providers[0][0]
        try:
            session = open_network(network, *providers)
            # A provider is listed as available even where the session then falls back.
            if session.get_providers()[0] != name:
                log.warning("Not using %s: ONNX Runtime could not start it", name)
                continue
            bound = BoundSession(session, model.image_size, memory, cpu)
            error = relative_errors(bound.run_on_device(pixels).embeddings, expected).max()
        except Exception as failure:  # ONNX Runtime's errors share no base class.
            log.warning("Not using %s: %s", name, failure)
            continue
        if error <= TOLERANCE:
            return bound
        log.warning(
            "Not using %s: its embeddings differ from the CPU's by %.1f%%", name, 100 * error
        )
    return None


def _tensorrt_options(size: int) -> dict[str, Any]:
    smallest, largest = (f"{INPUT}:{n}x{size}x{size}x3" for n in (1, BATCH_SIZES[-1]))
    return {
        "trt_fp16_enable": True,
        "trt_layer_norm_fp32_fallback": True,
        "trt_profile_min_shapes": smallest,
        "trt_profile_opt_shapes": largest,
        "trt_profile_max_shapes": largest,
    }
