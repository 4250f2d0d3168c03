"""Finding the files in a folder that are meant as images."""

import os
from collections.abc import Iterator
from pathlib import Path

from sptnet.formats.errors import UserError

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "lost+found"}
_UNFINISHED = (".crdownload", ".filepart", ".part", ".partial", ".tmp")
_SIDECARS = {".aae", ".csv", ".json", ".thm", ".txt", ".xml", ".xmp", ".yaml", ".yml"}


def list_images(folder: Path) -> list[Path]:
    """Return every file below a folder in name order, less clutter and sidecars.

    The extension decides nothing else: the decoder says what is an image.
    """
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    return list(_walk(folder, frozenset()))


def is_clutter(name: str) -> bool:
    lower = name.lower()
    return lower.startswith(".") or lower.endswith(_UNFINISHED) or lower in _CLUTTER


def image_id(path: str | Path, root: Path | None = None) -> str:
    """Return a file's id: its path below `root`, as text even where its name is not UTF-8."""
    name = Path(path).relative_to(root).as_posix() if root else path
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:  # A symlink that leads back up.
        return
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if not is_clutter(e.name)), key=lambda e: e.name)
    described = {
        form
        for entry in entries
        if _split(entry.name)[1] not in _SIDECARS
        for form in (entry.name, _split(entry.name)[0])
    }
    for entry in entries:
        stem, suffix = _split(entry.name)
        if entry.is_dir():
            yield from _walk(folder / entry.name, ancestors | {real})
        elif not (suffix in _SIDECARS and stem in described):
            yield folder / entry.name


def _split(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (a Path for each name is slow)
    return stem, suffix.lower()
