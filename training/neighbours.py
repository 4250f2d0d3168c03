"""Each image's nearest others, and the near-duplicates among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from sptnet.discovery.neighbours import nearest_neighbours
from sptnet.discovery.repeats import classmate_distance, repeat_groups, representatives
from sptnet.discovery.vectors import unit

_IDENTICAL = 0.9999


@dataclass(frozen=True, eq=False)
class Neighbours:
    points: np.ndarray
    rows: np.ndarray  # (images, count), nearest first
    similarities: np.ndarray  # (images, count): cosines of the mean-centred embeddings

    @classmethod
    def find(cls, embeddings: np.ndarray, count: int = 5) -> Self:
        points = unit(embeddings)
        return cls(points, *nearest_neighbours(unit(points - points.mean(axis=0)), count))

    def duplicate_groups(self, labels: Sequence[str | None]) -> np.ndarray:
        """Return a group id for each image. Bursts share one, as do identical images."""
        count = len(labels)
        names = np.array([label or "" for label in labels])
        classes = np.where(names == "", -1, np.unique(names, return_inverse=True)[1])
        scale = classmate_distance(self.points, classes) or 0
        repeats = repeat_groups(self.points, self.rows, scale)
        leaders = representatives(repeats, np.arange(count), classes)
        identical, index = np.nonzero(self.similarities >= _IDENTICAL)
        ends = np.r_[np.arange(count), identical], np.r_[leaders, self.rows[identical, index]]
        links = coo_array((np.ones(len(ends[0])), ends), (count, count))
        return connected_components(links, directed=False)[1]
