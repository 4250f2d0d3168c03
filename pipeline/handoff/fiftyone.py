"""FiftyOne's own format, `FiftyOneDataset`: metadata.json, and samples.json in MongoDB's JSON."""

import io
import json
import random
import zlib
from base64 import b64encode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..review.corrections import Correction
from .images import NO_CLASS, Image, answered_images, class_names
from .json_lists import convert_items
from .rows import LabelRows, Row

SAMPLES = "samples.json"
CONFIRMED = "confirmed"
_VERSION = "1.22.1"  # FiftyOne migrates a data set from the version that it states.
_OF_IMAGE = dict.fromkeys(("image_id", "camera", "scene", "time"), "String")
_OF_ROW = {
    "key": "Int",
    **dict.fromkeys(("exported_label", "status", "labelled_by"), "String"),
    "novelty": "Float",
    "embedding": "Vector",
}


def write(rows: LabelRows, folder: Path) -> int:
    """A whole frame gets the Classification `label`, and one with boxes the Detections `boxes`."""
    metadata = {
        "version": _VERSION,
        "media_type": "image",
        "info": rows.about,
        "default_classes": class_names(rows),
        "sample_fields": _schema(),
    }
    (folder / "metadata.json").write_text(json.dumps(metadata))
    count = 0
    with (folder / SAMPLES).open("w") as file:
        file.write('{"samples": [\n')
        for image in answered_images(rows):
            file.write((",\n" if count else "") + json.dumps(_sample(image)))
            count += len(image.rows)
        file.write("\n]}\n")
    return count


def read(path: Path) -> Iterator[Correction | None]:
    """Yield the labels that were changed or tagged as confirmed, and None for a new box."""
    kind = "a FiftyOneDataset made from export-labels"
    return convert_items(path, "samples.item", kind, _corrections)


def _corrections(sample: dict[str, Any]) -> Iterator[Correction | None]:
    image_id = sample["image_id"]
    # Code often replaces a Classification as a whole, so its key is kept on the sample.
    labels = [(sample["label"], sample)] if sample.get("label") else []
    labels += [(box, box) for box in (sample.get("boxes") or {}).get("detections") or ()]
    for label, about in labels:
        if about.get("key") is None:
            yield None
            continue
        given, exported = label.get("label") or NO_CLASS, about["exported_label"]
        if given != exported or CONFIRMED in [*sample.get("tags", ()), *label.get("tags", ())]:
            given, exported = (None if name == NO_CLASS else name for name in (given, exported))
            yield Correction(about["key"], image_id, given, exported)


def _sample(image: Image) -> dict[str, Any]:
    first = image.rows[0]
    sample: dict[str, Any] = {
        "filepath": image.path,
        "tags": [],
        "_media_type": "image",
        "_rand": 0.999 + random.random() / 1000,  # What FiftyOne shuffles by.
        **dict(zip(_OF_IMAGE, (first.id, first.camera, first.scene, first.time), strict=True)),
    }
    if not image.boxes:
        return sample | _about(first) | {"label": _label("Classification", first)}
    detections = [
        _label("Detection", row) | _about(row) | {"bounding_box": box}
        for row, box in zip(image.rows, image.boxes, strict=True)
    ]
    return sample | {"boxes": {"_cls": "Detections", "detections": detections}}


def _label(kind: str, row: Row) -> dict[str, Any]:
    return {
        "_id": {"$oid": f"{random.getrandbits(96):024x}"},
        "_cls": kind,
        "tags": [],
        "label": row.label or NO_CLASS,
        "confidence": row.confidence,
    }


def _about(row: Row) -> dict[str, Any]:
    vector = None if row.embedding is None else _vector(row.embedding)
    values = row.key, row.label or NO_CLASS, row.status, row.labelled_by, row.novelty, vector
    return dict(zip(_OF_ROW, values, strict=True))


def _vector(embedding: np.ndarray) -> dict[str, Any]:
    np.save(encoded := io.BytesIO(), embedding, allow_pickle=False)
    text = b64encode(zlib.compress(encoded.getvalue(), 1)).decode()
    return {"$binary": {"base64": text, "subType": "00"}}


def _schema() -> list[dict[str, Any]]:
    def field(name: str, kind: str, item: str | None = None, **more: Any) -> dict[str, Any]:
        ftype, subfield = (each and f"fiftyone.core.fields.{each}Field" for each in (kind, item))
        return {"name": name, "ftype": ftype, "subfield": subfield, "db_field": name, **more}

    def plain(kinds: dict[str, str]) -> list[dict[str, Any]]:
        return [field(name, kind) for name, kind in kinds.items()]

    def holding(kind: str, fields: list[dict[str, Any]]) -> dict[str, Any]:
        return {"embedded_doc_type": f"fiftyone.core.{kind}", "fields": fields}

    common = [field("id", "ObjectId", db_field="_id"), field("tags", "List", "String")]
    label = [*common, *plain({"label": "String", "confidence": "Float"})]
    box = [*label, field("bounding_box", "List", "Float"), *plain(_OF_ROW)]
    boxes = field("detections", "List", "EmbeddedDocument", **holding("labels.Detection", box))
    numbers = dict.fromkeys(("size_bytes", "width", "height", "num_channels"), "Int")
    of_file = plain(numbers | {"mime_type": "String"})
    return [
        *common,
        *plain({"filepath": "String", "_media_type": "String", "_rand": "Float"}),
        field("_dataset_id", "ObjectId"),
        *(field(name, "DateTime", read_only=True) for name in ("created_at", "last_modified_at")),
        field("metadata", "EmbeddedDocument", **holding("metadata.ImageMetadata", of_file)),
        field("label", "EmbeddedDocument", **holding("labels.Classification", label)),
        field("boxes", "EmbeddedDocument", **holding("labels.Detections", [boxes])),
        *plain(_OF_IMAGE | _OF_ROW),
    ]
