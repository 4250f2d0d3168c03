"""The answer for one image or box, as users see it."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.formats.boxes import AnyBox
from sptnet.formats.context import Context
from sptnet.inference.embedder import Embedded

Status = Literal["known", "discovered", "novel", "empty", "rejected"]
Labeller = Literal["person", "model"]


class Candidate(TypedDict):
    class_id: int
    label: str
    score: float


class Answer(TypedDict):
    status: Status
    label: str | None
    class_id: int | None
    confidence: float | None
    novelty: float | None
    candidates: list[Candidate]
    reason: NotRequired[str]
    model: str
    catalog_version: int


class ContextFields(TypedDict, total=False):
    box: list[float] | str
    camera: str
    scene: str
    time: str


class Result(Answer, ContextFields):
    id: str
    source: dict[str, Any]
    revision: int
    labelled_by: NotRequired[Labeller]


def answer(images: Sequence[Embedded], catalog: Catalog, model: str) -> list[Answer]:
    embeddings = [image.embedding for image in images if image.embedding is not None]
    answers = iter(answer_embeddings(np.stack(embeddings), catalog, model) if embeddings else [])
    return [
        no_class(image.reason, catalog, model) if image.embedding is None else next(answers)
        for image in images
    ]


def answer_embeddings(
    embeddings: np.ndarray, catalog: Catalog, model: str, class_ids: Sequence[int] | None = None
) -> list[Answer]:
    """Answer each row. `class_ids` are decisions already made, which overrule the catalog's."""
    assigned = catalog.assign(embeddings)
    answers: list[Answer] = []
    for row, own_choice in enumerate(assigned.class_ids.tolist()):
        class_id = own_choice if class_ids is None else class_ids[row]
        scores = dict(
            zip(
                assigned.candidate_ids[row].tolist(),
                assigned.candidate_scores[row].tolist(),
                strict=True,
            )
        )
        confidence = assigned.confidence[row] if class_id == own_choice else scores.get(class_id, 0)
        status, label, live_id = describe(class_id, catalog)
        answers.append(
            {
                "status": status,
                "label": label,
                "class_id": live_id,
                "confidence": round(float(confidence), 4),
                "novelty": round(float(assigned.novelty[row]), 4),
                "candidates": [
                    {"class_id": other, "label": catalog.info(other).name, "score": round(score, 4)}
                    for other, score in scores.items()
                ],
                "model": model,
                "catalog_version": catalog.version,
            }
        )
    return answers


def no_class(reason: str | None, catalog: Catalog, model: str) -> Answer:
    """Return a rejection or, without a reason, the answer for a frame with nothing in it."""
    given: Answer = {
        "status": "empty" if reason is None else "rejected",
        "label": None,
        "class_id": None,
        "confidence": None,
        "novelty": None,
        "candidates": [],
        "model": model,
        "catalog_version": catalog.version,
    }
    if reason is not None:
        given["reason"] = reason
    return given


def describe(class_id: int, catalog: Catalog) -> tuple[Status, str | None, int | None]:
    """Return a class id's current status, label and id."""
    if catalog.resolve(class_id) == NOVEL:
        return "novel", None, None
    info = catalog.info(class_id)
    return "known" if info.known else "discovered", info.name, info.id


def context_fields(context: Context, box: AnyBox | None) -> ContextFields:
    """Return those of a result's box, camera, scene and time that are known."""
    fields = {name: getattr(context, name) for name in ("camera", "scene", "time")}
    fields = {"box": None if box is None else box.to_json(), **fields}
    return cast(ContextFields, {name: value for name, value in fields.items() if value is not None})


def to_result(
    image_id: str,
    given: Answer,
    source: dict[str, Any],
    revision: int = 0,
    about: ContextFields | None = None,
) -> Result:
    fields = {"id": image_id, **(about or {}), **given, "source": source, "revision": revision}
    return cast(Result, fields)
