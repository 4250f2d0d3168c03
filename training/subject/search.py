"""Fitting the region encoders to a run's images, and judging whether a second look pays."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any

import numpy as np
import torch

from sptnet.discovery.vectors import rank_in_group
from sptnet.formats.datasets import Example
from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.groups import assign_folds, split_groups
from sptnet.formats.progress import progress

from ..encoder import Encoder
from ..features import FeatureExtractor, ImageFiles
from ..fitting import fit_examples
from ..loading import Crop, decoded, map_pictures
from ..machine import autocast
from ..settings import TrainSettings
from ..validation import FOLDS, Holdout, split_held_out
from .encoders import DETAIL, Findings, NormalEncoder, RegionEncoder, SubjectEncoder
from .regions import find_regions

log = logging.getLogger(__name__)

LARGE_SIDE = 0.6  # If the median region is this large, a second look would see the same again.
MIN_GAIN = 2.0  # Points of recall, for nearly twice the time an image.
_MIN_LABELLED = 50
_PROBE_IMAGES = 128
_TRIAL_IMAGES = 1200
_SPLITS = 8  # One split's gain is mostly noise, since it hides few classes.
_NORMAL_BYTES = 10**9
_BATCH = 8


@dataclass(frozen=True, eq=False)
class SubjectSearch:
    """An index numbers the readable `examples`, and `rows` gives each one's place in `images`."""

    examples: Sequence[Example]
    rows: Sequence[int]
    groups: np.ndarray  # What a split keeps together.
    images: ImageFiles
    features: FeatureExtractor
    settings: TrainSettings

    def obstacle(self) -> str | None:
        """Say why a second look is not worth a trial, if that is plain without the network."""
        labels = [example.label for example in self.examples if example.label]
        if 2 * sum(example.box is not None for example in self.examples) > len(self.examples):
            return "the boxes already give the subject"
        if len(labels) < _MIN_LABELLED or len(set(labels)) < 2:
            return f"judging it takes {_MIN_LABELLED} labelled images, of two classes or more"
        size, crops = self.settings.image_size, self._crops(self._probe_indices())
        sides = map_pictures(lambda picture: max(picture.size), crops, DETAIL * size)
        if np.median([0 if isinstance(side, BadImageError) else side for side in sides]) <= size:
            return "the images hold no more detail than the backbone already sees"
        return None

    @torch.no_grad()
    def fit_subject(self, base: Encoder) -> tuple[SubjectEncoder, float]:
        """Return the encoder, and the median side of its regions. No label is used."""
        encoder = SubjectEncoder(base)
        parts = self._examined(encoder, self._probe_indices(), "Finding the subject")
        patches, attention = map(torch.cat, zip(*parts, strict=True))
        encoder.probe.fit(patches, attention)
        regions = find_regions(encoder.probe(patches))
        return encoder, float((regions[:, 2] - regions[:, 0]).median())

    def trial(self) -> np.ndarray:
        """Return the indices on which a second look is judged: the labelled ones first."""
        turns = self._random().random(len(self.examples))
        return np.sort(np.lexsort((turns, [not e.label for e in self.examples]))[:_TRIAL_IMAGES])

    def gain(self, whole: np.ndarray, looked: np.ndarray) -> float:
        """Return the points of held-out recall that the trial's `looked` embeddings win.

        Neither kind may have been trained on labels, since every split holds out other ones.
        """
        labels, gains = [example.label for example in self.examples], []
        for split in range(_SPLITS):
            masks = split_held_out(labels, self.groups, self.settings.seed + split)
            holdout = Holdout.without_leaks(labels, np.logical_or(*masks), self.groups)
            before, after = (self.score(part, holdout)["all"] or 0 for part in (whole, looked))
            gains.append(after - before)
        return float(np.mean(gains))

    def score(self, embeddings: np.ndarray, holdout: Holdout) -> dict[str, float | None]:
        """Score embeddings of the trial's images."""
        trial = self.trial()
        own = Holdout([holdout.labels[index] for index in trial], holdout.held_out[trial])
        examples = [self.examples[index] for index in trial]
        return own.score(
            fit_examples(embeddings, examples, own.train_labels, self.settings.discovery)
        )

    @torch.no_grad()
    def fit_normal(self, base: Encoder, unseen: np.ndarray) -> tuple[NormalEncoder, dict[str, int]]:
        """Return the encoder, and how many images and scenes calibrated it.

        Each fold of scenes is scored by a fit to the others. Only the scores of images that
        `base` was not trained on, the `unseen`, calibrate.
        """
        encoder, seed = NormalEncoder(base), self.settings.seed
        indices, groups = self._normal_sample(encoder, unseen)
        parts = self._examined(encoder, indices, "Learning what is normal")
        patches = torch.cat([part.cpu() for part in parts], dim=1)
        folds = assign_folds(groups, [None] * len(groups), FOLDS, seed)
        scores = torch.zeros(len(indices))
        for fold in range(FOLDS):
            found = encoder.normal.fit(patches, np.flatnonzero(folds != fold), seed)
            scores[folds == fold] = found.cpu()[folds == fold]
        encoder.normal.fit(patches, np.arange(len(indices)), seed)
        if not (clean := unseen[indices]).any():
            raise UserError("No normal image is held out from tuning. Use --preset frozen.")
        encoder.normal.calibrate(scores[clean])
        counts = {"images": int(clean.sum()), "scenes": len(np.unique(groups[clean]))}
        if counts["scenes"] * self.settings.false_alarms < 1:
            message = "%d normal scenes are too few to hold the false alarms near %g"
            log.warning(message, counts["scenes"], self.settings.false_alarms)
        return encoder, counts

    def findings(self, encoder: RegionEncoder, indices: Sequence[int] | np.ndarray) -> Findings:
        rows = [self.rows[index] for index in indices]
        found = replace(self.features, encoder=encoder).outputs(self.images, rows)
        if gone := [row for row in rows if row not in found]:
            raise _changed(self.images.crops[gone[0]])
        return encoder.findings(found[row] for row in rows)

    def _normal_sample(
        self, encoder: NormalEncoder, unseen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return as many normal images as fit in memory, from the most scenes, and their scenes."""
        indices = np.flatnonzero([e.label == self.settings.normal for e in self.examples])
        groups = self.groups[indices]
        if len(np.unique(groups)) < FOLDS:  # Good parts may all look like duplicates.
            groups = split_groups(self.examples)[indices]
        _require_scenes(self.settings, len(np.unique(groups)))
        vit = encoder.base.vit
        each = 2 * len(encoder.normal.layers) * vit.patch_embed.num_patches * vit.embed_dim
        ranks = rank_in_group(groups, turns := self._random().random(len(groups)))
        order = np.lexsort((turns, ~unseen[indices], ranks))
        kept = np.sort(order[: max(FOLDS, _NORMAL_BYTES // each)])
        return indices[kept], groups[kept]

    def _examined(
        self, encoder: SubjectEncoder | NormalEncoder, indices: np.ndarray, title: str
    ) -> Iterator[Any]:
        crops, device = self._crops(indices), encoder.mean.device
        pictures = zip(crops, decoded(crops, encoder.image_size), strict=True)
        for batch in batched(progress(pictures, title, len(crops)), _BATCH, strict=False):
            readable = [pixels for _, pixels in batch if not isinstance(pixels, BadImageError)]
            if len(readable) < len(batch):
                raise _changed(next(c for c, pixels in batch if isinstance(pixels, BadImageError)))
            with autocast(device, self.settings.precision):
                found = encoder.examine(torch.from_numpy(np.stack(readable)).to(device))
            yield found

    def _probe_indices(self) -> np.ndarray:
        return np.sort(self._random().permutation(len(self.examples))[:_PROBE_IMAGES])

    def _crops(self, indices: np.ndarray) -> list[Crop]:
        return [self.images.crops[self.rows[index]] for index in indices]

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)


def require_normal_class(examples: Sequence[Example], settings: TrainSettings) -> None:
    """Refuse a mistaken name before anything is embedded."""
    if settings.normal is None:
        return
    normal = [example for example in examples if example.label == settings.normal]
    if not normal:
        names = sorted({example.label for example in examples if example.label})
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        found = f"The classes are {listed}." if names else "No image has a label."
        raise UserError(f"--normal names no labelled class: {settings.normal!r}. {found}")
    _require_scenes(settings, len(np.unique(split_groups(normal))))


def _require_scenes(settings: TrainSettings, scenes: int) -> None:
    if scenes < FOLDS:
        raise UserError(
            f"--normal needs readable images of {settings.normal!r} from {FOLDS} scenes or more, "
            f"and there are {scenes}."
        )


def _changed(crop: Crop) -> UserError:
    return UserError(f"{crop} changed during the run.")
