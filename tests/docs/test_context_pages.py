"""The commands of the camera-trap and inspection pages, on the real backbone."""

import csv
import json

import numpy as np
from doc_pages import blocks, shell
from docs.test_commands import draw, python
from PIL import ExifTags, Image

SHAPES = ("fox", "badger")
BOXES = ((12, 12, 84, 84), (108, 12, 180, 84))
# The defaults, which test_commands.py runs, would take minutes more.
QUICKLY = """
sptnet-cli() {
    case $1 in
        train) command sptnet-cli "$@" --preset frozen --image-size 112;;
        export) command sptnet-cli "$@" --exact;;
        *) command sptnet-cli "$@";;
    esac
}
"""


def write_frame(path, number):
    """Draw both shapes side by side, in an order that alternates. Return that order."""
    random, shapes = np.random.default_rng(number), SHAPES[:: -1 if number % 2 else 1]
    canvas, exif = Image.new("RGB", (192, 96)), Image.Exif()
    for place, shape in enumerate(shapes):
        draw(shape, path, random)
        with Image.open(path) as tile:
            canvas.paste(tile, (96 * place, 0))
    exif[ExifTags.Base.DateTime] = f"2026:03:01 04:{number:02}:00"
    canvas.save(path, exif=exif)
    return shapes


def write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


def read_csv(path):
    with path.open() as file:
        return [*csv.DictReader(file)]


def header_of(page):
    return blocks(page, "csv")[-1].splitlines()[0].split(",")


def test_the_camera_trap_page(tmp_path):
    page, rows = "docs/camera-traps.md", []
    for number, camera in enumerate(["ridge"] * 4 + ["creek"] * 4):
        name = f"labelled/{camera}/{number:04}.jpg"
        shapes = write_frame(tmp_path / name, number)
        rows += [(name, shape, camera, *box) for shape, box in zip(shapes, BOXES, strict=True)]
    write_csv(tmp_path / "labels.csv", header_of(page), rows)
    found = [
        {"category": "1", "conf": 0.9, "bbox": [x / 192, y / 96, 72 / 192, 72 / 96]}
        for x, y, *_ in BOXES
    ]
    images, truth = [], []
    for number in range(20, 25):
        shapes = write_frame(tmp_path / f"cards/meadow/{number}.jpg", number)
        images.append({"file": f"meadow/{number}.jpg", "detections": found * (number < 24)})
        truth += shapes * (number < 24)
    detections = {"images": images, "detection_categories": {"1": "animal"}}
    (tmp_path / "detections.json").write_text(json.dumps(detections))

    shell(QUICKLY + "".join(blocks(page, "sh")), tmp_path)
    *animals, empty = read_csv(tmp_path / "animals.csv")
    assert np.mean([row["label"] == shape for row, shape in zip(animals, truth, strict=True)]) > 0.7
    assert empty["status"] == "empty" and {row["camera"] for row in animals} == {"meadow"}
    assert len({row["scene"] for row in animals}) == 4


def test_the_inspection_page(tmp_path):
    page, names = "docs/inspection.md", {"fox": "dent", "badger": "chip"}

    def regions(folder, numbers):
        for index, number in enumerate(numbers):
            name = f"{folder}/{index:04}.jpg"
            for shape, box in zip(write_frame(tmp_path / name, number), BOXES, strict=True):
                yield name, names[shape], ("top", "side")[number % 2], f"part-{number // 2}", *box

    path, label, *others = header_of(page)
    write_csv(tmp_path / "regions.csv", [path, label, *others], regions("labelled", range(8)))
    shift = [*regions("shift", range(20, 24))]
    write_csv(tmp_path / "shift.csv", [path, *others], [(row[0], *row[2:]) for row in shift])

    for number in range(8):
        (tmp_path / "good").mkdir(exist_ok=True)
        draw("fox", tmp_path / f"good/{number}.jpg", np.random.default_rng(number))
    good = [(f"good/{number}.jpg", "good", f"part-{number}") for number in range(8)]
    write_csv(tmp_path / "parts.csv", blocks(page, "csv")[0].splitlines()[0].split(","), good)

    shell(QUICKLY + "".join(blocks(page, "sh")), tmp_path)
    flags = [json.loads(line) for line in (tmp_path / "flags.jsonl").read_text().splitlines()]
    assert flags and all((flag["label"] == "good") == (flag["anomaly"] < 0.95) for flag in flags)
    defects = read_csv(tmp_path / "defects.csv")
    assert [(row["camera"], row["scene"]) for row in defects] == [row[2:4] for row in shift]
    assert np.mean([got["label"] == row[1] for got, row in zip(defects, shift, strict=True)]) > 0.7
    (example,) = blocks(page, "python")
    assert python(example, tmp_path).endswith(" [0.1, 0.2, 0.4, 0.8]\n")
