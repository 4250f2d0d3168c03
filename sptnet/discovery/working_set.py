"""The samples as re-discovery reads them: projected, with repeats and scenes grouped."""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.groups import group_means, members
from sptnet.discovery.inputs import as_embeddings
from sptnet.discovery.neighbours import close_neighbours
from sptnet.discovery.repeats import (
    classmate_distance,
    repeat_groups,
    representatives,
    scene_groups,
)
from sptnet.discovery.samples import Samples, is_starting
from sptnet.discovery.vectors import blocks, evenly, unit

# What one class brings to the work, so that a giant neither takes all the time nor sets the space.
_MOST_MEMBERS, _MOST_PINNED, _MOST_WAITING = 500, 300, 300


@dataclass(frozen=True, eq=False)
class WorkingSet:
    """Each array has a row for each sample."""

    keys: np.ndarray
    cameras: np.ndarray
    points: np.ndarray
    """The embeddings at length one."""
    projected: np.ndarray
    """The same in the model's space."""
    groups: np.ndarray
    """The position of the sample's class in the catalog, or NOVEL."""
    pinned: np.ndarray
    corrected: np.ndarray
    """Marks what people pinned after the start."""
    originals: np.ndarray
    """The row of which this one is a nearly identical repeat, or itself."""
    things: np.ndarray
    """The row that stands for this one's repeats and the other frames of its scene."""
    close: np.ndarray

    @classmethod
    def of(cls, catalog: Catalog, samples: Samples) -> WorkingSet:
        keys, points = samples.keys, unit(as_embeddings(samples.embeddings, catalog.dim))
        projected = catalog.model.project(points)
        groups = catalog.positions(samples.class_ids)
        pinned = samples.pinned & (groups != NOVEL)
        labels, close = np.where(pinned, groups, NOVEL), close_neighbours(projected)
        scale = _scale(points, close, np.where(is_starting(keys), labels, NOVEL), groups)
        repeats = repeat_groups(points, close, scale)
        scenes = scene_groups(points, samples.scenes, repeats, scale)
        originals, things = (representatives(g, keys, labels) for g in (repeats, scenes))
        corrected = pinned & ~is_starting(keys)
        columns = points, projected, groups, pinned, corrected, originals, things[originals], close
        return cls(keys, samples.cameras, *columns)

    @property
    def is_original(self) -> np.ndarray:
        return self.originals == np.arange(len(self.keys))

    @property
    def is_thing(self) -> np.ndarray:
        return self.things == np.arange(len(self.keys))

    def mean_points(self, rows: np.ndarray) -> np.ndarray:
        """Return the unit mean of all frames of each of these things."""
        return unit(group_means(self.points, self._numbered(rows)[self.things], len(rows)))

    def close_among(self, rows: np.ndarray, projected: np.ndarray) -> np.ndarray:
        """Return near neighbours among these things, searching again only if many were lost."""
        own, close = np.arange(len(rows))[:, None], self._numbered(rows)[self.things]
        close = close[self.close[rows]]
        lost = (close < 0) | (close == own)
        if lost.sum() > 0.1 * lost.size:
            return close_neighbours(projected)
        return np.where(lost, own, close)

    def subsample(self, groups: np.ndarray, waiting: np.ndarray | None = None) -> np.ndarray:
        """Pick rows of each group. Half of a large group's are its newest.

        `waiting` marks the rows that are only nearest to their group, and not in it.
        """
        kinds = self.pinned + (0 if waiting is None else 2 * waiting)
        strata = np.where(groups != NOVEL, 3 * groups + kinds, -1)
        by_age = np.argsort(self.keys, kind="stable")
        picked = [by_age[:0]]
        for stratum, rows in enumerate(members(strata[by_age], int(strata.max(initial=0)) + 1)):
            half = (_MOST_MEMBERS, _MOST_PINNED, _MOST_WAITING)[stratum % 3] // 2
            picked += [evenly(rows[:-half], half), rows[-half:]] if len(rows) > half else [rows]
        return by_age[np.sort(np.concatenate(picked))]

    def similarities(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        model = catalog.model
        return model.compare(model.cosines(self.projected[rows]), len(catalog.classes))[0]

    def nearest_classes(self, catalog: Catalog, rows: np.ndarray) -> np.ndarray:
        parts = blocks(len(rows), len(catalog.classes))
        return np.concatenate([self.similarities(catalog, rows[p]).argmax(axis=1) for p in parts])

    def _numbered(self, rows: np.ndarray) -> np.ndarray:
        numbers = np.full(len(self.keys), -1)
        numbers[rows] = np.arange(len(rows))
        return numbers


def _scale(points: np.ndarray, close: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> float:
    """Return the squared distance between classmates: labelled ones, any, or else a guess."""
    for classes in (labels, groups):
        if (distance := classmate_distance(points, classes)) is not None:
            return distance
    # In photo sets it is a quarter or more of that between any two images. Where that guess
    # makes nearly all rows repeats, the classes are tighter.
    guess = (classmate_distance(points, np.zeros(len(points), np.int64)) or 0) / 4
    distinct = len(np.unique(repeat_groups(points, close, guess)))
    return guess if 12 * distinct > len(points) else 0
