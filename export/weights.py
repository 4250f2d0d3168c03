"""A vision transformer as plain arrays, with everything constant already multiplied out."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Activation = Literal["gelu", "tanh_gelu", "quick_gelu"]


@dataclass(frozen=True, eq=False)
class Linear:
    """y = x @ weight + bias"""

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True, eq=False)
class Norm:
    gain: np.ndarray
    shift: np.ndarray
    epsilon: float


@dataclass(frozen=True, eq=False)
class Block:
    attention_norm: Norm
    qkv: Linear
    attention_out: Linear
    mlp_norm: Norm
    mlp_in: Linear
    mlp_out: Linear


@dataclass(frozen=True, eq=False)
class Weights:
    patch: np.ndarray
    """(patch, patch, 3, dim), for pixels from 0 to 255."""
    positions: np.ndarray
    """(grid, grid, dim): position embedding, patch bias, normalisation and prompts, summed."""
    prefix: np.ndarray
    """(count, dim): the CLS token, then any registers."""
    first_norm: Norm | None
    blocks: tuple[Block, ...]
    final_norm: Norm
    heads: int
    activation: Activation

    @property
    def patch_size(self) -> int:
        return len(self.patch)

    @property
    def grid(self) -> int:
        return len(self.positions)

    @property
    def image_size(self) -> int:
        return self.grid * self.patch_size

    @property
    def dim(self) -> int:
        return self.prefix.shape[1]
