"""The HTTP API. The review page and `sptnet-cli classes` use nothing else."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.security import HTTPBearer
from pydantic import BaseModel

from sptnet.formats.errors import UserError
from sptnet.pipeline.review import decisions
from sptnet.pipeline.review.audit import Decision
from sptnet.pipeline.review.desk import Desk
from sptnet.pipeline.review.names import clean_name
from sptnet.pipeline.review.undo import undo as undo_decision
from sptnet.pipeline.review.views import (
    ClassDetail,
    ClassSummary,
    Deletion,
    Image,
    Images,
    Order,
    Overview,
    SplitProposal,
)
from sptnet.pipeline.web import bodies
from sptnet.pipeline.web.bodies import MAX_SELECTION, Number


async def _desk(request: Request) -> Desk:
    return request.app.state.desk


async def _upload(request: Request) -> bytes:
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise UserError("Send the image itself as the body, as curl --data-binary @FILE does.")
    return await request.body()


TheDesk = Annotated[Desk, Depends(_desk)]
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
def predict(desk: TheDesk, image: Upload) -> dict[str, Any]:
    """Answer the image that is the request's body, as a worker would. Nothing is stored."""
    (embedded,) = desk.embed([("The upload", image)])
    return dict(desk.answer(embedded.embedding))


@router.post("/similar", openapi_extra=_IMAGE_BODY)
def similar_to_upload(desk: TheDesk, image: Upload, limit: Limit = 24) -> Lookup:
    """Answer an image, and list its nearest stored images. Nothing is stored."""
    (embedded,) = desk.embed([("The upload", image)])
    vector = embedded.embedding
    return Lookup(answer=dict(desk.answer(vector)), similar=desk.similar(vector, limit))


@router.get("/overview")
def overview(desk: TheDesk, seconds: Annotated[int, Query(ge=1)] = 3600) -> Overview:
    """Give totals, and the traffic over the latest `seconds`. A week of it is kept."""
    return desk.overview(seconds)


@router.get("/classes")
def list_classes(desk: TheDesk) -> list[ClassSummary]:
    return desk.classes()


@router.post("/classes")
def create_class(desk: TheDesk, body: bodies.Create) -> Decision:
    """Make a class from held images. Their look-alikes join it."""
    return desk.decide(decisions.create, body.keys, body.name)


@router.get("/classes/{class_id}")
def describe_class(desk: TheDesk, class_id: Number) -> ClassDetail:
    """Describe a class, or the one that it was merged into."""
    return desk.class_detail(class_id)


@router.get("/classes/{class_id}/images")
def class_images(
    desk: TheDesk, class_id: Number, order: Order = "typical", limit: Limit = 24, offset: Offset = 0
) -> Images:
    return desk.images(class_id, order, limit, offset)


@router.post("/classes/{class_id}/rename")
def rename(desk: TheDesk, class_id: Number, body: bodies.Rename) -> Decision:
    return desk.decide(decisions.rename, class_id, body.name)


@router.post("/classes/{class_id}/merge")
def merge(desk: TheDesk, class_id: Number, body: bodies.Merge) -> Decision:
    return desk.decide(decisions.merge, class_id, body.into)


@router.get("/classes/{class_id}/split")
def propose_split(desk: TheDesk, class_id: Number, limit: Limit = 24) -> SplitProposal:
    """Show the typical images of the two groups that a split would make."""
    return desk.split_proposal(class_id, limit)


@router.post("/classes/{class_id}/split")
def split(desk: TheDesk, class_id: Number, body: bodies.Split | None = None) -> Decision:
    return desk.decide(decisions.split, class_id, body.name if body else None)


@router.post("/classes/{class_id}/dismiss")
def dismiss(desk: TheDesk, class_id: Number) -> Decision:
    """Mark junk or background: still answered, but out of the novel rate and the queue."""
    return desk.decide(decisions.dismiss, class_id, True)


@router.post("/classes/{class_id}/reinstate")
def reinstate(desk: TheDesk, class_id: Number) -> Decision:
    """End a dismissal."""
    return desk.decide(decisions.dismiss, class_id, False)


@router.post("/classes/{class_id}/retire")
def retire(desk: TheDesk, class_id: Number) -> Decision:
    """Stop answering a class. Its images become novel, and are set aside."""
    return desk.decide(decisions.retire, class_id)


@router.post("/examples")
def teach(desk: TheDesk, body: bodies.Teach) -> Decision:
    """Teach a class from example images. The class is made if none has this name."""
    name = clean_name(body.name)
    examples = desk.embed([(image.id, image.data) for image in body.images])
    return desk.decide(decisions.teach, name, examples)


@router.get("/novel")
def novel_images(
    desk: TheDesk, order: Order = "alike", limit: Limit = 120, offset: Offset = 0
) -> Images:
    """List the images that wait for a class."""
    return desk.images(None, order, limit, offset)


@router.get("/images")
def find_images(desk: TheDesk, image_id: Annotated[str, Query(alias="id")]) -> list[Image]:
    """List the held images that have this id."""
    return desk.find(image_id)


@router.post("/images/move")
def move_images(desk: TheDesk, body: bodies.Move) -> Decision:
    return desk.decide(decisions.move, body.keys, body.class_id)


@router.post("/images/delete")
def delete_copies(desk: TheDesk, body: bodies.Delete) -> Deletion:
    """Delete stored copies for good, by id or by key. Labels and vectors stay."""
    return desk.delete_copies(body.ids, body.keys)


@router.get(
    "/images/{key}", response_class=Response, responses={200: {"content": {"image/jpeg": _BINARY}}}
)
def stored_copy(desk: TheDesk, key: Number) -> Response:
    return Response(desk.copy(key), media_type="image/jpeg")


@router.get("/images/{key}/similar")
def similar_to_held(desk: TheDesk, key: Number, limit: Limit = 24) -> Lookup:
    """Give today's answer for a held image, and its nearest stored images."""
    vector = desk.embedding_of(key)
    return Lookup(answer=dict(desk.answer(vector)), similar=desk.similar(vector, limit))


@router.get("/decisions")
def list_decisions(desk: TheDesk, limit: Limit = 100, offset: Offset = 0) -> list[Decision]:
    """Read the audit log, newest first."""
    return desk.decisions(limit, offset)


@router.post("/undo")
def undo(desk: TheDesk, body: bodies.Undo | None = None) -> Decision:
    """Take a decision back, unless a later one builds on it."""
    return desk.decide(undo_decision, body.number if body else None)
