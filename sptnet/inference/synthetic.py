"""Seeded synthetic images, for calibration and for checking a device."""

from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sptnet.formats.images import Pixels


def synthetic_images(count: int, size: int) -> Iterator[Pixels]:
    """Yield (size, size, 3) images of 3,000 down to 1 random shapes: sharp, blurred or noisy."""
    random = np.random.default_rng(0)
    for number, shapes in enumerate(np.geomspace(3000, 1, count).astype(int)):
        colours = random.integers(0, 256, (shapes + 1, 3)).tolist()
        picture = Image.new("RGB", (size, size), tuple(colours.pop()))
        pen = ImageDraw.Draw(picture)
        for colour in colours:
            centre = random.uniform(0, size, 2)
            radius = size * random.uniform(0.1, 1, 2) / shapes**0.4
            draw = (pen.ellipse, pen.rectangle, pen.line)[random.integers(3)]
            draw([*(centre - radius), *(centre + radius)], tuple(colour))
        blurred = picture.filter(ImageFilter.GaussianBlur((0, 0.6, 2)[number % 3]))
        noise = random.normal(0, (0, 3, 0, 25)[number % 4], (size, size, 3))
        yield (np.asarray(blurred) + noise).clip(0, 255).astype(np.uint8)
