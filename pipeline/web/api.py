"""The HTTP API. The review page and `sptnet-cli classes` use nothing else."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from sptnet.formats.errors import UserError

from ..review import decisions
from ..review.names import clean_name
from ..review.service import ReviewService
from ..review.undo import undo as undo_decision
from ..review.views import (
    ClassDetail,
    ClassSummary,
    Deletion,
    Image,
    Images,
    Order,
    Overview,
    SplitProposal,
)
from ..state.decision_log import Decision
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

_BINARY = {"schema": {"type": "string", "format": "binary"}}
_IMAGE_BODY = {"requestBody": {"required": True, "content": {"image/*": _BINARY}}}


class Lookup(BaseModel):
    answer: dict[str, Any]
    similar: list[Image]


# The guard checks the token. This only tells OpenAPI of it.
router = APIRouter(prefix="/api", dependencies=[Depends(HTTPBearer(auto_error=False))])


@router.post("/predict", openapi_extra=_IMAGE_BODY)
def predict(review: Review, image: Upload) -> dict[str, Any]:
    """Answer the image that is the request's body, as a worker would. Nothing is stored."""
    (embedded,) = review.embed([("The upload", image)])
    return dict(review.answer(embedded.embedding))


@router.post("/similar", openapi_extra=_IMAGE_BODY)
def similar_to_upload(review: Review, image: Upload, limit: Limit = 24) -> Lookup:
    """Answer an image, and list its nearest stored images. Nothing is stored."""
    (embedded,) = review.embed([("The upload", image)])
    vector = embedded.embedding
    return Lookup(answer=dict(review.answer(vector)), similar=review.similar(vector, limit))


@router.get("/overview")
def overview(review: Review, seconds: Annotated[int, Query(ge=1)] = 3600) -> Overview:
    """Give totals, and the traffic over the latest `seconds`. A week of it is kept."""
    return review.overview(seconds)


@router.get("/classes")
def list_classes(review: Review) -> list[ClassSummary]:
    return review.classes()


@router.post("/classes")
def create_class(review: Review, body: bodies.Create) -> Decision:
    """Make a class from held images. Their look-alikes join it."""
    return review.decide(decisions.create, body.keys, body.name)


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
) -> Images:
    return review.images(class_id, order, limit, offset)


@router.post("/classes/{class_id}/rename")
def rename(review: Review, class_id: Number, body: bodies.Rename) -> Decision:
    return review.decide(decisions.rename, class_id, body.name)


@router.post("/classes/{class_id}/merge")
def merge(review: Review, class_id: Number, body: bodies.Merge) -> Decision:
    return review.decide(decisions.merge, class_id, body.into)


@router.get("/classes/{class_id}/split")
def propose_split(review: Review, class_id: Number, limit: Limit = 24) -> SplitProposal:
    """Show the typical images of the two groups that a split would make."""
    return review.split_proposal(class_id, limit)


@router.post("/classes/{class_id}/split")
def split(review: Review, class_id: Number, body: bodies.Split | None = None) -> Decision:
    return review.decide(decisions.split, class_id, body.name if body else None)


@router.post("/classes/{class_id}/dismiss")
def dismiss(review: Review, class_id: Number) -> Decision:
    """Mark junk or background: still answered, but out of the novel rate and the queue."""
    return review.decide(decisions.dismiss, class_id, True)


@router.post("/classes/{class_id}/reinstate")
def reinstate(review: Review, class_id: Number) -> Decision:
    """End a dismissal."""
    return review.decide(decisions.dismiss, class_id, False)


@router.post("/classes/{class_id}/retire")
def retire(review: Review, class_id: Number) -> Decision:
    """Stop answering a class. Its images become novel, and are set aside."""
    return review.decide(decisions.retire, class_id)


@router.post("/examples")
def teach(review: Review, body: bodies.Teach) -> Decision:
    """Teach a class from example images. The class is made if none has this name."""
    name = clean_name(body.name)
    examples = review.embed([(image.id, image.data) for image in body.images])
    return review.decide(decisions.teach, name, examples)


@router.get("/novel")
def novel_images(
    review: Review, order: Order = "alike", limit: Limit = 120, offset: Offset = 0
) -> Images:
    """List the images that wait for a class."""
    return review.images(None, order, limit, offset)


@router.get("/images")
def find_images(review: Review, image_id: Annotated[str, Query(alias="id")]) -> list[Image]:
    """List the held images that have this id."""
    return review.find(image_id)


@router.post("/images/move")
def move_images(review: Review, body: bodies.Move) -> Decision:
    return review.decide(decisions.move, body.keys, body.class_id)


@router.post("/images/delete")
def delete_copies(review: Review, body: bodies.Delete) -> Deletion:
    """Delete stored copies for good, by id or by key. Labels and vectors stay."""
    return review.delete_thumbnails(body.ids, body.keys)


@router.get(
    "/images/{key}", response_class=Response, responses={200: {"content": {"image/jpeg": _BINARY}}}
)
def stored_copy(review: Review, key: Number) -> Response:
    return Response(review.thumbnail(key), media_type="image/jpeg")


@router.get("/images/{key}/similar")
def similar_to_held(review: Review, key: Number, limit: Limit = 24) -> Lookup:
    """Give today's answer for a held image, and its nearest stored images."""
    vector = review.embedding_of(key)
    return Lookup(answer=dict(review.answer(vector)), similar=review.similar(vector, limit))


@router.get("/decisions")
def list_decisions(review: Review, limit: Limit = 100, offset: Offset = 0) -> list[Decision]:
    """Read the decision log, newest first."""
    return review.decisions(limit, offset)


@router.post("/undo")
def undo(review: Review, body: bodies.Undo | None = None) -> Decision:
    """Take a decision back, unless a later one builds on it."""
    return review.decide(undo_decision, body.number if body else None)
