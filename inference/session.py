"""The ONNX Runtime session, on the provider that it really got."""

import logging
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import UserError
from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import INPUT, OUTPUT
from sptnet.inference.devices import Device

log = logging.getLogger(__name__)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Session:
    """Runs the network. Up to `lanes` threads may call `run`, with up to `batch_size` images."""

    def __init__(self, network: Path, device: str = Device.AUTO) -> None:
        import onnxruntime

        if device not in list(Device):
            raise UserError(f"The device must be auto, cpu or cuda, not {device!r}.")
        try_cuda = device != Device.CPU and CUDA in onnxruntime.get_available_providers()
        if try_cuda:
            onnxruntime.preload_dlls()
        options = onnxruntime.SessionOptions()
        # Single-threaded runs side by side beat one run on all cores.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            network, options, providers=[CUDA, CPU] if try_cuda else [CPU]
        )
        # CUDA is listed as available even where the session then falls back to the CPU.
        self.provider: str = self._session.get_providers()[0]
        if device == Device.CUDA and self.provider != CUDA:
            raise UserError(
                "ONNX Runtime did not get CUDA. It needs an NVIDIA GPU, its driver and the "
                '"gpu" extra without the "cpu" one. Use --device cpu to go on without.'
            )
        self.lanes, self.batch_size = (usable_cpus(), 4) if self.provider == CPU else (2, 64)
        log.info("ONNX Runtime runs on %s", self.provider)

    def run(self, pixels: Pixels) -> NDArray[np.float32]:
        return self._session.run([OUTPUT], {INPUT: pixels})[0]
