"""Random crops and flips, for a whole batch at once on its device."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def draw_crops(count: int, smallest: float, generator: torch.Generator) -> Tensor:
    """Return (count, 2, 3) affine maps, each keeping at least `smallest` of either side."""
    draws = torch.rand(count, 5, generator=generator)
    sides = smallest + (1 - smallest) * draws[:, :2]
    shifts = (1 - sides) * (2 * draws[:, 2:4] - 1)
    sides[:, 0] *= torch.where(draws[:, 4] < 0.5, -1, 1)
    return torch.cat([torch.diag_embed(sides), shifts[:, :, None]], dim=2)


def crop(images: Tensor, crops: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):  # bf16 cannot address a pixel.
        grid = affine_grid(crops, list(images.shape), align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)
