"""A state's classes, samples and thumbnails at one moment, without its lock."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from sptnet.discovery.samples import Samples
from sptnet.formats.boxes import Box
from sptnet.formats.context import Context
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import SAMPLES, ModelFolder
from sptnet.formats.stored_examples import starting_examples
from sptnet.inference.recognizer import starting_catalog

from .reader import StateReader, read_state

_DIGEST_LENGTH = 12

type Crop = tuple[Path, Box | None]


def thumbnail_digest(jpeg: bytes) -> str:
    """Return the suffix of a thumbnail's file name, which identifies it in a training set."""
    return hashlib.sha256(jpeg).hexdigest()[:_DIGEST_LENGTH]


def digest_in_name(path: Path) -> str:
    return path.stem[-_DIGEST_LENGTH:]


class StateView:
    def __init__(self, reader: StateReader) -> None:
        self._reader = reader
        self.catalog = reader.load_catalog()
        self.samples = reader.samples.load(self.catalog.dim)
        self.class_ids = self.catalog.live_ids(self.samples.class_ids)
        self.stored = np.flatnonzero(np.isin(self.samples.keys, reader.samples.thumbnail_keys()))
        """The rows of the samples that have a thumbnail."""

    @classmethod
    @contextmanager
    def open(cls, state: Path) -> Iterator[Self]:
        with read_state(state) as reader:
            yield cls(reader)

    def require_model(self, model: ModelFolder) -> None:
        if (current := self._reader.get("model")) != model.id:
            raise UserError(f"This state runs model {current}, and {model.path} is {model.id}.")

    def thumbnail(self, row: int) -> bytes:
        return self._reader.samples.thumbnail(int(self.samples.keys[row])) or b""

    def image_id(self, row: int) -> str:
        origin = self._reader.samples.origin(int(self.samples.keys[row]))
        return origin.id if origin else ""

    def context(self, row: int) -> Context:
        """Return the camera, scene and time of a streamed or taught sample."""
        origin = self._reader.samples.origin(int(self.samples.keys[row]))
        return Context(origin.camera, origin.scene, origin.time) if origin else Context()

    @cached_property
    def digests(self) -> dict[str, int]:
        """The row for the digest of each thumbnail."""
        return {thumbnail_digest(self.thumbnail(row)): row for row in self.stored.tolist()}

    def rows_of_files(self, current: ModelFolder) -> dict[Crop, int]:
        """Return the row for each file and box that the current model brought as a sample."""
        files = starting_crops(current)
        keys = enumerate(self.samples.keys.tolist())
        return {files[key]: row for row, key in keys if key in files}

    def ids_of_labels(self, model: ModelFolder, current: ModelFolder) -> dict[str, int]:
        """Return the live class, or NOVEL if it was retired, for the labels that the state knows.

        People rename and merge classes after a model is trained. Where several classes have had
        a name, the one that holds the label's files is meant.
        """
        holders = defaultdict(list, {info.name: [info.id] for info in self.catalog.classes})
        for name, class_id in reversed(self._reader.get("former_names", [])):
            holders[name].append(self.catalog.resolve(class_id))
        labels, files = starting_labels(model), starting_crops(model)
        rows = self.rows_of_files(current)
        shared = Counter(
            (label, int(self.class_ids[rows[files[key]]]))
            for key, label in labels.items()
            if files.get(key) in rows
        )
        return {
            label: max(holders[label], key=lambda class_id: shared[label, class_id])
            for label in sorted(set(labels.values()))
            if holders[label]
        }


def starting_crops(model: ModelFolder) -> dict[int, Crop]:
    """Return the file and the box of each sample that a model starts with, by key."""
    return {key: (example.path, example.box) for key, example in starting_examples(model).items()}


def starting_labels(model: ModelFolder) -> dict[int, str]:
    """Return the label of each labelled sample that a model starts with, by key."""
    samples, catalog = starting_samples(model), starting_catalog(model)
    labelled = samples.take(samples.pinned)
    pairs = zip(labelled.keys.tolist(), labelled.class_ids.tolist(), strict=True)
    return {key: catalog.info(class_id).name for key, class_id in pairs}


def starting_samples(model: ModelFolder) -> Samples:
    return Samples.from_bytes(model.verified(SAMPLES).read_bytes())
