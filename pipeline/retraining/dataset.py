"""Writing a state's thumbnails as files, labelled where a person reviewed the class."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from sptnet.discovery.catalog import NOVEL
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.files import is_clutter
from sptnet.formats.folders import new_folder
from sptnet.formats.tables import write_csv

from ..review.names import awaits_review
from ..state.view import StateView, thumbnail_digest

_UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|%(?=[0-9A-F]{2})|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 200
TABLE = "labels.csv"


def write_dataset(state: Path, out: Path) -> list[Example]:
    """Write the reviewed images as class folders, and a table if any has a camera or a scene.

    A crop is written as it was cut, so it has no box.
    """
    with StateView.open(state) as view, new_folder(out) as scratch:
        if not (labels := reviewed_labels(view)):
            raise UserError(f"{state} has no reviewed images yet. Run sptnet-cli review first.")
        examples = []
        for row, label in labels.items():
            path, about = write_thumbnail(view, row, scratch / safe_name(label)), view.context(row)
            examples.append(Example(path, label, None, about.camera, about.scene, about.time))
        if any(each.camera or each.scene for each in examples):
            _write_table(scratch, examples)
        return examples


def _write_table(folder: Path, examples: list[Example]) -> None:
    rows = (
        (each.path.relative_to(folder).as_posix(), each.label, each.camera, each.scene, each.time)
        for each in examples
    )
    with (folder / TABLE).open("w", encoding="utf-8", newline="") as file:
        write_csv(file, ("path", "label", "camera", "scene", "time"), rows)


def reviewed_labels(view: StateView, rows: Iterable[int] | None = None) -> dict[int, str]:
    """Return the labels of the rows that a person placed, or whose new class a person named.

    The rows are by default those of the stored images.
    """
    labels = {}
    for row in view.stored.tolist() if rows is None else rows:
        if (class_id := view.class_ids[row]) != NOVEL:
            info = view.catalog.info(class_id)
            if view.samples.pinned[row] or not (info.known or awaits_review(info)):
                labels[row] = info.name
    return labels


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
    if name.lower() == TABLE or is_clutter(name) or _DEVICE.match(name):
        name = _escaped(name[0]) + name[1:].replace(".", _escaped("."))
    if len(name.encode()) > _MAX_NAME_BYTES:
        start = name.encode()[: _MAX_NAME_BYTES - 20].decode(errors="ignore")
        name = f"{start}-{thumbnail_digest(text.encode())}"
    return name


def _escaped(character: str) -> str:
    return f"%{ord(character):02X}" if character.isascii() else quote(character)
