"""Writing a state's thumbnails as files, labelled where a person reviewed the class."""

import re
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from sptnet.formats.datasets import UNLABELLED_FOLDER
from sptnet.formats.errors import UserError
from sptnet.formats.files import is_clutter
from sptnet.formats.folders import new_folder
from sptnet.formats.tables import write_csv

from ..state.view import StateView, thumbnail_digest
from .reviewed import Label, ReviewedView

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|%(?=[0-9A-F]{2})|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 200
TABLE = "labels.csv"


def write_dataset(state: Path, out: Path, person_only: bool) -> list[Label]:
    """Write the reviewed images as class folders, and a table that says who labelled each.

    A crop is written as it was cut, so it has no box.
    """
    with ReviewedView.open(state) as view, new_folder(out) as scratch:
        if not (labels := view.labels(view.stored.tolist(), person_only)):
            kind = "images that a person labelled" if person_only else "reviewed images"
            raise UserError(f"{state} has no {kind} yet. Run sptnet-cli review first.")
        rows = []
        for row, label in labels.items():
            path = write_thumbnail(view, row, scratch / safe_name(label.name))
            name, about = path.relative_to(scratch).as_posix(), view.context(row)
            rows.append(
                (name, label.name, about.camera, about.scene, about.time, label.labelled_by)
            )
        with (scratch / TABLE).open("w", encoding="utf-8", newline="") as file:
            write_csv(file, ("path", "label", "camera", "scene", "time", "labelled_by"), rows)
        return [*labels.values()]


def write_thumbnail(view: StateView, row: int, folder: Path) -> Path:
    jpeg = view.thumbnail(row)
    stem = safe_name(PurePosixPath(view.image_id(row)).stem or "image")
    path = folder / f"{stem}-{thumbnail_digest(jpeg)}.jpg"
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jpeg)
    return path


def safe_name(text: str) -> str:
    """Return a file name that stays in its folder on any system, and differs if the text does."""
    name = _UNSAFE.sub(lambda match: _escaped(match[0]), text)
    if name.lower() in (TABLE, UNLABELLED_FOLDER) or is_clutter(name) or _DEVICE.match(name):
        name = _escaped(name[0]) + name[1:].replace(".", _escaped("."))
    if len(name.encode()) > _MAX_NAME_BYTES:
        start = name.encode()[: _MAX_NAME_BYTES - 20].decode(errors="ignore")
        name = f"{start}-{thumbnail_digest(text.encode())}"
    return name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)
