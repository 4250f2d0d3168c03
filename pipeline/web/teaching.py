"""Sending example files to a stream, class by class."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from sptnet.formats.datasets import list_examples
from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.images import read_picture

from ..review.names import clean_name, require_free
from .client import Client
from .endpoint import MAX_UPLOAD_BYTES

# Base64 takes a third more, and the JSON around it a little.
_MAX_BATCH_BYTES = MAX_UPLOAD_BYTES * 7 // 10
_MAX_BATCH_FILES = 200


def gather_examples(paths: Sequence[Path], name: str | None) -> dict[str, list[Path]]:
    """Return the example files of each class."""
    examples: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        files = list_images(path) if path.is_dir() else [path]
        if not files:
            raise UserError(f"{path} holds no images.")
        if name is not None:
            examples[clean_name(name)] += files
        elif not path.is_dir() and path.suffix.lower() != ".csv":
            raise UserError(f"Say with --name which class {path} shows.")
        elif all(file.parent == path for file in files):
            examples[clean_name(image_id(path.resolve().name))] += files
        else:
            for file, label in list_examples(path):
                if label is not None:
                    examples[clean_name(label)].append(file)
    return examples


def teach(api: Client, examples: Mapping[str, Sequence[Path]]) -> Iterator[dict[str, Any]]:
    """Yield each decision. Every name and file is checked first, so a mistake teaches nothing."""
    existing = {row["name"] for row in api.get("/classes")}
    for name, files in examples.items():
        if name not in existing:
            require_free(name, existing)
            existing.add(name)
        for file in files:
            try:
                read_picture(read_upload(file, _MAX_BATCH_BYTES), 32)
            except BadImageError as error:
                raise UserError(f"{file}: {error}. Nothing was taught.") from error
    for name, files in examples.items():
        for batch in _batches(files):
            images = [
                {"id": image_id(file), "data": b64encode(file.read_bytes()).decode()}
                for file in batch
            ]
            yield api.post("/examples", name=name, images=images)


def read_upload(file: Path, limit: int = MAX_UPLOAD_BYTES) -> bytes:
    if not file.is_file():
        raise UserError(f"{file} is not a file.")
    if file.stat().st_size > limit:
        raise UserError(f"{file} is larger than the limit of {limit // 2**20} MiB.")
    return file.read_bytes()


def _batches(files: Sequence[Path]) -> Iterator[list[Path]]:
    batch: list[Path] = []
    total = 0
    for file in files:
        size = file.stat().st_size
        if total + size > _MAX_BATCH_BYTES or len(batch) == _MAX_BATCH_FILES:
            yield batch
            batch, total = [], 0
        batch.append(file)
        total += size
    yield batch
