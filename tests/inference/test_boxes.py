import json
from contextlib import closing

import numpy as np
import pytest
import toy_world
from commands import json_lines, refusal, run
from https_server import HttpsServer
from s3_server import serve_s3
from toy_frames import frame, write_table

from sptnet import Recognizer, UserError
from sptnet.formats import crops
from sptnet.formats.boxes import Box, parse_box
from sptnet.inference.decoders import Decoder, Task
from sptnet.inference.embedder import Embedder
from sptnet.inference.isolation import IsolatedDecoder
from sptnet.inference.slots import Slots


@pytest.fixture(scope="module")
def recognizer(model):
    return Recognizer.load(model.path)


def test_eight_boxes_cost_one_decode(recognizer, monkeypatch):
    decodes, read_scaled = [], crops.read_scaled
    monkeypatch.setattr(crops, "read_scaled", lambda *a: decodes.append(1) or read_scaled(*a))
    numbers = [0, 1, 2, 3, 4, 5, 0, 1]
    data, boxes = frame(numbers)
    results = recognizer.predict({"image": data, "boxes": np.array(boxes), "id": "a", "camera": 7})
    assert len(decodes) == 1
    assert [result["label"] for result in results] == [*map(toy_world.name, numbers)]
    assert [(r["id"], r["camera"], r["box"]) for r in results] == [("a", "7", b) for b in boxes]


def test_bad_boxes_empty_frames_and_failures_spare_the_rest(recognizer):
    data, (box,) = frame([2])
    results = recognizer.predict(
        [
            {"image": data, "boxes": [[9, 9, 3, 3], box, [500, 500, 600, 600], [1, 2]]},
            {"image": b"never read", "boxes": []},
            {"image": data, "failure": "no GPU"},
            {"image": b"junk", "boxes": [box, [0, 0, 9, 9]]},
            toy_world.picture(1, 500),
        ]
    )
    statuses = ["rejected", "known", "rejected", "rejected", "empty", *["rejected"] * 3, "known"]
    assert [result["status"] for result in results] == statuses
    assert [result["source"]["position"] for result in results] == [0, 0, 0, 0, 1, 2, 3, 3, 4]
    assert "outside the picture" in results[2]["reason"] and results[5]["reason"] == "no GPU"
    assert not {"box", "camera", "scene", "time", "reason"} & {*results[4], *results[-1]}
    with pytest.raises(UserError, match="This one has image, bbox"):
        recognizer.predict({"image": data, "bbox": box})


def test_a_repeat_with_other_boxes_gets_its_own_answers(recognizer):
    data, boxes = frame([3, 4])
    for box, label in zip(boxes * 2, ["class-3", "class-4"] * 2, strict=True):
        assert recognizer.predict({"image": data, "boxes": [box]})[0]["label"] == label


def test_more_boxes_than_the_window_are_all_embedded(model):
    data, _ = frame([0, 1])
    boxes = [Box(x / 100, 2, 14, 14) for x in range(300)]
    with Embedder(model) as embedder:
        (parts,) = embedder.embed_parts([(data, boxes)])
    assert len(parts) == 300 and all(part.embedding is not None for part in parts)


def test_the_child_process_gives_what_this_one_does():
    data, good = frame([0, 1])
    boxes = [*map(parse_box, [good[0], "text", [900, 0, 990, 9], good[1]])]
    slots = Slots(1, 16)
    with closing(IsolatedDecoder(16, 32, slots)) as isolated:
        ((theirs,), (ours,)) = (
            d.decode([Task(data, boxes)], [0]) for d in (isolated, Decoder(16, 32))
        )
    theirs.crops[0].pixels = slots.pixels[0].tobytes()
    assert theirs == ours and all(isinstance(why, str) for why in ours.crops[1:3])
    assert ours.crops[3].frame.outline.xmin > 0.5


def test_predict_takes_a_detectors_file_with_or_without_the_folder(model, tmp_path):
    (tmp_path / "north").mkdir()
    for name, second in (("a", 0), ("b", 3), ("c", 50)):
        data, _ = frame([4, 5], time=f"2026:03:01 04:05:{second:02}")
        (tmp_path / "north" / f"{name}.png").write_bytes(data)
    found = [
        {"category": "1", "conf": conf, "bbox": [left + 1.5 / 32, 1.5 / 16, 13 / 32, 13 / 16]}
        for left, conf in ((0, 0.9), (0.5, 0.1))
    ]
    images = [
        {"file": "north/a.png", "detections": found},
        {"file": "north/b.png", "detections": []},
        {"file": "north/c.png", "failure": "Failure image access"},
    ]
    table = tmp_path / "md.json"
    table.write_text(json.dumps({"images": images, "detection_categories": {"1": "animal"}}))
    for paths, prefix in (([tmp_path], f"{tmp_path}/"), ([], "")):
        done = run("predict", model.path, *paths, "--metadata", table, "--camera-from", 1)
        a, b, c = json_lines(done.stdout)
        assert (a["id"], a["label"], a["camera"]) == (f"{prefix}north/a.png", "class-4", "north")
        assert (b["status"], c["status"]) == ("empty", "rejected")
        assert a["scene"] == b["scene"] != c["scene"]


def test_predict_fetches_only_allowed_links_and_shows_no_signature(model, tmp_path):
    data, boxes = frame([1, 2])
    with closing(HttpsServer(tmp_path)) as web:
        web.routes["/a.png"] = data
        rows = {f"{web.url}/{name}.png?X-Amz-Signature=SECRET": boxes for name in ("a", "gone")}
        arguments = ("predict", model.path, "--metadata", write_table(tmp_path / "t.csv", rows))
        assert "--allow-links" in refusal(*arguments) and not web.requests
        done = run(*arguments, "--allow-links", web.url, environment=web.environment)
    assert [r["label"] for r in json_lines(done.stdout)] == ["class-1", "class-2", None, None]
    assert "SECRET" not in done.stdout + done.stderr


def test_predict_reads_an_s3_prefix_and_an_object(model, tmp_path):
    truth = toy_world.write_pictures(tmp_path / "s3/bucket/site", [0, 1])
    with serve_s3(tmp_path / "s3") as environment:
        places = ("s3://bucket/site", "s3://bucket/site/000001.png")
        results = json_lines(run("predict", model.path, *places, environment=environment).stdout)
    expected = [(f"s3://bucket/site/{name}", label) for name, label in truth.items()]
    assert [(r["id"], r["label"]) for r in results] == [*expected, expected[1]]
