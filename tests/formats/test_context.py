import io
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from sptnet.formats import jpeg
from sptnet.formats.boxes import MAX_BOXES, BadBox, Box, box_key, parse_box
from sptnet.formats.context import Context
from sptnet.formats.crops import read_frame
from sptnet.formats.datasets import Example
from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.exif import read_header
from sptnet.formats.groups import assign_folds, split_groups
from sptnet.formats.images import decode
from sptnet.formats.scenes import CameraRule, Scenes, complete, with_scenes
from sptnet.formats.times import parse_time

BOXES = st.lists(st.floats() | st.integers() | st.text(max_size=3), min_size=3, max_size=5)


@given(st.none() | st.lists(BOXES.map(parse_box), max_size=4).map(tuple))
def test_headers_give_back_the_context(boxes):
    context = Context("caméra 1", "7", "2024-01-31T18:05:00", boxes)
    assert Context.from_headers([("other", None), *context.to_headers()]) == context
    assert len({*map(box_key, context.parts)}) == len(context.parts)


def test_no_boxes_nothing_found_and_failure_differ():
    def read(value):
        return Context.from_headers([("sptnet.boxes", value)])

    assert read(None) == Context() and read(b"[]").is_empty and "bad header" in read(b"[1,").failure
    assert read(b"[1,2,30,40]").boxes == (Box(1, 2, 30, 40),)
    assert read(b"[[1,2,30,40],[1,2]]").boxes == (Box(1, 2, 30, 40), BadBox("[1, 2]"))
    many = [[0, 0, 9, 9 + n] for n in range(MAX_BOXES + 1)]
    assert "limit" in read(json.dumps(many).encode()).failure


@pytest.mark.parametrize(
    "text", ["2024-01-31T18:05:00", "2024:01:31 18:05:00", "2024/1/31 6:05 PM", "31.01.2024 18:05"]
)
def test_times(text):
    assert parse_time(text, day_first=True) == "2024-01-31T18:05:00"
    assert parse_time("1706724300000") == "2024-01-31T18:05:00+00:00"
    with pytest.raises(UserError, match="ambiguous"):
        parse_time("01/02/2024 10:00")


def at(seconds, camera="a"):
    return Context(camera, None, (datetime(2024, 1, 1) + timedelta(seconds=seconds)).isoformat())


def test_bursts_are_scenes_and_none_is_endless():
    names = [c.scene for c in with_scenes([at(0), at(500), at(1, "b"), at(3), at(0, None)])]
    assert names[0] == names[3] and len({*names[:3]}) == 3 and names[4] is None
    assert Scenes().assign(Context("a", "told", at(0).time)).scene == "told"
    assert Scenes(0).assign(at(0)).scene is None
    for step in (0, 2):
        assert len({c.scene for c in with_scenes([at(step * n) for n in range(500)])}) >= 5


@given(st.lists(st.builds(at, st.integers(0, 90), st.sampled_from("ab"))))
def test_scenes_keep_their_names_across_restarts(frames):
    steady, restarted = Scenes(), Scenes()
    for frame in frames:
        restarted = Scenes(state=json.loads(json.dumps(restarted.state())))
        assert restarted.assign(frame) == steady.assign(frame)


def test_the_camera_comes_from_the_path():
    cameras = [CameraRule(rule)("north/c7/1.jpg") for rule in ("1", "-1", "3", r"/c(\d+)/")]
    assert cameras == ["north", "c7", None, "7"]


@given(st.lists(st.tuples(st.integers(0, 20), st.sampled_from("xy")), min_size=1))
def test_folds_keep_scenes_and_images_whole(rows):
    examples = [
        Example(Path(str(n)), label, scene=f"s{n // 3}" if n < 12 else None) for n, label in rows
    ]
    folds = assign_folds(split_groups(examples), [label for _, label in rows], 3)
    sides = {(e.scene or e.path, fold) for e, fold in zip(examples, folds, strict=True)}
    assert len(sides) == len(dict(sides))


def test_folds_spread_each_class():
    folds = assign_folds(np.arange(36) // 2, 30 * ["common"] + 6 * ["rare"], 3)
    assert np.bincount(folds[30:]).tolist() == [2, 2, 2] and {*np.bincount(folds)} == {12}


def photo(orientation=1, kind="JPEG"):
    """Upright it is 1600 x 1200 and blue, with a red square at (400, 200, 500, 300)."""
    picture = Image.new("RGB", (1600, 1200), "blue")
    picture.paste("red", (400, 200, 500, 300))
    picture.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    picture = ImageOps.exif_transpose(picture)
    exif, encoded = Image.Exif(), io.BytesIO()
    exif[0x0112], exif[0x0132] = orientation, "2024:01:31 18:05:00"
    picture.save(encoded, kind, exif=exif)
    return encoded.getvalue()


@pytest.mark.parametrize(
    ("orientation", "kind"), [*((n, "JPEG") for n in range(1, 9)), (6, "PNG"), (6, "TIFF")]
)
def test_boxes_are_in_the_upright_picture(orientation, kind):
    data = photo(orientation, kind)
    boxes = [Box(400, 200, 500, 300), Box(0.25, 1 / 6, 0.3125, 0.25)]
    frame = read_frame(data, 24, boxes)
    for box in boxes:
        red = frame.pixels(box)[..., 0] > 128
        assert red[3:-3, 3:-3].all() and not red[0].any() and not red[:, -1].any()
        assert min(frame.crop(box).size) >= 24
        assert frame.locate(box) == pytest.approx(boxes[1])
    assert frame.picture.width < 1600 and frame.overview(80).size == (80, 60)
    assert read_header(data) == ("2024-01-31T18:05:00", (1600, 1200))
    assert complete(Context(), "c/1.jpg", data, CameraRule("1")).camera == "c"


def test_one_decode_serves_all_boxes_and_bad_ones_spoil_nothing(monkeypatch):
    data, calls, load = photo(), [], jpeg.load
    assert np.array_equal(read_frame(data, 32, [None]).pixels(None), decode(data, 32))
    monkeypatch.setattr(jpeg, "load", lambda *args: calls.append(1) or load(*args))
    good = [Box(-5, 0, 3 + 300 * n, 2 + 200 * n) for n in range(8)] + [Box(1599.9, 9, 1600, 9.1)]
    bad = [Box(9, 9, 5, 20), Box(2000, 0, 2100, 50), BadBox("?")]
    frame = read_frame(data, 32, good + bad)
    assert {frame.pixels(box).shape for box in good} == {(32, 32, 3)} and len(calls) == 1
    for box in bad:
        with pytest.raises(BadImageError, match="bad box"):
            frame.pixels(box)
