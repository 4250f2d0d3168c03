"""Counts over time, from the ledger and the tallies that its triggers keep."""

import math
import sqlite3
from collections.abc import Sequence
from typing import Any

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog

_STEPS = 40
_GROWTH_ROWS = 50_000


def count_by_class(
    catalog: Catalog, class_ids: Sequence[int], weights: Sequence[int] | None = None
) -> np.ndarray:
    """Return a count for each class of the catalog, and last for novel images."""
    novel, positions = len(catalog.classes), catalog.positions(class_ids)
    slots = np.where(positions == NOVEL, novel, positions)
    return np.bincount(slots, weights, novel + 1).astype(int)


class Statistics:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def class_sizes(self, catalog: Catalog) -> np.ndarray:
        tallies = dict(self._db.execute("SELECT class_id, images FROM tallies"))
        return count_by_class(catalog, [*tallies], [*tallies.values()])

    def traffic(self, seconds: int, now: float | None) -> dict[str, Any] | None:
        """Count arrivals in steps over at most `seconds`, up to now or else to the last arrival."""
        query = "SELECT (SELECT min(second) FROM arrivals), (SELECT max(second) FROM arrivals)"
        first, last = self._db.execute(query).fetchone()
        if first is None:
            return None
        end = max(last, int(now or 0)) + 1
        span = min(seconds, end - first)
        step = math.ceil(span / _STEPS)
        counts = np.zeros((math.ceil(span / step), 2), int)
        steps = {"start": end - step * len(counts), "step": step}
        for index, *sums in self._db.execute(
            "SELECT (second - :start) / :step, sum(images), sum(novel) FROM arrivals "
            "WHERE second >= :start GROUP BY 1",
            steps,
        ):
            counts[index] = sums
        return steps | {"images": counts[:, 0].tolist(), "novel": counts[:, 1].tolist()}

    def class_history(self, catalog: Catalog, class_id: int, size: int) -> dict[str, Any]:
        """Return when a class was first and last seen, and its size over the stream's time."""
        ids = [class_id, *(old for old in catalog.aliases if catalog.resolve(old) == class_id)]
        query = "SELECT seen FROM ledger WHERE class_id = ? ORDER BY key {} LIMIT ?"

        def seen(order: str, limit: int) -> list[float]:
            return [at for i in ids for (at,) in self._db.execute(query.format(order), (i, limit))]

        times = np.sort(seen("DESC", _GROWTH_ROWS))[-_GROWTH_ROWS:]
        if not len(times):
            return dict.fromkeys(("first_seen", "last_seen", "growth"))
        edge = "(SELECT seen FROM ledger ORDER BY key {} LIMIT 1)".format
        start, end = self._db.execute(f"SELECT {edge('ASC')}, {edge('DESC')}").fetchone()
        earlier = size - len(times)
        edges, step = np.linspace(times[0] if earlier else start, end, _STEPS + 1, retstep=True)
        sizes = earlier + np.searchsorted(times, edges, side="right")
        growth = {"start": edges[0], "step": step, "sizes": sizes.tolist()}
        return {"first_seen": min(seen("ASC", 1)), "last_seen": times[-1], "growth": growth}
