"""Finding the files that a stored folder refers to, after a move or on another machine."""

import ntpath
import os
import posixpath
from functools import cache
from pathlib import Path

LOCATION = "location"
"""The field in which a folder's description keeps the absolute path that it was written at."""


class Locator:
    """Maps stored absolute paths to today's, for a folder that was written at `location`.

    A file is looked for at the same relative path from the folder, and then at its stored path.
    Release 0.1.0 stored no location. Then the stored path comes first, and next its trailing
    directories under each parent of the folder, the longest match first.
    """

    def __init__(self, folder: Path, location: str | None) -> None:
        # A link to the folder and its target may have different neighbours.
        self._folders = [Path(location_of(folder)), folder.resolve()]
        self._location = location
        self._directories = cache(self._find_directories)

    def __call__(self, stored: str) -> Path:
        """Return the stored path itself if the file is found nowhere."""
        if self._location == str(self._folders[0]):
            return Path(stored)
        directory, name = (posixpath if stored.startswith("/") else ntpath).split(stored)
        candidates = (found / name for found in self._directories(directory))
        return next(filter(Path.exists, candidates), Path(stored))

    def _find_directories(self, stored: str) -> list[Path]:
        syntax = posixpath if stored.startswith("/") else ntpath
        if self._location is None:
            names = syntax.normpath(stored).split(syntax.sep)
            candidates = [Path(stored)] + [
                parent.joinpath(*names[start:])
                for start in range(1, len(names))
                for parent in self._folders[0].parents
            ]
        else:
            try:
                names = syntax.relpath(stored, self._location).split(syntax.sep)
            except ValueError:  # It was on another drive.
                return []
            candidates = [Path(os.path.normpath(here.joinpath(*names))) for here in self._folders]
        return list(filter(Path.is_dir, candidates))


def location_of(folder: Path) -> str:
    """Links are not resolved, as they are not in the stored paths of images."""
    return os.path.abspath(folder)  # noqa: PTH100
