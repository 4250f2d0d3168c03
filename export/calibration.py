"""Activation ranges at the input of each linear layer, for static INT8 quantisation."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from sptnet.formats.images import Pixels
from sptnet.formats.model_folder import INPUT
from sptnet.inference.session import open_network
from sptnet.inference.synthetic import synthetic_images

from .network import build_with_taps
from .weights import Weights

_SYNTHETIC_IMAGES = 16


class Range(NamedTuple):
    """Statistics of a layer's input, each of shape (channels,)."""

    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray


def calibrate(weights: Weights, pictures: Iterable[Pixels]) -> Iterator[Range]:
    """Yield the ranges of the layers in order, for all blocks but the last.

    Synthetic images widen them, since a stream brings images unlike the training set.
    """
    session = open_network(build_with_taps(weights))
    seen = []
    for pixels in chain(pictures, synthetic_images(_SYNTHETIC_IMAGES, weights.image_size)):
        _, *inputs = session.run(None, {INPUT: pixels[None]})
        seen.append([(rows.min(axis=0), rows.mean(axis=0), rows.max(axis=0)) for rows in inputs])
    for layer in zip(*seen, strict=True):
        lows, means, highs = np.stack(layer, axis=1)
        yield Range(lows.min(axis=0), means.mean(axis=0), highs.max(axis=0))
