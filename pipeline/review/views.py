"""What the API says of classes, images and traffic."""

from typing import Literal

from pydantic import BaseModel


class ClassSummary(BaseModel, use_attribute_docstrings=True):
    id: int
    name: str
    known: bool
    """It came with the labelled images."""
    reviewed: bool
    dismissed: bool
    awaiting: bool
    """It is in the review queue: discovered, and neither named nor dismissed."""
    size: int
    """The images in the ledger that have this class."""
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


class Image(BaseModel, use_attribute_docstrings=True):
    key: int
    """Names the image in this state. An id may have been used for several."""
    id: str
    class_id: int | None
    label: str | None
    pinned: bool
    """A person's decision covers it, so re-discovery leaves it alone."""
    stored: bool
    """It can be seen at /api/images/{key}."""
    starting: bool
    """It came with the model's training data, and cannot be moved."""
    seen: float | None
    similarity: float | None = None


class Images(BaseModel):
    total: int
    images: list[Image]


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


Order = Literal["typical", "borderline", "newest", "alike"]
