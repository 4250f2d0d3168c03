"""What a re-discovery finds."""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.events import ClassEvent


@dataclass(frozen=True, eq=False)
class Rediscovery:
    catalog: Catalog
    class_ids: np.ndarray
    events: list[ClassEvent]
    weights: np.ndarray
    """The samples' new weights. Repeats get 0, and so are evicted first."""
