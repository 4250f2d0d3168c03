"""The demo's images: some classes labelled, and a stream in which the others turn up."""

import io
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from sptnet.discovery.scores import open_world_split
from sptnet.formats.datasets import list_examples
from sptnet.formats.errors import UserError

DIGITS_CREDIT = (
    "real handwritten digits that come with scikit-learn (Alpaydin and Kaynak, 1998; CC BY 4.0)"
)
MAX_IMAGES = 1000
_IMAGES_A_DIGIT = 60  # So that two slow cores finish within five minutes, set-up included.
_MIN_CLASS_SIZE = 4
_TARGET_CLASS_SIZE = 40

Classes = dict[str, list[Path] | list[bytes]]


@dataclass(frozen=True)
class Scenario:
    known: frozenset[str]
    labelled: int
    truth: dict[str, str]  # The class of each file in the stream, in order of arrival.


def digits() -> Classes:
    from sklearn.datasets import load_digits

    data, classes = load_digits(), defaultdict(list)
    for ink, number in zip(data.images, data.target, strict=True):
        picture = Image.fromarray((255 - ink * 255 / 16).astype(np.uint8))
        encoded = io.BytesIO()
        picture.resize((64, 64), Image.Resampling.BICUBIC).save(encoded, "PNG")
        classes[f"digit {number}"].append(encoded.getvalue())
    return {name: images[:_IMAGES_A_DIGIT] for name, images in classes.items()}


def class_folders(folder: Path) -> Classes:
    classes = defaultdict(list)
    for example in list_examples(folder):
        if example.box:
            raise UserError(f"The demo takes whole images, and {folder} has boxes. Use train.")
        if example.label is not None:
            classes[example.label].append(example.path)
    usable: Classes = {name: paths for name, paths in classes.items() if _usable(name, paths)}
    if len(usable) < 4:
        raise UserError(
            f"The demo needs four classes of at least {_MIN_CLASS_SIZE} images each, "
            f"and {folder} has {len(usable)}."
        )
    return usable


def write_scenario(classes: Classes, labelled: Path, stream: Path) -> Scenario:
    """Write up to MAX_IMAGES, drawn at random, as class folders and a stream in name order."""
    random = np.random.default_rng(0)
    chosen = random.permutation(sorted(classes))[: MAX_IMAGES // _TARGET_CLASS_SIZE].tolist()
    images = [
        (name, classes[name][index])
        for name in chosen
        for index in random.permutation(len(classes[name]))[: MAX_IMAGES // len(chosen)]
    ]
    split = open_world_split([name for name, _ in images])
    for row in split.labelled:
        name, image = images[row]
        _write(image, labelled / name, row)
    truth = {
        _write(images[row][1], stream, position): images[row][0]
        for position, row in enumerate(split.stream)
    }
    return Scenario(split.known, len(split.labelled), truth)


def _usable(name: str, paths: list[Path]) -> bool:
    """A label from a CSV may not do as a folder's name."""
    return len(paths) >= _MIN_CLASS_SIZE and Path(name).name == name and name[0] != "."


def _write(image: Path | bytes, folder: Path, number: int) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{number:04}{image.suffix if isinstance(image, Path) else '.png'}"
    if isinstance(image, Path):
        image.copy(path)
    else:
        path.write_bytes(image)
    return path.name
