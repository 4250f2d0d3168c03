"""Counts over time, from the ledger and the tallies that its triggers keep."""

import math
import sqlite3
from collections.abc import Sequence

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog

from ..review.views import Growth, Traffic

STEPS = 40
_GROWTH_ROWS = 50_000


def class_sizes(db: sqlite3.Connection, catalog: Catalog) -> np.ndarray:
    """Return the number of images in each class, and last in none."""
    rows = db.execute("SELECT class_id, images FROM tallies").fetchall()
    return count_by_class(catalog, [row[0] for row in rows], [row[1] for row in rows])


def count_by_class(
    catalog: Catalog, class_ids: Sequence[int], weights: Sequence[int] | None = None
) -> np.ndarray:
    slots = len(catalog.classes) + 1
    places = catalog.positions(class_ids)
    return np.bincount(np.where(places == NOVEL, slots - 1, places), weights, slots).astype(int)


def traffic(db: sqlite3.Connection, seconds: int, now: float | None) -> Traffic | None:
    """Count arrivals over at most `seconds`, up to now or else to the last arrival."""
    query = "SELECT (SELECT min(second) FROM arrivals), (SELECT max(second) FROM arrivals)"
    first, last = db.execute(query).fetchone()
    if first is None:
        return None
    end = max(last, int(now or 0)) + 1
    span = min(seconds, end - first)
    step = math.ceil(span / STEPS)
    counts = np.zeros((math.ceil(span / step), 2), int)
    start = end - step * len(counts)
    for place, *sums in db.execute(
        "SELECT (second - :start) / :step, sum(images), sum(novel) FROM arrivals "
        "WHERE second >= :start GROUP BY 1",
        {"start": start, "step": step},
    ):
        counts[place] = sums
    return Traffic(start=start, step=step, images=[*counts[:, 0]], novel=[*counts[:, 1]])


def sightings(db: sqlite3.Connection, catalog: Catalog, class_id: int) -> tuple[float, np.ndarray]:
    """Return when a class was first seen, and the times of its latest images."""
    ids = [class_id, *(alias for alias in catalog.aliases if catalog.resolve(alias) == class_id)]
    query = "SELECT seen FROM ledger WHERE class_id = ? ORDER BY key {} LIMIT ?"

    def times(order: str, limit: int) -> list[float]:
        return [seen for i in ids for (seen,) in db.execute(query.format(order), (i, limit))]

    latest = np.sort(times("DESC", _GROWTH_ROWS))[-_GROWTH_ROWS:]
    return min(times("ASC", 1), default=math.nan), latest


def growth(db: sqlite3.Connection, times: np.ndarray, size: int) -> Growth:
    """Spread a class's latest images over the stream's own time, so that classes compare."""
    query = "SELECT seen FROM ledger ORDER BY key {} LIMIT 1"
    (start,), (end,) = (db.execute(query.format(order)).fetchone() for order in ("ASC", "DESC"))
    earlier = size - len(times)
    edges, step = np.linspace(times[0] if earlier else start, end, STEPS + 1, retstep=True)
    sizes = earlier + np.searchsorted(times, edges, side="right")
    return Growth(start=edges[0], step=step, sizes=sizes.tolist())
