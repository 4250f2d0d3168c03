"""Examples as run folders and model folders store them."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sptnet.formats.boxes import Box
from sptnet.formats.datasets import Example
from sptnet.formats.model_folder import ORIGINS, ModelFolder

_TEXTS = ("camera", "scene", "time", "link")


def to_record(example: Example) -> dict[str, Any]:
    """Return JSON with the path and the label, and those other fields that are set."""
    context = {name: value for name in ("box", *_TEXTS) if (value := getattr(example, name))}
    return {"path": str(example.path), "label": example.label, **context}


def from_record(record: Mapping[str, Any], locate: Callable[[str], Path] = Path) -> Example:
    box = Box(*record["box"]) if "box" in record else None
    return Example(locate(record["path"]), record.get("label"), box, *map(record.get, _TEXTS))


def origins_file(examples: Mapping[int, Example]) -> bytes:
    """Return what `starting_examples` reads. An example without context is its path alone."""
    records = {key: to_record(replace(example, label=None)) for key, example in examples.items()}
    short = {key: record if len(record) > 2 else record["path"] for key, record in records.items()}
    return json.dumps(short).encode()


def starting_examples(model: ModelFolder) -> dict[int, Example]:
    """Map each starting sample's key to its example, without the label. The file may be gone."""
    if ORIGINS not in model.checksums:
        return {}
    records = json.loads(model.verified(ORIGINS).read_bytes())
    return {
        int(key): from_record({"path": record} if isinstance(record, str) else record, model.locate)
        for key, record in records.items()
    }
