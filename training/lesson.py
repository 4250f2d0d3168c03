"""What a stage learns from, and the batches that it draws."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from sptnet.discovery.fit import Fit
from sptnet.discovery.groups import group_sums
from sptnet.discovery.neighbours import nearest_neighbours
from sptnet.discovery.space import graph_space
from sptnet.discovery.vectors import unit
from sptnet.formats.progress import progress
from sptnet.training.settings import TrainSettings

_GLIMPSE_WEIGHT = 0.6


@dataclass(frozen=True, eq=False)
class Lesson:
    """Several clusterings of the same images, each with a classifier of its own.

    One clustering's mistakes would be learnt by heart. These differ where discovery is unsure,
    since each also sees the images as one earlier block does, so what they share is learnt most.
    """

    labelled: Tensor
    groups: Tensor
    """(clusterings, images): a class's place, or -1. A labelled image is in its own class."""
    prototypes: Tensor
    """(clusterings, classes, width). A clustering with fewer classes is padded."""
    priors: Tensor
    """(clusterings, classes). Zero marks the padding."""
    partners: Tensor
    """(images, count): those that may serve as an image's second view."""
    centre: Tensor
    whitener: Tensor
    """With `centre`, maps a unit embedding to where the prototypes lie."""
    typical_cls: Tensor
    """The mean CLS token that enters the last block."""

    @classmethod
    def plan(
        cls,
        embeddings: np.ndarray,
        glimpses: np.ndarray,
        labels: Sequence[str | None],
        discover: Callable[[np.ndarray, Sequence[str | None]], Fit],
        settings: TrainSettings,
    ) -> Self:
        """`glimpses` are (images, count, width), as `Encoder.tokens_and_glimpses` gives them."""
        tables = [embeddings]
        if settings.loss.consensus_weight:
            tables += [
                np.hstack([_centred(embeddings), _GLIMPSE_WEIGHT * _centred(glimpse)])
                for glimpse in glimpses.swapaxes(0, 1)
            ]
        fits = [discover(table, labels) for table in progress(tables, "Clustering", unit="pass")]
        groups = np.stack([found.catalog.positions(found.class_ids) for found in fits])
        model, points = fits[0].catalog.model, unit(embeddings)
        centre, whitener = model.centre, model.projection
        if not settings.model.whitened_head:
            centre, whitener = np.zeros_like(centre), np.eye(len(centre), dtype=np.float32)
        mapped = unit((points - centre) @ whitener)
        prototypes = [
            torch.tensor(group_sums(mapped, places, len(found.catalog.classes)))
            for places, found in zip(groups, fits, strict=True)
        ]
        priors = [torch.tensor(found.catalog.priors).clamp(min=1e-8) for found in fits]
        labelled = np.array([label is not None for label in labels])
        anchors = np.where(labelled, groups[0], -1)
        partners = _partners(points, model.project(points), anchors, settings.views.neighbours)
        return cls(
            labelled=torch.from_numpy(labelled),
            groups=torch.from_numpy(groups),
            prototypes=normalize(pad_sequence(prototypes, batch_first=True).float(), dim=2),
            priors=pad_sequence(priors, batch_first=True).float(),
            partners=torch.from_numpy(partners),
            centre=torch.tensor(centre).float(),
            whitener=torch.tensor(whitener).float(),
            typical_cls=torch.from_numpy(glimpses[:, -1].mean(axis=0, dtype=np.float32)),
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


def _centred(vectors: np.ndarray) -> np.ndarray:
    return unit(vectors - vectors.mean(axis=0, dtype=np.float32))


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
