"""How much accuracy a variant loses, judged on labelled images against the exact network.

Open-world accuracy is what counts, but clustering is chaotic: on a thousand images, two equally
good networks differ by a point or more. Retrieval (mean average precision) follows it and is
several times steadier. So retrieval must show that the loss is small, and the open-world trials
can overrule it by showing that it is not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sptnet.discovery.fit import fit
from sptnet.discovery.scores import Split, correct_answers, open_world_split
from sptnet.discovery.settings import DiscoverySettings
from sptnet.discovery.vectors import unit

MOST_POINTS_LOST = 1.0
FEWEST_IMAGES = 100
_SPLITS = 4
_PROOF = 2.5  # Standard errors. Three measures of several variants each get a chance to object.


class Change(NamedTuple):
    """In points, from the exact network. Below zero is a loss."""

    mean: float
    error: float


@dataclass(frozen=True)
class Verdict:
    retrieval: Change
    trials: dict[str, Change]
    """Open-world accuracy on all images, those of hidden classes, and those of rare ones."""

    @property
    def passes(self) -> bool:
        bounds = [change.mean + _PROOF * change.error for change in self.trials.values()]
        return min(self.retrieval.mean - self.retrieval.error, *bounds) >= -MOST_POINTS_LOST


class _Marks(NamedTuple):
    """Points for each split and image. NaN where the image was not asked about."""

    retrieval: np.ndarray
    answers: np.ndarray


def can_judge(labels: Sequence[str], judged: np.ndarray) -> bool:
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return (sizes > 1).sum() > 1 and (judged & (sizes[classes] > 1)).sum() >= FEWEST_IMAGES


class Jury:
    """Every variant meets the same images in the same splits, so differences are paired."""

    def __init__(
        self,
        exact: np.ndarray,
        labels: Sequence[str],
        judged: np.ndarray,
        rare: np.ndarray,
        settings: DiscoverySettings,
    ) -> None:
        """Only `judged` rows earn marks. The others, which training has seen, are company."""
        self._labels = np.array(labels)
        self._classes = np.unique(self._labels, return_inverse=True)[1]
        self._judged = judged & (np.bincount(self._classes)[self._classes] > 1)
        self._settings = settings
        paired = np.flatnonzero(np.bincount(self._classes)[self._classes] > 1)
        self._splits = [self._split(paired, seed) for seed in range(_SPLITS)]
        hidden = np.array([~np.isin(self._labels, list(split.known)) for split in self._splits])
        self._groups = {"all": np.ones_like(rare), "hidden": hidden, "rare": rare}
        self._exact = self._mark(exact)

    def judge(self, embeddings: np.ndarray) -> Verdict:
        marks = self._mark(embeddings)
        answers = marks.answers - self._exact.answers
        trials = {name: np.where(group, answers, np.nan) for name, group in self._groups.items()}
        return Verdict(
            self._change(marks.retrieval - self._exact.retrieval),
            {name: self._change(part) for name, part in trials.items() if np.isfinite(part).any()},
        )

    def _split(self, rows: np.ndarray, seed: int) -> Split:
        split = open_world_split(self._labels[rows], seed)
        return Split(rows[split.labelled], rows[split.stream], split.known)

    def _mark(self, embeddings: np.ndarray) -> _Marks:
        marks = _Marks(*np.full((2, len(self._splits), len(embeddings)), np.nan))
        for number, split in enumerate(self._splits):
            rows = np.concatenate([split.stream, split.labelled])
            shown = [None] * len(split.stream) + self._labels[split.labelled].tolist()
            found = fit(embeddings[rows], shown, self._settings)
            answers = found.catalog.names(found.class_ids[: len(split.stream)])
            right = correct_answers(self._labels[split.stream].tolist(), answers, split.known)
            marks.answers[number, split.stream] = 100 * right
            points = unit(found.catalog.model.project(embeddings[rows]))
            precisions = _average_precisions(points, self._classes[rows])
            marks.retrieval[number, split.stream] = 100 * precisions[: len(split.stream)]
        for table in marks:
            table[:, ~self._judged] = np.nan
        return marks

    def _change(self, differences: np.ndarray) -> Change:
        """Images, classes and splits are all samples. The least certain of them sets the error."""
        splits, images = np.nonzero(np.isfinite(differences))
        values = differences[splits, images]
        deviations = values - values.mean()
        errors = []
        for units in (images, self._classes[images], splits):
            count = len(np.unique(units))
            spread = np.square(np.bincount(units, deviations)).sum() * count / max(count - 1, 1)
            errors.append(np.sqrt(spread) / len(values))
        # If nothing changed for n images, that does not show that nothing would for one in n.
        unseen = 100 / len(np.unique(images))
        return Change(float(values.mean()), float(np.hypot(max(errors), unseen)))


def _average_precisions(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each point, how well the others of its class come first among its neighbours."""
    similarities = points @ points.T
    np.fill_diagonal(similarities, -np.inf)
    hits = classes[np.argsort(-similarities, axis=1)[:, :-1]] == classes[:, None]
    precisions = hits.cumsum(axis=1, dtype=np.float32) / np.arange(1, len(points), dtype=np.float32)
    return (precisions * hits).sum(axis=1) / hits.sum(axis=1)
