"""The device, precision and resources of a run."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import torch

from sptnet.formats.cpus import usable_cpus
from sptnet.formats.errors import UserError

from .cache import default_cache_folder
from .distributed import Ranks


def choose_device(name: str = "auto") -> torch.device:
    """Resolve auto, cpu or cuda. Under torchrun, each process takes its own GPU."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cpus()))  # It ignores CPU quotas.
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(f"torch {torch.__version__} finds no CUDA device. Use --device cpu.")
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise UserError(f"There are more processes than GPUs ({torch.cuda.device_count()}).")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def native_precision(device: torch.device) -> Literal["bfloat16", "float32"]:
    """Return bfloat16 where the hardware has it. Emulated, it is far slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str) -> AbstractContextManager:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bfloat16")


@dataclass(frozen=True)
class Machine:
    """Unlike the settings, these may change when a run resumes."""

    device: torch.device = field(default_factory=choose_device)
    ranks: Ranks = field(default_factory=Ranks)
    cache_folder: Path = field(default_factory=default_cache_folder)
    cache_bytes: int = 5 * 10**9
    checkpoint_seconds: float = 30

    @classmethod
    def choose(cls, device: str, cache: Path | None, cache_gigabytes: float) -> Self:
        folder = cache or default_cache_folder()
        return cls(choose_device(device), Ranks(), folder, int(cache_gigabytes * 1e9))
