"""Small operations on rows of vectors."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length one. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return vectors / np.maximum(lengths, 1e-30).astype(vectors.dtype)[:, None]


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def rank_in_group(groups: np.ndarray, order_by: np.ndarray) -> np.ndarray:
    """Number the rows of each group from 0, in rising order of `order_by`."""
    order = np.lexsort((order_by, groups))
    ranks = np.empty(len(order), dtype=np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Multiply each row with its counterpart."""
    return np.einsum("ij,ij->i", first, second)


def lift(vectors: np.ndarray, height: float) -> np.ndarray:
    """Put centred rows on a sphere, seen from `height` above their centre.

    Plain scaling to length one would scatter a class that lies at the centre in all directions.
    """
    return unit(np.column_stack([vectors, np.full(len(vectors), height, vectors.dtype)]))


def top_columns(table: np.ndarray, count: int) -> np.ndarray:
    """Return the columns of each row's `count` largest values, largest first."""
    count = min(count, table.shape[1])
    rows = np.arange(len(table))
    if count > 5:
        columns = np.argpartition(table, -count, axis=1)[:, -count:]
        order = np.argsort(-table[rows[:, None], columns], axis=1, kind="stable")
        return columns[rows[:, None], order]
    # For so few, repeated argmax is several times faster.
    rest, columns = table.copy(), np.empty((len(table), count), np.int64)
    for place in range(count):
        columns[:, place] = best = rest.argmax(axis=1)
        rest[rows, best] = -np.inf
    return columns


def blocks(rows: int, width: int) -> list[slice]:
    """Cut a table into runs of rows that hold about a million cells each."""
    step = max(16, 2**20 // max(width, 1))
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)


def evenly(rows: np.ndarray, most: int) -> np.ndarray:
    """Keep at most `most` entries, spread from the first to the last."""
    return rows if len(rows) <= most else rows[np.linspace(0, len(rows) - 1, most).astype(int)]


def best_two(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's best column, its value, and the next value, which is at least 0."""
    rest = cosines.copy()
    place = np.arange(len(rest)), rest.argmax(axis=1)
    best, rest[place] = rest[place], -1
    return place[1], best, np.minimum(best, rest.max(axis=1).clip(0))
