"""Each image's nearest others, and the near-duplicates among them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch.nn.functional import normalize

DUPLICATE = 0.97
_CELLS_AT_ONCE = 2**24


@dataclass(frozen=True, eq=False)
class Neighbours:
    rows: np.ndarray
    """(images, count), nearest first."""
    similarities: np.ndarray
    """Cosines about the mean embedding, so that what all images share does not count."""

    @classmethod
    def find(cls, embeddings: np.ndarray, count: int, device: torch.device) -> Self:
        points = normalize(torch.from_numpy(embeddings).to(device))
        points = normalize(points - points.mean(dim=0))
        found = []
        at_once = max(1, _CELLS_AT_ONCE // len(points))
        for start in range(0, len(points), at_once):
            similarities = points[start : start + at_once] @ points.T
            similarities.diagonal(start).fill_(-2)
            found.append(similarities.topk(min(count, len(points) - 1)))
        values, rows = (torch.cat(column).cpu().numpy() for column in zip(*found, strict=True))
        return cls(rows, values)

    def duplicate_groups(self) -> np.ndarray:
        """Number the images so that those linked by near-duplicates have the same number."""
        first, place = np.nonzero(self.similarities >= DUPLICATE)
        links = (np.ones(len(first)), (first, self.rows[first, place]))
        return connected_components(coo_array(links, (len(self.rows),) * 2), directed=False)[1]
