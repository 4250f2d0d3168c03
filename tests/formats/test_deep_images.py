import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from image_files import SIZE, difference, encode, scene
from PIL import Image, ImageCms

from sptnet.formats.depth import to_bytes
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import decode, read_picture

COLOUR = np.asarray(scene())
GREY = COLOUR[..., 1]
RANGES = [
    ("u1", 0, 255),
    ("i1", -128, 127),
    ("u2", 0, 255),
    ("u2", 0, 4095),
    (">u2", 0, 65535),
    ("i2", 0, 4095),
    ("i2", 0, 32767),
    ("i2", -2048, 2047),
    ("i2", -32768, 32767),
    ("u4", 0, 2**24 - 1),
    ("i4", -(2**31), 2**31 - 1),
    ("f2", 0, 1),
    ("f4", 0, 1),
    ("f4", -1, 1),
    ("f4", 0, 255),
    ("f8", 0, 65535),
]


def deepen(pixels, dtype="u2", black=0, white=4095):
    return (pixels / 255 * (white - black) + black).astype(dtype)


def tiff(samples, **options):
    encoded = io.BytesIO()
    options.setdefault("photometric", "rgb" if samples.ndim == 3 else "minisblack")
    tifffile.imwrite(encoded, samples, **options)
    return encoded.getvalue()


def ppm(samples, maximum=65535):
    header = f"P{6 if samples.ndim == 3 else 5} 128 96 {maximum}\n"
    return header.encode() + samples.astype(">u2").tobytes()


def shows(data, pixels):
    return difference(bytes(data), Image.fromarray(pixels)) < 1


@pytest.mark.parametrize(("dtype", "black", "white"), RANGES)
def test_every_sample_type_and_range(dtype, black, white):
    for pixels in (GREY, COLOUR):
        assert shows(tiff(deepen(pixels, dtype, black, white)), pixels)


@pytest.mark.parametrize("write", [tiff, ppm, imagecodecs.png_encode, imagecodecs.jpeg2k_encode])
@pytest.mark.parametrize("hot_pixels", [0, 1, 8])
def test_12_bits_in_16_with_hot_pixels(write, hot_pixels):
    for pixels in (GREY, COLOUR):
        samples = deepen(pixels)
        samples[50, : 10 * hot_pixels : 10] = 65535
        assert shows(write(samples), pixels)


@pytest.mark.parametrize("value", [1.02, 3, 1e30, -50, np.inf, np.nan])
def test_stray_floats_do_not_set_the_scale(value):
    samples = deepen(GREY, "f4", 0, 1)
    samples[5, 5], samples[50, 50] = value, value * 2
    assert shows(tiff(samples), GREY)
    assert difference(Image.fromarray(samples), Image.fromarray(GREY)) < 1


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_are_clipped(white):
    stretched = GREY * 1.1 - 12
    assert shows(tiff(deepen(stretched, "f4", 0, white)), stretched.clip(0, 255).astype("u1"))


def test_a_small_bright_object_is_no_hot_pixel():
    samples = np.full((96, 128), 200, "u2")
    samples[10:13, 10:13] = 40_000
    picture = np.asarray(read_picture(tiff(samples), 96))
    assert (picture[0, 0, 0], picture[11, 11, 0]) == (1, 156)


@pytest.mark.parametrize(
    ("dtype", "white", "fill", "tagged"),
    [
        ("f4", 1, np.nan, False),
        ("f4", 1, -9999, False),
        ("f4", 1, np.finfo("f4").min, False),
        ("f4", 1, 9.97e36, False),
        ("f4", 1, 9999, True),
        ("i2", 4095, -32768, False),
        ("u2", 4095, 65535, True),
    ],
)
def test_missing_data_is_black_and_sets_no_scale(dtype, white, fill, tagged):
    samples, expected = deepen(COLOUR, dtype, 0, white), COLOUR.copy()
    samples[:30], expected[:30] = fill, 0
    tags = [("GDAL_NODATA", "s", 0, str(fill))] if tagged else []
    assert shows(tiff(samples, extratags=tags), expected)


def test_a_stated_depth_keeps_a_dark_picture_dark():
    dark = GREY // 8
    assert shows(tiff(deepen(dark), bitspersample=12), dark)
    assert shows(ppm(deepen(dark), 4095), dark)


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits", "zstd", "lzma", "lerc"])
@pytest.mark.parametrize("layout", [{}, {"tile": (32, 48)}, {"rowsperstrip": 7, "bigtiff": True}])
def test_layouts_and_compressions_whole_and_cut(compression, layout):
    samples, options = deepen(COLOUR), {"compression": compression, **layout}
    planar = tiff(np.moveaxis(samples, 2, 0), planarconfig="separate", **options)
    for data in (tiff(samples, **options), planar):
        assert shows(data, COLOUR)
        cut = data[: len(data) * 3 // 4]
        with pytest.raises(BadImageError):
            decode(cut, SIZE)


@pytest.mark.parametrize("compression", ["jpeg", "webp", "png", "jpeg2000"])
def test_image_codecs_in_tiff_are_right_or_refused(compression):
    data = tiff(COLOUR, compression=compression)
    if compression == "jpeg":
        assert difference(data, scene()) < 3
    else:
        with pytest.raises(BadImageError, match=f"(?i)compression {compression}"):
            decode(data, SIZE)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095), ("u2", 65535), ("f4", 1)])
def test_white_is_zero(dtype, white):
    assert shows(tiff(deepen(255 - GREY, dtype, 0, white), photometric="miniswhite"), GREY)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("u2", 4095)])
@pytest.mark.parametrize(
    ("pixels", "photometric", "extras"),
    [(COLOUR, "rgb", 1), (COLOUR, "rgb", 3), (COLOUR, "minisblack", 10), (GREY, "minisblack", 1)],
)
def test_extra_bands_are_left_out(dtype, white, pixels, photometric, extras):
    samples = deepen(np.dstack([pixels, *[GREY[:, ::-1]] * extras]), dtype, 0, white)
    unspecified = [0] * (samples.shape[2] - (3 if photometric == "rgb" else 1))
    data = tiff(samples, photometric=photometric, planarconfig="contig", extrasamples=unspecified)
    assert shows(data, pixels)


@pytest.mark.parametrize("pixels", [GREY, COLOUR])
@pytest.mark.parametrize("opaque", [4095, 65535])
def test_deep_transparency(pixels, opaque):
    alpha = np.full(GREY.shape, 255, "u1")
    alpha[:40] = 128
    deep_alpha = deepen(alpha, white=opaque)
    straight = np.dstack([deepen(pixels), deep_alpha])
    premultiplied = np.dstack(
        [deepen(np.atleast_3d(pixels) * (alpha[..., None] / 255)), deep_alpha]
    )
    photometric = "rgb" if pixels.ndim == 3 else "minisblack"
    for data in (
        imagecodecs.png_encode(straight),
        tiff(straight, photometric=photometric, extrasamples=["unassalpha"]),
        tiff(premultiplied, photometric=photometric, extrasamples=["assocalpha"]),
    ):
        assert shows(data, np.dstack([pixels, alpha]))


def test_deep_cmyk_and_lab():
    cmyk = deepen(np.asarray(scene().convert("CMYK")), white=65535)
    assert shows(tiff(cmyk, photometric="separated"), COLOUR)
    profiles = ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB")
    lab = encode(ImageCms.profileToProfile(scene(), *profiles, outputMode="LAB"), "TIFF")
    deep = tifffile.imread(io.BytesIO(lab)).view("u1").astype("u2") << 8
    for data in (lab, tiff(deep, photometric="cielab")):
        assert difference(data, scene()) < 3


@pytest.mark.parametrize(
    ("nested", "options"), [(False, {}), (False, {"compression": "jpeg"}), (True, {})]
)
def test_a_thumbnail_page_is_passed_over(nested, options):
    encoded = io.BytesIO()
    with tifffile.TiffWriter(encoded) as writer:
        writer.write(np.zeros((12, 16, 3), "u1"), subfiletype=1, subifds=int(nested))
        writer.write(COLOUR, **options)
        writer.write(np.zeros((200, 200, 3), "u1"))
    assert difference(encoded.getvalue(), scene()) < 3


@pytest.mark.parametrize("options", [{}, {"compression": "jpeg"}])
def test_orientation_is_applied_once(options):
    samples = np.rot90(COLOUR if options else deepen(COLOUR))
    assert difference(tiff(samples, extratags=[(274, "H", 1, 6)], **options), scene()) < 3


@given(arrays(st.sampled_from(["u2", "i2", "u4", "i8", "f2", "f4", "f8"]), (4, 5)))
def test_scaling_keeps_the_order_of_any_valid_values(values):
    with np.errstate(all="raise", under="ignore"):
        scaled = to_bytes(values)
    valid = np.abs(values) < np.float32(1e30)
    in_order = scaled[valid][np.argsort(values[valid])]
    assert (np.diff(in_order.astype(int)) >= 0).all()
    assert not scaled[~valid].any()
