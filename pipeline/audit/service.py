"""The operations behind the audit's API. A reply changes no label, or the sample would flatter."""

import time
from collections.abc import Callable
from typing import Literal

from pydantic import BaseModel

from sptnet.discovery.catalog import NOVEL

from ..review.errors import ConflictError, NotFoundError
from ..review.names import awaits_review, live_class, name_key
from ..state.audit_table import Reply
from ..state.discoverer import Discoverer
from ..state.reader import read_state
from .report import Report, report
from .verdicts import Labels, Verdicts

type Truth = int | Literal["new", "unclear"]


class Question(BaseModel, use_attribute_docstrings=True):
    """It holds no label, id or camera, since each may give the answer away."""

    key: int | None
    """Null when no picture waits."""
    waiting: int


class Choice(BaseModel):
    id: int
    name: str


class AuditService:
    def __init__(self, discoverer: Discoverer) -> None:
        self._discoverer = discoverer
        self._folder = discoverer.folder

    def question(self) -> Question:
        with read_state(self._folder) as state:
            return Question(key=state.audit.next_key(), waiting=state.audit.waiting())

    def choices(self, search: str, limit: int) -> list[Choice]:
        """List the named classes that match, in alphabetical order after those that start so."""
        wanted = name_key(search)
        named = (info for info in self._discoverer.catalog.classes if not awaits_review(info))
        keyed = ((name_key(info.name), info.id, info.name) for info in named)
        found = sorted((not row[0].startswith(wanted), *row) for row in keyed if wanted in row[0])
        return [Choice(id=class_id, name=name) for *_, class_id, name in found[:limit]]

    def picture(self, key: int) -> bytes | None:
        with read_state(self._folder) as state:
            return state.audit.picture(key)

    def reply(self, key: int, truth: Truth) -> Question:
        class_id = NOVEL if truth == "new" else None
        if isinstance(truth, int):
            info = live_class(self._discoverer.catalog, truth)
            if awaits_review(info):
                raise ConflictError(f'{info.name!r} has not been named. Name it, or reply "new".')
            class_id = info.id
        if not self._discoverer.reply(key, class_id):
            raise ConflictError("That picture already has a reply, or has left the sample.")
        return self.question()

    def withdraw(self, key: int) -> Question:
        if not self._discoverer.withdraw_reply(key):
            raise NotFoundError("That picture has no reply.")
        question = self.question()
        return Question(key=key, waiting=question.waiting) if self.picture(key) else question

    def report(self, labels: Labels, days: float | None = None) -> Report:
        start = 0 if days is None else time.time() - 86400 * days
        replies, summarise = self._read(labels)
        return summarise([reply for reply in replies if reply.seen >= start])

    def recent_and_earlier(self, labels: Labels, count: int) -> tuple[Report, Report]:
        """Report on the latest `count` arrivals that have a reply, and on those before."""
        replies, summarise = self._read(labels)
        return summarise(replies[-count:]), summarise(replies[:-count])

    def _read(self, labels: Labels) -> tuple[list[Reply], Callable[[list[Reply]], Report]]:
        with read_state(self._folder) as state:
            replies, named_in = state.audit.replies(), state.audit.named_in()
            catalog = state.load_catalog()
        return replies, lambda some: report(Verdicts(some, catalog, named_in, labels), catalog)
