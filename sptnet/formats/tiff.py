"""TIFF decoding. tifffile reads plain samples, and Pillow palettes, bitmaps and JPEG pages."""

import logging
import math
import operator
from itertools import chain, islice
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage

from sptnet.formats import depth
from sptnet.formats.errors import BadImageError

MAX_DECODED_BYTES = 2**31
_PAGES_SEARCHED = 32
_MODES = {
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
}
_NOT_PICTURES = (PHOTOMETRIC.MASK, PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)

# It logs each odd tag without the file's name. What matters is raised.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


def load(file: BinaryIO, max_pixels: int) -> Image.Image:
    with TiffFile(file, name="image.tif") as tiff:
        page = _main_page(tiff)
        if page.imagewidth * page.imagelength > max_pixels:
            raise Image.DecompressionBombError
        if not _has_plain_samples(page):
            return _load_with_pillow(file, page, max_pixels)
        if max(page.size, math.prod(page.chunks)) * page.bitspersample > 8 * MAX_DECODED_BYTES:
            raise BadImageError(f"more than the limit of {MAX_DECODED_BYTES:,} bytes of samples")
        # tifffile pads a strip or tile that is cut short. Contiguous data it checks itself.
        end = max(map(operator.add, page.dataoffsets, page.databytecounts, strict=True))
        if end > tiff.filehandle.size and not page.is_contiguous:
            raise BadImageError("damaged image: part of the TIFF data is missing")
        # (planes, depth, height, width, samples), where planes or samples is 1.
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        picture = _to_image(page, planes[0] if len(planes) == 1 else np.dstack(list(planes)))
        picture.info["icc_profile"] = page.iccprofile
        orientation = ExifTags.Base.Orientation
        of_file = tiff.pages.first.tags.valueof(orientation, 1)
        picture.getexif()[orientation] = page.tags.valueof(orientation, of_file)
        return picture


def _main_page(tiff: TiffFile) -> TiffPage:
    """Return the first page that is no thumbnail or, if all are, the largest."""
    first = tiff.pages.first
    if not first.is_reduced:
        return first
    nested = [page.aspage() for page in islice(first.pages or (), _PAGES_SEARCHED)]
    others = (page.aspage() for page in islice(tiff.pages, _PAGES_SEARCHED))
    pages = chain(filter(_has_plain_samples, nested), others)
    return max(
        (page for page in pages if page.photometric not in _NOT_PICTURES),
        key=lambda page: page.imagewidth * page.imagelength if page.is_reduced else math.inf,
    )


def _has_plain_samples(page: TiffPage) -> bool:
    return page.photometric in _MODES and page.bitspersample >= 8 and not _is_image_codec(page)


def _is_image_codec(page: TiffPage) -> bool:
    """In tifffile such a codec takes its size from the data, which would get round the limits."""
    return page.compression in TIFF.IMAGE_COMPRESSIONS


def _load_with_pillow(file: BinaryIO, page: TiffPage, max_pixels: int) -> Image.Image:
    if _is_image_codec(page) and page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        name = COMPRESSION(page.compression).name
        raise BadImageError(f"TIFF with the compression {name} is not supported")
    image = Image.open(file, formats=["TIFF"])
    image.seek(page.index)
    if image.width * image.height > max_pixels:
        raise Image.DecompressionBombError
    image.load()
    return image


def _to_image(page: TiffPage, samples: NDArray) -> Image.Image:
    """Make an 8-bit image of (height, width, bands) samples."""
    mode, size = _MODES[PHOTOMETRIC(page.photometric)], samples.shape[1::-1]
    if mode == "LAB":
        high_bytes = samples[..., :3] >> (page.bitspersample - 8)
        return Image.frombytes(mode, size, high_bytes.astype(np.uint8).tobytes())
    alpha = _alpha_band(page)
    # GDAL marks deep colour and multispectral pictures as grey with extra bands.
    if mode == "L" and (alpha or samples.shape[-1]) >= 3:
        mode = "RGB"
    # A depth such as 12 bits is the data's own, where 16 may be only its container's.
    stated = depth.Range(0, 2**page.bitspersample - 1) if page.bitspersample % 8 else None
    nodata = page.nodata if "GDAL_NODATA" in page.tags else None
    colour = depth.to_bytes(samples[..., : Image.getmodebands(mode)], stated, nodata)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colour = 255 - colour
    if alpha is None or mode == "CMYK":
        return Image.frombytes(mode, size, np.ascontiguousarray(colour).data)
    bands = np.dstack([colour, depth.to_bytes(samples[..., alpha], stated)])
    is_premultiplied = EXTRASAMPLE.ASSOCALPHA in page.extrasamples
    picture = Image.frombytes(mode + ("a" if is_premultiplied else "A"), size, bands.tobytes())
    return picture.convert(mode + "A")


def _alpha_band(page: TiffPage) -> int | None:
    if page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel == 4 and not page.extrasamples:
        return 3  # OpenCV writes RGBA without the tag.
    extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
    return next((band for band, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED), None)
