"""A network that also gives the subject and an anomaly score."""

from contextlib import closing

import pytest
from commands import json_lines, labels, run
from toy_frames import frame
from toy_inspector import picture, write_model

import sptnet
from sptnet.pipeline.rediscoverer import Rediscoverer
from sptnet.pipeline.review import decisions
from sptnet.pipeline.review.service import ReviewService
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.labels import current_labels


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("inspector") / "model")


def test_the_score_decides_between_the_normal_class_and_the_catalog(inspector):
    cases = [(0, False), (3, False), (10, False), (0, True), (3, True), (10, True)]
    results = sptnet.Recognizer.load(inspector.path).predict([picture(n, 500, a) for n, a in cases])
    assert [result["label"] for result in results] == [*["class-0"] * 3, None, "class-3", None]
    assert [result["anomaly"] for result in results] == [0.4] * 3 + [0.6] * 3
    for result in results[:3]:
        assert result["candidates"][0] == {"class_id": 0, "label": "class-0", "score": 0.6}
        assert len({each["class_id"] for each in result["candidates"]}) == 3


def test_the_subject_is_in_pixels_of_the_picture(inspector, model):
    data, _ = frame([1, 2])
    images = [data, {"image": data, "boxes": [[20, 4, 30, 14]]}]
    whole, crop = sptnet.Recognizer.load(inspector.path).predict(images)
    assert (whole["subject"], crop["subject"]) == ([8, 8, 24, 16], [22, 9, 28, 15])
    assert not {"subject", "anomaly"} & sptnet.Recognizer.load(model.path).predict(data)[0].keys()


def test_a_normal_class_that_the_model_lacks_is_refused(tmp_path):
    model = write_model(tmp_path / "model", {"class": "good", "threshold": 0.5})
    with pytest.raises(sptnet.UserError, match="needs a known"):
        sptnet.Recognizer.load(model.path)


def test_rediscovery_respects_the_score_and_a_person_need_not(inspector, tmp_path):
    cases, state = [(10, False), (11, True), (0, True), (1, True)] * 30, tmp_path / "state"
    (tmp_path / "in").mkdir()
    for index, (number, anomalous) in enumerate(cases):
        (tmp_path / "in" / f"{index:03}.png").write_bytes(picture(number, 500 + index, anomalous))
    done = run("stream", inspector.path, "--folder", tmp_path / "in", "--state", state)
    results, rows = json_lines(done.stdout), [*labels(state).values()]
    assert {result["revision"] > 0 for result in results} == {False, True}
    for result in results:
        assert result["subject"] == [4, 8, 12, 16]
        assert result["anomaly"] == (0.6 if cases[int(result["id"][:3])][1] else 0.4)
    assert {(row["label"], row["revision"]) for row in rows[::4]} == {("class-0", "0")}
    assert [row["status"] for row in rows[1::4]].count("discovered") > 25
    assert "class-0" not in {row["label"] for row in rows[2::4]}
    assert (rows[0]["anomaly"], rows[0]["subject_xmax"]) == ("0.4", "12.0")

    with closing(Discoverer(state, inspector, StreamSettings())) as discoverer:
        review = ReviewService(discoverer, live=False)
        (image,) = review.find("000.png")
        assert (image.subject, image.anomaly) == ([4, 8, 12, 16], 0.4)
        review.decide(decisions.move, [image.key], 2)
        with closing(Rediscoverer(discoverer)) as rediscoverer:
            rediscoverer.run()
    moved, *others = [row["label"] for row in current_labels(state)][::4]
    assert (moved, set(others)) == ("class-2", {"class-0"})
