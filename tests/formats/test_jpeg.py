import io
import re

import imagecodecs
import numpy as np
import pytest
from image_files import SIZE, difference, encode, scene
from PIL import ExifTags, Image, ImageCms

from sptnet.formats import colour, jpeg
from sptnet.formats.errors import BadImageError
from sptnet.formats.images import decode

END, SCAN = b"\xff\xd9", b"\xff\xda"
CODINGS = {
    "baseline": {},
    "optimised": {"optimize": True},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}
HEADER_FLAWS = {
    "none": lambda data: data,
    "stray bytes": lambda data: data[:20] + b"abc" + data[20:],
    "JFIF version": lambda data: data[:11] + b"\x02" + data[12:],
    "zeros as scan parameters": lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
    "padded restart": lambda data: data.replace(b"\xff\xd0", bytes(20) + b"\xff\xd0", 1),
}
HARMLESS_ENDS = {
    "end marker": END,
    "no end marker": b"",
    "half an end marker": b"\xff",
    "zeros": bytes(2000),
    "zeros, end marker": bytes(2000) + END,
    "text, end marker": b"camera 7" * 9 + END,
    "a trailer": END + b"\xff\xd8\xff\xda video",
}


def photo():
    noise = np.random.default_rng(0).normal(0, 12, (96, 128, 3))
    return Image.fromarray((np.asarray(scene()) + noise).clip(0, 255).astype("u1"))


def by_pillow(data):
    image = Image.open(io.BytesIO(data))
    image.draft(None, (SIZE, SIZE))
    return image


@pytest.mark.parametrize("shape", [(1, 1), (7, 5), (63, 65), (131, 97), (523, 301)])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
def test_pixels_are_pillows_from_one_decoding(shape, mode, monkeypatch):
    if mode != "CMYK":  # simplejpeg leaves subsampled CMYK to Pillow.
        monkeypatch.delattr(jpeg, "_load_flawed")
    for options in [*CODINGS.values(), {"subsampling": 0}, {"subsampling": 1}]:
        data = encode(photo().resize(shape).convert(mode), "JPEG", **options)
        assert difference(data, by_pillow(data)) == 0


def test_a_colour_profile_is_applied():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = re.sub(b"[rb]XYZ", lambda tag: b"bXYZ" if tag[0] == b"rXYZ" else b"rXYZ", srgb)
    profile = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    assert colour._transform(profile, "RGB")
    data = encode(scene(), "JPEG", icc_profile=profile)
    assert difference(data, by_pillow(data)) == 0
    assert difference(data, Image.merge("RGB", scene().split()[::-1])) < 3


def test_lossless_jpeg():
    data = imagecodecs.jpeg8_encode(np.asarray(photo().getchannel("G")), lossless=True)
    assert difference(bytes(data), photo().getchannel("G")) == 0


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("flaw", HEADER_FLAWS)
def test_harmless_flaws_change_no_pixel(coding, flaw):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    whole = encode(photo(), "JPEG", exif=exif, **CODINGS[coding])
    for end in HARMLESS_ENDS.values():
        assert difference(HEADER_FLAWS[flaw](whole)[:-2] + end, whole) == 0


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize("flaw", HEADER_FLAWS)
@pytest.mark.parametrize("kept", [0.3, 0.6, 0.95])
def test_missing_data_is_refused_whatever_follows(coding, flaw, kept):
    whole = HEADER_FLAWS[flaw](encode(photo(), "JPEG", quality=90, **CODINGS[coding]))
    cut = whole[: int(len(whole) * kept)]
    zeros = bytes(len(whole) - len(cut))
    for end in (b"", END, zeros, zeros + END, 50 * zeros, 50 * zeros + END):
        with pytest.raises(BadImageError, match="damaged"):
            decode(cut + end, SIZE)


def test_a_zeroed_block_in_the_middle_is_refused():
    whole = encode(photo(), "JPEG", quality=95)
    with pytest.raises(BadImageError, match="missing"):
        decode(whole[:1024] + bytes(2048) + whole[3072:], SIZE)


def test_a_progressive_file_that_ends_between_scans_is_refused():
    whole = encode(photo(), "JPEG", progressive=True)
    starts = [found.start() for found in re.finditer(SCAN, whole)]
    assert len(starts) == 10
    for start in starts[1:]:
        with pytest.raises(BadImageError, match="missing"):
            decode(whole[:start] + END, SIZE)


def test_a_flat_area_that_is_coded_as_zeros_is_whole():
    canvas = Image.new("RGB", (640, 640), "white")
    canvas.paste(scene().resize((16, 16)))
    whole = encode(canvas, "JPEG", optimize=True)
    assert bytes(512) in whole
    assert difference(whole, by_pillow(whole)) == 0
    assert difference(whole[:-2], whole) == 0
    assert difference(HEADER_FLAWS["stray bytes"](whole), whole) == 0


def test_endless_scans_are_refused():
    whole = encode(photo(), "JPEG", progressive=True)
    with pytest.raises(BadImageError, match="limit"):
        decode(whole[:-2] + whole[whole.rindex(SCAN) : -2] * 1000 + END, SIZE)
