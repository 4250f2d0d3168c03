"""The values that reach each linear layer, which set the steps of its 8-bit inputs."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from sptnet.export.network import build_probe
from sptnet.export.weights import Weights
from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import INPUT
from sptnet.inference.drawings import drawings
from sptnet.inference.session import open_network

_DRAWINGS = 16


class Range(NamedTuple):
    """Of each input channel of a layer."""

    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


def calibrate(weights: Weights, pictures: Iterable[Pixels]) -> Iterator[Range]:
    """Yield the ranges of the layers in order, for all blocks but the last.

    A stream brings images unlike any seen in training, so drawings widen the ranges.
    """
    session = open_network(build_probe(weights))
    seen = []
    for pixels in chain(pictures, drawings(_DRAWINGS, weights.image_size)):
        _, *inputs = session.run(None, {INPUT: pixels[None]})
        seen.append([(rows.min(axis=0), rows.mean(axis=0), rows.max(axis=0)) for rows in inputs])
    for layer in zip(*seen, strict=True):
        lows, means, highs = np.stack(layer, axis=1)
        yield Range(lows.min(axis=0), means.mean(axis=0), highs.max(axis=0))
