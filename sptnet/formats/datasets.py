"""Labelled images: a folder or S3 prefix of class folders, or a table."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sptnet.formats.annotations import Annotation, find_file
from sptnet.formats.boxes import AnyBox, Box
from sptnet.formats.context import Context, tidy_text
from sptnet.formats.errors import BadLinkError, UserError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.files import image_id, list_images
from sptnet.formats.links import Link
from sptnet.formats.metadata import read_table
from sptnet.formats.progress import progress
from sptnet.formats.scenes import SCENE_GAP_SECONDS, CameraRule, complete, with_scenes

log = logging.getLogger(__name__)

# FiftyOne exports its unlabelled images to this folder, beside the classes.
UNLABELLED_FOLDER = "_unlabeled"
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}

tidy_label = tidy_text


@dataclass(frozen=True, slots=True)
class Example:
    """One box of an image or, with no box, its whole frame."""

    path: Path
    label: str | None
    box: Box | None = None
    camera: str | None = None
    scene: str | None = None
    time: str | None = None
    link: str | None = None  # Where `path` was downloaded from, without credentials.


class Downloads(NamedTuple):
    """How linked images are fetched, and the folder that keeps the copies."""

    fetcher: Fetcher
    folder: Path


def list_examples(
    source: Path | Link,
    *,
    labelled: bool = True,
    camera_from: CameraRule | None = None,
    scene_gap: float = SCENE_GAP_SECONDS,
    min_confidence: float | None = None,
    downloads: Downloads | None = None,
) -> list[Example]:
    """List a data set. What has no label, or lies outside any class folder, gets None.

    Without `labelled`, labels are neither needed nor read. Images in which a detector found
    nothing give no example, and failures and bad boxes are skipped with a warning.
    """
    images = _list_images(source, labelled, min_confidence, downloads)
    contexts = [_context(path, image, camera_from) for path, image in images.items()]
    examples = []
    for (path, image), context in zip(
        images.items(), with_scenes(contexts, scene_gap), strict=True
    ):
        if context.failure:
            log.warning("Skipped %s: %s", image.shown, context.failure)
            continue
        known = context.camera, context.scene, context.time, image.shown if image.link else None
        for box, label in _labels(source, image, labelled).items():
            if box is None or (isinstance(box, Box) and not box.problem):
                examples.append(Example(path, label or None, box, *known))
            else:
                log.warning("Skipped %s of %s: %s", box.to_json(), image.shown, box.problem)
    if labelled and not any(example.label for example in examples):
        raise UserError(
            f"{source} holds no labelled images. Give a folder with one subfolder for each class, "
            "or a CSV of paths and labels."
        )
    _refuse_near_duplicates(source, (example.label or "" for example in examples))
    return examples


def _list_images(
    source: Path | Link, labelled: bool, min_confidence: float | None, downloads: Downloads | None
) -> dict[Path, Annotation]:
    if isinstance(source, Path) and not source.exists():
        raise UserError(f"{source} does not exist.")
    if isinstance(source, Path) and not source.is_dir():
        rows = read_table(source, labelled, min_confidence)
        places = [row.link or _find_file(source, row) for row in rows]
    else:
        found = _list_folder(source, downloads)
        labels = (
            _class_folders(source, [name for name, _ in found]) if labelled else [""] * len(found)
        )
        places = [place for _, place in found]
        rows = [
            Annotation(place.secret if isinstance(place, Link) else name, str(source), id=name)
            for name, place in found
        ]
        for row, label in zip(rows, labels, strict=True):
            row.subjects.append((None, label))
    copies = _download([place for place in places if isinstance(place, Link)], downloads)
    images: dict[Path, Annotation] = {}
    for row, place in zip(rows, places, strict=True):
        path = copies.get(place) if isinstance(place, Link) else place
        if path and (first := images.setdefault(path, row)) is not row:
            first.merge(row)
    return images


def _list_folder(source: Path | Link, downloads: Downloads | None) -> list[tuple[str, Path | Link]]:
    if isinstance(source, Path):
        return [(image_id(path, source), path) for path in list_images(source)]
    fetcher = downloads.fetcher if downloads else Fetcher()
    return [(listed.name, listed.link) for listed in fetcher.list(source)]


def _find_file(table: Path, row: Annotation) -> Path:
    # COCO data sets keep their files beside the JSON, or in a folder of one of these names.
    is_json = table.suffix.lower() == ".json"
    usual = (table.parent / "images", table.parent / "data", table.parent / ".." / "images")
    if path := find_file(table.parent, row.name):
        return path
    found = [*filter(None, (find_file(folder, row.name) for folder in usual if is_json))]
    if len({path.resolve() for path in found}) == 1:
        return found[0]
    if row.failure or not row.subjects:  # It gives no example, so it need not exist.
        return table.parent / row.name
    raise UserError(f"{row.where}: there is no file {row.name!r}. Paths are relative to the table.")


def _download(links: list[Link], downloads: Downloads | None) -> dict[Link, Path]:
    if not (links := list(dict.fromkeys(links))):
        return {}
    if downloads is None:
        raise UserError(f"{links[0]}: links are not fetched until their prefix is allowed.")
    for link in links:
        downloads.fetcher.require_allowed(link)
    copies, outcomes = {}, downloads.fetcher.download(links, downloads.folder)
    for link, outcome in zip(progress(links, "Downloading"), outcomes, strict=True):
        if isinstance(outcome, BadLinkError):
            log.warning("Skipped %s", outcome)
        else:
            copies[link] = outcome
    return copies


def _context(path: Path, image: Annotation, camera_from: CameraRule | None) -> Context:
    image.fit(path)
    context = image.context()
    if camera_from and not context.camera:
        context = replace(context, camera=camera_from(image.id or image.shown.replace("\\", "/")))
    # Reading every header is worth its time only where it gives scenes.
    return complete(context, "", path) if context.camera and not context.scene else context


def _labels(source: Path | Link, image: Annotation, labelled: bool) -> dict[AnyBox | None, str]:
    """Map each box to its label. A label of the whole frame goes to boxes that have none."""
    labels: dict[AnyBox | None, str] = {}
    for box, raw in image.subjects:
        label, earlier = tidy_label(raw) if labelled else "", labels.get(box, "")
        if label and earlier and label != earlier and not (box and box.problem):
            what = f"the box {box.to_json()} of {image.shown}" if box else image.shown
            raise UserError(f"{source} labels {what} both {earlier!r} and {label!r}.")
        labels[box] = label or earlier
    if len(labels) == 1:
        return labels
    of_frame = labels.pop(None, "")
    return {box: label or of_frame for box, label in labels.items()}


def label_letters(label: str) -> str:
    """Return a key for comparing labels: case-folded, without spaces."""
    return label.casefold().replace(" ", "")


def _class_folders(root: Path | Link, ids: list[str]) -> Iterator[str]:
    """Yield the label of each image id, or ""."""
    parts = [name.split("/") for name in ids]
    folders = {names[0] for names in parts if len(names) > 1} - {UNLABELLED_FOLDER}
    splits = sorted(name for name in folders if name.lower() in _SPLITS)
    # One such name among others is a class: a train is also a vehicle.
    if len(splits) > 1 or (splits and len(folders) == 1):
        suggestion = next((name for name in splits if name.lower().startswith("train")), splits[0])
        raise UserError(
            f"{root} holds splits ({', '.join(splits)}), not classes. "
            f"Give one of them, such as {str(root).rstrip('/')}/{suggestion}."
        )
    if folders and (loose := sum(len(names) == 1 for names in parts)):
        log.warning("%d files in %s lie outside a class folder: they are unlabelled", loose, root)
    for names in parts:
        yield names[0] if len(names) > 1 and names[0] in folders else ""


def _refuse_near_duplicates(source: Path | Link, labels: Iterable[str]) -> None:
    # "A" and "a" may be a slip or two letters of an alphabet, and only the user knows.
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        other = spellings.setdefault(label_letters(label), label)
        if other != label:
            raise UserError(
                f"{source} has the labels {other!r} and {label!r}, which differ only by case or "
                "spaces. Spell them alike if they are one class, or rename one."
            )
