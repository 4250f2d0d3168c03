"""The `all_blocks` stage: self-training of every block, in rounds, on small augmented views.

Each round takes its targets from a fresh discovery. A pull towards the frozen embedding of the
full-size image keeps what those targets do not cover, such as classes that are yet to come.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

from sptnet.formats.errors import UserError
from sptnet.formats.progress import progress

from .augmentations import crop, has_no_top, random_crops, random_lighting, relight
from .encoder import Encoder
from .head import Classifier
from .loading import Crop
from .losses import classification
from .machine import autocast
from .run_folder import ALL_BLOCKS, read_tensors
from .run_writer import RunWriter
from .scratch import pixel_table, take_rows, to_device
from .settings import TrainSettings
from .trainer import Schedule, step_seed
from .training_set import TrainingSet

log = logging.getLogger(__name__)

ROUNDS = 3
ROUND_FILE = "checkpoint-round-{}.safetensors"
TERMS = ("cluster", "anchor")
_BATCH = 64
_STEPS_PER_ROOT = 3  # Steps grow with the root of the images: 95 for 1,000, and 300 for 10,000.
_LAYER_DECAY = 0.85  # Earlier blocks are more general, so each has this share of the next's rate.
_PROTOTYPE_RATE = 1e-3
_SMALLEST_CROP = 0.7
_PROBE_IMAGES = 128


class BlockTuner:
    """`encoder` takes the views' size. `frozen` holds the frozen embedding of each of `images`."""

    def __init__(
        self,
        encoder: Encoder,
        images: Sequence[Crop],
        frozen: np.ndarray,
        settings: TrainSettings,
        writer: RunWriter,
    ) -> None:
        self._encoder, self._images, self._settings = encoder, images, settings
        self._writer, self._device = writer, encoder.mean.device
        anchors = normalize(torch.tensor(frozen, device=self._device), dim=1)
        self._centre = anchors.mean(dim=0)
        self._anchors = anchors - self._centre
        steps = settings.all_blocks.steps or _STEPS_PER_ROOT * math.sqrt(len(images))
        self._schedule = Schedule(ROUNDS * math.ceil(steps / ROUNDS), settings.all_blocks.rate)
        self._rotate = False

    def run(self, rounds: int, training_set: Callable[[int], TrainingSet]) -> Tensor:
        """Train or load the first `rounds`. Return (steps, 1 + terms): each step and its terms."""
        blocks, curves = self._encoder.vit.blocks, []
        self._rotate = self._has_no_top()
        for number in range(rounds):
            file = self._writer.folder / ROUND_FILE.format(number)
            if not file.exists():
                found = {"curves": self._round(number, training_set(number))}
                self._writer.write_tensors(file.name, blocks.state_dict() | found)
            saved = read_tensors(file)
            curves.append(saved.pop("curves"))
            blocks.load_state_dict(saved)
        return torch.cat(curves)

    def _round(self, number: int, data: TrainingSet) -> Tensor:
        schedule, blocks = self._schedule, self._encoder.vit.blocks
        classifier = Classifier(data).to(self._device)
        groups = [
            {"params": block.parameters(), "peak": schedule.rate * _LAYER_DECAY**from_last}
            for from_last, block in enumerate(reversed(blocks))
        ]
        groups.append({"params": classifier.parameters(), "peak": _PROTOTYPE_RATE})
        optimiser = torch.optim.Adam(groups, fused=True)
        length = schedule.steps // ROUNDS
        steps, terms = range(number * length, (number + 1) * length), []
        with _training(blocks, self._device):
            for step in progress(steps, f"Training {ALL_BLOCKS}, round {number + 1}", unit="step"):
                found = self._terms(step, data, classifier)
                found.sum().backward()
                for group in optimiser.param_groups:
                    group["lr"] = group["peak"] * schedule.lr_scale(step)
                optimiser.step()
                optimiser.zero_grad()
                terms.append(found.detach())
        if not (table := torch.stack(terms).cpu()).isfinite().all():
            raise UserError("Training diverged. Lower the rates, and train into a new folder.")
        return torch.cat([1 + torch.tensor(steps)[:, None], table], dim=1)

    def _terms(self, step: int, data: TrainingSet, classifier: Classifier) -> Tensor:
        settings, encoder, device = self._settings, self._encoder, self._device
        generator = torch.Generator().manual_seed(step_seed(settings.seed, step))
        indices = torch.randperm(len(self._images), generator=generator)[:_BATCH]
        lighting = to_device(random_lighting(len(indices), generator), device)
        crops = random_crops(len(indices), _SMALLEST_CROP, generator, self._rotate)
        images = encoder.normalise(relight(take_rows(self._pixels, indices, device), lighting))
        images = crop(images, to_device(crops, device), encoder.image_size)
        with autocast(device, settings.precision):
            embeddings = encoder.forward_cls(encoder.trunk(images)[0])
        embeddings = normalize(embeddings.float(), dim=1)
        targets = to_device(data.groups[indices], device)
        cluster = classification(
            classifier(embeddings)[None], targets, settings.loss.student_temperature
        )
        anchors = take_rows(self._anchors, indices, device)
        anchor = 1 - cosine_similarity(embeddings - self._centre, anchors).mean()
        return torch.stack([cluster, anchor])

    def _has_no_top(self) -> bool:
        rows = torch.linspace(0, len(self._images) - 1, min(_PROBE_IMAGES, len(self._images)))
        crops = [self._images[row] for row in rows.long().tolist()]
        pixels = pixel_table(crops, self._encoder.image_size, self._writer.folder, self._device)
        with autocast(self._device, self._settings.precision):
            found = has_no_top(self._encoder, to_device(pixels, self._device))
        if found:
            log.info("The images seem to have no top, so training turns them")
        return found

    @cached_property
    def _pixels(self) -> Tensor:
        """Large enough that the smallest crop is hardly enlarged."""
        size = round(self._encoder.image_size / math.sqrt(_SMALLEST_CROP))
        return pixel_table(self._images, size, self._writer.folder, self._device)


@contextmanager
def _training(blocks: Any, device: torch.device) -> Iterator[None]:
    fused = blocks[0].attn.fused_attn
    for block in blocks.requires_grad_(True):
        # On a CPU, the fused attention's backward pass makes a step of few tokens a third slower.
        block.attn.fused_attn = fused and device.type != "cpu"
    yield
    for block in blocks.requires_grad_(False):
        block.attn.fused_attn = fused
