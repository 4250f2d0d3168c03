"""Ranking a snapshot's samples for review."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import leaves_list, linkage

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.groups import group_means
from sptnet.discovery.modes import two_means
from sptnet.discovery.samples import Samples, is_starting
from sptnet.discovery.vectors import dots, unit

from ..state.edits import Snapshot
from .errors import NotFoundError

_MOST_SORTED_BY_LIKENESS = 1500
_SPLIT_ROUNDS = 20


@dataclass(frozen=True, eq=False)
class Gallery:
    """Its methods take and return rows of `samples`."""

    snapshot: Snapshot
    viewable: np.ndarray
    """There is a thumbnail, or for a starting sample its training image."""

    @property
    def catalog(self) -> Catalog:
        return self.snapshot.catalog

    @property
    def samples(self) -> Samples:
        return self.snapshot.samples

    @cached_property
    def starting(self) -> np.ndarray:
        return is_starting(self.samples.keys)

    @cached_property
    def groups(self) -> np.ndarray:
        """Each sample's position in the catalog's classes, or NOVEL."""
        return self.catalog.positions(self.samples.class_ids)

    @cached_property
    def class_ids(self) -> np.ndarray:
        """Each sample's live class, or NOVEL."""
        return self.catalog.live_ids(self.samples.class_ids)

    @cached_property
    def points(self) -> np.ndarray:
        return self.project(self.samples.embeddings)

    @cached_property
    def centres(self) -> np.ndarray:
        """Each class's mean direction."""
        return unit(group_means(self.points, self.groups, len(self.catalog.classes)))

    @cached_property
    def typicality(self) -> np.ndarray:
        centres = np.vstack([self.centres, np.zeros(self.points.shape[1], np.float32)])
        return dots(self.points, centres[self.groups])

    def project(self, embeddings: np.ndarray) -> np.ndarray:
        """Return directions in the space in which the catalog compares images."""
        return self.catalog.model.project(embeddings.astype(np.float32))

    def rows_of(self, keys: ArrayLike) -> np.ndarray:
        """Find the images that a person chose. Starting samples cannot be chosen."""
        wanted = np.unique(np.asarray(keys, np.int64))
        missing = wanted[~np.isin(wanted, self.samples.keys) | is_starting(wanted)]
        if len(missing):
            raise NotFoundError(f"The stream holds no image with the key {missing[0]}.")
        return np.searchsorted(self.samples.keys, wanted)

    def members(self, class_id: int) -> np.ndarray:
        return np.flatnonzero(self.class_ids == class_id)

    def shown(self, rows: np.ndarray) -> np.ndarray:
        return rows[self.viewable[rows] | ~self.starting[rows]]

    def typical(self, rows: np.ndarray) -> np.ndarray:
        """Order rows by their likeness to one another."""
        return self._best_first(rows, self.points[rows] @ self.points[rows].sum(axis=0))

    def borderline(self, rows: np.ndarray) -> np.ndarray:
        """Order rows by how little their own class leads the next. Settled ones go last."""
        if not len(self.centres):
            return self.newest(rows)
        rivals = self.points[rows] @ self.centres.T
        rivals[np.arange(len(rows)), self.groups[rows]] = -1
        lead = self.typicality[rows] - rivals.max(axis=1)
        return self._best_first(rows, -lead - 4 * self.samples.pinned[rows])

    def least_like(self, rows: np.ndarray, class_id: int) -> np.ndarray:
        """Order rows by their distance from a class's centre."""
        (position,) = self.catalog.positions([class_id])
        return self._best_first(rows, -self.points[rows] @ self.centres[position])

    def newest(self, rows: np.ndarray) -> np.ndarray:
        return self._best_first(rows, self.samples.keys[rows])

    def alike(self, rows: np.ndarray) -> np.ndarray:
        """Order rows so that look-alikes are neighbours. Old and set-aside ones go last."""
        rows = self.newest(rows)
        rows = rows[np.argsort(self.samples.pinned[rows], kind="stable")]
        count = min(_MOST_SORTED_BY_LIKENESS, int((~self.samples.pinned[rows]).sum()))
        if count > 2:
            rows[:count] = rows[leaves_list(linkage(self.points[rows[:count]], "ward"))]
        return rows

    def covers(self, count: int) -> list[np.ndarray]:
        """Return each class's most typical rows that can be looked at."""
        rows = np.flatnonzero(self.viewable & (self.groups != NOVEL))
        rows = rows[np.lexsort((-self.typicality[rows], self.starting[rows], self.groups[rows]))]
        starts = np.searchsorted(self.groups[rows], np.arange(1, len(self.catalog.classes)))
        return [part[:count] for part in np.split(rows, starts)]

    def nearest_classes(self, class_id: int, count: int) -> list[tuple[int, float]]:
        """Return other classes' positions in the catalog, with the cosines of their centres."""
        (own,) = self.catalog.positions([class_id])
        cosines = self.centres @ self.centres[own]
        positions = [
            position for position in np.argsort(-cosines)[: count + 1].tolist() if position != own
        ]
        return [(position, float(cosines[position])) for position in positions[:count]]

    def bisect(self, class_id: int) -> tuple[np.ndarray, np.ndarray]:
        """Cut a class in two by 2-means. Return the rows that would stay, and those to leave."""
        rows = self.members(class_id)
        if len(rows) < 2:
            return rows, rows[:0]
        side = two_means(self.points[rows], np.zeros(len(rows), np.int64), _SPLIT_ROUNDS)
        # The name stays with the half that has more pinned samples, or else with the larger.
        pinned = self.samples.pinned[rows]
        if (pinned[side].sum(), side.sum()) > (pinned[~side].sum(), (~side).sum()):
            side = ~side
        side &= ~(pinned & self.starting[rows])
        return rows[~side], rows[side]

    def _best_first(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Images that can be looked at come before all others, and the stream's own first."""
        return rows[np.lexsort((-scores, self.starting[rows], ~self.viewable[rows]))]
