import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import toy_world
from PIL import Image
from threadpoolctl import threadpool_info, threadpool_limits

import sptnet


@pytest.fixture(scope="module")
def recognizer(model):
    return sptnet.Recognizer.load(model.path)


def test_paths_bytes_and_pillow_images_get_one_answer(recognizer, model, tmp_path):
    encoded, path = toy_world.picture(2, 500), tmp_path / "a.png"
    path.write_bytes(encoded)
    results = recognizer.predict([path, str(path), encoded, Image.open(io.BytesIO(encoded))])
    assert [result["id"] for result in results] == [str(path), str(path), "2", "3"]
    assert len({(result["label"], result["confidence"]) for result in results}) == 1
    first = results[0]
    assert (first["status"], first["label"], first["model"]) == ("known", "class-2", model.id)
    assert first["candidates"][0]["class_id"] == first["class_id"]
    assert recognizer.predict(path) == [first]


def test_a_bad_image_keeps_its_place(recognizer, tmp_path):
    images = [toy_world.picture(0, 500), tmp_path / "gone.png", toy_world.picture(1, 500)]
    results = recognizer.predict(images)
    assert [result["label"] for result in results] == ["class-0", None, "class-1"]
    assert results[1]["status"] == "rejected" and "No such file" in results[1]["reason"]
    with pytest.raises(sptnet.UserError, match="fromarray"):
        recognizer.predict([np.zeros((8, 8, 3), np.uint8)])


def test_an_answer_depends_on_neither_its_batch_nor_other_threads(recognizer):
    images = [toy_world.picture(index % 9, index) for index in range(500, 700)]
    with ThreadPoolExecutor(4) as threads:
        alone = [results[0] for results in threads.map(recognizer.predict, images)]
    for single, batched in zip(alone, recognizer.predict(images), strict=True):
        assert single["label"] == batched["label"]
        assert single["confidence"] == pytest.approx(batched["confidence"], abs=2e-4)


def test_the_callers_blas_threads_are_left_as_they_were(recognizer):
    with threadpool_limits(3), ThreadPoolExecutor(4) as threads:
        before = threadpool_info()
        list(threads.map(recognizer.predict, [toy_world.picture(0, 500)] * 200))
        assert threadpool_info() == before


def test_a_changed_model_folder_is_refused(model, tmp_path):
    shutil.copytree(model.path, tmp_path / "model")
    with (tmp_path / "model" / "model.onnx").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(sptnet.UserError, match="has changed since export"):
        sptnet.Recognizer.load(tmp_path / "model")


def test_serving_loads_no_torch(model):
    program = f"""
import sys, sptnet, sptnet.cli.app, sptnet.pipeline.service, sptnet.pipeline.kafka.discoverer_loop
sptnet.Recognizer.load({str(model.path)!r}).predict([b"x"])
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
