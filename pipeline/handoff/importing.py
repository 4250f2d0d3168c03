"""Sending the corrections in other tools' files to a stream, as one decision."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sptnet.formats.errors import UserError

from ..review.corrections import MAX_CORRECTIONS, Correction, Outcome
from ..web.client import Client
from ..web.guard import MAX_JSON_BYTES
from . import fiftyone, label_studio

_LEFT_OUT = {
    "unknown": "the stream has no such image, or no longer keeps its label",
    "unanswered": "the image was rejected or empty",
}


@dataclass
class Import:
    """What a stream would make of some files' corrections."""

    labels: dict[int, str | None] = field(default_factory=dict)
    counts: Counter[Outcome] = field(default_factory=Counter)
    examples: dict[Outcome, str] = field(default_factory=dict)
    new_boxes: int = 0

    @property
    def warnings(self) -> list[str]:
        lines = [
            f"Left out {self.counts[outcome]:,}, such as {example!r}: {_LEFT_OUT[outcome]}"
            for outcome, example in self.examples.items()
            if outcome in _LEFT_OUT
        ]
        if self.new_boxes:
            lines.append(f"Left out {self.new_boxes:,} on boxes or frames that were not exported")
        return lines

    def apply(self, api: Client) -> dict[str, Any]:
        keys: dict[str | None, list[int]] = defaultdict(list)
        for key, label in self.labels.items():
            keys[label].append(key)
        return api.post("/corrections", set_aside=keys.pop(None, []), labels=keys)


def check_files(api: Client, paths: Sequence[Path], overwrite: bool) -> Import:
    """Without `overwrite`, refuse to replace a label that a person gave since the export."""
    found = Import()

    def corrections() -> Iterator[Correction]:
        for path in paths:
            for correction in _read(path):
                if correction is None:
                    found.new_boxes += 1
                elif correction.label or correction.exported_label:  # Else it is still novel.
                    yield correction

    for batch in _batches(corrections()):
        outcomes = api.post("/corrections/check", corrections=[*map(vars, batch)])
        for correction, outcome in zip(batch, outcomes, strict=True):
            found.counts[outcome] += 1
            found.examples.setdefault(outcome, correction.id)
            if outcome in ("new", "conflict"):
                label = correction.label
                if (other := found.labels.setdefault(correction.key, label)) != label:
                    raise UserError(f"{correction.id!r} is labelled both {other!r} and {label!r}.")
        if len(found.labels) > MAX_CORRECTIONS:
            raise UserError(f"One import takes at most {MAX_CORRECTIONS:,} labels. Split it.")
    if (conflicts := found.counts["conflict"]) and not overwrite:
        raise UserError(
            f"Since the export, a person has given another label to {conflicts:,} of "
            f"these, such as {found.examples['conflict']!r}. Nothing was changed. "
            "To replace those labels, add --overwrite."
        )
    if found.counts.keys() == {"unknown"}:
        raise UserError("The stream has none of these images. Were they exported from another?")
    return found


def _read(path: Path) -> Iterable[Correction | None]:
    if path.is_dir():
        usual = [path / name for name in (fiftyone.SAMPLES, "labels.parquet")]
        if (file := next(filter(Path.is_file, usual), None)) is None:
            raise UserError(f"{path} holds neither {usual[0].name} nor {usual[1].name}.")
        path = file
    with path.open("rb") as opened:
        start = opened.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"PAR1"):
        from . import parquet  # It needs an extra.

        return parquet.read(path)
    if start.startswith((b"{", b"[")):
        return fiftyone.read(path) if start.startswith(b"{") else label_studio.read(path)
    raise UserError(f"{path} is not Parquet, a FiftyOneDataset or Label Studio's JSON in UTF-8.")


def _batches(corrections: Iterable[Correction]) -> Iterator[list[Correction]]:
    batch: list[Correction] = []
    size = 0
    for correction in corrections:
        batch.append(correction)
        size += len(json.dumps(vars(correction), default=str))
        if size > MAX_JSON_BYTES // 2:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
