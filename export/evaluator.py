"""Estimates the accuracy that a variant loses against the fp32 network, on labelled images.

Open-world accuracy is noisy: on a thousand images, equally good networks differ by a point or more.
Retrieval (mean average precision) tracks it with several times less variance, so the estimate is a
regression over all image sizes: loss = share * (a + b * (full size / size - 1) ** 1.5).
A variant passes if that loss is small and no direct measure shows a significantly larger one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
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
MIN_IMAGES = 100
_SPLITS = 10
# Measured on DINOv2: the regression's exponent, and points of accuracy per point of retrieval.
_EXPONENT = 1.5
_SHARE_IF_FROZEN, _SHARE_IF_TUNED = 0.7, 0.4
# Trained-on images with half of the held-out ones' retrieval error were measured to lose as much.
_MIN_ERROR_RATIO = 0.4
_Z_SCORE = 2.5  # Standard errors. High, because several measures and variants are tested.


class Delta(NamedTuple):
    """Variant minus fp32, in points, with its standard error."""

    mean: float
    error: float


@dataclass(frozen=True)
class VariantScore:
    expected: Delta  # Stream accuracy, from the regression.
    implied: Delta  # Stream accuracy, from this variant's own retrieval.
    measured: dict[str, Delta]  # Open-world accuracy on all images, hidden and rare classes.

    @property
    def passes(self) -> bool:
        bounds = [delta.mean + _Z_SCORE * delta.error for delta in self.measured.values()]
        bounds.append(self.implied.mean + self.implied.error)
        return min(self.expected.mean - self.expected.error, *bounds) >= -MAX_POINTS_LOST


class _ImageScores(NamedTuple):
    """(splits, images) in percent. NaN where an image is not in a split's stream."""

    retrieval: np.ndarray
    answers: np.ndarray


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
        hidden = np.array([~np.isin(self._labels, list(split.known)) for split in self._splits])
        self._groups = {"all": np.ones_like(rare), "hidden": hidden, "rare": rare}
        self._exact = self._score_images(exact)
        if _memorised(self._exact.retrieval, held_out):
            for table in self._exact:
                table[:, ~held_out] = np.nan
        self.images = int(np.isfinite(self._exact.retrieval).any(axis=0).sum())

    def evaluate(self, variants: Sequence[np.ndarray], sizes: Sequence[int]) -> list[VariantScore]:
        """Score each variant's embeddings (images, dim). The first is INT8 at full size."""
        scores = [self._score_images(embeddings) for embeddings in variants]
        implied = self._share * np.stack([own.retrieval - self._exact.retrieval for own in scores])
        xs = (sizes[0] / np.array(sizes) - 1) ** _EXPONENT
        slope = np.tensordot(xs, implied - implied[0], 1)
        slope /= max(xs @ xs, 1e-9)
        return [
            VariantScore(
                self._delta(implied[0] + x * slope), self._delta(own), self._accuracy_deltas(found)
            )
            for x, own, found in zip(xs, implied, scores, strict=True)
        ]

    def _accuracy_deltas(self, scores: _ImageScores) -> dict[str, Delta]:
        answers = scores.answers - self._exact.answers
        parts = {name: np.where(group, answers, np.nan) for name, group in self._groups.items()}
        return {name: self._delta(part) for name, part in parts.items() if np.isfinite(part).any()}

    def _score_images(self, embeddings: np.ndarray) -> _ImageScores:
        scores = _ImageScores(*np.full((2, len(self._splits), len(embeddings)), np.nan))
        for number, split in enumerate(self._splits):
            stream, names = split.stream, self._labels[split.labelled].tolist()
            rows = np.concatenate([stream, split.labelled])
            found = self._fit(embeddings, rows, [None] * len(stream) + names)
            answers = found.catalog.names(found.class_ids[: len(stream)])
            right = correct_answers(self._labels[stream].tolist(), answers, split.known)
            scores.answers[number, stream] = 100 * right
            # The projection is fitted on the labels alone, so clustering adds no noise.
            model = self._fit(embeddings, split.labelled, names).catalog.model
            points = model.project(embeddings[rows])
            precisions = _average_precisions(points, self._classes[rows], self._scenes[rows])
            scores.retrieval[number, stream] = 100 * precisions[: len(stream)]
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
