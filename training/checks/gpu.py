"""All checks of training on one device, against a time limit."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sptnet.discovery.vectors import rank_in_group
from sptnet.formats.datasets import Example, list_examples
from sptnet.training.checks.ablation import ARMS, ablate
from sptnet.training.checks.rig import Rig
from sptnet.training.checks.steps import agreement, timings
from sptnet.training.machine import Machine
from sptnet.training.settings import TrainSettings

_MOST_IMAGES = 3000
_COMPARED_BATCH = 16


def check_device(
    source: Path, settings: TrainSettings, device: torch.device, folder: Path, seconds: float
) -> Iterator[dict[str, Any]]:
    """Yield one record for each finding. `folder` is scratch space."""
    deadline = time.monotonic() + seconds
    examples = _sample([example for example in list_examples(source) if example.label])
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
    yield {"check": "device", "name": name, "torch": torch.__version__, "images": len(examples)}

    small = replace(settings, batch_size=min(settings.batch_size, _COMPARED_BATCH))
    for record in agreement(Rig.build(examples, small, device, folder), device):
        yield {"check": "agreement", **record}
    for record in timings(Rig.build(examples, settings, device, folder), device, seconds / 160):
        yield {"check": "timing", **record}

    longest = 0.0
    waiting = list(ARMS)

    def in_time(_: object) -> bool:
        return time.monotonic() + 1.5 * longest < deadline

    machine = Machine(device, cache_folder=folder)
    for record in ablate(
        examples, takewhile(in_time, ARMS), replace(settings, judge=False), machine
    ):
        if record["seconds"] is not None:
            longest = max(longest, record["seconds"])
            waiting.pop(0)
        yield {"check": "ablation", **record}
    for arm in waiting:
        yield {"check": "ablation", "arm": arm.name, "rho": arm.rho, "skipped": "out of time"}


def _sample(examples: list[Example]) -> list[Example]:
    """Thin the largest classes first."""
    classes = np.unique([str(label) for _, label in examples], return_inverse=True)[1]
    ranks = rank_in_group(classes, np.random.default_rng(0).random(len(classes)))
    return [examples[row] for row in sorted(np.argsort(ranks, kind="stable")[:_MOST_IMAGES])]
