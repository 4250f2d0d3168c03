"""The training loop of one stage, with checkpoints, on one rank or several."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict

from safetensors.torch import load, save
from torch import Tensor

from sptnet.formats.datasets import Example
from sptnet.formats.progress import progress
from sptnet.formats.stored_examples import from_record, to_record

from .backbone import build_model
from .distributed import Ranks
from .encoder import Encoder
from .loading import crops_of
from .machine import Machine
from .run_folder import LAST_BLOCK
from .settings import TrainSettings
from .trainer import Schedule, Trainer, strip_prefix
from .training_set import TrainingSet
from .views import AugmentedViews

_INTERVALS = 50
_MAX_INTERVAL_STEPS = 100


def stage_schedule(stage: str, images: int, settings: TrainSettings) -> Schedule:
    def steps(epochs: float) -> int:
        return max(2, math.ceil(epochs * images / settings.batch_size))

    if stage == LAST_BLOCK:
        return Schedule(steps(settings.last_block.epochs), settings.last_block.rate)
    alternation = settings.alternation
    return Schedule(
        steps(alternation.epochs), alternation.rate, alternation.prompt_rate, alternation.k
    )


def run_steps(
    trainer: Trainer,
    title: str,
    checkpoint: Callable[[dict[str, Tensor]], None] | None = None,
    every_seconds: float = 0,
) -> None:
    """Train to the end of the schedule. Only the rank that keeps checkpoints shows progress."""
    steps = trainer.schedule.steps
    interval = min(math.ceil(steps / _INTERVALS), _MAX_INTERVAL_STEPS)
    remaining = range(trainer.steps_done, steps)
    saved = time.monotonic()
    for _ in progress(remaining, title, unit="step") if checkpoint else remaining:
        trainer.step()
        if trainer.steps_done % interval == 0 or trainer.steps_done == steps:
            trainer.end_interval()
            if checkpoint and time.monotonic() - saved >= every_seconds:
                checkpoint(trainer.state())
                saved = time.monotonic()


def broadcast_stage(
    ranks: Ranks,
    stage: str,
    examples: Sequence[Example],
    rows: Sequence[int],
    settings: TrainSettings,
    parts: dict[str, dict[str, Tensor]],
) -> None:
    """Send a stage that trains on `rows` to the other ranks. `follow` loads the state `parts`."""
    if ranks.count == 1:
        return
    tensors = {
        f"{part}.{name}": tensor.cpu().contiguous()
        for part, table in parts.items()
        for name, tensor in table.items()
    }
    records = [to_record(example) for example in examples]
    ranks.broadcast(json.dumps([stage, records, rows, asdict(settings)]).encode())
    ranks.broadcast(save(tensors))


def follow(machine: Machine) -> None:
    """On ranks above 0: train each stage that rank 0 broadcasts, until an empty message."""
    ranks = machine.ranks
    machine.cache_folder.mkdir(parents=True, exist_ok=True)
    while message := ranks.broadcast():
        stage, records, rows, saved = json.loads(message)
        crops = crops_of([from_record(record) for record in records])
        settings, tensors = TrainSettings.from_dict(saved), load(ranks.broadcast())
        encoder = Encoder(build_model(settings.backbone, settings.image_size), settings.prompts)
        encoder.to(machine.device).load_state_dict(strip_prefix("encoder", tensors))
        views = AugmentedViews(encoder, [crops[row] for row in rows], machine.cache_folder)
        data = TrainingSet(**strip_prefix("training_set", tensors))
        schedule = stage_schedule(stage, len(rows), settings)
        trainer = Trainer(encoder, views, data, schedule, settings, ranks)
        trainer.restore(strip_prefix("trainer", tensors))
        run_steps(trainer, stage)
