"""Estimates the accuracy that a variant loses against the fp32 network, on labelled images.

Open-world accuracy is noisy: on a thousand images, equally good networks differ by a point or more.
Retrieval (mean average precision) tracks it with several times less variance. So a variant must
pass a non-inferiority test on the loss that retrieval implies, and measured accuracy can veto it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sptnet.discovery.fit import Fit
from sptnet.discovery.scores import Split, correct_answers
from sptnet.discovery.settings import DiscoverySettings
from sptnet.formats.datasets import Example
from sptnet.formats.groups import split_groups
from sptnet.training.fitting import fit_examples
from sptnet.training.splits import group_labels, grouped_split

MAX_POINTS_LOST = 1.0
_Z_SCORE = 1.645  # One-sided, at 95%.
MIN_IMAGES = 100
_SPLITS = 10
# Measured on DINOv2: points of accuracy per point of retrieval.
_SHARE_IF_FROZEN, _SHARE_IF_TUNED = 0.7, 0.4
# Trained-on images with half of the held-out ones' retrieval error were measured to lose as much.
_MIN_ERROR_RATIO = 0.4


class Delta(NamedTuple):
    """Variant minus fp32, in points, with its standard error."""

    mean: float
    error: float

    @property
    def is_shown_harmless(self) -> bool:
        """Whether the confidence bound rules out a loss of more than a point."""
        return self.mean - _Z_SCORE * self.error >= -MAX_POINTS_LOST

    @property
    def is_shown_harmful(self) -> bool:
        """Whether the confidence bound rules out a loss of a point or less."""
        return self.mean + _Z_SCORE * self.error < -MAX_POINTS_LOST


def can_evaluate(examples: Sequence[Example]) -> bool:
    return len(examples) >= MIN_IMAGES and bool(_splits(examples))


def _splits(examples: Sequence[Example]) -> list[Split]:
    """Split by scene the classes that have several scenes, if they have enough images."""
    labels, scenes = np.array([example.label for example in examples]), split_groups(examples)
    of_scene = group_labels(labels, scenes)
    names, counts = np.unique(of_scene, return_counts=True)
    rows = np.flatnonzero(np.isin(of_scene[scenes], names[counts > 1]))
    if len(rows) < MIN_IMAGES or len({*group_labels(labels[rows], scenes[rows])}) < 2:
        return []
    splits = (grouped_split(labels[rows].tolist(), scenes[rows], seed) for seed in range(_SPLITS))
    return [Split(rows[s.labelled], rows[s.stream], s.known) for s in splits if s.known]


class VariantEvaluator:
    """A paired comparison: every variant is scored on the same images and splits."""

    def __init__(
        self,
        exact: np.ndarray,
        examples: Sequence[Example],
        held_out: np.ndarray,
        rare: np.ndarray,
        settings: DiscoverySettings,
    ) -> None:
        """`exact` is (images, dim). Trained-on rows are left out if the model memorised them."""
        self._examples, self._scenes = examples, split_groups(examples)
        self._labels = np.array([example.label for example in examples])
        self._classes = np.unique(self._labels, return_inverse=True)[1]
        self._settings = settings
        self._share = _SHARE_IF_FROZEN if held_out.all() else _SHARE_IF_TUNED
        self._splits = _splits(examples)
        self._exact, self._rare = exact, rare
        self._exact_retrieval = self._retrieval(exact)
        self._ignored = ~held_out & _memorised(self._exact_retrieval, held_out)
        self._exact_retrieval[:, self._ignored] = np.nan
        self.images = int(np.isfinite(self._exact_retrieval).any(axis=0).sum())

    def implied(self, embeddings: np.ndarray) -> Delta:
        """Return the change in a stream's accuracy that the change in retrieval implies."""
        return self._delta(self._share * (self._retrieval(embeddings) - self._exact_retrieval))

    def measured(self, embeddings: np.ndarray) -> dict[str, Delta]:
        """Return the change in discovery's accuracy on all images, hidden and rare classes."""
        answers = self._answers(embeddings) - self._exact_answers
        answers[:, self._ignored] = np.nan
        hidden = np.array([~np.isin(self._labels, list(split.known)) for split in self._splits])
        groups = {"all": np.ones_like(hidden), "hidden": hidden, "rare": self._rare}
        parts = {name: np.where(group, answers, np.nan) for name, group in groups.items()}
        return {name: self._delta(part) for name, part in parts.items() if np.isfinite(part).any()}

    @cached_property
    def _exact_answers(self) -> np.ndarray:
        return self._answers(self._exact)

    def _answers(self, embeddings: np.ndarray) -> np.ndarray:
        """Return (splits, images): 100 if right, 0 if wrong, and NaN outside a split's stream."""
        scores = np.full((len(self._splits), len(embeddings)), np.nan)
        for number, split in enumerate(self._splits):
            stream, names = split.stream, self._labels[split.labelled].tolist()
            rows = np.concatenate([stream, split.labelled])
            found = self._fit(embeddings, rows, [None] * len(stream) + names)
            answers = found.catalog.names(found.class_ids[: len(stream)])
            right = correct_answers(self._labels[stream].tolist(), answers, split.known)
            scores[number, stream] = 100 * right
        return scores

    def _retrieval(self, embeddings: np.ndarray) -> np.ndarray:
        """Return (splits, images): average precision in percent, and NaN outside the stream."""
        scores = np.full((len(self._splits), len(embeddings)), np.nan)
        for number, split in enumerate(self._splits):
            names = self._labels[split.labelled].tolist()
            rows = np.concatenate([split.stream, split.labelled])
            # The projection is fitted on the labels alone, so clustering adds no noise.
            model = self._fit(embeddings, split.labelled, names).catalog.model
            points = model.project(embeddings[rows])
            precisions = _average_precisions(points, self._classes[rows], self._scenes[rows])
            scores[number, split.stream] = 100 * precisions[: len(split.stream)]
        return scores

    def _fit(self, embeddings: np.ndarray, rows: np.ndarray, labels: list[str | None]) -> Fit:
        examples = [self._examples[row] for row in rows.tolist()]
        return fit_examples(embeddings[rows], examples, labels, self._settings)

    def _delta(self, differences: np.ndarray) -> Delta:
        """The error is the largest cluster-robust one: by scene, by class or by split."""
        splits, images = np.nonzero(np.isfinite(differences))
        if not len(images):
            return Delta(0, 100)
        values = differences[splits, images]
        deviations = values - values.mean()
        errors = []
        for units in (self._scenes[images], self._classes[images], splits):
            count = len(np.unique(units))
            spread = np.square(np.bincount(units, deviations)).sum() * count / max(count - 1, 1)
            errors.append(np.sqrt(spread) / len(values))
        # A floor: n images cannot resolve a change smaller than 100 / n points.
        floor = 100 / len(np.unique(images))
        return Delta(float(values.mean()), float(np.hypot(max(errors), floor)))


def _memorised(retrieval: np.ndarray, held_out: np.ndarray) -> bool:
    seen, unseen = (
        100 - part[np.isfinite(part)] for part in (retrieval[:, ~held_out], retrieval[:, held_out])
    )
    return len(seen) > 0 and (len(unseen) == 0 or seen.mean() < _MIN_ERROR_RATIO * unseen.mean())


def _average_precisions(points: np.ndarray, classes: np.ndarray, scenes: np.ndarray) -> np.ndarray:
    """Return each point's average precision, as a query for its class in other scenes, or NaN."""
    others = scenes != scenes[:, None]
    order = np.argsort(np.where(others, -points @ points.T, np.inf), axis=1)
    hits = np.take_along_axis(others & (classes == classes[:, None]), order, axis=1)
    ranks = np.arange(1, len(points) + 1, dtype=np.float32)
    precisions = hits.cumsum(axis=1, dtype=np.float32) / ranks
    with np.errstate(invalid="ignore"):
        return (precisions * hits).sum(axis=1) / hits.sum(axis=1)
