"""The run folder: what `train` writes, and all that `export` needs."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from torch import Tensor

from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.folders import read_description
from sptnet.training.backbone import build_vit
from sptnet.training.encoder import Encoder
from sptnet.training.settings import TrainSettings

FORMAT_VERSION = 1
DESCRIPTION = "run.json"
EXAMPLES = "examples.json"
BACKBONE = "backbone.safetensors"
EMBEDDINGS = "embeddings"
FROZEN = "frozen"


def stage_file(run: Path, stage: str) -> Path:
    """Holds a stage's last block and prompts, and its embeddings of the examples."""
    return run / f"stage-{stage}.safetensors"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    settings: TrainSettings
    stages: tuple[str, ...]
    best_stage: str

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        fields = read_description(path / DESCRIPTION, FORMAT_VERSION, "run folder")
        if not fields.get("best_stage"):
            raise UserError(f"{path} is unfinished. Repeat its train command to resume it.")
        try:
            settings = TrainSettings.from_dict(fields["settings"])
            return cls(path, settings, tuple(fields["stages"]), fields["best_stage"])
        except (KeyError, TypeError) as error:
            raise _damaged(path / DESCRIPTION) from error

    @cached_property
    def examples(self) -> list[Example]:
        """The readable images, with absolute paths."""
        return [Example(Path(row["path"]), row["label"]) for row in self._rows]

    @cached_property
    def held_out(self) -> np.ndarray:
        """Marks the labelled examples whose labels no stage has trained on."""
        return np.array([row["held_out"] for row in self._rows], dtype=bool)

    def load_encoder(self, stage: str) -> Encoder:
        tuned = self._read_stage(stage)
        del tuned[EMBEDDINGS]
        vit = build_vit(self.settings.backbone, self.settings.image_size)
        encoder = Encoder(vit, self.settings.prompts)
        encoder.load_state_dict(_read_tensors(self.path / BACKBONE) | tuned)
        return encoder

    def embeddings(self, stage: str) -> np.ndarray:
        return self._read_stage(stage)[EMBEDDINGS].numpy()

    @cached_property
    def _rows(self) -> list[dict]:
        try:
            return json.loads((self.path / EXAMPLES).read_bytes())
        except (ValueError, FileNotFoundError) as error:
            raise _damaged(self.path / EXAMPLES) from error

    def _read_stage(self, stage: str) -> dict[str, Tensor]:
        if stage not in self.stages:
            raise UserError(f"{self.path} has no stage {stage!r}, only {', '.join(self.stages)}.")
        return _read_tensors(stage_file(self.path, stage))


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, FileNotFoundError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or missing. Copy the run again, or train anew.")
