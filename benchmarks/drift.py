"""How often a camera's drift passes the alert's threshold, on real pictures.

python benchmarks/drift.py tiles.npz traps.npz office.npz grocery.npz --images

A set is an .npz with `labels`, perhaps `cameras`, and the `embeddings` of frozen DINOv2 ViT-S/14.
In each trial a third of it is labelled, 68 or 368 pictures are a camera's past, and 32 more arrive.
With --images, each set's class folders lie beside it under its name, in the order of its rows, and
32 pictures are embedded again: unchanged, blurred and dark.
"""

import argparse
import io
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from sptnet.discovery.samples import Samples
from sptnet.discovery.vectors import unit
from sptnet.pipeline.monitoring.drift import RECENT, camera_drifts

THRESHOLD = 0.1
# The fewest pictures that make a camera worth moving to.
FEWEST = 20


def darkened(image):
    encoded = io.BytesIO()
    ImageEnhance.Brightness(image).enhance(0.12).save(encoded, "JPEG", quality=85)
    return Image.open(encoded)


CHANGES = {
    "unchanged": lambda image: image,
    "blur": lambda image: image.filter(ImageFilter.GaussianBlur(3)),
    "dark": darkened,
}


def embed_changed(paths):
    import timm
    import torch

    name = "vit_small_patch14_dinov2.lvd142m"
    network = timm.create_model(name, pretrained=True, img_size=224, num_classes=0).eval()
    mean, deviation = (network.pretrained_cfg[key] for key in ("mean", "std"))
    images = [Image.open(path).convert("RGB").resize((224, 224)) for path in paths]
    for case, change in CHANGES.items():
        pixels = (np.stack([*map(change, images)]) / 255 - mean) / deviation
        with torch.inference_mode():
            yield case, network(torch.tensor(pixels).float().permute(0, 3, 1, 2)).numpy()


def trial(points, labels, cameras, pool, changed, past, random):
    """Yield the drift after each kind of arrival. Steady pictures fill up where one has too few."""
    cases = {}
    if cameras is not None:
        names, counts = np.unique(cameras[pool], return_counts=True)
        moved = cameras[pool] == random.choice(names[counts >= FEWEST])
        cases["another camera"], pool = random.permutation(pool[moved]), pool[~moved]
    labelled, earlier, rest = np.split(random.permutation(pool), len(pool) // 3 + np.r_[0, past])
    classes = np.unique(labels)
    few = random.choice(classes, max(2, len(classes) // 10), replace=False)
    cases["steady"] = rest
    cases["few classes"] = rest[np.isin(labels[rest], few)]
    cases["one class"] = rest[labels[rest] == random.choice(labels[rest])]
    arrivals = {case: points[np.r_[rows, rest[::-1]][:RECENT]] for case, rows in cases.items()}
    held, keys = np.r_[labelled, earlier], np.r_[-len(labelled) : 0, 1 : past + RECENT + 1]
    for case, recent in (arrivals | changed).items():
        answers = labels[labelled[(recent @ unit(points[labelled]).T).argmax(axis=1)]]
        columns = np.r_[points[held], recent], np.r_[labels[held], answers], keys < 0
        yield case, camera_drifts(Samples(keys, *columns, np.ones(len(keys))))[0]


def measure(path, options):
    with np.load(path) as data:
        points, cameras = data["embeddings"].astype(np.float32), data.get("cameras")
        _, labels = np.unique(data["labels"], return_inverse=True)
    random, changed, drifts = np.random.default_rng(options.seed), {}, defaultdict(list)
    spared, pool = np.split(random.permutation(len(labels)), [RECENT])
    if options.images:
        files = sorted(path.with_suffix("").glob("*/*"), key=str)
        changed = dict(embed_changed(files[row] for row in spared))
    for number in range(options.trials):
        past = (68, 368)[number % 2]
        for case, drift in trial(points, labels, cameras, pool, changed, past, random):
            drifts[case].append(drift)
    for case, found in drifts.items():
        fired = f"{np.sum(np.array(found) > THRESHOLD)} of {len(found)}"
        print(f"{path.stem:10}{case:16}{fired:>9}   {min(found):.2f} to {max(found):.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--images", action="store_true")
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for path in options.sets:
        measure(path, options)


if __name__ == "__main__":
    main()
