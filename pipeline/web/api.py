"""The HTTP API. The review page and `sptnet-cli classes` use nothing else."""

from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ValidationError

from sptnet.formats.errors import UserError

from ..review import decisions, undo, uploads
from ..review.errors import NotFoundError
from ..review.names import clean_name
from ..review.service import ReviewService
from ..review.views import (
    Affected,
    ClassDetail,
    ClassOrder,
    ClassSummary,
    Deletion,
    Image,
    Images,
    Kind,
    LikelyMerge,
    MergeProposal,
    Order,
    Overview,
    SplitProposal,
)
from ..state.decision_log import Decision
from ..state.edits import Example
from . import bodies
from .bodies import MAX_SELECTION, Number


async def _review(request: Request) -> ReviewService:
    return request.app.state.review


async def _upload(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UserError("Send the image itself as the body, as curl --data-binary @FILE does.")
    return await request.body()


Review = Annotated[ReviewService, Depends(_review)]
Upload = Annotated[bytes, Depends(_upload)]
Limit = Annotated[int, Query(ge=1, le=MAX_SELECTION)]
Offset = Annotated[int, Query(ge=0, le=2**53)]

_PLAIN = bodies.Decide()
_BINARY = {"schema": {"type": "string", "format": "binary"}}
_IMAGE_BODY = {"requestBody": {"required": True, "content": {"image/*": _BINARY}}}
_DESCRIBED = {"application/json": {"schema": bodies.Described.model_json_schema()}}
_PREDICT_BODY = {"requestBody": {"required": True, "content": {"image/*": _BINARY, **_DESCRIBED}}}
JPEG: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/jpeg": _BINARY}}},
}


class Lookup(BaseModel, use_attribute_docstrings=True):
    answer: dict[str, Any]
    similar: list[Image]
    image: Image | None = None
    outline: list[float] | None = None
    """Where the box lies in /api/images/{key}/frame, in shares of its sides."""
    subject: list[float] | None = None
    """Where the network looked in /api/images/{key}, in shares of its sides."""


class Ticket(BaseModel):
    ticket: str
    answer: dict[str, Any]
    has_thumbnail: bool


def _whole(review: ReviewService, data: bytes, name: str = "The upload") -> Example:
    return review.uploads.examples([uploads.Upload(name, data)])[0]


def _lookup(
    review: ReviewService, embedding: np.ndarray, anomaly: float | None, limit: int
) -> Lookup:
    return Lookup(
        answer=dict(review.answer(embedding, anomaly)), similar=review.similar(embedding, limit)
    )


def jpeg_response(data: bytes | None) -> Response:
    if data is None:
        raise NotFoundError("No such picture is stored.")
    return Response(data, media_type="image/jpeg")


def api_router() -> APIRouter:
    # The guard checks the token. This only tells OpenAPI of it.
    return APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))])


router = api_router()


@router.post("/predict", openapi_extra=_PREDICT_BODY)
def predict(review: Review, body: Upload) -> dict[str, Any] | list[dict[str, Any]]:
    """Answer an image as a worker would. Nothing is stored.

    The image itself gets one result. Its description in JSON gets a list, with one for each box.
    """
    # No image format starts with a brace, and curl calls every body a form.
    if not body.lstrip().startswith(b"{"):
        example = _whole(review, body)
        return dict(review.answer(example.embedding, example.anomaly))
    try:
        described = bodies.Described.model_validate_json(body)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False)) from None
    return review.uploads.predict(described.to_upload())


@router.post("/similar", openapi_extra=_IMAGE_BODY)
def similar_to_upload(review: Review, image: Upload, limit: Limit = 24) -> Lookup:
    """Answer an image, and list its nearest stored images. Nothing is stored."""
    example = _whole(review, image)
    return _lookup(review, example.embedding, example.anomaly, limit)


@router.post("/uploads", openapi_extra=_IMAGE_BODY)
def hold_upload(
    review: Review, image: Upload, image_id: Annotated[str, Query(alias="id", min_length=1)]
) -> Ticket:
    """Answer an image, and hold it in memory for a later /examples."""
    example = _whole(review, image, image_id)
    return Ticket(
        ticket=review.uploads.hold(example),
        answer=dict(review.answer(example.embedding, example.anomaly)),
        has_thumbnail=example.thumbnail is not None,
    )


@router.get("/uploads/{ticket}", **JPEG)
def held_upload(review: Review, ticket: str) -> Response:
    return jpeg_response(review.uploads.held(ticket).thumbnail)


@router.get("/uploads/{ticket}/similar")
def similar_to_held_upload(review: Review, ticket: str, limit: Limit = 24) -> Lookup:
    example = review.uploads.held(ticket)
    return _lookup(review, example.embedding, example.anomaly, limit)


@router.get("/overview")
def overview(review: Review, seconds: Annotated[int, Query(ge=1)] = 3600) -> Overview:
    """Give totals, and the traffic over the latest `seconds`. A week of it is kept."""
    return review.overview(seconds)


@router.get("/cameras")
def list_cameras(review: Review) -> list[str]:
    """List the cameras of the held images."""
    return review.cameras()


@router.get("/classes")
def list_classes(
    review: Review,
    response: Response,
    search: str = "",
    name: str | None = None,
    kind: Kind | None = None,
    camera: str | None = None,
    ids: Annotated[list[int] | None, Query(alias="id")] = None,
    order: ClassOrder | None = None,
    limit: Annotated[int | None, Query(ge=1, le=MAX_SELECTION)] = None,
    offset: Offset = 0,
) -> list[ClassSummary]:
    """List all classes, or a page of those that match. X-Total-Count says how many do.

    `search` is part of a name, or an id. `name` is a whole name, in any spelling.
    """
    page = slice(offset, limit and offset + limit)
    total, classes = review.classes(order, kind, search, ids, name, camera, page)
    response.headers["X-Total-Count"] = str(total)
    return classes


@router.get("/merges")
def likely_merges(review: Review, limit: Limit = 24) -> list[LikelyMerge]:
    """Suggest merges for the classes that await a name, the likeliest first."""
    return review.likely_merges(limit)


@router.post("/classes")
def create_class(review: Review, body: bodies.Create) -> Decision:
    """Make a class from held images. Their look-alikes join it."""
    return review.decide(decisions.create, body.keys, body.name, expect=body.expect)


@router.get("/classes/{class_id}")
def describe_class(review: Review, class_id: Number) -> ClassDetail:
    """Describe a class, or the one that it was merged into."""
    return review.class_detail(class_id)


@router.get("/classes/{class_id}/images")
def class_images(
    review: Review,
    class_id: Number,
    order: Order = "typical",
    limit: Limit = 24,
    offset: Offset = 0,
    camera: str | None = None,
) -> Images:
    return review.images(class_id, order, limit, offset, camera)


@router.get("/classes/{class_id}/unlike")
def unlike_images(
    review: Review, class_id: Number, limit: Limit = 24, offset: Offset = 0
) -> Images:
    """List the images that brought a named class back into the queue."""
    return review.unlike_images(class_id, limit, offset)


@router.post("/classes/{class_id}/keep")
def keep(review: Review, class_id: Number, body: bodies.Decide = _PLAIN) -> Decision:
    """Accept what a named class has grown into, which takes it out of the queue."""
    return review.decide(decisions.keep, class_id, expect=body.expect)


@router.post("/classes/{class_id}/rename")
def rename(review: Review, class_id: Number, body: bodies.Rename) -> Decision:
    return review.decide(decisions.rename, class_id, body.name, expect=body.expect)


@router.get("/classes/{class_id}/merge")
def propose_merge(
    review: Review, class_id: Number, into: Number, limit: Limit = 8
) -> MergeProposal:
    """Show both sides of a merge: their typical images, and their worst."""
    return review.merge_proposal(class_id, into, limit)


@router.post("/classes/{class_id}/merge")
def merge(review: Review, class_id: Number, body: bodies.Merge) -> Decision:
    return review.decide(decisions.merge, class_id, body.into, expect=body.expect)


@router.get("/classes/{class_id}/split")
def propose_split(review: Review, class_id: Number, limit: Limit = 24) -> SplitProposal:
    """Show the typical images of the two groups that a split would make."""
    return review.split_proposal(class_id, limit)


@router.post("/classes/{class_id}/split")
def split(review: Review, class_id: Number, body: bodies.Split | None = None) -> Decision:
    body = body or bodies.Split()
    return review.decide(decisions.split, class_id, body.name, expect=body.expect)


@router.post("/classes/{class_id}/dismiss")
def dismiss(review: Review, class_id: Number, body: bodies.Decide = _PLAIN) -> Decision:
    """Mark junk or background: still answered, but out of the novel rate and the queue."""
    return review.decide(decisions.dismiss, class_id, True, expect=body.expect)


@router.post("/classes/{class_id}/reinstate")
def reinstate(review: Review, class_id: Number, body: bodies.Decide = _PLAIN) -> Decision:
    """End a dismissal."""
    return review.decide(decisions.dismiss, class_id, False, expect=body.expect)


@router.post("/classes/{class_id}/retire")
def retire(review: Review, class_id: Number, body: bodies.Decide = _PLAIN) -> Decision:
    """Stop answering a class. Its images become novel, and are set aside."""
    return review.decide(decisions.retire, class_id, expect=body.expect)


@router.post("/examples")
def teach(review: Review, body: bodies.Teach) -> Decision:
    """Teach a class from example images. The class is made if none has this name."""
    name = clean_name(body.name)
    examples = [review.uploads.held(ticket) for ticket in body.uploads]
    examples += review.uploads.examples([image.to_upload() for image in body.images])
    return review.decide(decisions.teach, name, examples, expect=body.expect)


@router.get("/novel")
def novel_images(
    review: Review,
    order: Order = "alike",
    limit: Limit = 120,
    offset: Offset = 0,
    camera: str | None = None,
) -> Images:
    """List the images that wait for a class."""
    return review.images(None, order, limit, offset, camera)


@router.get("/images")
def find_images(review: Review, image_id: Annotated[str, Query(alias="id")]) -> list[Image]:
    """List the held images that have this id: one for each box of each arrival."""
    return review.find(image_id)


@router.post("/images/move")
def move_images(review: Review, body: bodies.Move) -> Decision:
    return review.decide(decisions.move, body.keys, body.class_id, expect=body.expect)


@router.post("/images/delete")
def delete_copies(review: Review, body: bodies.Delete) -> Deletion:
    """Delete stored copies for good, by id or by key. Labels and vectors stay."""
    return review.delete_thumbnails(body.ids, body.keys)


@router.get("/images/{key}", **JPEG)
def stored_copy(review: Review, key: Number) -> Response:
    return jpeg_response(review.thumbnail(key))


@router.get("/images/{key}/frame", **JPEG)
def stored_frame(review: Review, key: Number) -> Response:
    """Give the frame that a crop was cut from."""
    frame = review.frame(key)
    return jpeg_response(frame.jpeg if frame else None)


@router.get("/images/{key}/similar")
def similar_to_held(review: Review, key: Number, limit: Limit = 24) -> Lookup:
    """Give today's answer for a held image, and its nearest stored images."""
    image, embedding = review.held_image(key)
    found = _lookup(review, embedding, image.anomaly, limit)
    found.subject, frame = review.subject(key), review.frame(key) if image.box else None
    found.image, found.outline = image, frame.outline.to_json() if frame else None
    return found


@router.get("/decisions")
def list_decisions(review: Review, limit: Limit = 100, offset: Offset = 0) -> list[Decision]:
    """Read the decision log, newest first."""
    return review.decisions(limit, offset)


@router.get("/decisions/{number}")
def describe_decision(review: Review, number: Number) -> Decision:
    return review.decision(number)


@router.get("/decisions/{number}/images")
def affected_images(review: Review, number: Number, limit: Limit = 120) -> Affected:
    """List the images that a decision was about, and the look-alikes that followed them."""
    return review.affected(number, limit)


@router.post("/undo")
def undo_decision(review: Review, body: bodies.Undo | None = None) -> Decision:
    """Take a decision back, unless a later one builds on it."""
    return review.decide(undo.undo, body.number if body else None)


@router.post("/redo")
def redo_decision(review: Review, body: bodies.Undo | None = None) -> Decision:
    """Take an undo back, unless its classes or images have been decided on since."""
    return review.decide(undo.redo, body.number if body else None)
