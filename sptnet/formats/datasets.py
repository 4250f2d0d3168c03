"""Labelled images: a folder of class folders, or a CSV."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sptnet.formats.errors import UserError
from sptnet.formats.files import image_id, list_images
from sptnet.formats.label_table import read_label_table

log = logging.getLogger(__name__)

# FiftyOne exports its unlabelled images to this folder, beside the classes.
UNLABELLED_FOLDER = "_unlabeled"
_INVISIBLE = str.maketrans("", "", "\0\u200b\ufeff")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}


class Example(NamedTuple):
    path: Path
    label: str | None


def list_examples(source: Path) -> list[Example]:
    """List a data set's files. Those with no label, or outside any class folder, get None."""
    if not source.exists():
        raise UserError(f"{source} does not exist.")
    labels: dict[Path, str] = {}
    for path, raw in _class_folders(source) if source.is_dir() else read_label_table(source):
        label, earlier = tidy_label(raw), labels.get(path, "")
        if label and earlier and label != earlier:
            raise UserError(f"{source} labels {path.name} both {earlier!r} and {label!r}.")
        labels[path] = label or earlier
    if not any(labels.values()):
        raise UserError(
            f"{source} holds no labelled images. Give a folder with one subfolder for each class, "
            "or a CSV of paths and labels."
        )
    _refuse_near_duplicates(source, labels.values())
    return [Example(path, label or None) for path, label in labels.items()]


def tidy_label(label: str) -> str:
    """Normalise to NFC, drop invisible characters and collapse white space."""
    return " ".join(unicodedata.normalize("NFC", label).translate(_INVISIBLE).split())


def label_letters(label: str) -> str:
    """Return a key for comparing labels: case-folded, without spaces."""
    return label.casefold().replace(" ", "")


def _class_folders(root: Path) -> Iterator[tuple[Path, str]]:
    files = list_images(root)
    parts = [image_id(path, root).split("/") for path in files]
    folders = {names[0] for names in parts if len(names) > 1} - {UNLABELLED_FOLDER}
    splits = sorted(name for name in folders if name.lower() in _SPLITS)
    # One such name among others is a class: a train is also a vehicle.
    if len(splits) > 1 or (splits and len(folders) == 1):
        suggestion = next((name for name in splits if name.lower().startswith("train")), splits[0])
        raise UserError(
            f"{root} holds splits ({', '.join(splits)}), not classes. "
            f"Give one of them, such as {root / suggestion}."
        )
    if folders and (loose := sum(len(names) == 1 for names in parts)):
        log.warning("%d files in %s lie outside a class folder: they are unlabelled", loose, root)
    for path, names in zip(files, parts, strict=True):
        yield path, names[0] if len(names) > 1 and names[0] in folders else ""


def _refuse_near_duplicates(source: Path, labels: Iterable[str]) -> None:
    # "A" and "a" may be a slip or two letters of an alphabet, and only the user knows.
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        other = spellings.setdefault(label_letters(label), label)
        if other != label:
            raise UserError(
                f"{source} has the labels {other!r} and {label!r}, which differ only by case or "
                "spaces. Spell them alike if they are one class, or rename one."
            )
