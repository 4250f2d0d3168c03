"""Cues: colour and texture features from earlier blocks, appended to the CLS embedding."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sptnet.discovery.space import class_residuals, whitener
from sptnet.discovery.vectors import evenly

EPSILON = 1e-5
_MAX_ROWS = 10_000
_SHRINKAGE = 0.1
_SPREAD = 0.7  # The cues' total standard deviation, relative to the CLS token's.


def pooling_depths(blocks: int) -> list[int]:
    """Return after how many blocks the patch tokens are averaged."""
    return sorted({blocks // 4, blocks // 2} - {0})


class Cues(nn.Module):
    """cues = (summary - centre) @ weight, of width 0 until `fit`.

    A summary is the mean standardised patch token at each pooling depth, followed by the CLS token
    that enters the last block: ((depths + 1) * dim,).
    """

    centre: Tensor
    weight: Tensor

    def __init__(self, summary_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(summary_width))
        self.register_buffer("weight", torch.zeros(summary_width, 0))
        self.register_load_state_dict_pre_hook(Cues._resize_for_load)

    def forward(self, cls: Tensor, summaries: Tensor) -> Tensor:
        """Concatenate CLS tokens (..., dim) and cues (..., width)."""
        with torch.autocast(cls.device.type, enabled=False):
            return torch.cat([cls.float(), (summaries.float() - self.centre) @ self.weight], dim=-1)

    def fit(self, cls: np.ndarray, summaries: np.ndarray, groups: np.ndarray, width: int) -> None:
        """PCA after within-class whitening: the axes of largest total / within-class variance."""
        rows = evenly(np.arange(len(groups)), _MAX_ROWS)
        centre, spread = summaries[rows].mean(axis=0), summaries[rows].std(axis=0)
        # Bounds the gain of near-constant channels.
        spread += 0.1 * np.median(spread) + 1e-6
        points = (summaries[rows] - centre) / spread
        whiten = whitener(class_residuals(points, groups[rows]), _SHRINKAGE)
        whitened = points @ whiten
        axes = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, : min(width, len(rows) // 4)]
        ratio = cls[rows].var(axis=0).sum() / ((whitened @ axes).var(axis=0).sum() + 1e-12)
        weight = whiten @ axes * (_SPREAD * np.sqrt(ratio)) / spread[:, None]
        self.centre, self.weight = (self.centre.new_tensor(array) for array in (centre, weight))

    def _resize_for_load(self, saved: dict[str, Tensor], prefix: str, *_: Any) -> None:
        self.weight = self.weight.new_empty(saved[f"{prefix}weight"].shape)
