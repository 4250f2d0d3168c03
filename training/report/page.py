"""report.html"""

from collections import Counter
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sptnet.discovery.fit import Fit
from sptnet.discovery.vectors import unit
from sptnet.formats.boxes import box_key
from sptnet.formats.datasets import Example
from sptnet.formats.files import image_id
from sptnet.formats.stored_examples import from_record

from .. import all_blocks
from ..backbone import require_tunable
from ..encoder import Encoder
from ..losses import TERMS
from ..neighbours import Neighbours
from ..run_folder import (
    ALL_BLOCKS,
    FROZEN,
    PROMPTS,
    REGION_STAGES,
    RunFolder,
    history_file,
    read_tensors,
)
from ..validation import FOLDS
from . import diagnostics, figures
from .normal import summarise_normal

_MAPPED = 1000
_LISTED = 12
_SHEET_PICTURES = 1500


def write_report(path: Path, run: RunFolder, found: Fit) -> None:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": image_id, "origin": _origin, "example": from_record}
    page = environment.get_template("report.html").render(
        run=run, page=_Page(run, found), settings=asdict(run.settings), folds=FOLDS
    )
    path.write_text(page, encoding="utf-8")


def _origin(example: Example) -> str:
    return f"{example.link or image_id(example.path)} {box_key(example.box)}".rstrip()


class _Page:
    """The template's data."""

    def __init__(self, run: RunFolder, found: Fit) -> None:
        self._run, self._catalog = run, found.catalog
        self._embeddings = run.embeddings(run.best_stage)
        self._random = np.random.default_rng(run.settings.seed)
        self._indices = found.catalog.positions(found.class_ids)
        self.labels = [example.label for example in run.examples]
        self.label_counts = Counter(filter(None, self.labels))
        self.names = found.catalog.names(found.class_ids)
        self.sizes = Counter(self.names)
        self.stages = [stage for stage in run.stages if stage not in REGION_STAGES]

    def pictures(self, rows: list[int]) -> list[dict[str, Any]]:
        return self._listed(rows, figures.thumbnails([self._run.crops[row] for row in rows]))

    def marked(self, rows: list[int]) -> list[dict[str, Any]]:
        crops, regions = (
            [self._run.crops[row] for row in rows],
            self._run.regions(self._run.best_stage),
        )
        return self._listed(rows, figures.marked_pictures(crops, regions[rows]))

    def sample(self, count: int) -> list[int]:
        return self._random.permutation(len(self.names))[:count].tolist()

    def normal(self) -> dict[str, Any]:
        return summarise_normal(self._run)

    def _listed(self, rows: list[int], sources: list[str]) -> list[dict[str, Any]]:
        return [
            {"source": source, "example": self._run.examples[row]}
            for row, source in zip(rows, sources, strict=True)
        ]

    @cached_property
    def classes(self) -> list[dict[str, Any]]:
        """From the commonest to the rarest."""
        priors = self._catalog.priors
        return [
            {"index": index, "prior": priors[index], **asdict(self._catalog.classes[index])}
            for index in np.argsort(-priors, kind="stable").tolist()
        ]

    def curves(self, stage: str) -> list[dict[str, Any]]:
        table = read_tensors(history_file(self._run.path, stage))["curves"].numpy()
        steps, terms = table[:, 0], table[:, 1:]
        names = all_blocks.TERMS if stage == ALL_BLOCKS else TERMS
        return [
            {
                "name": name.replace("_", " "),
                "points": figures.polyline(steps, values, 200, 70),
                "first": values[0],
                "last": values[-1],
                "steps": int(steps[-1]),
            }
            for name, values in zip(("total", *names), (terms.sum(axis=1), *terms.T), strict=True)
        ]

    def dots(self) -> list[dict[str, Any]]:
        rows = np.sort(self._random.permutation(len(self.names))[:_MAPPED])
        flat = figures.tsne_map(self._embeddings[rows], self._run.settings.seed)
        return [
            {
                "x": x,
                "y": y,
                "name": self.names[row],
                "hue": self._indices[row] * 137.5 % 360,
                "known": self.names[row] and self._catalog.classes[self._indices[row]].known,
            }
            for row, (x, y) in zip(rows.tolist(), flat, strict=True)
        ]

    def sheets(self) -> list[tuple[str, list[int]]]:
        """For each discovered class, images from its most typical to its least."""
        discovered = [entry for entry in self.classes if not entry["known"]]
        each = int(np.clip(_SHEET_PICTURES // max(1, len(discovered)), 4, _LISTED))
        sheets = []
        for entry in discovered:
            rows = np.flatnonzero(self._indices == entry["index"])
            points = unit(self._embeddings[rows])
            ordered = rows[np.argsort(-points @ points.sum(axis=0))]
            spread = np.linspace(0, len(rows) - 1, min(each, len(rows))).astype(int)
            sheets.append((entry["name"], ordered[spread].tolist()))
        return sheets

    def confusions(self) -> list[diagnostics.Confusion]:
        near = Neighbours.find(self._embeddings)
        return diagnostics.confusions(near, self.names, _LISTED)

    def mistakes(self) -> list[diagnostics.Mistake]:
        return diagnostics.label_mistakes(self._frozen_neighbours, self.labels, self.names)

    def duplicates(self) -> list[list[int]]:
        return diagnostics.duplicates(self._frozen_neighbours, self.labels)

    def prompts(self) -> dict[str, Any] | None:
        if PROMPTS not in self._run.stages:
            return None
        prompts = require_tunable(self._run.load_encoder(PROMPTS)).prompts
        return {
            "source": figures.prompt_picture(prompts()),
            "count": sum(values.numel() for values in prompts.parameters()),
            "largest": float(prompts().abs().max()),
        }

    def attention(self) -> dict[str, list[str]]:
        crops = [self._run.crops[row] for row in self.sample(6)]
        return {
            stage: figures.attention_pictures(encoder, crops)
            for stage in self.stages
            if isinstance(encoder := self._run.load_encoder(stage), Encoder)
        }

    @cached_property
    def _frozen_neighbours(self) -> Neighbours:
        """Frozen embeddings, since training pulls a mislabelled image towards its label."""
        return Neighbours.find(self._run.embeddings(FROZEN))
