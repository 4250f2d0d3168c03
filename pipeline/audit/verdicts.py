"""Whether each audited label is right. Ids are compared, so renames and merges carry over."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog

from ..review.names import awaits_review
from ..state.audit_table import Reply

type Labels = Literal["current", "arrival"]


class Verdicts:
    """Arrays with one entry for each reply. `right` is NaN where the person could not tell."""

    def __init__(
        self,
        replies: Sequence[Reply],
        catalog: Catalog,
        named_in: Mapping[int, int],
        labels: Labels,
    ) -> None:
        def column(name: str) -> np.ndarray:
            return np.array([getattr(reply, name) for reply in replies], float)

        self.chances, self.seen = column("asked"), column("seen")
        self.cameras = np.array([reply.camera for reply in replies], object)
        self.told = ~np.isnan(column("truth"))
        self.truth = catalog.live_ids(np.nan_to_num(column("truth"), nan=NOVEL))
        self.given = catalog.live_ids(
            column("class_id" if labels == "current" else "arrival_class")
        )
        since = _named_since(catalog, named_in)
        truth_named, given_named = (
            np.array([since.get(i, math.inf) for i in ids.tolist()])
            for ids in (self.truth, self.given)
        )
        self.new = self.told & (truth_named > column("arrived_in"))
        """What it shows had no named class when it arrived."""
        has_name = np.isfinite(given_named)
        # "Something new" rules out only the names that were on offer.
        right = np.where(
            np.isinf(truth_named), given_named > column("replied_in"), self.truth == self.given
        )
        if labels == "arrival":
            right |= self.new & ~has_name
        self.right = np.where(self.told, right, np.nan)
        self.passed = (has_name & ~right).astype(float)
        """It has the name of another class."""


def _named_since(catalog: Catalog, named_in: Mapping[int, int]) -> dict[int, int]:
    """Return the first version in which each named class, or one merged into it, had a name."""
    since = {i.id: named_in.get(i.id, 0) for i in catalog.classes if not awaits_review(i)}
    for class_id, version in named_in.items():
        if (survivor := catalog.resolve(class_id)) in since:
            since[survivor] = min(since[survivor], version)
    return since
