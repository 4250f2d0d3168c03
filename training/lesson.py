"""What a stage learns from, and the batches that it draws."""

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
from sptnet.training.settings import TrainSettings


@dataclass(frozen=True, eq=False)
class Lesson:
    labelled: Tensor
    groups: Tensor
    """The place of each image's class, as labelled or as discovered, or -1."""
    prototypes: Tensor
    prior: Tensor
    partners: Tensor
    """(images, count): those that may serve as an image's second view."""
    centre: Tensor
    whitener: Tensor
    """With `centre`, maps a unit embedding to where the prototypes lie."""

    @classmethod
    def plan(
        cls,
        embeddings: np.ndarray,
        labels: Sequence[str | None],
        start: Fit,
        places: np.ndarray,
        settings: TrainSettings,
    ) -> Self:
        """Prepare to train on some `places`, from the classes that `start` found in all."""
        catalog, points = start.catalog, unit(embeddings)
        groups = catalog.positions(start.class_ids)
        centre, whitener = catalog.model.centre, catalog.model.projection
        if not settings.model.whitened_head:
            centre, whitener = np.zeros_like(centre), np.eye(len(centre), dtype=np.float32)
        sums = group_sums(unit((points - centre) @ whitener), groups, len(catalog.classes))
        labelled = np.array([label is not None for label in labels])[places]
        points, groups = points[places], groups[places]
        anchors = np.where(labelled, groups, -1)
        projected = catalog.model.project(points)
        return cls(
            labelled=torch.from_numpy(labelled),
            groups=torch.from_numpy(groups),
            prototypes=torch.tensor(unit(sums)).float(),
            prior=torch.tensor(catalog.priors).float(),
            partners=torch.tensor(_partners(points, projected, anchors, settings.views.neighbours)),
            centre=torch.tensor(centre).float(),
            whitener=torch.tensor(whitener).float(),
        )

    def draw(self, size: int, labelled_share: float | None, generator: torch.Generator) -> Tensor:
        """Return (2, size) images: a batch, and a partner for each."""
        count, labelled = len(self.labelled), int(self.labelled.sum())
        chances = torch.ones(count)
        if labelled_share is not None and 0 < labelled < count:
            shares = labelled_share / labelled, (1 - labelled_share) / (count - labelled)
            chances = torch.where(self.labelled, *shares)
        # Without replacement, the smaller side would get less than its share.
        repeat = size > count or labelled_share is not None
        first = torch.multinomial(chances, size, repeat, generator=generator)
        choices = torch.randint(self.partners.shape[1], (size,), generator=generator)
        return torch.stack([first, self.partners[first, choices]])


def _partners(
    points: np.ndarray, projected: np.ndarray, anchors: np.ndarray, count: int
) -> np.ndarray:
    """Return each image's neighbours. It stands in itself for those with another label."""
    own = np.arange(len(points))[:, None]
    if not count or len(points) <= count:
        return own
    space = graph_space(points, anchors, nearest_neighbours(projected, 3)[0])
    near = nearest_neighbours(space, count)[0]
    differ = (anchors[own] >= 0) & (anchors[near] >= 0) & (anchors[own] != anchors[near])
    return np.where(differ, own, near)
