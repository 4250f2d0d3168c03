"""COCO, COCO Camera Traps and MegaDetector JSON."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sptnet.formats.annotations import Annotation
from sptnet.formats.boxes import AnyBox, Box, bad_box, parse_box
from sptnet.formats.context import parse_name
from sptnet.formats.errors import UserError
from sptnet.formats.times import is_day_first, parse_time

log = logging.getLogger(__name__)

# MegaDetector's advice for version 5, and for version 4.
MIN_CONFIDENCE = 0.2
_MIN_CONFIDENCE_V4 = 0.8
_MIN_CLASS_CONFIDENCE = 0.5
_FORMATS = "COCO, COCO Camera Traps or MegaDetector JSON"


def read_json(table: Path, text: str, min_confidence: float | None) -> list[Annotation]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{table} is not valid JSON: {error}.") from None
    try:
        images = document if isinstance(document, list) else document["images"]
        if isinstance(document, list) and images and "image_id" in images[0]:
            raise UserError(
                f"{table} holds COCO results, which name no files. "
                'Put them in the data set\'s JSON as its "annotations".'
            )
        is_coco = bool(images) and "file_name" in images[0]
        annotations = [*(_coco if is_coco else _megadetector)(table, document, min_confidence)]
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{table} is not {_FORMATS}: {error} is missing.") from None
    except (TypeError, ValueError, AttributeError, IndexError, OverflowError) as error:
        raise UserError(f"{table} is not {_FORMATS}: a field has the wrong type.") from error
    _parse_times(table, annotations)
    return annotations


def _coco(table: Path, document: Any, min_confidence: float | None) -> Iterator[Annotation]:
    names = {str(each["id"]): str(each["name"] or "") for each in document.get("categories") or ()}
    threshold = MIN_CONFIDENCE if min_confidence is None else min_confidence
    rows: dict[str, list[Any]] = defaultdict(list)
    for row in document.get("annotations") or ():
        rows[str(row["image_id"])].append(row)
    ids = {str(image["id"]) for image in document["images"]}
    if len(ids) < len(document["images"]):
        raise UserError(f"{table} gives two images the same id.")
    if unknown := rows.keys() - ids:
        raise UserError(f"{table} annotates the image {min(unknown)!r}, which it does not list.")
    has_boxes = any(_coco_box(row) for group in rows.values() for row in group)
    for number, image in enumerate(document["images"], 1):
        annotation = _annotation(table, number, image, "file_name")
        if image.get("corrupt") in (True, "true", "True"):
            annotation.failure = "marked as corrupt"
        size = float(image.get("width") or 0), float(image.get("height") or 0)
        annotation.size = size if min(size) > 0 else None
        subjects = []
        for row in rows[str(image["id"])]:
            if (category := str(row["category_id"])) not in names:
                raise UserError(f"{annotation.where}: there is no category {category!r}.")
            box, score = _coco_box(row), row.get("score")
            is_blank = has_boxes and box is None and names[category].lower() == "empty"
            if not (is_blank or (box and score is not None and float(score) < threshold)):
                subjects.append((box, "" if row.get("iscrowd") else names[category]))
        annotation.subjects = _one_label(subjects) if subjects or has_boxes else [(None, "")]
        yield annotation


def _coco_box(row: Any) -> AnyBox | None:
    if row.get("bbox"):
        return parse_box(row["bbox"], "corner")
    return _relative_box(row["bbox_relative"]) if row.get("bbox_relative") else None


def _one_label(subjects: list[tuple[AnyBox | None, str]]) -> list[tuple[AnyBox | None, str]]:
    """A frame that holds two species has no one label, and "animal" yields to a frame's species."""
    labels = {label for box, label in subjects if box is None}
    if not labels:
        return subjects
    boxed = [(box, "" if label == "animal" else label) for box, label in subjects if box]
    return [*boxed, (None, labels.pop() if len(labels) == 1 else "")]


def _megadetector(table: Path, document: Any, min_confidence: float | None) -> Iterator[Annotation]:
    # A bare list comes from Microsoft's command, with named categories and corners in pixels.
    is_list = isinstance(document, list)
    top = {"images": document} if is_list else document
    info, categories = top.get("info") or {}, top.get("detection_categories")
    species = top.get("classification_categories")
    threshold = _typical_threshold(info) if min_confidence is None else min_confidence
    sure = (info.get("classifier_metadata") or {}).get("typical_classification_threshold")
    sure = float(sure or _MIN_CLASS_CONFIDENCE)
    for number, image in enumerate(top["images"], 1):
        annotation = _annotation(table, number, image, "file")
        if image.get("failure") or image.get("detections") is None:
            annotation.failure = f"the detector failed: {image.get('failure') or 'no result'}"
        for found in () if annotation.failure else image["detections"]:
            category, score = str(found["category"]), found["confidence" if is_list else "conf"]
            # The format says that a category which is not listed is no detection.
            if float(score) < threshold or (categories and category not in categories):
                continue
            label = categories[category] if categories else category
            if species:
                ranked = found.get("classifications") or [(None, 0)]
                best, chance = max(ranked, key=lambda pair: float(pair[1]))[:2]
                label = species[str(best)] if float(chance) >= sure else ""
            box = (parse_box if is_list else _relative_box)(found.get("bbox"))
            annotation.subjects.append((box, str(label)))
        yield annotation


def _typical_threshold(info: Any) -> float:
    stated = (info.get("detector_metadata") or {}).get("typical_detection_threshold")
    if stated is not None:
        return float(stated)
    is_v4 = re.search(r"(md|megadetector)_?v4", str(info.get("detector")), re.I)
    return _MIN_CONFIDENCE_V4 if is_v4 else MIN_CONFIDENCE


def _relative_box(value: Any) -> AnyBox:
    box = parse_box(value, "corner")
    return box if isinstance(box, Box) and box.relative else bad_box(value)


def _annotation(table: Path, number: int, image: Any, key: str) -> Annotation:
    where, name = f"{table}, image {number}", image[key].strip()
    try:
        camera = parse_name(image.get("camera", image.get("location")), "camera")
        scene = parse_name(image.get("scene", image.get("seq_id")), "scene")
        time = parse_name(image.get("datetime", image.get("date_captured")), "time")
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
    return Annotation(name, where, camera, scene, time)


def _parse_times(table: Path, annotations: list[Annotation]) -> None:
    """Published data sets hold some times that are no times, and nobody edits those by hand."""
    unread, day_first = 0, is_day_first(each.time for each in annotations if each.time)
    for annotation in annotations:
        try:
            annotation.time = parse_time(annotation.time, day_first) if annotation.time else None
        except UserError:
            annotation.time, unread = None, unread + 1
    if unread:
        log.warning("%d times in %s are invalid or ambiguous, and are not used", unread, table)
