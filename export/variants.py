"""The candidate networks: INT8, at decreasing image sizes."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.images import Pixels, to_pixels
from sptnet.formats.model_folder import INPUT, OUTPUT
from sptnet.formats.progress import progress
from sptnet.inference.session import open_network, relative_errors
from sptnet.training.loading import Crop, map_pictures

from .calibration import calibrate
from .network import build_network
from .quantise import quantise
from .weights import Weights

# Shares of the trained side. Known classes cannot show how much detail a new class will need,
# so the second list is only for pictures so small that they lose none.
_SIDES = (16 / 16, 14 / 16, 13 / 16, 12 / 16)
_SIDES_FOR_SMALL_PICTURES = (10 / 16, 8 / 16)
_CALIBRATION_IMAGES = 32
_CHECK_IMAGES = 8
_MAX_QUANTISATION_ERROR = 0.1


class Variant:
    def __init__(self, network: bytes, image_size: int, precision: str = "fp32") -> None:
        self.network, self.image_size = network, image_size
        self.name = f"{precision}, {image_size} px"
        self.is_quantised = precision != "fp32"
        self._session = open_network(self.network)
        self._embedded: dict[Crop, np.ndarray] = {}

    def run(self, pixels: Pixels) -> np.ndarray:
        return self._session.run([OUTPUT], {INPUT: pixels[None]})[0][0]

    def outputs(self, crops: Sequence[Crop], *others: str) -> Iterator[list[np.ndarray]]:
        """Yield each crop's embedding, and its values of the network's other outputs."""

        def run(picture: Image.Image) -> list[np.ndarray]:
            pixels = to_pixels(picture, self.image_size)[None]
            return [table[0] for table in self._session.run([OUTPUT, *others], {INPUT: pixels})]

        yield from progress(_read(run, crops, self.image_size), self.name, len(crops))

    def embed(self, crops: Sequence[Crop]) -> np.ndarray:
        """Embed crops as a stream would, each only once."""
        if new := [crop for crop in crops if crop not in self._embedded]:
            self._embedded.update(zip(new, (row[0] for row in self.outputs(new)), strict=True))
        embeddings = np.stack([self._embedded[crop] for crop in crops])
        if not np.isfinite(embeddings).all():
            raise UserError(f"The {self.name} network gives NaN. Export with --exact.")
        return embeddings

    @cached_property
    def images_per_second(self) -> float:
        """On one core, by thread CPU time."""
        grey = np.full((self.image_size, self.image_size, 3), 128, np.uint8)
        seconds = []
        for _ in range(8):
            started = time.thread_time()
            self.run(grey)
            seconds.append(time.thread_time() - started)
        return 1 / max(float(np.median(seconds)), 1e-6)


class VitVariant(Variant):
    def __init__(self, weights: Weights, quantised: Weights | None = None) -> None:
        precision = "INT8" if quantised else "fp32"
        super().__init__(build_network(quantised or weights), weights.image_size, precision)
        self.weights = weights  # In fp32, even if the network is quantised.


def smaller_grids(exact: VitVariant, crops: Sequence[Crop]) -> list[int]:
    """Return the candidates' patches a side, from the trained number down."""
    size = exact.image_size
    longest = max(_read(lambda picture: max(picture.size), _some(crops), size))
    sides = [*_SIDES, *(side for side in _SIDES_FOR_SMALL_PICTURES if side * size >= longest)]
    return sorted({max(1, round(side * exact.weights.grid)) for side in sides}, reverse=True)


def quantised_weights(exact: VitVariant, crops: Sequence[Crop]) -> Weights:
    """If the error is large, as on flat, faint images, the first block is kept in fp32."""
    weights = exact.weights
    check, calibration = np.split(read_pixels(_some(crops), exact.image_size), [_CHECK_IMAGES])
    quantised = quantise(weights, calibrate(weights, calibration))
    found, expected = (
        np.stack([variant.run(pixels) for pixels in check])
        for variant in (VitVariant(weights, quantised), exact)
    )
    if relative_errors(found, expected).mean() <= _MAX_QUANTISATION_ERROR:
        return quantised
    return replace(quantised, blocks=(weights.blocks[0], *quantised.blocks[1:]), integer_patch=None)


def _some(crops: Sequence[Crop]) -> list[Crop]:
    rows = np.random.default_rng(0).permutation(len(crops))[: _CALIBRATION_IMAGES + _CHECK_IMAGES]
    return [crops[row] for row in rows.tolist()]


def read_pixels(crops: Sequence[Crop], size: int) -> Pixels:
    return np.stack([*_read(lambda picture: to_pixels(picture, size), crops, size)])


def _read[T](function: Callable[[Image.Image], T], crops: Sequence[Crop], size: int) -> Iterator[T]:
    for crop, outcome in zip(crops, map_pictures(function, crops, size), strict=True):
        if isinstance(outcome, BadImageError):
            raise UserError(
                f"{crop} was trained on, but now: {outcome}. Put it back, or export with --exact."
            )
        yield outcome
