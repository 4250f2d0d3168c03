"""The part of the HTTP API that asks the audit's questions and gives its estimates."""

from typing import Annotated

from fastapi import Depends, Query, Request, Response

from ..audit.report import Report
from ..audit.service import AuditService, Choice, Question
from ..audit.verdicts import Labels
from . import bodies
from .api import JPEG, Limit, api_router, jpeg_response
from .bodies import Number


async def _audit(request: Request) -> AuditService:
    return request.app.state.audit


Audit = Annotated[AuditService, Depends(_audit)]

router = api_router()


@router.get("/audit")
def audit_report(
    audit: Audit,
    labels: Labels = "current",
    days: Annotated[float | None, Query(gt=0)] = None,
) -> Report:
    """Estimate how right the labels are, or were on arrival, over all or the latest `days`."""
    return audit.report(labels, days)


@router.get("/audit/question")
def audit_question(audit: Audit) -> Question:
    """Give the next picture to reply on. The estimates hold only if replies keep to this order."""
    return audit.question()


@router.get("/audit/choices")
def audit_choices(audit: Audit, search: str = "", limit: Limit = 24) -> list[Choice]:
    return audit.choices(search, limit)


@router.get("/audit/{key}/picture", **JPEG)
def audit_picture(audit: Audit, key: Number) -> Response:
    return jpeg_response(audit.picture(key))


@router.post("/audit/{key}/reply")
def audit_reply(audit: Audit, key: Number, body: bodies.Reply) -> Question:
    """Say what a picture shows, and get the next question. No label changes."""
    return audit.reply(key, body.truth)


@router.post("/audit/{key}/withdraw")
def withdraw_reply(audit: Audit, key: Number) -> Question:
    """Take a reply back, and get its question again."""
    return audit.withdraw(key)
