"""The answer for one image or box, as users see it."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.formats.boxes import AnyBox
from sptnet.formats.context import Context
from sptnet.inference.jobs import Embedded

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
    subject: NotRequired[list[float]]
    anomaly: NotRequired[float]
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
    embedded = [image for image in images if image.embedding is not None]
    answers = []
    if embedded:
        embeddings = np.array([image.embedding for image in embedded])
        answers = answer_embeddings(embeddings, catalog, model, None, [i.anomaly for i in embedded])
    for image, given in zip(embedded, answers, strict=True):
        if image.subject is not None:
            given["subject"] = image.subject
    rest = iter(answers)
    return [
        no_class(image.reason, catalog, model) if image.embedding is None else next(rest)
        for image in images
    ]


def answer_embeddings(
    embeddings: np.ndarray,
    catalog: Catalog,
    model: str,
    class_ids: Sequence[int] | None = None,
    anomalies: Sequence[float | None] | None = None,
) -> list[Answer]:
    """Answer each row. `class_ids` are decisions already made, which overrule the catalog's."""
    assigned, names = catalog.assign(embeddings, anomalies), catalog.name_by_id
    confidence, novelty, scores = (
        np.round(column.astype(float), 4).tolist()
        for column in (assigned.confidence, assigned.novelty, assigned.candidate_scores)
    )
    own_choices, candidates = assigned.class_ids.tolist(), assigned.candidate_ids.tolist()
    chosen = own_choices if class_ids is None else class_ids
    described = {class_id: describe(class_id, catalog) for class_id in set(chosen)}
    answers: list[Answer] = []
    for row, class_id in enumerate(chosen):
        ranked = [*zip(candidates[row], scores[row], strict=True)]
        status, label, live_id = described[class_id]
        is_own = class_id == own_choices[row]
        answers.append(
            {
                "status": status,
                "label": label,
                "class_id": live_id,
                "confidence": confidence[row] if is_own else dict(ranked).get(class_id, 0.0),
                "novelty": novelty[row],
                "candidates": [
                    {"class_id": other, "label": names[other], "score": score}
                    for other, score in ranked
                ],
                "model": model,
                "catalog_version": catalog.version,
            }
        )
        if anomalies and (anomaly := anomalies[row]) is not None:
            answers[-1]["anomaly"] = anomaly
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
    fields: ContextFields = {} if box is None else {"box": box.to_json()}
    if context.camera is not None:
        fields["camera"] = context.camera
    if context.scene is not None:
        fields["scene"] = context.scene
    if context.time is not None:
        fields["time"] = context.time
    return fields


def to_result(
    image_id: str,
    given: Answer,
    source: dict[str, Any],
    revision: int = 0,
    about: ContextFields | None = None,
) -> Result:
    fields = {"id": image_id, **(about or {}), **given, "source": source, "revision": revision}
    return cast(Result, fields)
