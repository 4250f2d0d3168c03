import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import toy_world
from commands import refusal, run

from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import GPU_NETWORK, INPUT
from sptnet.inference import gpu
from sptnet.inference.embedder import Embedder
from sptnet.inference.repeats import LruCache
from sptnet.inference.session import CPU, CUDA, CpuSession, Outputs, open_network, relative_errors
from sptnet.inference.synthetic import synthetic_images


def bound_on_the_cpu(model, *choices):
    """The GPU's code path, with the CPU as its device."""
    return gpu.first_that_works(model, CpuSession(model), [*choices, [(CPU, {})]], "cpu")


def test_bound_buffers_give_each_image_its_own_embedding(fast_model):
    session = bound_on_the_cpu(fast_model)
    pixels = np.stack(list(synthetic_images(64, fast_model.image_size)))
    expected = open_network(fast_model.verified(GPU_NETWORK)).run(None, {INPUT: pixels})[0]
    parts = [slice(64), slice(3, 4), slice(9, 14), slice(20, 28), slice(5, 38), slice(1, 3)] * 2
    with ThreadPoolExecutor(session.concurrency) as concurrency:
        found = list(concurrency.map(session.run, [pixels[part] for part in parts]))
    for part, (embeddings, *_) in zip(parts, found, strict=True):
        assert relative_errors(embeddings, expected[part]).max() < 2e-3
    assert relative_errors(expected, CpuSession(fast_model).run(pixels).embeddings).max() < 0.05


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_not_obtained_is_passed_over(fast_model):
    assert bound_on_the_cpu(fast_model, [("NoSuchProvider", {})]).provider == CPU


def test_a_device_that_gives_other_embeddings_is_not_used(fast_model, monkeypatch, caplog):
    run_rightly = gpu.BoundSession.run_on_device
    monkeypatch.setattr(
        gpu.BoundSession,
        "run_on_device",
        lambda *both: Outputs(1.1 * run_rightly(*both).embeddings),
    )
    assert bound_on_the_cpu(fast_model) is None
    assert "differ from the CPU's" in caplog.text


def test_an_image_that_overflows_on_the_device_is_embedded_on_the_cpu(fast_model, monkeypatch):
    session = bound_on_the_cpu(fast_model)
    pixels = np.stack(list(synthetic_images(3, fast_model.image_size)))
    on_device = session.run(pixels).embeddings
    on_device[1] = np.nan
    monkeypatch.setattr(session, "run_on_device", lambda _: Outputs(on_device.copy()))
    on_cpu = CpuSession(fast_model).run(pixels[1:2]).embeddings[0]
    np.testing.assert_array_equal(
        session.run(pixels).embeddings, [on_device[0], on_cpu, on_device[2]]
    )


def test_cuda_is_obtained_or_refused(model):
    try:
        with Embedder(model, "cuda") as embedder:
            assert embedder.provider in (CUDA, gpu.TENSORRT)
    except UserError as error:
        assert "did not get CUDA" in str(error)


def test_a_repeat_is_known_by_its_content_and_not_by_its_name(model, tmp_path):
    stages, path = Counter(), tmp_path / "a.png"
    first, second = toy_world.picture(0, 500), toy_world.picture(1, 500)
    with Embedder(
        model, thumbnail_size=16, observe=lambda stage, *_: stages.update([stage])
    ) as embedder:
        outcomes = [*embedder.embed([first])]
        for content in (first, second):
            path.write_bytes(content)
            outcomes += embedder.embed([path])
    assert stages == {"decode": 3, "embed": 2, "repeat": 1}
    np.testing.assert_array_equal(outcomes[0].embedding, outcomes[1].embedding)
    assert outcomes[0].thumbnail == outcomes[1].thumbnail != outcomes[2].thumbnail


def test_repeats_keep_the_most_recently_used_within_their_bytes():
    repeats = LruCache(max_bytes=35_000)
    for key in (b"a", b"b", b"c", b"a", b"d"):
        if repeats.get(key) is None:
            repeats.put(key, key, 10_000)
    assert [repeats.get(key) for key in (b"a", b"b", b"c", b"d")] == [b"a", None, b"c", b"d"]


def test_bench_measures_the_readable_images(model, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    assert "readable image" in refusal("bench", model.path, tmp_path)
    toy_world.write_pictures(tmp_path, range(5))
    found = json.loads(run("bench", model.path, tmp_path, "--seconds", 0.2, "--json").stdout)
    assert found["images"] == 5 and found["images_per_second"] > 0
    assert set(found["stage_ms"]) == {"decode", "embed", "assign"}
    assert 0 < found["half_load_ms"]["p50"] <= found["half_load_ms"]["p99"]


@pytest.mark.parametrize("with_tensorrt", [False, True])
def test_a_gpu_that_fails_to_start_prints_nothing_to_stdout(
    fast_model, with_tensorrt, monkeypatch, capfd, caplog
):
    create = onnxruntime.InferenceSession._create_inference_session

    def create_on_cpu_only(session, providers, *arguments):
        if providers != [CPU]:
            raise RuntimeError("no driver")
        create(session, providers, *arguments)

    monkeypatch.setattr(
        onnxruntime.InferenceSession, "_create_inference_session", create_on_cpu_only
    )
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "cuda_version", "11.8")  # Which preload_dlls complains of.
    monkeypatch.setitem(sys.modules, "tensorrt_libs", sys if with_tensorrt else None)

    with Embedder(fast_model) as embedder:
        assert embedder.provider == CPU

    printed = capfd.readouterr()
    assert printed.out == "" and "CUDA 11.8" in printed.err
    assert f"Not using {CUDA}: no driver" in caplog.text
    assert (gpu.TENSORRT in caplog.text) == with_tensorrt
