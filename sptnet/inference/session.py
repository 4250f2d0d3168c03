"""ONNX Runtime sessions, and the choice of execution provider."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import UserError
from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import ANOMALY, INPUT, NETWORK, OUTPUT, SUBJECT, ModelFolder
from sptnet.inference.devices import Device

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

log = logging.getLogger(__name__)

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Outputs(NamedTuple):
    """A row for each image. The fields are named as the outputs are."""

    embeddings: NDArray[np.float32]
    subject: NDArray[np.float32] | None = None
    anomaly: NDArray[np.float32] | None = None

    @classmethod
    def named(cls, names: list[str], arrays: list[NDArray[np.float32]]) -> Outputs:
        return cls(**dict(zip(names, arrays, strict=True)))

    @property
    def finite(self) -> NDArray[np.bool_]:
        """Marks the images whose outputs hold no NaN or infinity."""
        tables = [table.reshape(len(table), -1) for table in self if table is not None]
        return np.isfinite(np.hstack(tables)).all(axis=1)


class Session(Protocol):
    """Up to `concurrency` threads may call `run`, each with up to `batch_size` images."""

    provider: str
    concurrency: int
    batch_size: int

    def run(self, pixels: Pixels) -> Outputs: ...


class CpuSession:
    """One single-threaded run for each core, which is faster than one run on all cores."""

    provider = CPU
    batch_size = 1

    def __init__(self, model: ModelFolder) -> None:
        self.concurrency = usable_cpus()
        self._session = open_network(model.verified(NETWORK))
        self._names = output_names(self._session)

    def run(self, pixels: Pixels) -> Outputs:
        return Outputs.named(self._names, self._session.run(self._names, {INPUT: pixels}))


def output_names(session: InferenceSession) -> list[str]:
    """Return those of `Outputs` that the network has."""
    present = {output.name for output in session.get_outputs()}
    return [OUTPUT, *(name for name in (SUBJECT, ANOMALY) if name in present)]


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
