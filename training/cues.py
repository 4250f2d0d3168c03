"""Colour and texture, of which the last block's CLS token keeps little.

They are read from earlier blocks, which run anyway, and appended to the embedding.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sptnet.discovery.space import class_residuals, whitener
from sptnet.discovery.vectors import evenly

EPSILON = 1e-5
_MOST_ROWS = 10_000
_SHRINKAGE = 0.1
_SPREAD = 0.7  # Of the embedding's own.


def pooling_depths(blocks: int) -> list[int]:
    """Return after how many blocks the patch tokens are averaged."""
    return sorted({blocks // 4, blocks // 2} - {0})


class Cues(nn.Module):
    """A linear map of an image's summary. It has no outputs until it is fitted.

    The summary holds the mean patch token at each pooling depth, standardised, and the CLS token
    that enters the last block.
    """

    centre: Tensor
    weight: Tensor

    def __init__(self, summary_width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(summary_width))
        self.register_buffer("weight", torch.zeros(summary_width, 0))
        self.register_load_state_dict_pre_hook(Cues._take_saved_width)

    def forward(self, cls: Tensor, summaries: Tensor) -> Tensor:
        """Return embeddings: the last block's CLS tokens, and then the cues."""
        with torch.autocast(cls.device.type, enabled=False):
            return torch.cat([cls.float(), (summaries.float() - self.centre) @ self.weight], dim=-1)

    def fit(self, cls: np.ndarray, summaries: np.ndarray, groups: np.ndarray, width: int) -> None:
        """Keep the directions that vary most for how much they vary within a class.

        Those that tell the classes apart come first. The rest serve classes yet to be seen.
        """
        rows = evenly(np.arange(len(groups)), _MOST_ROWS)
        centre, spread = summaries[rows].mean(axis=0), summaries[rows].std(axis=0)
        # A channel that never varies here must not be magnified without bound.
        spread += 0.1 * np.median(spread) + 1e-6
        points = (summaries[rows] - centre) / spread
        whiten = whitener(class_residuals(points, groups[rows]), _SHRINKAGE)
        whitened = points @ whiten
        axes = np.linalg.eigh(whitened.T @ whitened)[1][:, ::-1][:, : min(width, len(rows) // 4)]
        ratio = cls[rows].var(axis=0).sum() / ((whitened @ axes).var(axis=0).sum() + 1e-12)
        weight = whiten @ axes * (_SPREAD * np.sqrt(ratio)) / spread[:, None]
        self.centre, self.weight = (self.centre.new_tensor(array) for array in (centre, weight))

    def _take_saved_width(self, saved: dict[str, Tensor], prefix: str, *_: Any) -> None:
        self.weight = self.weight.new_empty(saved[f"{prefix}weight"].shape)
