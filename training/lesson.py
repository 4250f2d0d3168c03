"""What a stage learns from, and the batches that it draws."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sptnet.discovery.fit import Fit
from sptnet.training.neighbours import Neighbours
from sptnet.training.settings import TrainSettings


@dataclass(frozen=True, eq=False)
class Lesson:
    labels: Tensor
    """Each image's place among the classes, or -1 if training may not see its label."""
    partners: Tensor
    """(images, count): those that may stand in as an image's second view, itself first."""
    prototypes: Tensor
    prior: Tensor

    @classmethod
    def plan(
        cls,
        embeddings: np.ndarray,
        labelled: np.ndarray,
        start: Fit,
        rows: np.ndarray,
        settings: TrainSettings,
    ) -> Self:
        """Prepare to train on some `rows`, from the classes that `start` found in all of them."""
        groups = torch.from_numpy(start.catalog.positions(start.class_ids))
        points = normalize(torch.from_numpy(embeddings))
        sums = torch.zeros(len(start.catalog.classes), points.shape[1])
        sums.index_add_(0, groups[groups >= 0], points[groups >= 0])
        sizes = torch.bincount(groups[groups >= 0], minlength=len(sums)) + 1.0
        near = Neighbours.find(embeddings[rows], settings.last_block.neighbours).rows
        return cls(
            labels=torch.where(torch.from_numpy(labelled), groups, -1)[rows],
            partners=torch.from_numpy(np.column_stack([np.arange(len(rows)), near])),
            prototypes=normalize(sums),
            prior=sizes / sizes.sum(),
        )

    def draw(self, size: int, generator: torch.Generator) -> Tensor:
        """Return (2, size) images: a batch, half of it labelled, and their partners."""
        labelled = self.labels >= 0
        chances = torch.where(labelled, 1 / labelled.sum(), 1 / (~labelled).sum())
        first = torch.multinomial(chances, size, size > len(chances), generator=generator)
        choices = torch.randint(self.partners.shape[1], (size,), generator=generator)
        return torch.stack([first, self.partners[first, choices]])
