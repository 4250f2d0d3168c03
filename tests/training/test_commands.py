"""train, evaluate, split and gpu-check, as a user runs them."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from commands import PROGRAM, eventually, json_lines, refusal
from tiny_backbone import tiny_machine
from train_commands import TINY, call, flags

from sptnet.export.exporter import export
from sptnet.training.run import train_examples
from sptnet.training.run_folder import RunFolder
from sptnet.training.settings_file import with_assignments


def train_command(run, folder, *assignments):
    images = run.path.parent
    return [
        *("train", images / "labelled", "--unlabelled", images / "unlabelled"),
        *("--out", folder / "run", "--cache", folder / "cache", "--device", "cpu"),
        *("--preset", "full", *flags(folder, *TINY, *assignments)),
    ]


def alone(run, folder, *assignments):
    settings = with_assignments(run.settings, assignments)
    return train_examples(
        run.examples, folder / "alone", settings, None, tiny_machine(folder), False
    )


def test_ctrl_c_and_kill_9_end_with_the_result_of_an_unbroken_run(full_run, tmp_path, start):
    longer = ("all_blocks.steps=30", "last_block.epochs=15", "alternation.epochs=6")
    command = train_command(full_run, tmp_path, *longer)

    stops = {"round-0": signal.SIGKILL, "trial-last_block": signal.SIGINT}
    for checkpoint, stop in (stops | {"trial-prompts": signal.SIGKILL}).items():
        service = start(*command, "--checkpoint-seconds", 0)
        eventually((tmp_path / "run" / f"checkpoint-{checkpoint}.safetensors").exists)
        service.process.send_signal(stop)
        assert service.process.wait(60) != 0 and "Traceback" not in service.log
    assert "Resuming stage last_block after step" in service.log
    with pytest.raises(ValueError, match="unfinished"):
        RunFolder.open(tmp_path / "run")
    call(*command)

    resumed, unbroken = RunFolder.open(tmp_path / "run"), alone(full_run, tmp_path, *longer)
    assert np.array_equal(resumed.embeddings("prompts"), unbroken.embeddings("prompts"))
    assert resumed.scores == unbroken.scores
    assert not list(resumed.path.glob("checkpoint-*"))


def test_two_ranks_train_as_one_process_does(full_run, tmp_path):
    # SGD passes the gradient's size on, so a rank's share that was missing would show.
    recipe = ("optimiser=sgd", "alternation.rate=0.02", "alternation.prompt_rate=1")
    recipe += ("alternation.epochs=1", "last_block.cached=false", "last_block.rate=0.02")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]

    done = subprocess.run(
        [*torchrun, PROGRAM, *map(str, train_command(full_run, tmp_path, *recipe))],
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert done.returncode == 0, done.stderr
    shared, single = RunFolder.open(tmp_path / "run"), alone(full_run, tmp_path, *recipe)
    change = np.abs(single.embeddings("prompts") - single.embeddings("last_block")).max()
    assert np.abs(shared.embeddings("prompts") - single.embeddings("prompts")).max() < change / 100


def test_a_run_and_its_model_get_the_same_scores_on_a_split(full_run, tmp_path):
    split, run = tmp_path / "split", tmp_path / "run"
    call("split", full_run.path.parent / "unlabelled", "--out", split)
    call(
        *("train", split / "labelled.csv", "--unlabelled", split / "unlabelled", "--out", run),
        *("--cache-gigabytes", 0, "--device", "cpu", *flags(tmp_path, *TINY)),
    )
    export(run, tmp_path / "model", exact=True)

    of_run = json.loads(call("evaluate", run, split / "truth.csv", "--cache", tmp_path))
    of_model = json.loads(call("evaluate", tmp_path / "model", split / "truth.csv"))

    assert RunFolder.open(run).settings.preset == "fast"
    assert of_run["images"] == 54 and of_run["new_classes"] == 3
    assert of_run["names_fixed"]["all"] > 80 and of_run["novelty_auroc"] > 90
    assert of_model["names_fixed"] == pytest.approx(of_run["names_fixed"], abs=4)


def test_the_gpu_check_can_be_rehearsed_on_the_cpu(full_run, tmp_path):
    brief = flags(tmp_path, *TINY)
    images = full_run.path.parent / "unlabelled"

    records = json_lines(call("gpu-check", images, "--device", "cpu", "--photos", 800, *brief))

    def of(check):
        return [record for record in records if record["check"] == check]

    assert all(record["agrees"] for record in of("agreement")) and len(of("agreement")) >= 2
    assert [record["steps"] for record in of("timing")] == ["warm-up", "alternating"]
    assert all(record["step_ms"] > 0 for record in of("timing"))
    assert [(record["precision"], record["agrees"]) for record in of("serving")] == [("fp16", True)]
    assert [record["of"] for record in of("rate")] == ["DataLoader", "predict", "stream"]
    assert all(record["images_per_second"] > 0 for record in of("rate"))


def test_training_imports_neither_faiss_nor_kafka_nor_onnx_runtime():
    code = "import sys, sptnet.cli.app, sptnet.training.gpu_check; print(*sys.modules)"

    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert "torch" in modules and not {"faiss", "kafka", "onnxruntime"} & set(modules)


def test_a_misspelt_setting_is_refused_before_anything_is_written(tmp_path):
    line = refusal("train", tmp_path, "--out", tmp_path / "run", "--set", "loss.betta=1")

    assert "Did you mean loss.beta?" in line and not (tmp_path / "run").exists()
