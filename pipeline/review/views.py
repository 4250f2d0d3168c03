"""What the API says of classes, images and traffic."""

from typing import Literal

from pydantic import BaseModel

Order = Literal["typical", "borderline", "newest", "alike"]
ClassOrder = Literal["queue", "size", "recent", "newest", "name"]
Kind = Literal["awaiting", "named", "known", "dismissed"]


class ClassSummary(BaseModel, use_attribute_docstrings=True):
    id: int
    name: str
    known: bool
    """It came with the labelled images."""
    reviewed: bool
    dismissed: bool
    awaiting: bool
    """It is in the review queue: discovered, and neither named nor dismissed, or `unlike`."""
    unlike: int
    """If it has grown unlike its confirmed images, how many held images are so."""
    size: int
    """The images in the ledger that have this class."""
    taught: int
    training: int
    """Its starting samples. Neither these nor the `taught` examples count in `size`."""
    recent: int
    """How many of the stream's latest 1,000 images have it."""
    cover: list[int]
    """The keys of its most typical stored images."""


class Neighbour(ClassSummary):
    similarity: float


class Growth(BaseModel, use_attribute_docstrings=True):
    start: float
    """Like all times here, in seconds since 1970."""
    step: float
    sizes: list[int]
    """The class's size at `start`, and after each step."""


class ClassDetail(ClassSummary):
    first_seen: float | None
    last_seen: float | None
    growth: Growth | None
    nearest: list[Neighbour]
    likely_merges: list[int]
    """The ids of the classes that may be the same as this one."""
    last_decision: int
    """The number of the latest decision about it, or 0."""


class LikelyMerge(BaseModel):
    source: ClassSummary
    into: ClassSummary
    affinity: float


class Image(BaseModel, use_attribute_docstrings=True):
    key: int
    """Names the image, or one box of it, in this state. An id may have been used for several."""
    id: str
    class_id: int | None
    label: str | None
    pinned: bool
    """A person's decision covers it, so re-discovery leaves it alone."""
    by_person: bool
    """A person chose the class of this very image. Anchors and look-alikes are the model's."""
    taught: bool
    stored: bool
    """It can be seen at /api/images/{key}."""
    starting: bool
    """It came with the model's training data, and cannot be moved."""
    seen: float | None
    box: list[float | int] | None = None
    camera: str | None = None
    scene: str | None = None
    time: str | None = None
    subject: list[float] | None = None
    """Where the network looked, in pixels of the upright picture."""
    anomaly: float | None = None
    similarity: float | None = None


class Images(BaseModel, use_attribute_docstrings=True):
    total: int
    training: int
    """How many of the total are starting samples."""
    images: list[Image]


class MergeSide(BaseModel, use_attribute_docstrings=True):
    info: ClassDetail
    typical: list[Image]
    worst: list[Image]
    """Those farthest from the middle of the class that survives."""


class MergeProposal(BaseModel):
    source: MergeSide
    into: MergeSide


class Affected(BaseModel, use_attribute_docstrings=True):
    chosen: Images
    followed: Images
    """The other images whose class the decision changed."""


class SplitProposal(BaseModel):
    staying: Images
    leaving: Images


class Deletion(BaseModel, use_attribute_docstrings=True):
    deleted: int
    missing: list[str]
    """The ids of which no copy was stored."""


class Traffic(BaseModel, use_attribute_docstrings=True):
    start: float
    step: float
    images: list[int]
    """The readable images that arrived in each step."""
    novel: list[int]
    """Those of them that were novel on arrival."""


class Overview(BaseModel, use_attribute_docstrings=True):
    live: bool
    """A stream is running. Otherwise its workers hear of edits when it next starts."""
    state: str
    """Tells this stream's state from every other, backups included."""
    model: str
    catalog_version: int
    images: int
    waiting: int
    """The novel images that are held and may yet get a class."""
    stored_images: int
    traffic: Traffic | None
    queue: list[int]
    """The ids of the classes that await review, largest first."""
    distribution: list[tuple[str, Kind, int]]
    """Each class's name, kind and size, largest first."""
    last_deletion: float
    """When stored copies were last deleted by hand, or else when this process started."""
