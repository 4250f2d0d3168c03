"""The steps of one stage: the last block and the head, and in their turn the prompts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sptnet.discovery.priors import update_priors
from sptnet.formats.errors import UserError
from sptnet.training.augment import draw_crops
from sptnet.training.encoder import Encoder
from sptnet.training.head import Head
from sptnet.training.lesson import Lesson
from sptnet.training.losses import TERMS, loss_terms
from sptnet.training.machine import autocast
from sptnet.training.ranks import Ranks
from sptnet.training.scratch import to_device
from sptnet.training.settings import TrainSettings
from sptnet.training.views import Views

_RAMP = 0.1
"""The share of a stage in which the rates rise and the teacher sharpens."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    prompt_rate: float = 0
    k: int = 0
    """Steps in a turn. With 0, the prompts and the model move together."""

    def turn(self, step: int) -> tuple[bool, bool]:
        """Say whether a step moves the model, and whether it moves the prompts."""
        if not (self.prompt_rate and self.k):
            return True, bool(self.prompt_rate)
        prompts = step // min(self.k, math.ceil(self.steps / 2)) % 2 == 0
        return not prompts, prompts

    def pace(self, step: int) -> float:
        rise = min(1, (step + 1) / (_RAMP * self.steps))
        return rise * (1 + math.cos(math.pi * step / self.steps)) / 2


class Trainer:
    """A step depends only on the seed, its number and `state`, so a stage can resume exactly."""

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        lesson: Lesson,
        schedule: Schedule,
        settings: TrainSettings,
        ranks: Ranks = Ranks(),  # noqa: B008 (it is frozen)
    ) -> None:
        self._views, self._lesson, self._settings, self._ranks = views, lesson, settings, ranks
        self._device = encoder.mean.device
        self.schedule = schedule
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.head = Head(lesson.prototypes, settings.projection_width).to(self._device)
        self._parts = nn.ModuleDict(
            {
                "model": nn.ModuleList([encoder.vit.blocks[-1], self.head]),
                "prompts": encoder.prompts,
            }
        )
        self._optimisers = {
            "model": _optimiser(self._parts["model"].parameters(), settings, settings.weight_decay),
            "prompts": _optimiser(encoder.prompts.parameters(), settings, 0),
        }
        self.steps_done = 0
        self.prior = lesson.prior.to(self._device, copy=True)
        self.curves = torch.empty(0, 1 + len(TERMS))
        """For each round, its last step and the mean of each term."""
        self._totals = torch.zeros(len(TERMS), device=self._device)
        self._counts = torch.zeros_like(self.prior)
        on_gpu = self._device.type == "cuda"
        self._loss_terms = torch.compile(loss_terms, dynamic=False) if on_gpu else loss_terms

    def step(self) -> None:
        """Take one step. Nothing in it waits for the device."""
        settings, schedule, ranks, step = (
            self._settings,
            self.schedule,
            self._ranks,
            self.steps_done,
        )
        moving = dict(zip(self._parts, schedule.turn(step), strict=True))
        for name, part in self._parts.items():
            part.requires_grad_(moving[name])
        generator = torch.Generator().manual_seed(_mixed(settings.seed, step))
        places = self._lesson.draw(settings.batch_size, generator)
        crops = draw_crops(places.numel(), settings.smallest_crop, generator).unflatten(0, (2, -1))
        prompted = torch.ones(places.shape)
        if schedule.prompt_rate and not moving["prompts"]:
            prompted[0] = 0  # The model learns to see the same with and without the prompts.
        mine = (ranks.share(part, 1).flatten(0, 1) for part in (places, crops, prompted))
        with autocast(self._device, settings.precision):
            outputs = self.head(self._views(*mine).unflatten(0, (2, -1)))
        cosines, projections = (ranks.gather(output, 1) for output in outputs)
        labels = to_device(self._lesson.labels[places[0]], self._device)
        teacher = to_device(torch.tensor(self._teacher_temperature()), self._device)
        terms = self._loss_terms(cosines, projections, labels, self.prior, teacher, settings.loss)
        terms.sum().backward()
        ranks.sum_gradients(list(self._parts.parameters()))
        for name, rate in (("model", schedule.rate), ("prompts", schedule.prompt_rate)):
            if moving[name]:
                self._optimisers[name].param_groups[0]["lr"] = rate * schedule.pace(step)
                self._optimisers[name].step()
                self._optimisers[name].zero_grad()
        self._totals += terms.detach()
        self._counts.index_add_(0, cosines[0].argmax(dim=1), torch.ones_like(labels).float())
        self.steps_done += 1

    def end_round(self) -> None:
        """Fetch what the steps since the last round added up, and move the prior."""
        steps = self.steps_done - (int(self.curves[-1, 0]) if len(self.curves) else 0)
        means = self._totals.cpu() / steps
        if not means.isfinite().all():
            raise UserError("Training diverged. Lower the rates, and train into a new folder.")
        self.curves = torch.cat([self.curves, torch.tensor([[self.steps_done, *means]])])
        prior = update_priors(self.prior.cpu().numpy(), self._counts.cpu().numpy(), self._half_life)
        self.prior.copy_(torch.from_numpy(prior))
        self._totals.zero_()
        self._counts.zero_()
        self._parts.requires_grad_(False)

    def state(self) -> dict[str, Tensor]:
        """Return all that is needed to go on, after a round."""
        state = {f"parts.{name}": value for name, value in self._parts.state_dict().items()}
        for name, optimiser in self._optimisers.items():
            for index, slots in optimiser.state_dict()["state"].items():
                state |= {f"{name}.{index}.{slot}": value for slot, value in slots.items()}
        state |= {"prior": self.prior, "curves": self.curves}
        return {name: value.to("cpu", copy=True) for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._parts.load_state_dict(under("parts", state))
        for name, optimiser in self._optimisers.items():
            slots: dict[int, dict[str, Tensor]] = {}
            for key, value in under(name, state).items():
                index, slot = key.split(".")
                slots.setdefault(int(index), {})[slot] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
        self.prior.copy_(state["prior"])
        self.curves = state["curves"]
        self.steps_done = int(self.curves[-1, 0]) if len(self.curves) else 0

    @property
    def _half_life(self) -> float:
        momentum = self._settings.loss.prior_momentum
        if momentum is None:
            return self.schedule.steps * self._settings.batch_size / 2
        momentum = min(max(momentum, 1e-9), 1 - 1e-9)
        return len(self._lesson.labels) * math.log(0.5) / math.log(momentum)

    def _teacher_temperature(self) -> float:
        loss = self._settings.loss
        ends = (loss.first_teacher_temperature, loss.teacher_temperature)
        return float(np.interp(self.steps_done, (0, _RAMP * self.schedule.steps), ends))


def under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix` and a dot, named by the rest."""
    start = prefix + "."
    return {key.removeprefix(start): t for key, t in tensors.items() if key.startswith(start)}


def _mixed(seed: int, step: int) -> int:
    return int(np.random.SeedSequence([seed, step]).generate_state(1)[0])


def _optimiser(
    parameters: Iterable[Tensor], settings: TrainSettings, decay: float
) -> torch.optim.Optimizer:
    filled = [parameter for parameter in parameters if parameter.numel()] or [torch.zeros(1)]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(filled, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(filled, weight_decay=decay, fused=True)
