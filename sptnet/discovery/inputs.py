"""Checks on the embeddings and labels that callers hand in."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sptnet.formats.errors import UserError


def as_embeddings(embeddings: ArrayLike, dim: int | None = None) -> np.ndarray:
    """Return a finite float32 table of shape (n, dim)."""
    try:
        with np.errstate(over="ignore"):
            table = np.asarray(embeddings, dtype=np.float32)
    except (TypeError, ValueError) as error:
        raise UserError(f"The embeddings are not a table of numbers: {error}") from error
    if dim is not None and table.shape == (0,):
        return table.reshape(0, dim)
    if table.ndim != 2 or table.shape[1] == 0:
        raise UserError(f"Expected one embedding a row, shape (n, d), but got shape {table.shape}.")
    if dim is not None and table.shape[1] != dim:
        raise UserError(f"Expected embeddings of width {dim}, but got width {table.shape[1]}.")
    finite = np.isfinite(table).all(axis=1)
    if not finite.all():
        raise UserError(f"Row {finite.argmin()} of the embeddings holds NaN or infinity.")
    return table


def as_names(labels: Iterable[Any], rows: int, kind: str = "labels") -> list[str | None]:
    """Return a text for each row that has one, and None for the others."""
    if isinstance(labels, str) or not np.iterable(labels) or getattr(labels, "ndim", 1) != 1:
        raise UserError(f"Expected the {kind} as a list, with a name or None for each row.")
    names = [_name(label) for label in labels]
    if len(names) != rows:
        raise UserError(f"There are {rows} embeddings but {len(names)} {kind}.")
    return names


def text_codes(texts: Iterable[Any] | None, rows: int, kind: str) -> np.ndarray:
    """Return a positive 63-bit hash of each row's camera or scene, and 0 where it has none."""
    names = [None] * rows if texts is None else as_names(texts, rows, kind)
    codes = {name: _code(name) if name else 0 for name in set(names)}
    return np.array([codes[name] for name in names], np.int64)


def _code(name: str) -> int:
    digest = blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1


def _name(label: Any) -> str | None:
    try:
        missing = label is None or bool(label != label)
    except TypeError:  # pandas.NA has no truth value.
        missing = True
    if missing:
        return None
    if isinstance(label, bytes):
        label = label.decode()
    # pandas turns a column of integers into floats once one is missing.
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return str(label) or None
