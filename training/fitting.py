"""Fitting a catalog to the embeddings of examples. Needs no torch."""

from collections.abc import Sequence

import numpy as np

from sptnet.discovery.fit import Fit, fit
from sptnet.discovery.settings import DiscoverySettings
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError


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
