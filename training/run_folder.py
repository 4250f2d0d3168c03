"""The run folder: what `train` writes, and all that `export` needs."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from sptnet.discovery.fit import Fit
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.folders import read_description
from sptnet.formats.locations import LOCATION, Locator
from sptnet.formats.model_folder import checksum
from sptnet.formats.stored_examples import from_record

from .backbone import build_model, require_tunable
from .base_encoder import BaseEncoder
from .encoder import Encoder
from .fitting import fit_examples, fit_flagged
from .frozen_encoder import FrozenEncoder
from .loading import Crop, crops_of
from .settings import TrainSettings
from .subject.encoders import NormalEncoder, SubjectEncoder
from .subject.normal import calibrated

FORMAT_VERSION = 2  # Version 1 has no boxes, cameras or scenes.
DESCRIPTION = "run.json"
EXAMPLES = "examples.json"
BACKBONE = "backbone.safetensors"
EMBEDDINGS = "embeddings"
LEFT_OUT = "left-out.json"
REPORT = "report.html"
LABELS = "labels.csv"
DOWNLOADS = "linked-images"
FROZEN = "frozen"
ALL_BLOCKS = "all_blocks"
LAST_BLOCK = "last_block"
PROMPTS = "prompts"
SUBJECT = "subject"
NORMAL = "normal"
REGION_STAGES = (SUBJECT, NORMAL)  # Each is fitted on top of another stage, its base.
REGIONS, SCORES = "regions", "scores"

# Trained float32 values are hardly ever exactly zero, and never this many in a row.
_ZERO_RUN = 16


def stage_file(run: Path, stage: str) -> Path:
    """Holds the weights in which a stage differs from the backbone, and its embeddings."""
    return run / f"stage-{stage}.safetensors"


def history_file(run: Path, stage: str) -> Path:
    """Holds a trained stage's loss curves, and the class prior that it ended with."""
    return run / f"history-{stage}.safetensors"


def checksums(run: Path) -> dict[str, str]:
    """Hash the files that programs read. People may edit or delete the report and the labels."""
    paths = [run / EXAMPLES, run / LEFT_OUT, *sorted(run.glob("[!.]*.safetensors"))]
    return {path.name: checksum(path) for path in paths}


def with_priors(start: Fit, priors: Mapping[str, float]) -> Fit:
    """Replace the named classes' priors by the given proportions, keeping their sum."""
    given = np.array([priors.get(info.name, 0) for info in start.catalog.classes], dtype=float)
    named = given > 0
    if not named.any():
        return start
    shares = start.catalog.priors.copy()
    shares[named] = shares[named].sum() * given[named] / given.sum()
    return replace(start, catalog=replace(start.catalog, priors=shares))


@dataclass(frozen=True)
class RunFolder:
    path: Path
    settings: TrainSettings
    stages: tuple[str, ...]
    best_stage: str
    priors: dict[str, float]  # Class frequencies by name, if any were given.
    scores: dict[str, dict[str, float | None]]  # By stage: what `Holdout.score` returned.
    cross_validation: dict[str, dict[str, Any]]  # By what was held out: scenes, cameras...
    locate: Locator
    subject: dict[str, Any]  # The "base" of each region stage, and what `RegionStage` measured.
    normal: dict[str, Any]

    @classmethod
    def open(cls, path: str | Path) -> Self:
        path = Path(path)
        fields = read_description(path / DESCRIPTION, FORMAT_VERSION, "run folder")
        if not fields.get("best_stage"):
            raise UserError(f"{path} is unfinished. Repeat its train command to resume it.")
        run = cls.from_fields(path, fields)
        if "checksums" not in fields:  # Release 0.1.0 stored none.
            run.verify_contents(fields.get("weights"))
        for name, stored in fields.get("checksums", {}).items():
            if (path / name).exists() and checksum(path / name) != stored:
                raise _damaged(path / name)
        return run

    @classmethod
    def from_fields(cls, path: Path, fields: dict[str, Any]) -> Self:
        try:
            settings = TrainSettings.from_dict(fields["settings"])
            stages = tuple(fields["stages"])
            best, priors, scores = fields["best_stage"], fields["priors"], fields["scores"]
            locate = Locator(path, fields.get(LOCATION))
            folded = fields.get("cross_validation", {})
            regional = fields.get(SUBJECT, {"base": None}), fields.get(NORMAL, {})
            return cls(path, settings, stages, best, priors, scores, folded, locate, *regional)
        except (KeyError, TypeError) as error:
            raise _damaged(path / DESCRIPTION) from error

    @cached_property
    def examples(self) -> list[Example]:
        """The readable examples, with absolute paths."""
        return [from_record(row, self.locate) for row in self._rows]

    @cached_property
    def crops(self) -> list[Crop]:
        return crops_of(self.examples)

    @cached_property
    def held_out(self) -> np.ndarray:
        """(examples,) bool: the labelled examples that no training step has seen."""
        return np.array([row["held_out"] for row in self._rows], dtype=bool)

    @cached_property
    def left_out(self) -> list[dict]:
        """The examples that could not be read: the record of each, with a `reason`."""
        return read_table(self.path / LEFT_OUT)

    def load_backbone(self) -> BaseEncoder:
        """Return the encoder as it was before training."""
        settings, stored = self.settings, read_tensors(self.path / BACKBONE)
        model = build_model(settings.backbone, settings.image_size)
        encoder = (
            Encoder(model, settings.prompts)
            if "vit.cls_token" in stored
            else FrozenEncoder(model, settings.image_size)
        )
        encoder.load_state_dict(stored)
        return encoder

    def load_encoder(self, stage: str) -> BaseEncoder:
        tuned = self._read_stage(stage)
        tuned = {k: v for k, v in tuned.items() if k not in (EMBEDDINGS, REGIONS, SCORES)}
        if stage in REGION_STAGES:
            base = require_tunable(self.load_encoder(self.base_of(stage)))
            encoder: BaseEncoder = SubjectEncoder(base) if stage == SUBJECT else NormalEncoder(base)
        else:
            encoder = self.load_backbone()
        encoder.load_state_dict(encoder.state_dict() | tuned)
        return encoder

    def base_of(self, stage: str) -> str:
        """Return the stage whose backbone weights this one has."""
        about = {SUBJECT: self.subject, NORMAL: self.normal}.get(stage, {})
        return about.get("base") or stage

    def is_tuned(self, stage: str) -> bool:
        """Say whether the stage has learnt from the labels, but for the `held_out` ones."""
        return self.base_of(stage) != FROZEN

    def verify_contents(self, fingerprint: str | None) -> None:
        """Check files without checksums: the backbone by its hash, the stages for zeroed blocks.

        A stage may have zeros only where the backbone has them, or in a whole untrained tensor.
        """
        backbone = self.load_backbone()
        if backbone.fingerprint(self.settings.precision) != fingerprint:
            raise _damaged(self.path / BACKBONE)
        pretrained = {k: v for k, v in backbone.state_dict().items() if k.startswith("vit.")}
        for path in filter(Path.exists, (stage_file(self.path, stage) for stage in self.stages)):
            for name, tensor in read_tensors(path).items():
                expected = pretrained.get(name, tensor.any() or name == EMBEDDINGS)
                zeroed = ((tensor == 0) & (expected != 0)).flatten()
                if len(zeroed) >= _ZERO_RUN and zeroed.unfold(0, _ZERO_RUN, 1).all(dim=1).any():
                    raise _damaged(path)

    def embeddings(self, stage: str) -> np.ndarray:
        return self._read_stage(stage)[EMBEDDINGS].numpy()

    def regions(self, stage: str) -> np.ndarray:
        return self._read_stage(stage)[REGIONS].numpy()

    def peak_scores(self, stage: str) -> np.ndarray:
        return self._read_stage(stage)[SCORES].numpy()

    def anomalies(self, stage: str) -> np.ndarray:
        stored = self._read_stage(stage)
        return calibrated(
            stored[SCORES], stored["normal.knots"], stored["normal.bandwidth"]
        ).numpy()

    def fit(self, stage: str) -> Fit:
        """Fit the starting catalog to a stage's embeddings of all `examples`, with every label."""
        return self.fit_rows(stage, np.arange(len(self.examples)), self.embeddings(stage))

    def fit_rows(self, stage: str, rows: np.ndarray, embeddings: np.ndarray) -> Fit:
        examples = [self.examples[row] for row in rows]
        labels = [example.label for example in examples]
        held_out = self.held_out[rows] if self.is_tuned(stage) else None
        if stage == NORMAL:
            anomalies = self.anomalies(stage)[rows]
            found = fit_flagged(embeddings, examples, anomalies, self.settings, held_out)
        else:
            found = fit_examples(embeddings, examples, labels, self.settings.discovery, held_out)
        return with_priors(found, self.priors)

    @cached_property
    def _rows(self) -> list[dict]:
        return read_table(self.path / EXAMPLES)

    def _read_stage(self, stage: str) -> dict[str, Tensor]:
        if stage not in self.stages:
            raise UserError(f"{self.path} has no stage {stage!r}, only {', '.join(self.stages)}.")
        return read_tensors(stage_file(self.path, stage))


def read_table(path: Path) -> list[dict]:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, FileNotFoundError) as error:
        raise _damaged(path) from error


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return load_file(path)
    except (SafetensorError, FileNotFoundError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or missing. Copy the run again, or train anew.")
