"""Sending example files to a stream, class by class."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sptnet.formats.context import Context
from sptnet.formats.crops import read_frame
from sptnet.formats.datasets import Example, list_examples
from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.scenes import CameraRule

from ..review.names import clean_name
from .client import Client
from .endpoint import MAX_UPLOAD_BYTES

# Base64 takes a third more, and the JSON around it a little.
_MAX_BATCH_BYTES = MAX_UPLOAD_BYTES * 7 // 10
_MAX_BATCH_EXAMPLES = 200
_TABLES = (".csv", ".tsv", ".json")

type Lessons = Mapping[str, Mapping[Path, Context]]


def gather_examples(
    paths: Sequence[Path],
    name: str | None,
    camera_from: CameraRule | None = None,
    min_confidence: float | None = None,
) -> Lessons:
    """Return the example files of each class, with the boxes that show that class."""
    found: dict[str, dict[Path, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        label = name
        if path.is_dir():
            if not (files := list_images(path)):
                raise UserError(f"{path} holds no images.")
            if name is None and all(file.parent == path for file in files):
                label = image_id(path.resolve().name)
        if path.is_dir() or path.suffix.lower() in _TABLES:
            examples = list_examples(
                path, labelled=label is None, camera_from=camera_from, min_confidence=min_confidence
            )
        elif name is None:
            raise UserError(f"Say with --name which class {path} shows.")
        else:
            examples = [Example(path, name)]
        if not examples:
            raise UserError(f"{path} holds no image or box to teach with.")
        for example in examples:
            if (given := example.label if label is None else label) is not None:
                found[clean_name(given)][example.path].append(example)
    return {
        label: {file: _context(examples) for file, examples in files.items()}
        for label, files in found.items()
    }


def teach(api: Client, lessons: Lessons) -> Iterator[dict[str, Any]]:
    """Yield each decision. Every file and box is checked first, so a mistake teaches nothing."""
    for files in lessons.values():
        for file, context in files.items():
            try:
                if context.failure:
                    raise BadImageError(context.failure)
                frame = read_frame(read_upload(file, _MAX_BATCH_BYTES), 32, context.parts)
                for box in context.parts:
                    frame.crop(box)
            except BadImageError as error:
                raise UserError(f"{file}: {error}. Nothing was taught.") from error
    for name, files in lessons.items():
        for batch in _batches(files):
            images = [
                {"id": image_id(file), "data": b64encode(file.read_bytes()).decode()}
                | files[file].to_json()
                for file in batch
            ]
            yield api.post("/examples", name=name, images=images)


def read_upload(file: Path, limit: int = MAX_UPLOAD_BYTES) -> bytes:
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    if file.stat().st_size > limit:
        raise UserError(f"{file} is larger than the limit of {limit // 2**20} MiB.")
    return file.read_bytes()


def _context(examples: Sequence[Example]) -> Context:
    first, boxes = examples[0], tuple(example.box for example in examples if example.box)
    return Context(first.camera, first.scene, first.time, boxes or None)


def _batches(files: Mapping[Path, Context]) -> Iterator[list[Path]]:
    batch: list[Path] = []
    total = count = 0
    for file, context in files.items():
        size, parts = file.stat().st_size, len(context.parts)
        if batch and (total + size > _MAX_BATCH_BYTES or count + parts > _MAX_BATCH_EXAMPLES):
            yield batch
            batch, total, count = [], 0, 0
        batch.append(file)
        total, count = total + size, count + parts
    yield batch
