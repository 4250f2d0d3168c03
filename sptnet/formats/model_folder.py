"""The model folder: what `export` writes, and all that serving needs."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sptnet.formats.errors import UserError
from sptnet.formats.folders import read_description, write_description
from sptnet.formats.locations import LOCATION, Locator

FORMAT_VERSION = 2  # Version 1 has no boxes, cameras or scenes in its samples and their origins.
DESCRIPTION = "model.json"
NETWORK = "model.onnx"
CATALOG = "catalog.safetensors"
SAMPLES = "samples.safetensors"
GPU_NETWORK = "model-gpu.onnx"
ORIGINS = "origins.json"

# The network takes (batch, size, size, 3) bytes, normalises them itself, and gives (batch, dim).
INPUT = "pixels"
OUTPUT = "embeddings"
# It may also give (batch, 4): the region that it looked at, as xmin, ymin, xmax, ymax in shares of
# the input. And (batch,): how anomalous the image is, from 0 to 1.
SUBJECT = "subject"
ANOMALY = "anomaly"
RESIZE = "whole frame to a square, bicubic, sRGB over white"


@dataclass(frozen=True)
class ModelFolder:
    path: Path
    image_size: int
    resize: str
    checksums: dict[str, str]
    about: dict[str, Any]  # Where the model came from: backbone, stage, prompts, variant...

    @property
    def space(self) -> str:
        """Names the embedding space: the weights and their preprocessing."""
        return _short_hash(self.checksums[NETWORK], self.resize, str(self.image_size))

    @property
    def id(self) -> str:
        """Names the model: its space and the classes that it starts with."""
        return _short_hash(self.space, self.checksums[CATALOG])

    @cached_property
    def locate(self) -> Locator:
        """Finds the run and the training images, if they moved along with the model."""
        return Locator(self.path, self.about.get(LOCATION))

    @classmethod
    def describe(cls, path: Path, image_size: int, about: dict[str, Any]) -> Self:
        """Complete a folder that holds at least the network, the catalog and the samples."""
        checksums = {file.name: checksum(file) for file in sorted(path.iterdir())}
        folder = cls(path, image_size, RESIZE, checksums, about)
        fields = {name: value for name, value in asdict(folder).items() if name != "path"}
        write_description(path / DESCRIPTION, FORMAT_VERSION, fields)
        return folder

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        fields = read_description(path / DESCRIPTION, FORMAT_VERSION, "model folder")
        with _reporting_damage(path / DESCRIPTION):
            return cls(path, **fields)

    def verified(self, name: str) -> Path:
        """Return the path of one of the folder's files, if it is as `export` left it."""
        with _reporting_damage(self.path / name):
            intact = checksum(self.path / name) == self.checksums[name]
        if not intact:
            raise UserError(
                f"{self.path / name} has changed since export. Copy or export it again."
            )
        return self.path / name


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (TypeError, KeyError, FileNotFoundError) as error:
        raise UserError(f"{path} is damaged or missing. Copy or export the model again.") from error


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _short_hash(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
