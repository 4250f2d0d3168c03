"""Images that are sent to the API: answered, made examples of, or held until they are taught."""

import secrets
import threading
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sptnet.formats.boxes import Box
from sptnet.formats.context import Context
from sptnet.formats.errors import BadImageError, UserError
from sptnet.inference.intake import unembedded
from sptnet.inference.jobs import Embedded
from sptnet.inference.results import answer, context_fields

from ..state.discoverer import Discoverer
from ..state.edits import Example
from .errors import NotFoundError

MAX_EXAMPLES = 1000
# Room for two reviewers' largest lessons. Only embeddings and thumbnails are held.
_HELD = 2 * MAX_EXAMPLES


class Upload(NamedTuple):
    id: str
    data: bytes
    context: Context = Context()


class Uploads:
    def __init__(self, discoverer: Discoverer) -> None:
        self._discoverer = discoverer
        self._held: dict[str, Example] = {}
        self._lock = threading.Lock()

    def predict(self, upload: Upload) -> list[dict[str, Any]]:
        """Return a result for each box. What cannot be read is rejected, as by a worker."""
        (parts,) = self._embed([upload])
        answers = answer(parts, self._discoverer.catalog, self._discoverer.model.id)
        name = {"id": upload.id} if upload.id else {}
        return [
            {**name, **context_fields(upload.context, box), **given}
            for box, given in zip(upload.context.parts, answers, strict=True)
        ]

    def examples(self, uploads: Sequence[Upload]) -> list[Example]:
        """Return an example for each box, or refuse them all for the first that is unreadable."""
        if sum(len(upload.context.parts) for upload in uploads) > MAX_EXAMPLES:
            raise UserError(f"One request takes at most {MAX_EXAMPLES:,} images or boxes.")
        examples = []
        for (name, _, context), parts in zip(uploads, self._embed(uploads), strict=True):
            for box, part in zip(context.parts, parts, strict=True):
                if part.reason:
                    raise BadImageError(f"{name}: {part.reason}.")
                if part.embedding is not None:
                    assert box is None or isinstance(box, Box)
                    example = Example(
                        name,
                        part.embedding,
                        part.thumbnail,
                        box,
                        context,
                        part.frame,
                        part.outline,
                        part.anomaly,
                    )
                    examples.append(example)
        return examples

    def hold(self, example: Example) -> str:
        """Keep an example in memory, so that a lesson of any size can be one decision."""
        ticket = secrets.token_urlsafe(12)
        with self._lock:
            self._held[ticket] = example
            if len(self._held) > _HELD:
                del self._held[next(iter(self._held))]
        return ticket

    def held(self, ticket: str) -> Example:
        if (example := self._held.get(ticket)) is None:
            raise NotFoundError("That upload is no longer held. Send the file again.")
        return example

    def _embed(self, uploads: Sequence[Upload]) -> Iterable[list[Embedded]]:
        settled = [unembedded(upload.context) for upload in uploads]
        embedded = self._discoverer.embedder.embed_parts(
            (upload.data, upload.context.parts)
            for upload, outcome in zip(uploads, settled, strict=True)
            if outcome is None
        )
        return [[outcome] if outcome else next(embedded) for outcome in settled]
