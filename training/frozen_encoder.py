"""Any timm image model as an encoder that is never tuned."""

from typing import Any

import torch
from torch import Tensor

from sptnet.formats.errors import UserError

from .base_encoder import BaseEncoder


class FrozenEncoder(BaseEncoder):
    """The embedding is what the model's classifier would read."""

    def __init__(self, model: Any, image_size: int) -> None:
        super().__init__(model.pretrained_cfg, image_size)
        self.model = model
        self.requires_grad_(False).eval()
        try:
            blank = torch.zeros(1, image_size, image_size, 3, dtype=torch.uint8)
            self.output_width = self(blank).shape[1]
        except (RuntimeError, AssertionError, ValueError) as error:
            size = model.pretrained_cfg["input_size"][-1]
            raise UserError(
                f"{self.architecture} does not run at {image_size} px. It was trained at {size}."
            ) from error

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.model(self.normalise(pixels)).float()
        if features.ndim == 2:
            return features
        # A model without pooling gives tokens or a feature map, which are averaged.
        if features.ndim == 4 and features.shape[1] == self.model.num_features:
            features = features.movedim(1, -1)
        return features.flatten(1, -2).mean(dim=1)
