"""Finding the files in a folder that are meant as images."""

import logging
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from sptnet.formats.errors import UserError

log = logging.getLogger(__name__)

OnSkip = Callable[[Path, str], None]

_CLUTTER = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "recycler"),  # Windows
    *("system volume information", "lost+found", "~snapshot", "~snapshots"),  # volumes
    *("__macosx", "icon\r", "network trash folder", "temporary items"),  # macOS
    *("@eadir", "@tmp", "@sharebin", "#recycle", "#snapshot"),  # Synology
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode"),  # QNAP
}
_UNFINISHED = (".crdownload", ".filepart", ".part", ".partial", ".tmp")
_SIDECARS = (".aae", ".csv", ".json", ".thm", ".txt", ".xml", ".xmp", ".yaml", ".yml")


def warn_skipped(path: Path, reason: str) -> None:
    log.warning("Skipped %s: %s", path, reason)


def list_images(folder: Path, on_skip: OnSkip = warn_skipped) -> list[Path]:
    """Return every file below a folder in name order, without system files and sidecars.

    The extension decides nothing else: the decoder says what is an image.
    `on_skip(path, reason)` is called for each unreadable subfolder and each link loop.
    """
    return [path for _, path in named_images(folder, on_skip)]


def named_images(folder: Path, on_skip: OnSkip = warn_skipped) -> list[tuple[str, Path]]:
    """As `list_images`, with each file's `image_id` below the folder."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder.")
    try:
        return list(_walk(folder, "", frozenset(), on_skip))
    except OSError as error:
        raise UserError(f"{folder} cannot be read: {error.strerror}.") from error


def is_clutter(name: str) -> bool:
    lower = name.lower()
    return lower.startswith(".") or lower.endswith(_UNFINISHED) or lower in _CLUTTER


def sidecars(names: Collection[str]) -> set[str]:
    """Return those of one folder's names that describe another file in it."""
    if not any(name.lower().endswith(_SIDECARS) for name in names):
        return set()
    parts = {name: _split(name) for name in names}
    described = {
        form
        for name, (stem, suffix) in parts.items()
        if suffix not in _SIDECARS
        for form in (name, stem)
    }
    return {
        name for name, (stem, suffix) in parts.items() if suffix in _SIDECARS and stem in described
    }


def image_id(path: str | Path, root: Path | None = None) -> str:
    """Return a file's id: its path below `root`, as text even where its name is not UTF-8."""
    name = Path(path).relative_to(root).as_posix() if root else path
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(
    folder: Path, prefix: str, ancestors: frozenset[Path], on_skip: OnSkip
) -> Iterator[tuple[str, Path]]:
    real = folder.resolve()
    if real in ancestors:
        on_skip(folder, "a link to a folder that contains it")
        return
    with os.scandir(folder) as scan:
        entries = sorted((e for e in scan if not is_clutter(e.name)), key=lambda e: e.name)
    skipped = sidecars([entry.name for entry in entries])
    for entry in entries:
        try:
            if entry.is_dir():
                below = f"{prefix}{entry.name}/"
                yield from _walk(folder / entry.name, below, ancestors | {real}, on_skip)
            elif entry.name not in skipped:
                yield image_id(prefix + entry.name), folder / entry.name
        except OSError as error:
            on_skip(folder / entry.name, error.strerror or str(error))


def _split(name: str) -> tuple[str, str]:
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 (a Path for each name is slow)
    return stem, suffix.lower()
