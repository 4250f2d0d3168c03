"""A first look at the samples: their classes, their bursts, and which of them to work on."""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.bursts import burst_leaders
from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.groups import members
from sptnet.discovery.inputs import as_embeddings
from sptnet.discovery.neighbours import close_neighbours
from sptnet.discovery.samples import Samples, is_starting
from sptnet.discovery.vectors import blocks, evenly, unit

# What one class brings to the work, so that a giant neither takes all the time nor sets the space.
_MOST_MEMBERS, _MOST_PINNED, _MOST_WAITING = 500, 300, 300


@dataclass(frozen=True, eq=False)
class Survey:
    keys: np.ndarray
    points: np.ndarray
    """The embeddings at length one."""
    projected: np.ndarray
    groups: np.ndarray
    """Each sample's position among the catalog's classes, or NOVEL."""
    pinned: np.ndarray
    corrected: np.ndarray
    """Marks what people pinned after the start."""
    leaders: np.ndarray
    close: np.ndarray

    @classmethod
    def of(cls, catalog: Catalog, samples: Samples) -> Survey:
        points = unit(as_embeddings(samples.embeddings, catalog.dim))
        projected = catalog.model.project(points)
        groups = catalog.positions(samples.class_ids)
        pinned = samples.pinned & (groups != NOVEL)
        corrected = pinned & ~is_starting(samples.keys)
        close = close_neighbours(projected)
        leaders = burst_leaders(points, close, samples.keys, np.where(pinned, groups, NOVEL))
        return cls(samples.keys, points, projected, groups, pinned, corrected, leaders, close)

    @property
    def distinct(self) -> np.ndarray:
        return self.leaders == np.arange(len(self.leaders))

    def close_among(self, rows: np.ndarray) -> np.ndarray:
        """Return near neighbours within `rows`, numbered by their places there."""
        places = np.full(len(self.keys), -1)
        places[rows] = np.arange(len(rows))
        close = places[self.leaders[self.close[rows]]]
        lost = (close < 0) | (close == np.arange(len(rows))[:, None])
        if lost.sum() > 0.1 * lost.size:
            return close_neighbours(self.projected[rows])
        return np.where(lost, np.arange(len(rows))[:, None], close)

    def working_rows(self, groups: np.ndarray, waiting: np.ndarray | None = None) -> np.ndarray:
        """Pick distinct rows of each group. Half of a large group's are its newest.

        `waiting` marks the rows that are only nearest to their group, and not in it.
        """
        kinds = self.pinned + (0 if waiting is None else 2 * waiting)
        strata = np.where(self.distinct & (groups != NOVEL), 3 * groups + kinds, -1)
        by_age = np.argsort(self.keys, kind="stable")
        picked = [by_age[:0]]
        for stratum, rows in enumerate(members(strata[by_age], int(strata.max(initial=0)) + 1)):
            half = (_MOST_MEMBERS, _MOST_PINNED, _MOST_WAITING)[stratum % 3] // 2
            picked += [evenly(rows[:-half], half), rows[-half:]]
        return by_age[np.sort(np.concatenate(picked))]

    def similarities(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        model = catalog.model
        return model.compare(model.cosines(self.projected[rows]), len(catalog.classes))[0]

    def nearest_classes(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        parts = blocks(len(rows), len(catalog.classes))
        return np.concatenate([self.similarities(catalog, rows[p]).argmax(axis=1) for p in parts])
