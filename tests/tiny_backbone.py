"""A tiny ViT with seeded random weights, and drawn images, for tests that train in a second."""

import colorsys
import csv

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from sptnet.training.machine import Machine
from sptnet.training.run import train
from sptnet.training.settings import (
    AllBlocksSettings,
    AlternationSettings,
    LastBlockSettings,
    TrainSettings,
)

BACKBONE = "test_vit.r160_in1k"
IMAGE_SIZE = 48


def write_weights(path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        vit = timm.create_model(BACKBONE, img_size=IMAGE_SIZE, num_classes=0)
        for name, parameter in vit.named_parameters():
            if name.endswith("bias"):  # timm starts them at zero, which would hide mistakes.
                torch.nn.init.normal_(parameter, std=0.02)
    save_file(vit.state_dict(), path)
    return path


def draw_classes(folder, classes=range(4), count=12, seed=0):
    """Write folder/class-N/*.png. Each of up to 8 classes has its own hue and stripes."""
    for number in classes:
        random = np.random.default_rng([seed, number])
        (folder / f"class-{number}").mkdir(parents=True)
        colour = np.array(colorsys.hsv_to_rgb(number * 3 % 8 / 8, 0.8, 200))
        stripes = 30 * np.sin(np.indices((IMAGE_SIZE,) * 2)[number % 2] * (1 + number) * np.pi / 8)
        for index in range(count):
            blotches = random.normal(0, 12, (6, 6, 3)).repeat(8, axis=0).repeat(8, axis=1)
            pixels = (colour + stripes[..., None] + blotches).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"class-{number}" / f"{number}-{index:03}.png")
    return folder


def draw_frames(folder, classes=range(4), scenes=24, seed=0):
    """Write frames/*.jpg and return table.csv. A scene has two frames of two subjects each.

    `classes` are an even number, and come in pairs. Three cameras take turns.
    """
    subjects = draw_classes(folder / "subjects", classes, 4 * scenes, seed)
    (folder / "frames").mkdir()
    rows = [("path", "label", "camera", "scene", "xmin", "ymin", "xmax", "ymax")]
    for number in range(2 * scenes):
        scene, frame, name = number // 2, Image.new("RGB", (800, 400)), f"frames/{number:03}.jpg"
        for place, box in enumerate([(20, 40, 340, 360), (560, 100, 660, 200)]):
            kind = classes[scene // 2 % len(classes) ^ place]
            subject = Image.open(subjects / f"class-{kind}" / f"{kind}-{2 * number + place:03}.png")
            frame.paste(subject.resize((box[2] - box[0], box[3] - box[1])), box[:2])
            rows.append((name, f"class-{kind}", f"site-{scene % 3}", f"{seed}-{scene}", *box))
        frame.save(folder / name)
    with (folder / "table.csv").open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    return folder / "table.csv"


def backbone_flags(folder):
    """Return the flags that make `sptnet-cli train` use the tiny ViT."""
    weights = write_weights(folder / "tiny.safetensors")
    return ["--backbone", BACKBONE, "--weights", str(weights), "--image-size", str(IMAGE_SIZE)]


def tiny_settings(weights, preset):
    return TrainSettings(
        preset,
        BACKBONE,
        str(weights),
        IMAGE_SIZE,
        precision="float32",
        batch_size=16,
        all_blocks=AllBlocksSettings(steps=6),
        last_block=LastBlockSettings(epochs=2),
        alternation=AlternationSettings(epochs=1, k=2),
    )


def tiny_machine(folder):
    return Machine(torch.device("cpu"), cache_folder=folder / "cache")


def tiny_run(folder, preset="frozen"):
    """Train folder/run on classes 0 to 3, with 0 to 5 unlabelled. Return its RunFolder."""
    labelled = draw_classes(folder / "labelled")
    unlabelled = draw_classes(folder / "unlabelled", range(6), seed=1)
    weights = write_weights(folder / "tiny.safetensors")
    settings = tiny_settings(weights, preset)
    return train(labelled, unlabelled, folder / "run", settings, tiny_machine(folder))


def draw_parts(folder, counts, seed=0):
    """Write folder/KIND/*.png: grainy plates that are `good`, or have a `rust` or `ink` spot.

    Return each file's spot, as its centre's x and y in shares of the side.
    """
    spots, colours = {}, {"rust": (220, 60, 20), "ink": (10, 30, 220)}
    for number, (kind, count) in enumerate(counts.items()):
        random = np.random.default_rng([seed, number])
        (folder / kind).mkdir(parents=True)
        for index in range(count):
            pixels = random.normal(random.uniform(110, 150), 12, (IMAGE_SIZE, IMAGE_SIZE, 3))
            path, (x, y) = folder / kind / f"{kind}-{index:03}.png", 16 * random.integers(3, size=2)
            if kind in colours:
                pixels[y + 3 : y + 13, x + 3 : x + 13] = colours[kind]
                spots[path.name] = (x + 8) / IMAGE_SIZE, (y + 8) / IMAGE_SIZE
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path)
    return spots
