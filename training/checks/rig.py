"""Trainers on a few images, all from the same start."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from sptnet.discovery.fit import fit
from sptnet.formats.datasets import Example
from sptnet.formats.images import decode
from sptnet.training.backbone import load_encoder
from sptnet.training.cache import Cache
from sptnet.training.checks.plain import PlainTrainer
from sptnet.training.encoder import Encoder
from sptnet.training.features import Features, Images
from sptnet.training.lesson import Lesson
from sptnet.training.machine import native_precision
from sptnet.training.scratch import TokenStore
from sptnet.training.settings import TrainSettings
from sptnet.training.trainer import Schedule, Trainer
from sptnet.training.views import CachedViews, FreshViews, Views

KINDS = ("warm-up", "alternating")


@dataclass(frozen=True)
class Rig:
    encoder: Encoder
    images: Images
    rows: list[int]
    lesson: Lesson
    settings: TrainSettings
    folder: Path

    @classmethod
    def build(
        cls,
        examples: Sequence[Example],
        settings: TrainSettings,
        device: torch.device,
        folder: Path,
    ) -> Self:
        """Take two batches' worth of the examples, and hide every other label."""
        drawn = np.random.default_rng(settings.seed).permutation(len(examples))
        chosen = [examples[row] for row in drawn[: 2 * settings.batch_size].tolist()]
        encoder, images = load_encoder(settings), Images([path for path, _ in chosen])
        features = Features(encoder.to(device), native_precision(device), Cache(folder, 0))
        found = features.outputs(images, list(images.digests))
        rows = sorted(found)
        labels = [chosen[row].label if place % 2 == 0 else None for place, row in enumerate(rows)]
        embeddings = encoder.embeddings([found[row] for row in rows]).numpy()
        start = fit(embeddings, labels, settings.discovery)
        lesson = Lesson.plan(embeddings, labels, start, np.arange(len(rows)), settings)
        return cls(encoder.cpu(), images, rows, lesson, settings, folder)

    def ours(self, kind: str, device: torch.device, precision: str) -> tuple[Trainer, Encoder]:
        settings = replace(self.settings, precision=precision)  # type: ignore[arg-type]
        encoder = copy.deepcopy(self.encoder).to(device)
        views: Views
        if kind == "warm-up":
            store = TokenStore(self.rows, encoder, precision, self.folder)
            Features(encoder, precision, Cache(self.folder, 0)).outputs(
                self.images, self.rows, store
            )
            views = CachedViews(store, self.rows)
        else:
            views = FreshViews(encoder, [self.images.paths[row] for row in self.rows], self.folder)
        return Trainer(encoder, views, self.lesson, self._schedule(kind), settings), encoder

    def plain(self, kind: str, device: torch.device) -> PlainTrainer:
        size = self.settings.image_size
        pixels = np.stack([decode(self.images.paths[row], size) for row in self.rows])
        pictures = self.encoder.normalise(torch.from_numpy(pixels)).contiguous()
        encoder = copy.deepcopy(self.encoder).to(device)
        return PlainTrainer(encoder, pictures, self.lesson, self._schedule(kind), self.settings)

    def _schedule(self, kind: str) -> Schedule:
        turns = self.settings.alternation
        if kind == "warm-up":
            return Schedule(1000, self.settings.last_block.rate)
        return Schedule(1000, turns.rate, turns.prompt_rate, k=1)
