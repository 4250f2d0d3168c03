"""Writes version-1.tar.xz. Run it with sptnet installed from commit d79b763:

    python tests/released/write.py /tmp/released

The archive holds a run, a model, a reviewed state and a saved world, with their images, and in
expected.json what that commit read from them.
"""

import colorsys
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import sptnet
from sptnet.export.exporter import export
from sptnet.pipeline.store import Store
from sptnet.training.machine import Machine
from sptnet.training.run import train
from sptnet.training.settings import AlternationSettings, LastBlockSettings, TrainSettings

BACKBONE, SIZE = "test_vit.r160_in1k", 48


def write_weights(path):
    """Matrices take three values, mostly zero, so that they compress well."""
    torch.manual_seed(0)
    vit = timm.create_model(BACKBONE, img_size=SIZE, num_classes=0)
    weights = vit.state_dict()
    for name, tensor in weights.items():
        if tensor.ndim > 1:
            weights[name] = (torch.randn(tensor.shape) / 3.5).round().clamp(-1, 1).add(0) / 16
    save_file(weights, path)
    return str(path)


def draw(folder, counts, seed):
    """Write folder/class-N/*.png: each class's own hue and pattern, under noise."""
    for number, count in counts.items():
        colour = np.array(colorsys.hsv_to_rgb(number * 3 % 10 / 10, 0.8, 200))
        pattern = np.random.default_rng(number).normal(0, 40, (2, 2, 3))
        (folder / f"class-{number}").mkdir(parents=True)
        for index in range(count):
            noise = np.random.default_rng([seed, number, index]).normal(0, 10, (6, 6, 3))
            pixels = (colour + np.tile(pattern, (3, 3, 1)) + noise).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"class-{number}" / f"{index:02}.png")
    return folder


def cli(*arguments):
    command = [sys.executable, "-m", "sptnet", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def rows(*arguments):
    return [json.loads(line) for line in cli(*arguments).splitlines()]


def write_state(root, model):
    state = ("--state", root / "state")
    images = draw(root / "stream", {0: 8, 1: 8, 2: 8, 4: 14, 5: 14, 6: 14, 7: 2}, seed=1)
    (images / "broken.png").write_bytes(b"not an image")
    cli("stream", model.path, *state, "--folder", images)

    def found(number):
        said = [r["label"] for r in rows("labels", "--json", *state) if f"-{number}/" in r["id"]]
        return max(said, key=said.count)

    cli("classes", "rename", found(4), "Füchse", *state)
    cli("classes", "dismiss", found(5), *state)
    cli("classes", "create", "class-7/00.png", "class-7/01.png", "--name", "made", *state)
    cli("classes", "add", draw(root / "taught", {8: 3}, seed=2), *state)
    before_merge = rows("labels", "--json", *state)
    cli("classes", "merge", found(6), "class-0", *state)
    expected = {
        "labels_before_merge": before_merge,
        "labels": rows("labels", "--json", *state),
        "classes": rows("classes", "list", "--json", *state),
        "history": rows("classes", "log", "--json", *state),
    }
    with closing(Store(root / "state", model)) as store, store.transaction():
        store.save_offsets("sptnet.observations", {0: 17})
        expected["thumbnails"] = {
            key: hashlib.sha256(store.samples.image(key)).hexdigest()
            for key in store.samples.image_keys().tolist()
        }
    return expected


def write_world(folder):
    random = np.random.default_rng(0)
    centres, numbers = random.normal(size=(6, 16)), np.tile(np.arange(6), 45)
    points = (centres[numbers] + random.normal(0, 0.2, (len(numbers), 16))).round(3)
    known = np.flatnonzero(numbers[:120] < 4)
    world = sptnet.OpenWorld.fit(points[known], [f"part {n}" for n in numbers[known]])
    world.observe(points[120:240])
    world.rediscover()
    world.save(folder)
    labels = world.labels()
    return {
        "labels": labels,
        "later": points[240:].tolist(),
        "answers": world.observe(points[240:]),
    }


def main(root):
    scratch = root / "scratch"
    scratch.mkdir(parents=True)
    settings = TrainSettings(
        "full",
        BACKBONE,
        write_weights(scratch / "weights.safetensors"),
        SIZE,
        precision="float32",
        batch_size=16,
        judge=False,
        last_block=LastBlockSettings(epochs=2),
        alternation=AlternationSettings(epochs=1, k=2),
    )
    labelled = draw(root / "labelled", dict.fromkeys(range(4), 16), seed=0)
    machine = Machine(torch.device("cpu"), cache_folder=scratch / "cache")
    run = train(labelled, None, root / "run", settings, machine)
    model = export(run.path, root / "model", exact=True)
    later = draw(root / "later", dict.fromkeys(range(9), 2), seed=3)
    expected = {
        "root": str(root),
        "stage": run.best_stage,
        "state": write_state(root, model),
        "answers": rows("predict", model.path, later),
        "answers_with_state": rows("predict", model.path, later, "--state", root / "state"),
        "world": write_world(root / "world"),
    }
    (root / "expected.json").write_text(json.dumps(expected))
    shutil.rmtree(scratch)
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz"), "w:xz", preset=9) as archive:
        archive.add(root, ".")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
