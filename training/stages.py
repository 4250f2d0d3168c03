"""Running a stage's steps, alone or with other ranks, with checkpoints on the way."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from sptnet.formats.progress import progress
from sptnet.training.backbone import build_vit
from sptnet.training.encoder import Encoder
from sptnet.training.lesson import Lesson
from sptnet.training.machine import Machine
from sptnet.training.ranks import Ranks
from sptnet.training.run_folder import LAST_BLOCK
from sptnet.training.settings import TrainSettings
from sptnet.training.trainer import Schedule, Trainer, under
from sptnet.training.views import FreshViews

_ROUNDS = 50
_LONGEST_ROUND = 100


def schedule_of(stage: str, images: int, settings: TrainSettings) -> Schedule:
    def steps(epochs: float) -> int:
        return max(2, math.ceil(epochs * images / settings.batch_size))

    if stage == LAST_BLOCK:
        return Schedule(steps(settings.last_block.epochs), settings.last_block.rate)
    turns = settings.alternation
    return Schedule(steps(turns.epochs), turns.rate, turns.prompt_rate, turns.k)


@dataclass(frozen=True)
class Checkpoints:
    write: Callable[[dict[str, Tensor]], None]
    every_seconds: float


def run_steps(trainer: Trainer, title: str, checkpoints: Checkpoints | None) -> None:
    """Train to the end of the schedule. Only the rank that keeps checkpoints shows progress."""
    steps = trainer.schedule.steps
    round_length = min(math.ceil(steps / _ROUNDS), _LONGEST_ROUND)
    remaining = range(trainer.steps_done, steps)
    saved = time.monotonic()
    for _ in progress(remaining, title, unit="step") if checkpoints else remaining:
        trainer.step()
        if trainer.steps_done % round_length == 0 or trainer.steps_done == steps:
            trainer.end_round()
            if checkpoints and time.monotonic() - saved >= checkpoints.every_seconds:
                checkpoints.write(trainer.state())
                saved = time.monotonic()


def invite(
    ranks: Ranks,
    stage: str,
    paths: Sequence[Path],
    settings: TrainSettings,
    parts: dict[str, dict[str, Tensor]],
) -> None:
    """Ask the other ranks to share a stage. `parts` are its encoder, lesson and trainer."""
    if ranks.count == 1:
        return
    tensors = {
        f"{part}.{name}": tensor.cpu().contiguous()
        for part, table in parts.items()
        for name, tensor in table.items()
    }
    ranks.broadcast(json.dumps([stage, list(map(str, paths)), asdict(settings)]).encode())
    ranks.broadcast(save(tensors))


def follow(machine: Machine) -> None:
    """Join each stage that the leader invites to, until it says that the run is over."""
    ranks = machine.ranks
    machine.cache_folder.mkdir(parents=True, exist_ok=True)
    while invitation := ranks.broadcast():
        stage, paths, saved = json.loads(invitation)
        settings, tensors = TrainSettings.from_dict(saved), load(ranks.broadcast())
        encoder = Encoder(build_vit(settings.backbone, settings.image_size), settings.prompts)
        encoder.to(machine.device).load_state_dict(under("encoder", tensors))
        views = FreshViews(encoder, list(map(Path, paths)), machine.cache_folder)
        lesson = Lesson(**under("lesson", tensors))
        schedule = schedule_of(stage, len(paths), settings)
        trainer = Trainer(encoder, views, lesson, schedule, settings, ranks)
        trainer.restore(under("trainer", tensors))
        run_steps(trainer, stage, None)
