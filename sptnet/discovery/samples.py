"""Embeddings with their current classes: what re-discovery works on."""

from dataclasses import dataclass, field

import numpy as np

from sptnet.discovery.packing import pack, unpack
from sptnet.formats.errors import UserError

# Streamed images have keys from 1, in order of arrival. A model's starting samples have small
# negative keys, and the examples that people teach count down from this one.
FIRST_EXAMPLE_KEY = -(2**40)

# What a network with an anomaly output made of an image. Any other network leaves 0.
NORMAL, ANOMALOUS = -1, 1

_NOT_GIVEN = np.empty(0)
COLUMN_TYPES = {
    "keys": np.int64,
    "embeddings": np.float32,
    "class_ids": np.int64,
    "pinned": np.bool_,
    "weights": np.float32,
    "cameras": np.int64,
    "scenes": np.int64,
    "verdicts": np.int8,
}


def is_streamed(keys: np.ndarray) -> np.ndarray:
    return keys > 0


def arrival_times(keys: np.ndarray) -> np.ndarray:
    """Spread the streamed rows evenly from 0 to 1, in order. Other rows get NaN."""
    times, streamed = np.full(len(keys), np.nan), np.flatnonzero(is_streamed(keys))
    times[streamed[np.argsort(keys[streamed])]] = np.linspace(0, 1, len(streamed))
    return times


def is_starting(keys: np.ndarray) -> np.ndarray:
    """Mark the samples that came with the model. A model switch replaces them."""
    return (keys < 0) & (keys > FIRST_EXAMPLE_KEY)


@dataclass(frozen=True, eq=False)
class Samples:
    keys: np.ndarray
    embeddings: np.ndarray
    class_ids: np.ndarray
    pinned: np.ndarray
    """A person gave this label: it never changes and is never evicted."""
    weights: np.ndarray
    """How many stream images this one stands for: 0 once it is known to repeat another."""
    cameras: np.ndarray = field(default_factory=lambda: _NOT_GIVEN)
    """Codes from `text_codes`, which are 0 where none was given."""
    scenes: np.ndarray = field(default_factory=lambda: _NOT_GIVEN)
    verdicts: np.ndarray = field(default_factory=lambda: _NOT_GIVEN)

    def __post_init__(self) -> None:
        for name, dtype in COLUMN_TYPES.items():
            column = getattr(self, name)
            column = np.zeros(len(self.keys)) if column is _NOT_GIVEN else column
            object.__setattr__(self, name, np.asarray(column, dtype=dtype))
        if self.embeddings.ndim != 2 or len({len(column) for column in vars(self).values()}) > 1:
            shapes = {name: column.shape for name, column in vars(self).items()}
            raise UserError(f"The columns of the samples do not line up: {shapes}.")

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray | slice) -> Samples:
        return Samples(**{name: column[rows] for name, column in vars(self).items()})

    def where(self, mask: np.ndarray) -> Samples:
        return self if mask.all() else self.take(mask)

    @property
    def cleared(self) -> np.ndarray:
        """Marks those that the network found normal, and no person has placed."""
        return (self.verdicts == NORMAL) & ~self.pinned

    @classmethod
    def concatenate(cls, *parts: Samples) -> Samples:
        """Join every column of the parts, with the rows in order of their keys."""
        order = np.argsort(np.concatenate([part.keys for part in parts]), kind="stable")
        columns = {name: [getattr(part, name) for part in parts] for name in vars(parts[0])}
        return cls(**{name: np.concatenate(column)[order] for name, column in columns.items()})

    def to_bytes(self) -> bytes:
        return pack("samples", vars(self), {})

    @classmethod
    def from_bytes(cls, data: bytes) -> Samples:
        return cls(**unpack("samples", data)[0])
