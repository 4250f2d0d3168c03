"""Writing a folder whole or not at all, and reading the JSON that describes it."""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sptnet.formats.errors import UserError

_SCRATCH = ".partial-" + 8 * "[0-9a-f]"


def unfinished_writes(folder: Path) -> set[Path]:
    """Return the scratch folders of `new_folder` in `folder`, which a killed process leaves."""
    return set(folder.glob(_SCRATCH))


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or {*folder.iterdir()} - unfinished_writes(folder)):
        raise UserError(f"{folder} already exists. Choose another name, or remove it first.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, which becomes `folder` unless the block raises."""
    require_unused(folder)
    folder = folder.resolve()
    # An existing empty folder may be a mount point or a shell's directory, so it is kept.
    in_place = folder.exists()
    scratch = (folder if in_place else folder.parent) / f".partial-{uuid.uuid4().hex[:8]}"
    scratch.mkdir(parents=True)
    try:
        yield scratch
        if in_place:
            require_unused(folder)  # Another writer may have finished meanwhile.
            for entry in scratch.iterdir():
                entry.rename(folder / entry.name)
            for leftover in unfinished_writes(folder):
                shutil.rmtree(leftover, ignore_errors=True)
        else:
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_description(path: Path, format_version: int, fields: dict[str, Any]) -> None:
    text = json.dumps({"format_version": format_version, **fields}, indent=2, ensure_ascii=False)
    path.write_text(text + "\n", encoding="utf-8")


def read_description(path: Path, format_version: int, kind: str) -> dict[str, Any]:
    """Return the fields of the file that describes a `kind`, such as "model folder"."""
    if not path.is_file():
        raise UserError(f"{path.parent} is not a {kind}: it has no {path.name}.")
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        found = int(fields.pop("format_version"))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged: {error}") from error
    require_readable_version(path.parent, found, format_version)
    return fields


def require_readable_version(folder: Path, found: int, supported: int) -> None:
    if found > supported:
        raise UserError(
            f"{folder} has format version {found}, and this sptnet reads up to {supported}. "
            "Upgrade sptnet."
        )
