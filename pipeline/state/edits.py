"""What the discoverer hands out and takes back: a snapshot, and an edit of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.events import ClassEvent
from sptnet.discovery.samples import Samples

from .decision_log import NewDecision


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The catalog and the memory at one moment. It is shared, so its arrays must not be changed."""

    catalog: Catalog
    samples: Samples
    last_key: int
    thumbnail_keys: np.ndarray


class Example(NamedTuple):
    """An image that a person teaches a class with."""

    id: str
    embedding: np.ndarray
    thumbnail: bytes | None


@dataclass(frozen=True, eq=False)
class Edit:
    """The next catalog, with new labels. Each array has one entry for each sample of `base`."""

    base: Snapshot
    catalog: Catalog
    class_ids: np.ndarray
    events: Sequence[ClassEvent]
    pinned: np.ndarray | None = None
    removed: np.ndarray | None = None
    taught: tuple[Samples, Sequence[Example]] | None = None
    decision: NewDecision | None = None
    meta: Mapping[str, Any] = field(default_factory=dict)
    """Values for the `meta` table, stored in the same transaction."""
    revise_all: bool = False
    """Publish every held image's answer again, changed or not."""


class Backlog(NamedTuple):
    """What has arrived since the last re-discovery's snapshot, and the memory that holds it."""

    images: int
    novel: int
    vectors: int
    capacity: int
    novel_capacity: int
