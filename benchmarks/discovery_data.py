"""Labelled embeddings for the discovery benchmarks: read from disk, or made up."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from sptnet.discovery.scores import open_world_split
from sptnet.discovery.vectors import unit


@dataclass(frozen=True, eq=False)
class Task:
    labelled: np.ndarray
    labels: list[str]
    stream: np.ndarray
    truth: list[str]

    @classmethod
    def split(
        cls, embeddings: np.ndarray, labels: np.ndarray, seed: int, rho: float | None = None
    ) -> Task:
        split, points = open_world_split(labels, seed, rho), unit(embeddings)
        given, rest = split.labelled, split.stream
        return cls(points[given], labels[given].tolist(), points[rest], labels[rest].tolist())

    @property
    def known(self) -> set[str]:
        return set(self.labels)

    @property
    def together(self) -> tuple[np.ndarray, list[str | None]]:
        return np.vstack([self.labelled, self.stream]), [*self.labels, *[None] * len(self.truth)]

    def keeping(self, rows: np.ndarray) -> Task:
        return replace(self, stream=self.stream[rows], truth=np.array(self.truth)[rows].tolist())


def set_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sets", type=Path, nargs="+", help=".npz files, labelled images or 'digits'"
    )
    parser.add_argument("--model", type=Path, help="the model folder that embeds images")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])


def print_table(rows: dict[str, list[dict[str, float]]]) -> None:
    """Print in Markdown the mean of each row's runs."""
    columns = list(next(iter(rows.values()))[0])
    print("|", " | ".join(["", *columns]), "|\n" + "|---" * (len(columns) + 1) + "|")
    for name, runs in rows.items():
        means = (f"{np.mean([run[column] for run in runs]):.1f}" for column in columns)
        print("|", " | ".join([name, *means]), "|")
    print(flush=True)


def read_embeddings(source: Path, model: Path | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Read an .npz with `embeddings` and `labels`, or embed labelled images with `model`."""
    if str(source) == "digits":
        pixels, digits = load_digits(return_X_y=True)
        return pixels.astype(np.float32), digits.astype(str)
    if source.suffix == ".npz":
        with np.load(source) as file:
            return file["embeddings"].astype(np.float32), file["labels"].astype(str)
    if model is None:
        raise SystemExit(f"{source} is no .npz file, so --model must name a model folder.")
    from sptnet.formats.datasets import list_examples
    from sptnet.formats.model_folder import ModelFolder
    from sptnet.inference.embedder import Embedder

    examples = [example for example in list_examples(source) if example.label]
    with Embedder(ModelFolder.open(model)) as embedder:
        images = embedder.embed(example.path for example in examples)
        pairs = [
            (image.embedding, example.label)
            for image, example in zip(images, examples, strict=True)
            if image.embedding is not None
        ]
    embeddings, labels = zip(*pairs, strict=True)
    return np.stack(embeddings), np.array(labels)


def made_up_classes(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return Gaussian classes of random number, width, overlap and shape."""
    count, dim = int(log_uniform(random, 4, 40)), int(random.choice([8, 16, 32, 64, 128, 256]))
    size, own_share = int(log_uniform(random, 20, 1000)), random.uniform(0, 1) ** 2
    spectrum = unit(np.arange(1, dim + 1)[None] ** -random.uniform(0, 0.7))
    noise = log_uniform(random, 0.12, min(1.6, 0.15 * dim**0.5))
    means = unit(random.normal(size=(count, dim)))
    if random.random() < 0.5:
        families = unit(random.normal(size=(count // 3 + 1, dim)))
        means = unit(means * random.uniform(0.5, 1) + random.choice(families, count))
        noise *= 0.6
    rank, classes = int(random.integers(2, 10)), []
    for mean in means:
        shared = random.normal(size=(size, dim)) * spectrum * (1 - 0.6 * own_share)
        own = random.normal(size=(size, rank)) @ unit(random.normal(size=(rank, dim)))
        offsets = shared + 0.7 * own_share * own / rank**0.5
        classes.append(mean + noise * random.uniform(0.7, 1.3) * offsets)
    common = random.uniform(0, 2) * unit(random.normal(size=(1, dim)))
    return (np.vstack(classes) + common).astype(np.float32), np.repeat(np.arange(count), size)


def log_uniform(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))
