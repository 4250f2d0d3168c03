"""16-bit colour PNG, JPEG 2000 and PPM, of which Pillow keeps only the high byte.

That would turn 10- to 14-bit data black.
"""

from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile

from sptnet.formats import depth

_HIGH_BYTE_OF_14_BITS = 63


def load(image: ImageFile.ImageFile, file: BinaryIO) -> Image.Image:
    """Load any image that Pillow has opened from `file`."""
    codec, _, offset, options = image.tile[0] if image.tile else (None, None, 0, None)
    if codec == "ppm" and isinstance(options, tuple) and options[-1] > 255:
        file.seek(offset)
        return _load_ppm(image, file, maximum=options[-1])
    image.load()
    may_be_deep = codec == "jpeg2k" or (image.format == "PNG" and ";16" in str(options))
    if not (may_be_deep and image.mode in ("RGB", "RGBA")):
        return image
    if not depth.are_outliers(np.asarray(image)[..., :3] > _HIGH_BYTE_OF_14_BITS):
        return image
    import imagecodecs  # Slow to import, and seldom needed.

    file.seek(0)
    decode = imagecodecs.jpeg2k_decode if codec == "jpeg2k" else imagecodecs.png_decode
    samples = decode(file.read())
    if samples.dtype == np.uint8:
        return image
    bands = 3 if samples.shape[-1] >= 3 else 1
    parts = (samples[..., :bands], samples[..., bands:])  # Alpha may have a depth of its own.
    picture = Image.fromarray(np.dstack([depth.to_bytes(part) for part in parts if part.size]))
    picture.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return picture


def _load_ppm(image: Image.Image, file: BinaryIO, maximum: int) -> Image.Image:
    shape = (image.height, image.width, 3) if image.mode == "RGB" else (image.height, image.width)
    count = int(np.prod(shape))
    samples = np.frombuffer(file.read(2 * count), ">u2", count).reshape(shape)
    # A maximum of 65,535 describes only the container.
    stated = depth.Range(0, maximum) if maximum < 2**16 - 1 else None
    return Image.fromarray(depth.to_bytes(samples, stated))
