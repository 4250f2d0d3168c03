"""ONNX Runtime sessions, and the choice of execution provider."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import UserError
from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import INPUT, NETWORK, OUTPUT, ModelFolder
from sptnet.inference.devices import Device

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

log = logging.getLogger(__name__)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Session(Protocol):
    """Up to `concurrency` threads may call `run`, each with up to `batch_size` images."""

    provider: str
    concurrency: int
    batch_size: int

    def run(self, pixels: Pixels) -> NDArray[np.float32]: ...


class CpuSession:
    """One single-threaded run for each core, which is faster than one run on all cores."""

    provider = CPU
    batch_size = 1

    def __init__(self, model: ModelFolder) -> None:
        self.concurrency = usable_cpus()
        self._session = open_network(model.verified(NETWORK))

    def run(self, pixels: Pixels) -> NDArray[np.float32]:
        return self._session.run([OUTPUT], {INPUT: pixels})[0]


def open_session(model: ModelFolder, device: str = Device.AUTO) -> Session:
    import onnxruntime

    if device not in list(Device):
        raise UserError(f"The device must be auto, cpu or cuda, not {device!r}.")
    cpu = CpuSession(model)
    gpu = None
    if device != Device.CPU and CUDA in onnxruntime.get_available_providers():
        from sptnet.inference.gpu import open_gpu

        gpu = open_gpu(model, cpu)
    if device == Device.CUDA and gpu is None:
        raise UserError(
            "ONNX Runtime did not get CUDA. It needs an NVIDIA GPU, its driver and the "
            '"gpu" extra without the "cpu" one. Use --device cpu to go on without.'
        )
    session: Session = gpu or cpu
    log.info("ONNX Runtime runs on %s", session.provider)
    return session


def open_network(network: Path | bytes, provider: Any = CPU, *others: Any) -> InferenceSession:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the caller loaded it before sptnet did.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its own fallback prints to stdout, where the results go, and hides the failure.
    return onnxruntime.InferenceSession(
        network, options, [provider, *others], enable_fallback=False
    )


def relative_errors(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
