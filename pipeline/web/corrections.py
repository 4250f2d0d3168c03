"""The part of the HTTP API that takes back labels from other tools."""

from ..review import corrections
from ..review.corrections import Correction, Outcome
from ..state.decision_log import Decision
from .api import Review, api_router
from .bodies import Body, Decide, Number

router = api_router()


class Check(Body):
    corrections: list[Correction]


class Correct(Decide):
    labels: dict[str, list[Number]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The keys for each class's name."""
    set_aside: list[Number] = []  # noqa: RUF012


@router.post("/corrections/check")
def check_corrections(review: Review, body: Check) -> list[Outcome]:
    """Say for each corrected row of an export whether it can be taken. Nothing is changed."""
    return review.check_corrections(body.corrections)


@router.post("/corrections")
def correct(review: Review, body: Correct) -> Decision:
    """Label many images as one decision. A class is made for each name that is new."""
    labels = dict([(None, body.set_aside), *body.labels.items()])
    return review.decide(corrections.correct, labels, expect=body.expect)
