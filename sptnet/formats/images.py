"""The one image decoder, for training, the stream and the API."""

import io
import os
import stat
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import BinaryIO

import numpy as np
import pillow_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from sptnet.formats import colour, deep_colour, jpeg
from sptnet.formats.errors import BadImageError
from sptnet.formats.resizing import resize

MAX_BYTES = 2**30
MAX_PIXELS = 250_000_000
MAX_PNG_METADATA_BYTES = 2**26
# Pillow's other readers are little used, and one of them (EPS) runs an outside program.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM", "JPEG2000")

ImageSource = str | os.PathLike[str] | bytes | Image.Image
type Pixels = NDArray[np.uint8]

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIDEWAYS = (5, 6, 7, 8)
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(source: ImageSource, size: int) -> Pixels:
    """Return the whole frame as uint8 RGB of shape (size, size, 3)."""
    return to_pixels(read_picture(source, size), size)


def to_pixels(picture: Image.Image, size: int) -> Pixels:
    return np.frombuffer(resize(picture, size, size).tobytes(), np.uint8).reshape(size, size, 3)


def read_picture(source: ImageSource, size: int) -> Image.Image:
    """Return an upright sRGB picture, shrunk only while both sides keep `size` pixels."""
    return read_scaled(source, lambda *_: size)[0]


def read_scaled(
    source: ImageSource, shorter_side: Callable[[int, int], int]
) -> tuple[Image.Image, tuple[int, int]]:
    """As `read_picture`, with a size that depends on the upright width and height, also given."""
    set_up_pillow()
    try:
        if isinstance(source, Image.Image):
            source.load()
            image, full_size = source, upright_size(source)
        else:
            with open_encoded(source) as file:
                image, full_size = _load(file, shorter_side)
        return _normalise(image, shorter_side(*full_size)), full_size
    except BadImageError, ImportError:
        raise
    except UnidentifiedImageError as error:
        raise BadImageError("not an image in a supported format") from error
    except Image.DecompressionBombError as error:
        raise BadImageError(f"more than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # Mangled files make decoders raise nearly anything.
        if "MAX_TEXT" in str(error):
            limit = f"{MAX_PNG_METADATA_BYTES:,} bytes of metadata"
            raise BadImageError(f"more than the limit of {limit}") from error
        raise BadImageError(f"damaged image: {error or type(error).__name__}") from error


def upright_size(image: Image.Image) -> tuple[int, int]:
    with suppress(Exception):  # Damaged metadata is no reason to refuse a picture.
        if image.getexif()[ExifTags.Base.Orientation] in _SIDEWAYS:
            return image.height, image.width
    return image.size


def open_encoded(source: str | os.PathLike[str] | bytes) -> BinaryIO:
    """Open an encoded image of 1 to `MAX_BYTES` bytes."""
    if isinstance(source, bytes):
        _check_length(len(source))
        return io.BytesIO(source)
    try:
        status = os.stat(source)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            raise BadImageError("not a file")
        _check_length(status.st_size)
        return open(source, "rb")  # noqa: PTH123
    except OSError as error:
        raise BadImageError(f"cannot be read: {error.strerror}") from error


def _check_length(length: int) -> None:
    if length == 0:
        raise BadImageError("empty")
    if length > MAX_BYTES:
        raise BadImageError(f"{length:,} bytes, more than the limit of {MAX_BYTES:,}")


@cache
def set_up_pillow() -> None:
    pillow_heif.register_heif_opener()
    # Editors leave several megabytes of XMP history, and Pillow's own limit is one.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = MAX_PNG_METADATA_BYTES
    # Pillow's own limit lies below a 100-megapixel photo.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    # Such an image is refused, with its reason.
    warnings.filterwarnings("ignore", f"Image size .* exceeds limit of {MAX_PIXELS} pixels")


def _load(
    file: BinaryIO, shorter_side: Callable[[int, int], int]
) -> tuple[Image.Image, tuple[int, int]]:
    is_tiff = file.read(4) in _TIFF_SIGNATURES
    file.seek(0)
    if is_tiff:
        from sptnet.formats import tiff  # Its libraries are slow to import.

        page = tiff.load(file, MAX_PIXELS)
        return page, upright_size(page)
    image = Image.open(file, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if isinstance(image, JpegImageFile):
        file.seek(0)
        full_size = upright_size(image)
        size = min(shorter_side(*full_size), *full_size)
        return jpeg.load(image, file.read(), size), full_size
    loaded = deep_colour.load(image, file)
    return loaded, upright_size(loaded)


def _normalise(image: Image.Image, size: int) -> Image.Image:
    picture = colour.to_8_bits(image)
    # Averaging blocks is cheap. The last factor of two is left to a proper filter.
    factor = min(picture.size) // (2 * size)
    if factor > 1:
        picture = picture.reduce(factor)
    picture = colour.to_srgb(picture, image.info.get("icc_profile"))
    with suppress(Exception):  # Damaged metadata is no reason to refuse a picture.
        picture = picture.transpose(_TO_UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    picture.info = {}
    return picture
