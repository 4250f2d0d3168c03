"""Embeddings with their current classes: what re-discovery works on."""

from dataclasses import dataclass

import numpy as np

from sptnet.discovery.packing import pack, unpack
from sptnet.formats.errors import UserError

_COLUMN_TYPES = {
    "keys": np.int64,
    "embeddings": np.float32,
    "class_ids": np.int64,
    "pinned": np.bool_,
    "weights": np.float32,
}


@dataclass(frozen=True, eq=False)
class Samples:
    keys: np.ndarray
    """Negative for starting samples; positive and rising in order of arrival for the stream's."""
    embeddings: np.ndarray
    class_ids: np.ndarray
    pinned: np.ndarray
    """A person gave this label: it never changes and is never evicted."""
    weights: np.ndarray
    """How many stream images this one stands for."""

    def __post_init__(self) -> None:
        for name, dtype in _COLUMN_TYPES.items():
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype=dtype))
        if self.embeddings.ndim != 2 or len({len(column) for column in vars(self).values()}) > 1:
            shapes = {name: column.shape for name, column in vars(self).items()}
            raise UserError(f"The columns of the samples do not line up: {shapes}.")

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: np.ndarray | slice) -> Samples:
        return Samples(**{name: column[rows] for name, column in vars(self).items()})

    def to_bytes(self) -> bytes:
        return pack("samples", vars(self), {})

    @classmethod
    def from_bytes(cls, data: bytes) -> Samples:
        return cls(**unpack("samples", data)[0])
