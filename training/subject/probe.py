"""A linear score for how much a patch belongs to the subject, fitted without boxes or labels."""

import torch
from torch import Tensor, nn

_ROUNDS = 4
_SHRINKAGE = 0.01
_TEMPERATURE = 2.0


def probe_depth(blocks: int) -> int:
    """Return after how many blocks the probe reads. Later patches tell less of their own place."""
    return max(1, 3 * blocks // 4)


class Probe(nn.Module):
    """score = (patch - centre) @ weight, in standard deviations over all patches."""

    centre: Tensor
    weight: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(dim))
        self.register_buffer("weight", torch.zeros(dim))

    def forward(self, patches: Tensor) -> Tensor:
        return (patches - self.centre) @ self.weight

    def fit(self, patches: Tensor, attention: Tensor) -> None:
        """Fisher's discriminant of the attended patches against all, refined by its own scores.

        Attention (images, patches) also falls on background. What the attended patches
        (images, patches, dim) of many images share is the subject.
        """
        self.centre = patches.mean(dim=(0, 1))
        patches = patches - self.centre
        rows = patches.flatten(0, 1)
        covariance = rows.T @ rows / len(rows)
        ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-9
        shrunk = covariance + ridge * torch.eye(len(covariance), device=rows.device)
        prior, scores = attention.clamp(min=1e-30).log(), torch.zeros_like(attention)
        for _ in range(_ROUNDS):
            shares = (prior + scores / _TEMPERATURE).softmax(dim=1)
            weight = torch.linalg.solve(shrunk, shares.flatten() @ rows / len(patches))
            self.weight = weight / (weight @ covariance @ weight).clamp(min=1e-12).sqrt()
            scores = patches @ self.weight
