"""A state's classes, samples and stored images at one moment, without FAISS or its lock."""

import hashlib
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.samples import Samples
from sptnet.formats import state_folder
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import SAMPLES, ModelFolder
from sptnet.inference.origins import starting_images
from sptnet.inference.recognizer import starting_catalog

from .lineage import FORMER_NAMES
from .sample_table import SampleTable

_DIGEST_LENGTH = 12


def thumbnail_digest(jpeg: bytes) -> str:
    """Ends the name of a stored image's file, so that a model trained on it can be told so."""
    return hashlib.sha256(jpeg).hexdigest()[:_DIGEST_LENGTH]


def digest_in_name(path: Path) -> str:
    return path.stem[-_DIGEST_LENGTH:]


class StateView:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection
        self._table = SampleTable(connection)
        self.catalog = Catalog.from_bytes(state_folder.read_catalog(connection))
        self.samples = self._table.load(self.catalog.dim)
        places = self.catalog.positions(self.samples.class_ids)
        self.class_ids = np.append(self.catalog.ids, NOVEL)[places]
        """Each sample's live class."""
        self.stored = np.flatnonzero(np.isin(self.samples.keys, self._table.image_keys()))
        """The rows of the samples that have a stored image."""

    @classmethod
    @contextmanager
    def open(cls, state: Path) -> Iterator[Self]:
        with closing(state_folder.connect(state)) as connection:
            connection.execute("BEGIN")
            yield cls(connection)

    def require_model(self, model: ModelFolder) -> None:
        if (current := state_folder.read_meta(self._db, "model")) != model.id:
            raise UserError(f"This state runs model {current}, and {model.path} is {model.id}.")

    def image(self, row: int) -> bytes:
        return self._table.image(int(self.samples.keys[row])) or b""

    def image_id(self, row: int) -> str:
        query = "SELECT id FROM ledger WHERE key = ?1 UNION SELECT id FROM examples WHERE key = ?1"
        found = self._db.execute(query, (int(self.samples.keys[row]),)).fetchone()
        return found[0] if found else ""

    @cached_property
    def digests(self) -> dict[str, int]:
        """The row for the digest of each stored image."""
        return {thumbnail_digest(self.image(row)): row for row in self.stored.tolist()}

    def rows_of_files(self, current: ModelFolder) -> dict[Path, int]:
        """Return the row for each file that the current model brought along as a sample."""
        files = starting_images(current)
        keys = enumerate(self.samples.keys.tolist())
        return {files[key]: row for row, key in keys if key in files}

    def ids_of_labels(self, model: ModelFolder, current: ModelFolder) -> dict[str, int]:
        """Return the live class, or NOVEL if it was retired, for the labels that the state knows.

        People rename and merge classes after a model is trained. Where several classes have had
        a name, the one that holds the label's files is meant.
        """
        holders = defaultdict(list, {info.name: [info.id] for info in self.catalog.classes})
        for name, class_id in reversed(state_folder.read_meta(self._db, FORMER_NAMES, [])):
            holders[name].append(self.catalog.resolve(class_id))
        labels, files = starting_labels(model), starting_images(model)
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


def starting_labels(model: ModelFolder) -> dict[int, str]:
    """Return the label of each labelled sample that a model starts with, by key."""
    samples, catalog = starting_samples(model), starting_catalog(model)
    labelled = samples.take(samples.pinned)
    pairs = zip(labelled.keys.tolist(), labelled.class_ids.tolist(), strict=True)
    return {key: catalog.info(class_id).name for key, class_id in pairs}


def starting_samples(model: ModelFolder) -> Samples:
    return Samples.from_bytes(model.verified(SAMPLES).read_bytes())
