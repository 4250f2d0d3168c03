"""The stream's logic, for people who bring their own embeddings."""

import os
from array import array
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.catalog import Catalog, ClassInfo
from sptnet.discovery.fit import fit
from sptnet.discovery.inputs import as_embeddings, text_codes
from sptnet.discovery.memory import Memory
from sptnet.discovery.packing import pack, unpack
from sptnet.discovery.rediscover import ClassEvent, rediscover, refit
from sptnet.discovery.samples import FIRST_EXAMPLE_KEY, Samples, is_streamed
from sptnet.discovery.settings import DiscoverySettings
from sptnet.discovery.vectors import unit
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, read_description, write_description

FORMAT_VERSION = 2  # Version 1 has no cameras or scenes.
_DESCRIPTION = "world.json"
_STATE = "world.safetensors"


class OpenWorld:
    """Answers for embeddings as they arrive, and finds new classes whenever it is asked to."""

    def __init__(self, catalog: Catalog, samples: Samples) -> None:
        self.catalog = catalog
        self.memory = Memory(samples, catalog.settings.memory_size)
        self.evicted_novel = 0
        """How many images were still novel when their vectors had to go."""
        self._ledger = array("q")  # The class id of the row with key k is at k - 1.

    @classmethod
    def fit(
        cls,
        embeddings: ArrayLike,
        labels: Iterable[Any],
        settings: DiscoverySettings | None = None,
        *,
        cameras: Iterable[Any] | None = None,
        scenes: Iterable[Any] | None = None,
    ) -> OpenWorld:
        """Start from these rows. `labels`, `cameras` and `scenes` have a text or None for each."""
        table, settings = unit(as_embeddings(embeddings)), settings or DiscoverySettings()
        start = fit(table, labels, settings, cameras=cameras, scenes=scenes)
        return cls(start.catalog, start.samples)

    def observe(
        self,
        batch: ArrayLike,
        *,
        cameras: Iterable[Any] | None = None,
        scenes: Iterable[Any] | None = None,
    ) -> list[str | None]:
        """Return a class name for each row, or None if it is novel, and remember the rows."""
        # At length one, embeddings of any scale survive the memory's half precision.
        embeddings = unit(as_embeddings(batch, self.catalog.dim))
        class_ids = self.catalog.assign(embeddings).class_ids
        count = len(embeddings)
        keys = len(self._ledger) + 1 + np.arange(count)
        context = text_codes(cameras, count, "cameras"), text_codes(scenes, count, "scenes")
        evicted = self.memory.add(
            Samples(keys, embeddings, class_ids, np.zeros(count), np.ones(count), *context)
        )
        self.evicted_novel += evicted.novel
        self._ledger.extend(class_ids.tolist())
        return self.catalog.names(class_ids)

    def rediscover(self) -> list[ClassEvent]:
        """Revise the classes and the remembered rows' labels. Return what became of classes."""
        samples = self.memory.snapshot()
        found = rediscover(self.catalog, samples)
        self.catalog = found.catalog
        self._relabel(samples.keys, found.class_ids)
        self.memory.reweigh(samples.keys, found.weights)
        return found.events

    def teach(self, name: str, embeddings: ArrayLike) -> None:
        """Give example rows to the class of this name, which is founded if there is none.

        The examples are kept for good. Remembered rows that now get this answer join the class.
        """
        examples, old = unit(as_embeddings(embeddings, self.catalog.dim)), self.catalog
        if not isinstance(name, str) or not (name := name.strip()) or not len(examples):
            raise UserError("Teaching takes a name and at least one embedding.")
        new = ClassInfo(old.next_id, name, known=False)
        info = replace(next((c for c in old.classes if c.name == name), new), reviewed=True)
        classes = {c.id: c for c in (*old.classes, info)}.values()

        held, ones = self.memory.snapshot(), np.ones(len(examples))
        keys = min(FIRST_EXAMPLE_KEY, held.keys.min(initial=0) - 1) - np.arange(len(examples))
        taught = Samples(keys, examples, info.id * ones, ones, ones)
        self.catalog = refit(old.with_classes(classes), Samples.concatenate(taught, held))
        free = held.take(~held.pinned)
        then, now = (catalog.assign(free.embeddings).class_ids for catalog in (old, self.catalog))
        joining = free.keys[(now == info.id) & (then != info.id)]
        self._relabel(joining, np.full(len(joining), info.id))
        self.evicted_novel += self.memory.add(taught).novel

    def labels(self) -> list[str | None]:
        """Return the current name of each row observed, in order."""
        return self.catalog.names(self._ledger)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write to a new folder, or replace a world that was saved there before."""
        folder = Path(folder)
        arrays = {
            "catalog": np.frombuffer(self.catalog.to_bytes(), dtype=np.uint8),
            "ledger": np.array(self._ledger),
            **vars(self.memory.snapshot()),
        }
        state = pack("world", arrays, {"evicted_novel": self.evicted_novel})
        if (folder / _DESCRIPTION).is_file() and (folder / _STATE).is_file():
            _require_world(folder)
            _write_state(folder, state)
            write_description(folder / _DESCRIPTION, FORMAT_VERSION, {})
            return
        with new_folder(folder) as scratch:
            _write_state(scratch, state)
            write_description(scratch / _DESCRIPTION, FORMAT_VERSION, {})

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> OpenWorld:
        folder = Path(folder)
        _require_world(folder)
        arrays, fields = unpack("world", (folder / _STATE).read_bytes())
        catalog, ledger = Catalog.from_bytes(arrays.pop("catalog").tobytes()), arrays.pop("ledger")
        world = cls(catalog, Samples(**arrays))
        world._ledger.frombytes(ledger.tobytes())
        world.evicted_novel = fields["evicted_novel"]
        return world

    def _relabel(self, keys: np.ndarray, class_ids: np.ndarray) -> None:
        self.memory.relabel(keys, class_ids)
        observed = is_streamed(keys)
        np.asarray(self._ledger)[keys[observed] - 1] = class_ids[observed]


def _require_world(folder: Path) -> None:
    read_description(folder / _DESCRIPTION, FORMAT_VERSION, "saved world")
    if not (folder / _STATE).is_file():
        raise UserError(f"{folder} is not a saved world: it has no {_STATE}.")


def _write_state(folder: Path, state: bytes) -> None:
    """All state is one file, so one rename swaps it whole."""
    partial = folder / f".partial-{_STATE}"
    with partial.open("wb") as file:
        file.write(state)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(folder / _STATE)
