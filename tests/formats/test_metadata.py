import json

import pytest
from PIL import Image

from sptnet.formats.boxes import Box
from sptnet.formats.datasets import list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.metadata import Metadata
from sptnet.formats.scenes import CameraRule


@pytest.fixture
def table(tmp_path):
    for name in ("a", "b", "c", "d"):
        Image.new("RGB", (100, 50)).save(tmp_path / f"{name}.jpg")

    def write(content):
        path = tmp_path / ("t.csv" if isinstance(content, str) else "t.json")
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


def contexts(path, **options):
    return [context for _, _, context in Metadata(path, **options).images()]


def subjects(path):
    return [(example.path.stem, example.label, example.box) for example in list_examples(path)]


@pytest.mark.parametrize(
    ("header", "box"),
    [
        ("camera,scene,time,xmin,ymin,xmax,ymax", "10,20,30,40"),
        ("Location,seq_id,DateTime,X1,Y1,X2,Y2", "10.0,20,30,40"),
        ("camera,scene,time,x0,y0,x1,y1", "10,20,30,40"),
        ("camera,scene,time,bbox_x,bbox_y,bbox_width,bbox_height", "10,20,20,20"),
        ("camera,scene,time,x_center,y_center,w,h", "20,30,20,20"),
        ("camera,scene,time,width,height,xmin,ymin,xmax,ymax", "100,50,10,20,30,40"),
    ],
)
def test_columns_under_their_usual_names(header, box, table):
    path = table(f"path,label,{header}\na.jpg,fox,7,s,2024-01-31 18:05:00,{box}\nb.jpg,cat\n")
    first, _ = list_examples(path)
    assert (first.camera, first.scene, first.time) == ("7", "s", "2024-01-31T18:05:00")
    assert subjects(path) == [("a", "fox", Box(10, 20, 30, 40)), ("b", "cat", None)]


def test_several_rows_name_one_image_and_a_bad_box_spoils_no_other(table, caplog):
    rows = "a.jpg;fox;0,1;0,1;0,5;0,5\na.jpg;cat;5;5;9;9\na.jpg;cat;5;5;;\n"
    path = table("path;label;xmin;ymin;xmax;ymax\n" + rows)
    assert subjects(path) == [("a", "fox", Box(0.1, 0.1, 0.5, 0.5)), ("a", "cat", Box(5, 5, 9, 9))]
    assert "bad box" in caplog.text and len(contexts(path)[0].boxes) == 3


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,x,y,w,h\n", "corner or its centre"),
        ("path,xmin,ymin,xmax\n", "part of a box"),
        ("path,bbox\n", "four columns"),
        ("path,camera\na.jpg,1\na.jpg,2\n", "both the camera"),
        ("path,time\na.jpg,01/02/2024 10:00\n", "line 2.*ambiguous"),
        ({"pictures": []}, "not COCO"),
        ({"images": [{"file": 1}]}, "wrong type"),
        ([{"image_id": 1}], "name no files"),
    ],
)
def test_unclear_tables_are_refused(content, cause, table):
    with pytest.raises(UserError, match=cause):
        Metadata(table(content))


def test_a_thousands_separator_is_never_a_decimal_point(table):
    path = table("path;xmin;ymin;xmax;ymax\na.jpg;1 200;0;1 300,5;9\na.jpg;1.200;0;1300;9\n")
    good, bad = contexts(path)[0].boxes
    assert good == (1200, 0, 1300.5, 9) and "ambiguous" in bad.text


def test_dates_and_times_make_scenes(table):
    rows = "a.jpg,01/02/2024,10:00:00\nb.jpg,31/01/2024,9:00\nc.jpg,01/02/2024,10:00:02\n"
    path = table("path,date,time\n" + rows)
    a, b, c = list_examples(path, labelled=False, camera_from=CameraRule("jpg"))
    assert a.time == "2024-02-01T10:00:00" and a.scene == c.scene != b.scene


def coco(*annotations, **image):
    return {
        "images": [{"id": name, "file_name": f"{name}.jpg", **image} for name in "abcd"],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["empty", "fox", "cat"])],
        "annotations": [{"image_id": i, "category_id": c, **more} for i, c, more in annotations],
    }


def test_coco_camera_traps(table):
    rows = [("a", 1, {"bbox": [10, 20, 20, 20]}), ("a", 2, {"bbox_relative": [0, 0, 0.5, 0.5]})]
    rows += [("b", 0, {}), ("c", 2, {}), ("d", 1, {"bbox": [1, 1, 9, 9], "score": 0.01})]
    path = table(coco(*rows, location=0, seq_id="s", datetime="11 11"))
    boxed = [("a", "fox", Box(10, 20, 30, 40)), ("a", "cat", Box(0, 0, 0.5, 0.5))]
    assert subjects(path) == [*boxed, ("c", "cat", None)]
    assert [context.is_empty for context in contexts(path)] == [False, True, False, True]
    assert {(c.camera, c.scene, c.time) for c in contexts(path)} == {("0", "s", None)}


def test_coco_with_labels_of_whole_frames(table):
    path = table(coco(("a", 0, {}), ("b", 1, {}), ("c", 1, {}), ("c", 2, {})))
    assert [label for _, label, _ in subjects(path)] == ["empty", "fox", None, None]


def test_coco_boxes_follow_a_resized_copy_but_not_a_turned_one(table):
    row = ("a", 1, {"bbox": [20, 40, 40, 40]})
    assert contexts(table(coco(row, width=200, height=100)))[0].boxes == (Box(10, 20, 30, 40),)
    assert "50 x 100" in contexts(table(coco(row, width=50, height=100)))[0].failure


def test_megadetector(table):
    found = {"category": "1", "conf": 0.5, "bbox": [0.1, 0.2, 0.2, 0.2]}
    document = {
        "info": {"detector_metadata": {"typical_detection_threshold": 0.4}},
        "detection_categories": {"1": "animal"},
        "classification_categories": {"3": "fox"},
        "images": [
            {"file": "a.jpg", "detections": [{**found, "classifications": [["3", 0.9]]}]},
            {"file": "b.jpg", "detections": [{**found, "conf": 0.3}, {**found, "category": "9"}]},
            {"file": "c.jpg", "detections": [], "failure": None},
            {"file": "d.jpg", "detections": None, "failure": "Failure image access"},
        ],
    }
    a, b, c, d = contexts(path := table(document))
    assert subjects(path) == [("a", "fox", Box(0.1, 0.2, 0.3, 0.4))]
    assert a.boxes and b.is_empty and c.is_empty and not d.is_empty and "access" in d.failure
    assert contexts(path, min_confidence=0.1)[1].boxes == a.boxes
    found = {"category": "animal", "confidence": 0.9, "bbox": [10, 20, 30, 40]}
    assert contexts(table([{"file": "a.jpg", "detections": [found]}]))[0].boxes == (
        (10, 20, 30, 40),
    )


@pytest.mark.parametrize(
    ("folder", "rows", "expected"),
    [
        ("set", ["set/n/1.jpg", "set/s/1.jpg"], {"n/1.jpg": "0", "s/1.jpg": "1"}),
        ("set", ["n/1.jpg", "./s/1.jpg"], {"n/1.jpg": "0", "s/1.jpg": "1"}),
        ("set", ["D:\\x\\n\\1.jpg", "D:\\x\\s\\1.jpg"], {"n/1.jpg": "0", "s/1.jpg": "1"}),
        ("set/s", ["/x/n/1.jpg", "/x/s/1.jpg"], {"1.jpg": "1"}),
        ("set", ["2.jpg"], {"s/2.jpg": "0"}),
        ("set", ["1.jpg"], "may be n/1.jpg or s/1.jpg"),
        ("set", ["/x/n/1.jpg", "/y/n/1.jpg"], "either may be"),
        ("set/s", ["set/n/1.jpg"], "names none"),
        ("set/s", ["/x/n/2.jpg", "/x/s/1.jpg"], "different folders"),
    ],
)
def test_rows_are_matched_to_files_or_refused(folder, rows, expected, table, tmp_path):
    for name in ("n/1.jpg", "s/1.jpg", "s/2.jpg"):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "set" / name).touch()
    metadata = Metadata(table("file,camera\n" + "".join(f"{r},{n}\n" for n, r in enumerate(rows))))
    files = {image_id(path, tmp_path / folder): path for path in list_images(tmp_path / folder)}
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            metadata.match(files)
    else:
        assert {name: each.camera for name, each in metadata.match(files).items()} == expected
