"""Label Studio's tasks, with the labels as predictions, and its JSON export of annotations."""

import json
from collections.abc import Iterator
from itertools import chain, count, islice
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from sptnet.formats.errors import UserError
from sptnet.formats.links import is_url

from ..review.corrections import Correction
from .images import NO_CLASS, Image, answered_images, class_names
from .json_lists import convert_items
from .rows import LabelRows

_WHOLE, _BOXES, _PICTURE = "label", "boxes", "image"
# Label Studio takes an upload of at most 250 MB, and imports it within one request.
_FILE_BYTES = 50 * 10**6


def write(rows: LabelRows, folder: Path, document_root: Path) -> int:
    """Write tasks-N.json and config.xml. Local files are served from below `document_root`."""
    names, root = class_names(rows), document_root.resolve().as_posix().rstrip("/") + "/"
    images, controls, written = answered_images(rows), set[str](), 0
    for number in count(1):
        if not (first := [*islice(images, 1)]):
            break
        with (folder / f"tasks-{number}.json").open("w") as file:
            size = 0
            for image in chain(first, images):
                task = json.dumps(_task(image, root))
                size += file.write((",\n" if size else "[") + task)
                controls.add(_BOXES if image.boxes else _WHOLE)
                written += len(image.rows)
                if size > _FILE_BYTES:
                    break
            file.write("]\n")
    (folder / "config.xml").write_text(_config(names, controls), encoding="utf-8")
    return written


def read(path: Path) -> Iterator[Correction | None]:
    """Yield every label that a person submitted, and None for a new box."""
    kind = "Label Studio's JSON export (not JSON-MIN) of tasks from export-labels"
    return convert_items(path, "item", kind, _corrections)


def _corrections(task: dict[str, Any]) -> Iterator[Correction | None]:
    data = task["data"]
    exported = json.loads(data["exported_labels"])
    submitted = [each for each in task.get("annotations", ()) if not each.get("was_cancelled")]
    if not submitted:
        return
    last = max(submitted, key=lambda a: (bool(a.get("ground_truth")), a.get("updated_at") or ""))
    for result in last["result"]:
        if result.get("from_name") == _WHOLE:
            key, names = "" if data["boxes"] else next(iter(exported)), result["value"]["choices"]
        elif result.get("from_name") == _BOXES:
            key, names = result["id"].removeprefix("key-"), result["value"]["rectanglelabels"]
        else:
            continue
        if len(names) > 1:
            raise ValueError(f"{data['image_id']!r} has several labels in one place")
        if key not in exported:
            yield None
        elif names:
            given = None if names[0] == NO_CLASS else names[0]
            yield Correction(int(key), data["image_id"], given, exported[key])


def _task(image: Image, root: str) -> dict[str, Any]:
    first = image.rows[0]
    results = [
        _result(_BOXES, "rectanglelabels", row.label, row.key, x=x, y=y, width=w, height=h)
        | {"score": row.confidence}
        for row, box in zip(image.rows, image.boxes, strict=False)
        for x, y, w, h in [[100 * share for share in box]]
    ] or [_result(_WHOLE, "choices", first.label, first.key)]
    data = {
        _PICTURE: _url(image.path, root),
        "image_id": first.id,
        "labels": ", ".join(dict.fromkeys(row.label or NO_CLASS for row in image.rows)),
        "labelled_by": ", ".join(sorted({str(row.labelled_by) for row in image.rows})),
        "novelty": max(row.novelty or 0 for row in image.rows),
        "boxes": len(image.boxes),
        **{name: value for name in ("camera", "scene", "time") if (value := getattr(first, name))},
        # As text, or the Data Manager would show a column for each key.
        "exported_labels": json.dumps({row.key: row.label for row in image.rows}),
    }
    score = min(row.confidence or 0 for row in image.rows)
    # A project shows the predictions of one version only, so all exports have the same.
    prediction = {"model_version": "sptnet", "score": score, "result": results}
    return {"data": data, "predictions": [prediction]}


def _result(control: str, kind: str, label: str | None, key: int, **box: float) -> dict[str, Any]:
    # An annotation that starts from a prediction keeps the ids of its regions.
    names = {"id": f"key-{key}", "from_name": control, "to_name": _PICTURE, "type": kind}
    return names | {"value": {kind: [label or NO_CLASS], **box}}


def _url(path: str, root: str) -> str:
    if is_url(path):
        return path
    if not path.startswith(root):
        raise UserError(f"{path} does not lie below the --document-root, {root}.")
    return f"/data/local-files/?d={quote(path.removeprefix(root))}"


def _config(names: list[str], controls: set[str]) -> str:
    view = ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name=_PICTURE, value=f"${_PICTURE}")
    for control, tag, item in ((_WHOLE, "Choices", "Choice"), (_BOXES, "RectangleLabels", "Label")):
        if control in controls:
            parent = ElementTree.SubElement(view, tag, name=control, toName=_PICTURE)
            for name in names:
                # In a value, $word is a variable. An annotation holds the alias, if there is one.
                shown = name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
                alias = {} if shown == name else {"alias": name}
                ElementTree.SubElement(parent, item, alias, value=shown)
    ElementTree.indent(view)
    return ElementTree.tostring(view, encoding="unicode") + "\n"
