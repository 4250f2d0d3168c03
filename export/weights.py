"""A vision transformer as plain arrays, with its constants folded."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image


@dataclass(frozen=True, eq=False)
class Linear:
    """y = x @ weight + bias"""

    weight: np.ndarray
    bias: np.ndarray

    def columns(self, part: slice) -> Self:
        return replace(self, weight=self.weight[:, part], bias=self.bias[part])


@dataclass(frozen=True, eq=False)
class IntegerLinear(Linear):
    """y = round(x * gain) @ weight * scale + bias, with 8-bit factors and 32-bit sums."""

    scale: np.ndarray
    zero_point: int
    gain: np.ndarray | None = None  # None if it is folded into the layer before.

    def columns(self, part: slice) -> Self:
        return replace(super().columns(part), scale=self.scale[part])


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
class Cues:
    """As in training: (summary - centre) @ weight follows the CLS token in the embedding."""

    depths: tuple[int, ...]
    norm: Norm
    centre: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True, eq=False)
class SecondLook:
    """The probe of `training.subject.probe`, which finds the region for a second look."""

    depth: int
    norm: Norm  # Its shift does the centring.
    weight: np.ndarray
    detail: int  # The input's side, in sides of the backbone's.


@dataclass(frozen=True, eq=False)
class Prototypes:
    is_mirrored: bool
    depth: int
    norm: Norm
    place_centres: np.ndarray
    whitener: np.ndarray
    points: np.ndarray
    scales: np.ndarray


@dataclass(frozen=True, eq=False)
class NormalPatches:
    """As in `training.subject.normal`. Without knots, the anomaly output is not calibrated."""

    layers: tuple[Prototypes, ...]
    place_means: np.ndarray
    place_deviations: np.ndarray
    knots: np.ndarray | None
    bandwidth: float


@dataclass(frozen=True, eq=False)
class Weights:
    patch: np.ndarray  # (patch, patch, 3, dim), for pixels from 0 to 255
    positions: np.ndarray  # (grid, grid, dim): position embedding + patch bias + mean + prompts
    prefix: np.ndarray  # (count, dim): the CLS token, then any registers
    first_norm: Norm | None
    blocks: tuple[Block, ...]
    final_norm: Norm
    heads: int
    activation: str  # gelu, tanh_gelu or quick_gelu
    cues: Cues | None
    integer_patch: IntegerLinear | None = None  # Replaces `patch`, and takes the uint8 pixels.
    second_look: SecondLook | None = None
    normal: NormalPatches | None = None

    @property
    def patch_size(self) -> int:
        return len(self.patch)

    @property
    def grid(self) -> int:
        return len(self.positions)

    @property
    def image_size(self) -> int:
        """The side of the network's input."""
        return self.grid * self.patch_size * (self.second_look.detail if self.second_look else 1)

    @property
    def dim(self) -> int:
        return self.prefix.shape[1]

    @property
    def width(self) -> int:
        """The length of an embedding."""
        if self.normal:
            return self.dim
        cues = self.cues.weight.shape[1] if self.cues else 0
        return self.dim * (2 if self.second_look else 1) + cues

    def with_grid(self, grid: int) -> Self:
        """Return the same network for pictures of `grid` patches a side."""
        planes = [
            Image.fromarray(plane).resize((grid, grid), Image.Resampling.BICUBIC)
            for plane in np.ascontiguousarray(self.positions.transpose(2, 0, 1))
        ]
        return replace(self, positions=np.dstack([np.asarray(plane) for plane in planes]))
