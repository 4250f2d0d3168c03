"""What the discoverer hands out and takes back: a snapshot, and an edit of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sptnet.discovery.catalog import Catalog
from sptnet.discovery.events import ClassEvent
from sptnet.discovery.samples import Samples
from sptnet.formats.boxes import Box
from sptnet.formats.context import Context

from .decision_log import NewDecision

if TYPE_CHECKING:
    from sptnet.inference.thumbnails import FrameThumbnail


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The catalog and the memory at one moment. It is shared, so its arrays must not be changed."""

    catalog: Catalog
    samples: Samples
    last_key: int
    thumbnail_keys: np.ndarray


class Example(NamedTuple):
    """An image, or one box of it, that a person teaches a class with."""

    id: str
    embedding: np.ndarray
    thumbnail: bytes | None
    box: Box | None = None
    context: Context = Context()
    frame: FrameThumbnail | None = None
    outline: list[float] | None = None
    anomaly: float | None = None


class Label(NamedTuple):
    """The fields of a ledger row that a decision may set."""

    class_id: int
    by_person: bool
    confidence: float | None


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
    by_person: Mapping[int, bool] = field(default_factory=dict)
    """By key of a streamed image: a person chose its class, or (False) an undo took that back.

    Anchors and look-alikes are never marked. An image that is left out keeps its mark unless it
    changes class, which a merge or a rename does not count as.
    """
    evicted: Mapping[int, Label] = field(default_factory=dict)
    """New labels by key, for images that are in the ledger and no longer in the memory."""


class Backlog(NamedTuple):
    """What has arrived since the last re-discovery's snapshot, and the memory that holds it."""

    images: int
    novel: int
    vectors: int
    capacity: int
    novel_capacity: int
