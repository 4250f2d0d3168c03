import os
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest
import toy_world
from PIL import Image

import sptnet
from sptnet.formats.resizing import resize
from sptnet.inference.decoders import Task
from sptnet.inference.embedder import Embedder
from sptnet.inference.jobs import Job
from sptnet.inference.session import CpuSession
from sptnet.inference.synthetic import synthetic_images

FAULTS = Path(__file__).parents[1] / "ops" / "faults"


@pytest.mark.parametrize("size", [(320, 240), (90, 100), (700, 224), (1, 1)])
def test_resizing_gives_pillows_pixels(size):
    for pixels in synthetic_images(4, 400):
        picture = Image.fromarray(pixels).resize(size)
        expected = np.asarray(picture.resize((224, 224), Image.Resampling.BICUBIC), int)
        errors = np.abs(np.asarray(resize(picture, 224, 224)) - expected)
        assert errors.max() <= 2 and errors.mean() < 0.02


def test_many_decoders_and_large_batches_give_the_same_answers(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = [*toy_world.write_pictures(tmp_path, toy_world.arrivals(700))]
    images[5:5] = [b"junk", "gone.png", Image.open(images[0]), {"image": images[1], "boxes": []}]
    images.insert(99, {"image": images[9], "boxes": [[0, 0, 9 + n / 20, 16] for n in range(100)]})
    expected = sptnet.Recognizer.load(model.path).predict(images)

    monkeypatch.setattr(CpuSession, "batch_size", 64)
    monkeypatch.setattr("sptnet.inference.embedder.usable_cpus", lambda: 4)
    found = sptnet.Recognizer.load(model.path).predict(images)
    for fields in ("id", "box", "label", "reason"):
        assert [each.get(fields) for each in found] == [each.get(fields) for each in expected]
    scores = [[each["confidence"] or 0 for each in results] for results in (found, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=2e-4)


def test_a_crash_costs_its_batch_no_embedding_and_earlier_images_no_thumbnail(model, monkeypatch):
    monkeypatch.syspath_prepend(FAULTS)
    monkeypatch.setenv("FAULTY_DECODER", "1")
    monkeypatch.setattr("sptnet.inference.embedder.usable_cpus", lambda: 1)
    pictures = [toy_world.picture(number, 500) for number in range(6)]
    with Embedder(model, thumbnail_size=16) as embedder:
        expected = [*embedder.embed(pictures)]

    before = set(psutil.Process().children())
    with closing(Embedder(model, isolate_decoding=True, thumbnail_size=16)) as embedder:
        jobs = []
        for batch in (pictures[:2], [*pictures[2:4], b"crash", *pictures[4:]]):
            jobs += embedder.start([Job(Task(picture, hold=True)) for picture in batch])
            outcomes = [job.result()[0] for job in jobs]
        assert outcomes.pop(4).reason == "crashes or hangs the decoder"
        del jobs[4]
        assert not any(outcome.thumbnail for outcome in outcomes)
        wanted = [True, False, True, False, True, True]
        thumbnails = embedder.thumbnails([(job, 0, w) for job, w in zip(jobs, wanted, strict=True)])
    for image, outcome, thumbnail, keep in zip(expected, outcomes, thumbnails, wanted, strict=True):
        assert (outcome.embedding == image.embedding).all()
        assert thumbnail == (image.thumbnail if keep else None)
    assert set(psutil.Process(os.getpid()).children()) <= before
