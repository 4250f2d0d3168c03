"""A stage's labels, pseudo-labels and initial classifier, and the sampling of batches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sptnet.discovery.fit import Fit
from sptnet.discovery.groups import group_sums
from sptnet.discovery.neighbours import nearest_neighbours
from sptnet.discovery.space import graph_space
from sptnet.discovery.vectors import unit

from .settings import TrainSettings


@dataclass(frozen=True, eq=False)
class TrainingSet:
    labelled: Tensor  # (images,) bool
    groups: Tensor  # (images,): the index of the labelled or discovered class, or -1
    prototypes: Tensor  # (classes, whitened dim)
    prior: Tensor  # (classes,)
    positives: Tensor  # (images, neighbours): candidates for an image's second view
    centre: Tensor  # The head sees (unit embedding - centre) @ whitener.
    whitener: Tensor

    @classmethod
    def build(
        cls,
        embeddings: np.ndarray,
        labels: Sequence[str | None],
        start: Fit,
        indices: np.ndarray,
        settings: TrainSettings,
    ) -> Self:
        """Select the images at `indices`, with the classes that `start` found among all."""
        catalog, points = start.catalog, unit(embeddings)
        groups = catalog.positions(start.class_ids)
        centre, whitener = catalog.model.centre, catalog.model.projection
        if not settings.model.whitened_head:
            centre, whitener = np.zeros_like(centre), np.eye(len(centre), dtype=np.float32)
        sums = group_sums(unit((points - centre) @ whitener), groups, len(catalog.classes))
        labelled = np.array([label is not None for label in labels])[indices]
        points, groups = points[indices], groups[indices]
        anchors = np.where(labelled, groups, -1)
        projected = catalog.model.project(points)
        return cls(
            labelled=torch.from_numpy(labelled),
            groups=torch.from_numpy(groups),
            prototypes=torch.tensor(unit(sums)).float(),
            prior=torch.tensor(catalog.priors).float(),
            positives=torch.tensor(
                _positives(points, projected, anchors, settings.views.neighbours)
            ),
            centre=torch.tensor(centre).float(),
            whitener=torch.tensor(whitener).float(),
        )

    def sample(self, size: int, labelled_share: float | None, generator: torch.Generator) -> Tensor:
        """Return (2, size) indices: a batch, and a positive for each image."""
        count, labelled = len(self.labelled), int(self.labelled.sum())
        probabilities = torch.ones(count)
        if labelled_share is not None and 0 < labelled < count:
            shares = labelled_share / labelled, (1 - labelled_share) / (count - labelled)
            probabilities = torch.where(self.labelled, *shares)
        # Without replacement, the smaller side would get less than its share.
        replacement = size > count or labelled_share is not None
        first = torch.multinomial(probabilities, size, replacement, generator=generator)
        choices = torch.randint(self.positives.shape[1], (size,), generator=generator)
        return torch.stack([first, self.positives[first, choices]])


def _positives(
    points: np.ndarray, projected: np.ndarray, anchors: np.ndarray, count: int
) -> np.ndarray:
    """Return (images, count) nearest neighbours. The image replaces those of other labels."""
    own = np.arange(len(points))[:, None]
    if not count or len(points) <= count:
        return own
    space = graph_space(points, anchors, nearest_neighbours(projected, 3)[0])
    near = nearest_neighbours(space, count)[0]
    differ = (anchors[own] >= 0) & (anchors[near] >= 0) & (anchors[own] != anchors[near])
    return np.where(differ, own, near)
