"""The paper's step as one would first write it, to measure ours against.

It is eager float32, runs the whole network on every step and reads the loss after each. Its views
lie ready on the host, as if a data loader always kept up. The prompts, head and loss are ours.
"""

import torch
from torch import Tensor, nn

from sptnet.training.encoder import Encoder
from sptnet.training.head import Head
from sptnet.training.lesson import Lesson
from sptnet.training.losses import loss_terms
from sptnet.training.settings import TrainSettings
from sptnet.training.trainer import Schedule


class PlainTrainer:
    def __init__(
        self,
        encoder: Encoder,
        pictures: Tensor,
        lesson: Lesson,
        schedule: Schedule,
        settings: TrainSettings,
    ) -> None:
        self._encoder, self._pictures, self._lesson = encoder, pictures, lesson
        self._schedule, self._settings = schedule, settings
        self._device = encoder.mean.device
        self._head = Head(lesson, settings.model.projection_width).to(self._device)
        self._parts = (nn.ModuleList([encoder.vit.blocks[-1], self._head]), encoder.prompts)
        self._optimisers = [
            torch.optim.SGD(part.parameters(), lr=1e-4, momentum=0.9) for part in self._parts
        ]
        self._generator = torch.Generator().manual_seed(settings.seed)
        self._steps_done = 0

    def step(self) -> float:
        lesson, device = self._lesson, self._device
        moving = self._schedule.turn(self._steps_done)
        for part, moves in zip(self._parts, moving, strict=True):
            part.requires_grad_(moves)
        places = lesson.draw(self._settings.batch_size, None, self._generator)
        views = self._pictures[places.flatten()].to(device)
        features = self._encoder.vit(views + self._encoder.prompt_image())
        cosines, projections = self._head(features.unflatten(0, (2, -1)))
        groups, prior = lesson.groups[places[0]].to(device), lesson.prior.to(device)
        labels = torch.where(lesson.labelled[places[0]].to(device), groups, -1)
        loss = loss_terms(
            cosines, projections, labels, groups, prior, 0.05, self._settings.loss
        ).sum()
        loss.backward()
        for optimiser in self._optimisers:
            optimiser.step()
            optimiser.zero_grad()
        self._steps_done += 1
        return loss.item()
