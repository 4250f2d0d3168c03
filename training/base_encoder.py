"""What training and export need of any backbone."""

import hashlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from sptnet.formats.model_folder import RESIZE


class BaseEncoder(nn.Module):
    """From uint8 (batch, size, size, 3) to embeddings (batch, dim)."""

    mean: Tensor  # (3,): RGB from 0 to 1, from the weights' metadata
    std: Tensor
    output_width: int  # Of an image's output in `FeatureExtractor`.

    def __init__(self, metadata: dict[str, Any], image_size: int) -> None:
        super().__init__()
        self.architecture: str = metadata.get("architecture", "")
        self.image_size = image_size
        self.register_buffer("mean", torch.tensor(metadata["mean"], dtype=torch.float))
        self.register_buffer("std", torch.tensor(metadata["std"], dtype=torch.float))

    def normalise(self, pixels: Tensor) -> Tensor:
        # The cast comes first because TensorRT supports no other operator on uint8.
        return ((pixels.float() / 255 - self.mean) / self.std).permute(0, 3, 1, 2)

    def embeddings(self, outputs: Iterable[Tensor]) -> Tensor:
        """Turn `FeatureExtractor` outputs into embeddings on the host."""
        return torch.stack(list(outputs))

    def changes_from(self, before: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return a copy of the weights that differ from a state dict on the host."""
        now = {name: tensor.to("cpu", copy=True) for name, tensor in self.state_dict().items()}
        return {name: t for name, t in now.items() if not torch.equal(t, before[name])}

    def fingerprint(self, precision: str) -> str:
        """Hash the weights and preprocessing. run.json stores this, so the recipe is fixed."""
        about = (4, RESIZE, self.architecture, self.image_size, precision)
        digest = hashlib.sha256(repr(about).encode())
        for tensor in self._hashed_tensors():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]

    def _hashed_tensors(self) -> Iterable[Tensor]:
        return self.state_dict().values()
