"""How much accuracy a variant loses, judged on labelled images against the exact network.

Open-world accuracy is what counts, but clustering is chaotic: on a thousand images, two equally
good networks differ by a point or more. Retrieval (mean average precision) follows it and is
several times steadier, and one curve through the retrieval of all sizes is steadier still. That
curve must show that the loss is small. Any direct measure can overrule it by showing that it is
not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sptnet.discovery.fit import fit
from sptnet.discovery.scores import Split, correct_answers, open_world_split
from sptnet.discovery.settings import DiscoverySettings

MOST_POINTS_LOST = 1.0
FEWEST_IMAGES = 100
_SPLITS = 10
# Measured on DINOv2: the loss of retrieval grows as about this power of how far the picture is
# shrunk, and a stream's accuracy falls by about these shares of it.
_CURVE = 1.5
_SHARE_IF_FROZEN, _SHARE_IF_TUNED = 0.7, 0.4
# Trained-on images with half of the held-out ones' retrieval error were measured to lose as much.
_AS_HARD = 0.4
_PROOF = 2.5  # Standard errors. Several measures of several variants get a chance to object.


class Change(NamedTuple):
    """In points, from the exact network. Below zero is a loss."""

    mean: float
    error: float


@dataclass(frozen=True)
class Verdict:
    expected: Change
    """Of a stream's accuracy."""
    implied: Change
    """The same, from this variant's own retrieval and not from the curve."""
    measured: dict[str, Change]
    """Open-world accuracy on all images, and on those of hidden and of rare classes."""

    @property
    def passes(self) -> bool:
        bounds = [change.mean + _PROOF * change.error for change in self.measured.values()]
        bounds.append(self.implied.mean + self.implied.error)
        return min(self.expected.mean - self.expected.error, *bounds) >= -MOST_POINTS_LOST


class _Marks(NamedTuple):
    """Points for each split and image. NaN where the image was not asked about."""

    retrieval: np.ndarray
    answers: np.ndarray


def can_judge(labels: Sequence[str]) -> bool:
    sizes = np.unique(labels, return_counts=True)[1]
    return (sizes > 1).sum() > 1 and sizes[sizes > 1].sum() >= FEWEST_IMAGES


class Jury:
    """Every variant meets the same images in the same splits, so differences are paired."""

    def __init__(
        self,
        exact: np.ndarray,
        labels: Sequence[str],
        held_out: np.ndarray,
        rare: np.ndarray,
        settings: DiscoverySettings,
    ) -> None:
        """Rows that training has seen count unless they are far easier than `held_out` ones."""
        self._labels = np.array(labels)
        self._classes = np.unique(self._labels, return_inverse=True)[1]
        self._settings = settings
        self._share = _SHARE_IF_FROZEN if held_out.all() else _SHARE_IF_TUNED
        paired = np.flatnonzero(np.bincount(self._classes)[self._classes] > 1)
        self._splits = [self._split(paired, seed) for seed in range(_SPLITS)]
        hidden = np.array([~np.isin(self._labels, list(split.known)) for split in self._splits])
        self._groups = {"all": np.ones_like(rare), "hidden": hidden, "rare": rare}
        self._exact = self._mark(exact)
        if _learnt_by_heart(self._exact.retrieval, held_out):
            for table in self._exact:
                table[:, ~held_out] = np.nan
        self.images = int(np.isfinite(self._exact.retrieval).any(axis=0).sum())

    def judge(self, variants: Sequence[np.ndarray], sizes: Sequence[int]) -> list[Verdict]:
        """Judge each variant's embeddings. The first is at full size, and only rounds."""
        marks = [self._mark(embeddings) for embeddings in variants]
        implied = self._share * np.stack([mark.retrieval - self._exact.retrieval for mark in marks])
        shrinking = (sizes[0] / np.array(sizes) - 1) ** _CURVE
        slope = np.tensordot(shrinking, implied - implied[0], 1)
        slope /= max(shrinking @ shrinking, 1e-9)
        return [
            Verdict(self._change(implied[0] + far * slope), self._change(own), self._trials(found))
            for far, own, found in zip(shrinking, implied, marks, strict=True)
        ]

    def _trials(self, marks: _Marks) -> dict[str, Change]:
        answers = marks.answers - self._exact.answers
        parts = {name: np.where(group, answers, np.nan) for name, group in self._groups.items()}
        return {name: self._change(part) for name, part in parts.items() if np.isfinite(part).any()}

    def _split(self, rows: np.ndarray, seed: int) -> Split:
        split = open_world_split(self._labels[rows], seed)
        return Split(rows[split.labelled], rows[split.stream], split.known)

    def _mark(self, embeddings: np.ndarray) -> _Marks:
        marks = _Marks(*np.full((2, len(self._splits), len(embeddings)), np.nan))
        for number, split in enumerate(self._splits):
            stream, names = split.stream, self._labels[split.labelled].tolist()
            rows = np.concatenate([stream, split.labelled])
            found = fit(embeddings[rows], [None] * len(stream) + names, self._settings)
            answers = found.catalog.names(found.class_ids[: len(stream)])
            right = correct_answers(self._labels[stream].tolist(), answers, split.known)
            marks.answers[number, stream] = 100 * right
            # The space is learnt from the labels alone, so that no clustering shakes it.
            model = fit(embeddings[split.labelled], names, self._settings).catalog.model
            precisions = _average_precisions(model.project(embeddings[rows]), self._classes[rows])
            marks.retrieval[number, stream] = 100 * precisions[: len(stream)]
        return marks

    def _change(self, differences: np.ndarray) -> Change:
        """Images, classes and splits are all samples. The least certain of them sets the error."""
        splits, images = np.nonzero(np.isfinite(differences))
        if not len(images):
            return Change(0, 100)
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


def _learnt_by_heart(retrieval: np.ndarray, held_out: np.ndarray) -> bool:
    seen, unseen = (
        100 - part[np.isfinite(part)] for part in (retrieval[:, ~held_out], retrieval[:, held_out])
    )
    return len(seen) > 0 and (len(unseen) == 0 or seen.mean() < _AS_HARD * unseen.mean())


def _average_precisions(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each point, how well the others of its class come first among its neighbours."""
    similarities = points @ points.T
    np.fill_diagonal(similarities, -np.inf)
    hits = classes[np.argsort(-similarities, axis=1)[:, :-1]] == classes[:, None]
    precisions = hits.cumsum(axis=1, dtype=np.float32) / np.arange(1, len(points), dtype=np.float32)
    return (precisions * hits).sum(axis=1) / hits.sum(axis=1)
