"""The optimisation steps of one stage: the last block and head, and the prompts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from sptnet.discovery.priors import update_priors
from sptnet.formats.errors import UserError

from .distributed import Ranks
from .encoder import Encoder
from .head import Head
from .last_block import cls_from_standardised
from .losses import TERMS, loss_terms
from .machine import autocast
from .scratch import to_device
from .settings import TrainSettings
from .training_set import TrainingSet
from .views import ViewParams, Views

_WARMUP = 0.1  # The share of a stage in which the rates rise and the teacher's temperature falls.


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    prompt_rate: float = 0
    k: int = 0  # Steps between alternations. With 0, prompts and model are trained jointly.

    def trainable(self, step: int) -> tuple[bool, bool]:
        """Return whether a step updates the model, and whether it updates the prompts."""
        if not (self.prompt_rate and self.k):
            return True, bool(self.prompt_rate)
        prompts = step // min(self.k, math.ceil(self.steps / 2)) % 2 == 0
        return not prompts, prompts

    def lr_scale(self, step: int) -> float:
        """Linear warm-up times cosine decay."""
        rise = min(1, (step + 1) / (_WARMUP * self.steps))
        return rise * (1 + math.cos(math.pi * step / self.steps)) / 2


class Trainer:
    """A step depends only on the seed, its number and `state`, so a stage can resume exactly."""

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        data: TrainingSet,
        schedule: Schedule,
        settings: TrainSettings,
        ranks: Ranks = Ranks(),  # noqa: B008 (it is frozen)
    ) -> None:
        self._encoder, self._views, self._data = encoder, views, data
        self.schedule, self._settings, self._ranks = schedule, settings, ranks
        self._device = encoder.mean.device
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.head = Head(data, settings.model.projection_width).to(self._device)
        block = encoder.vit.blocks[-1]
        tuned = [block.norm1, block.attn, block.ls1, block.ls2]
        tuned += [] if settings.model.attention_only else [block.norm2, block.mlp]
        self._parts = nn.ModuleDict(
            {"model": nn.ModuleList([*tuned, self.head]), "prompts": encoder.prompts}
        )
        self._optimisers = {
            "model": _optimiser(self._parts["model"].parameters(), settings, settings.weight_decay),
            "prompts": _optimiser(encoder.prompts.parameters(), settings, 0),
        }
        self.steps_done = 0
        self.prior = data.prior.to(self._device, copy=True)
        self.curves = torch.empty(0, 1 + len(TERMS))  # Each interval's last step and mean terms.
        self._cls_mean = self._mean_cls()
        self._totals = torch.zeros(len(TERMS), device=self._device)
        self._counts = torch.zeros_like(self.prior)

    def step(self) -> None:
        """Take one step, without synchronising with the device."""
        settings, schedule, data = self._settings, self.schedule, self._data
        step = self.steps_done
        trainable = dict(zip(self._parts, schedule.trainable(step), strict=True))
        for name, part in self._parts.items():
            part.requires_grad_(trainable[name])
        generator = torch.Generator().manual_seed(step_seed(settings.seed, step))
        indices = data.sample(settings.batch_size, settings.views.labelled_share, generator)
        params = ViewParams.sample(indices.flatten(), self._encoder, settings.views, generator)
        if not trainable["prompts"]:
            params.prompted[: settings.batch_size] = 0  # The first view gets no prompts.
        cosines, projections = self._outputs(params)
        groups = data.groups[indices[0]]
        labels = torch.where(data.labelled[indices[0]], groups, -1)
        labels, groups = to_device(torch.stack([labels, groups]), self._device)
        teacher = self._teacher_temperature()
        terms = loss_terms(cosines, projections, labels, groups, self.prior, teacher, settings.loss)
        terms.sum().backward()
        self._ranks.sum_gradients(list(self._parts.parameters()))
        for name, rate in (("model", schedule.rate), ("prompts", schedule.prompt_rate)):
            if trainable[name]:
                self._optimisers[name].param_groups[0]["lr"] = rate * schedule.lr_scale(step)
                self._optimisers[name].step()
                self._optimisers[name].zero_grad()
        self._totals += terms.detach()
        self._counts.index_add_(0, cosines[0].argmax(dim=1), torch.ones_like(labels).float())
        self.steps_done += 1

    def _outputs(self, params: ViewParams) -> list[Tensor]:
        """Return the head's outputs for the whole batch, of which this rank computes its share."""
        ranks, vit, mean = self._ranks, self._encoder.vit, self._cls_mean
        params = ViewParams(
            *(ranks.shard(part.unflatten(0, (2, -1)), 1).flatten(0, 1) for part in params)
        )
        with autocast(self._device, self._settings.precision):
            summaries, standardised = self._views(params)
            cls = summaries[:, -vit.embed_dim :]
            # Dropout towards the mean CLS token makes the block rely on the patch tokens.
            cls = mean + (cls - mean) * to_device(params.cls_mask, self._device)
            cls = vit.norm(cls_from_standardised(vit.blocks[-1], cls, standardised))
            outputs = self.head.outputs(self._encoder.cues(cls, summaries).unflatten(0, (2, -1)))
        return [ranks.gather(output, 1) for output in outputs]

    def end_interval(self) -> None:
        """Record the mean loss terms since the last call, and update the prior."""
        steps = self.steps_done - self._recorded_steps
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
        """Return a checkpoint. It is complete only right after `end_interval`."""
        state = {f"parts.{name}": value for name, value in self._parts.state_dict().items()}
        for name, optimiser in self._optimisers.items():
            for index, slots in optimiser.state_dict()["state"].items():
                state |= {f"{name}.{index}.{slot}": value for slot, value in slots.items()}
        state |= {"prior": self.prior, "curves": self.curves, "typical_cls": self._cls_mean}
        return {name: value.to("cpu", copy=True) for name, value in state.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        self._parts.load_state_dict(strip_prefix("parts", state))
        for name, optimiser in self._optimisers.items():
            slots: dict[int, dict[str, Tensor]] = {}
            for key, value in strip_prefix(name, state).items():
                index, slot = key.split(".")
                slots.setdefault(int(index), {})[slot] = value
            optimiser.load_state_dict(optimiser.state_dict() | {"state": slots})
        self.prior.copy_(state["prior"])
        self._cls_mean.copy_(state["typical_cls"])
        self.curves = state["curves"]
        self.steps_done = self._recorded_steps

    @torch.no_grad()
    def _mean_cls(self) -> Tensor:
        settings, generator = self._settings, torch.Generator().manual_seed(self._settings.seed)
        indices = self._data.sample(settings.batch_size, None, generator)
        with autocast(self._device, settings.precision):
            summaries, _ = self._views(
                ViewParams.sample(indices.flatten(), self._encoder, settings.views, generator)
            )
        return summaries[:, -self._encoder.vit.embed_dim :].mean(dim=0)

    @property
    def _recorded_steps(self) -> int:
        return int(self.curves[-1, 0]) if len(self.curves) else 0

    @property
    def _half_life(self) -> float:
        momentum = self._settings.loss.prior_momentum
        if momentum is None:
            return self.schedule.steps * self._settings.batch_size / 2
        momentum = min(max(momentum, 1e-9), 1 - 1e-9)
        return len(self._data.labelled) * math.log(0.5) / math.log(momentum)

    def _teacher_temperature(self) -> float:
        loss = self._settings.loss
        ends = (loss.first_teacher_temperature, loss.teacher_temperature)
        return float(np.interp(self.steps_done, (0, _WARMUP * self.schedule.steps), ends))


def strip_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix` and a dot, named by the rest."""
    start = prefix + "."
    return {key.removeprefix(start): t for key, t in tensors.items() if key.startswith(start)}


def step_seed(seed: int, step: int) -> int:
    return int(np.random.SeedSequence([seed, step]).generate_state(1)[0])


def _optimiser(
    parameters: Iterable[Tensor], settings: TrainSettings, decay: float
) -> torch.optim.Optimizer:
    filled = [parameter for parameter in parameters if parameter.numel()] or [torch.zeros(1)]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(filled, momentum=0.9, weight_decay=decay)
    return torch.optim.AdamW(filled, weight_decay=decay, fused=True)
