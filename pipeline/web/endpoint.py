"""Where a state's API is served, and the token that it asks for."""

import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sptnet.formats.errors import UserError

_ADDRESS, _TOKEN = "address", "token"
MAX_UPLOAD_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Endpoint:
    url: str
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise UserError("A token takes ASCII letters, digits and punctuation, and no spaces.")

    @classmethod
    def of_running(cls, state: Path, token: str | None) -> Self:
        """Find the API of the process that holds a state."""
        if not (state / _ADDRESS).exists():
            raise UserError(
                f"Another sptnet process is using {state} and serves no API. Wait until it ends."
            )
        address = json.loads((state / _ADDRESS).read_text())
        return cls(address["url"], kept_token(state) if address["kept_token"] else token)

    @contextmanager
    def advertised(self, state: Path, token_is_kept: bool) -> Iterator[None]:
        _write(state / _ADDRESS, json.dumps({"url": self.url, "kept_token": token_is_kept}))
        try:
            yield
        finally:
            withdraw_address(state)


def withdraw_address(state: Path) -> None:
    (state / _ADDRESS).unlink(missing_ok=True)


def kept_token(state: Path) -> str:
    """Return the state's own token, which is made when first needed."""
    if not (state / _TOKEN).exists():
        _write(state / _TOKEN, secrets.token_urlsafe(24))
    return (state / _TOKEN).read_text().strip()


def _write(path: Path, line: str) -> None:
    partial = path.with_name(f".partial-{path.name}")
    with open(partial, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(line + "\n")
    partial.replace(path)
