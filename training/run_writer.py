"""Writing a run folder. Each file is renamed into place, so a run can resume at any point."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors.torch import save
from torch import Tensor

from sptnet.formats.errors import UserError
from sptnet.formats.folders import read_description, require_unused, write_description

from .run_folder import DESCRIPTION, DOWNLOADS, FORMAT_VERSION
from .settings import TrainSettings

_LOCK = ".lock"
_PARTIAL = ".partial"


class RunWriter:
    def __init__(self, folder: Path, fields: dict[str, Any]) -> None:
        self.folder = folder
        self.fields = fields  # The content of run.json.

    def update(self, **fields: Any) -> None:
        self.fields |= fields
        with self.atomic_path(DESCRIPTION) as path:
            write_description(path, FORMAT_VERSION, self.fields)

    def write_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        self.write(name, save({key: value.cpu().contiguous() for key, value in tensors.items()}))

    def write(self, name: str, content: bytes) -> None:
        with self.atomic_path(name) as path:
            path.write_bytes(content)

    @contextmanager
    def atomic_path(self, name: str) -> Iterator[Path]:
        partial = self.folder / _PARTIAL
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(self.folder / name)


def require_free_or_run(folder: Path) -> None:
    own = {_LOCK, _PARTIAL, DOWNLOADS}
    if not (folder / DESCRIPTION).is_file() and (
        not folder.is_dir() or {path.name for path in folder.iterdir()} - own
    ):
        require_unused(folder)


def check_resumable(folder: Path, settings: TrainSettings) -> dict[str, Any] | None:
    """Return the description of a run with these settings, or None if `folder` is free."""
    require_free_or_run(folder)
    if not (folder / DESCRIPTION).is_file():
        return None
    fields = read_description(folder / DESCRIPTION, FORMAT_VERSION, "run folder")
    if fields.get("done") == []:  # No pass finished, so starting over loses nothing.
        return None
    # A setting that the run's release did not have was at its default.
    before = _flat(asdict(TrainSettings())) | _flat(fields.get("settings", {}))
    for name, now in _flat(asdict(settings)).items():
        # The weights are compared by content, so their file may move.
        if name != "weights" and before[name] != now:
            raise _another_run(folder, f"with {name} = {json.dumps(before[name])}")
    return fields


@contextmanager
def open_writer(
    folder: Path, settings: TrainSettings, inputs: dict[str, Any]
) -> Iterator[RunWriter]:
    """Start a run, or go on with the one that has the same settings and `inputs`."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another process is training in {folder}.") from error
    with lock:
        writer = RunWriter(folder, check_resumable(folder, settings) or {})
        if not writer.fields:
            writer.update(settings=asdict(settings), **inputs, done=[], scores={}, best_stage=None)
        for name, value in inputs.items():
            if writer.fields.get(name) != value:
                raise _another_run(folder, f"on other {name}")
        yield writer


def _flat(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in table.items():
        flat |= _flat(value, f"{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat


def _another_run(folder: Path, difference: str) -> UserError:
    return UserError(f"{folder} holds a run {difference}. Choose another name, or remove it first.")
