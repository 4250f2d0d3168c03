import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from image_files import SIZE, difference, encode, png, scene
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from sptnet.formats.errors import BadImageError
from sptnet.formats.images import MAX_BYTES, MAX_PNG_METADATA_BYTES, decode

pillow_heif.register_heif_opener()


FORMS = [
    ("JPEG", "RGB", {}),
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG", "CMYK", {}),
    ("PNG", "RGB", {}),
    ("PNG", "RGBA", {}),
    ("PNG", "P", {}),
    ("WEBP", "RGB", {}),
    ("TIFF", "RGB", {"compression": "tiff_lzw"}),
    ("TIFF", "CMYK", {}),
    ("BMP", "RGB", {}),
    ("GIF", "RGB", {}),
    ("AVIF", "RGB", {}),
    ("HEIF", "RGB", {}),
]


@pytest.mark.parametrize(("kind", "mode", "options"), FORMS)
def test_every_format_gives_the_same_picture_under_any_name(kind, mode, options, tmp_path):
    (tmp_path / "photo.DAT").write_bytes(encode(scene().convert(mode), kind, **options))
    assert difference(tmp_path / "photo.DAT", scene()) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored = scene()
    stored.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(stored)
    assert difference(encode(scene(), kind, exif=exif.tobytes()), upright) < 3


def test_colours_under_transparency_do_not_show():
    alpha = np.indices((96, 128))[1] % 4 // 2 * 255
    pictures = []
    for hidden in ([255, 0, 0], [0, 0, 255]):
        pixels = np.where(alpha[..., None] == 0, hidden, np.asarray(scene()))
        pictures.append(encode(Image.fromarray(np.dstack([pixels, alpha]).astype("u1")), "PNG"))
    assert (decode(pictures[0], 8) == decode(pictures[1], 8)).all()


@pytest.mark.parametrize("bits", [10, 12, 14, 16])
def test_deep_images_keep_their_brightness(bits):
    for picture, colour_type in ((scene().getchannel("G"), 0), (scene(), 2)):
        deep = (np.asarray(picture) / 255 * (2**bits - 1)).round().astype(">u2")
        assert difference(png(128, 96, 16, colour_type, map(np.ndarray.tobytes, deep)), picture) < 1
    grey = np.asarray(scene().getchannel("G")) / 255 * (2**bits - 1)
    tiff = encode(Image.fromarray(grey.round().astype("u2")), "TIFF")
    assert difference(tiff, scene().getchannel("G")) < 1


@pytest.mark.parametrize("shape", [(1, 1), (20_000, 2), (3, 5000)])
def test_tiny_and_very_long_images(shape):
    assert (
        decode(encode(Image.new("RGB", shape, (9, 99, 199)), "PNG"), SIZE) == (9, 99, 199)
    ).all()


def test_a_large_jpeg_looks_like_a_small_one():
    assert difference(encode(scene().resize((4000, 3000)), "JPEG"), scene()) < 2


@pytest.mark.parametrize(("kind", "mode", "options"), FORMS)
def test_truncated_files_are_rejected(kind, mode, options):
    whole = encode(scene().convert(mode), kind, **options)
    with pytest.raises(BadImageError):
        decode(whole[: len(whole) * 3 // 4], SIZE)


@settings(max_examples=300)
@given(st.sampled_from(FORMS), st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255))))
def test_a_mangled_file_is_a_picture_or_a_rejection(form, edits):
    data = bytearray(encode(scene().resize((16, 16)).convert(form[1]), form[0], **form[2]))
    for place, value in edits[:6]:
        data[place % len(data)] = value
    try:
        pixels = decode(bytes(data), SIZE)
    except BadImageError as error:
        assert str(error)
    else:
        assert (pixels.shape, pixels.dtype) == ((SIZE, SIZE, 3), np.uint8)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
def test_images_past_the_limits_are_refused_before_they_take_memory(tmp_path):
    (tmp_path / "wide.png").write_bytes(png(16_000, 16_000, 16, 6, [b""]))
    (tmp_path / "vast.png").write_bytes(png(10**6, 10**6, 8, 2, [b""]))
    with (tmp_path / "long.png").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    forged = {
        "vast.tif": {"ImageWidth": 10**6, "ImageLength": 10**6},
        "bands.tif": {"ImageWidth": 10**4, "ImageLength": 10**4, "SamplesPerPixel": 500},
        "tile.tif": {"TileWidth": 2**20, "TileLength": 2**20},
    }
    for name, tags in forged.items():
        tifffile.imwrite(
            tmp_path / name, np.zeros((16, 16), "u2"), tile=(16, 16), compression="zlib"
        )
        with tifffile.TiffFile(tmp_path / name, mode="r+") as tiff:
            for tag, value in tags.items():
                tiff.pages.first.tags[tag].overwrite(value)
    program = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from sptnet.formats.images import BadImageError, decode
for path in sys.argv[1:]:
    try:
        decode(path, 32)
    except BadImageError as error:
        print(error)
"""
    command = [sys.executable, "-c", program, *tmp_path.iterdir()]
    reasons = subprocess.check_output(command, text=True, env={"OPENBLAS_NUM_THREADS": "1"})
    assert ["more than the limit" in reason for reason in reasons.splitlines()] == [True] * 6


def test_png_metadata_is_read_up_to_its_limit():
    def with_metadata(length):
        metadata = PngImagePlugin.PngInfo()
        metadata.add_itxt("XML:com.adobe.xmp", " " * length, zip=True)
        return encode(scene(), "PNG", pnginfo=metadata)

    assert difference(with_metadata(5 * 2**20), scene()) == 0
    with pytest.raises(BadImageError, match=r"limit of .* metadata"):
        decode(with_metadata(MAX_PNG_METADATA_BYTES + 2**20), SIZE)


def test_ordinary_images_do_not_load_the_tiff_libraries(tmp_path):
    scene().save(tmp_path / "a.jpg")
    scene().save(tmp_path / "a.png")
    program = """
import sys
from sptnet.formats.images import decode
shapes = [decode(path, 8).shape for path in sys.argv[1:]]
print(shapes, {"tifffile", "imagecodecs"} & {*sys.modules})
"""
    command = [sys.executable, "-c", program, *tmp_path.iterdir()]
    assert subprocess.check_output(command, text=True) == "[(8, 8, 3), (8, 8, 3)] set()\n"
