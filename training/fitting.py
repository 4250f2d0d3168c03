"""Fitting a catalog to the embeddings of examples. Needs no torch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sptnet.discovery.catalog import Normal
from sptnet.discovery.fit import Fit, fit
from sptnet.discovery.samples import ANOMALOUS
from sptnet.discovery.settings import DiscoverySettings
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError

from .settings import TrainSettings


def fit_examples(
    embeddings: np.ndarray,
    examples: Sequence[Example],
    labels: Sequence[str | None],
    settings: DiscoverySettings,
    held_out: np.ndarray | None = None,
) -> Fit:
    """Fit with the examples' cameras and scenes. `labels` take the place of their own."""
    cameras, scenes = [e.camera for e in examples], [e.scene for e in examples]
    found = fit(embeddings, labels, settings, held_out, cameras=cameras, scenes=scenes)
    if not found.catalog.classes:
        raise UserError(
            f"There are no labels, and no class was found among the {len(examples):,} images. "
            "A class needs several distinct images that look alike. Add images, or label some."
        )
    return found


def fit_flagged(
    embeddings: np.ndarray,
    examples: Sequence[Example],
    anomalies: np.ndarray,
    settings: TrainSettings,
    held_out: np.ndarray | None,
) -> Fit:
    """Fit as a stream answers: an unlabelled example is normal exactly if it is not flagged."""
    labelled = np.array([example.label is not None for example in examples])
    rows = np.flatnonzero(labelled | (anomalies >= settings.threshold))
    taken, unseen = [examples[row] for row in rows], None if held_out is None else held_out[rows]
    labels = [example.label for example in taken]
    found = fit_examples(embeddings[rows], taken, labels, settings.discovery, unseen)
    normal = next(info.id for info in found.catalog.classes if info.name == settings.normal)
    keys = rows - len(examples)  # Of n rows, `fit` gives the first the key -n and the last -1.
    catalog = replace(
        found.catalog,
        normal=Normal(normal, settings.threshold),
        trial_keys=keys[found.catalog.trial_keys],
    )
    verdicts = np.where(labelled, 0, ANOMALOUS)
    class_ids = np.full(len(examples), normal)
    class_ids[rows] = catalog.overrule(found.class_ids, verdicts[rows])
    kept = keys[found.samples.keys]
    samples = replace(found.samples, keys=kept, class_ids=class_ids[kept], verdicts=verdicts[kept])
    return Fit(catalog, samples, class_ids)
