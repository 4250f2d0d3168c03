"""Checks on the embeddings and labels that callers hand in."""

from collections.abc import Iterable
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


def as_names(labels: Iterable[Any], rows: int) -> list[str | None]:
    """Return a class name for each labelled row, and None for the others."""
    if isinstance(labels, str) or not np.iterable(labels) or getattr(labels, "ndim", 1) != 1:
        raise UserError("Expected the labels as a list, with a name or None for each row.")
    names = [_name(label) for label in labels]
    if len(names) != rows:
        raise UserError(f"There are {rows} embeddings but {len(names)} labels.")
    if not any(names):
        raise UserError("No row has a label. Label a few images of each class that you know.")
    return names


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
