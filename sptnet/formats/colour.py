"""From any bit depth, colour space and transparency to 8-bit sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageFile, TiffImagePlugin

SENSOR_DEPTHS = (8, 10, 12, 14, 16, 32)
_OTHER_BYTE_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B"}
_TIFF_LAB = 8


def register_deep_lab() -> None:
    """Have Pillow, which lacks 16-bit CIELAB TIFF, read its high bytes as if they were RGB."""
    for order, layout in ((b"II", "RGB;16L"), (b"MM", "RGB;16B")):
        key = (order, _TIFF_LAB, (1,), 1, (16, 16, 16), ())
        TiffImagePlugin.OPEN_INFO.setdefault(key, ("RGB", layout))


def is_deep_lab(image: Image.Image) -> bool:
    return (
        isinstance(image, TiffImagePlugin.TiffImageFile)
        and image.mode == "RGB"
        and image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _TIFF_LAB
    )


def load_deep_colour(
    image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]
) -> Image.Image:
    """Load an image, keeping 10- to 14-bit colour that is stored in 16 bits from turning black.

    Pillow keeps the high byte of 16-bit colour. Read in the other byte order, it gives the low one.
    """
    low_byte_tiles = [_with_other_byte_order(tile) for tile in image.tile]
    is_deep = low_byte_tiles != image.tile
    image.load()
    if not is_deep:
        return image
    high = np.array(image)
    if high[..., :3].max() >= 64:
        return image
    low = reopen()
    low.tile = low_byte_tiles
    high[..., :3] = _scale(high[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., :3])
    image.frombytes(high.tobytes())
    return image


def _with_other_byte_order(tile: ImageFile._Tile) -> ImageFile._Tile:
    layout, *rest = tile.args if isinstance(tile.args, tuple) and tile.args else (tile.args,)
    bands, _, depth = str(layout).partition(";")
    if bands not in ("RGB", "RGBA") or depth not in _OTHER_BYTE_ORDER:
        return tile
    swapped = f"{bands};{_OTHER_BYTE_ORDER[depth]}"
    return tile._replace(args=(swapped, *rest) if rest else swapped)


def _scale(values: NDArray) -> NDArray[np.uint8]:
    """Scale by the smallest usual depth that holds the brightest value."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
        if values.max() <= 1:
            values = values * 255
    brightest = float(values.max())
    white = next((2**bits - 1 for bits in SENSOR_DEPTHS if brightest < 2**bits), brightest)
    return (values.clip(0) * np.float32(255 / white)).round().astype(np.uint8)


def to_8_bits(image: Image.Image) -> Image.Image:
    """Return the image in a mode that can be averaged: L, RGB, RGBA, CMYK or LAB."""
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        grey = _scale(values)
        if "transparency" in image.info:
            grey[values == image.info["transparency"]] = 255
        return Image.fromarray(grey)
    if image.has_transparency_data:
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB", "CMYK", "LAB") else image.convert("RGB")


def to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Return a new RGB image, with transparent parts shown over white."""
    if image.mode == "RGBA":
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK") and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image.convert("RGB")


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if "sRGB" in ImageCms.getProfileDescription(source):
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except ImageCms.PyCMSError:  # Viewers ignore a damaged profile too.
        return None
