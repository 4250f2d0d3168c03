"""Random changes to images that keep their class. They are drawn on the host, so devices agree."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, normalize

_LIGHT, _CAST = 0.2, 0.05  # The largest change of contrast or brightness, and of one channel.
# Measured: 0.02 for plankton and satellite tiles, and over 0.1 for animals, products and digits.
_MAX_COMMON_SHIFT = 0.05


@torch.no_grad()
def has_no_top(embed: Callable[[Tensor], Tensor], pixels: Tensor) -> bool:
    """Say whether turned images look like more of the same data. `pixels` are (n, side, side, 3).

    Where there is a top, a quarter turn shifts all embeddings in a common direction:
    |mean shift|^2 / mean |shift|^2 is far above 1 / n.
    """
    upright, turned = (
        normalize(torch.cat([embed(batch) for batch in images.split(16)]), dim=1)
        for images in (pixels, pixels.rot90(1, (1, 2)))
    )
    shifts = turned - upright
    common, total = shifts.mean(dim=0).square().sum(), shifts.square().sum(dim=1).mean()
    return bool(common < _MAX_COMMON_SHIFT * total)


def random_crops(
    count: int, smallest: float, generator: torch.Generator, rotate: bool = False
) -> Tensor:
    """Return (count, 2, 3) affine maps, each keeping at least `smallest` of either side.

    Half of them flip left and right. With `rotate`, they also turn by quarters.
    """
    draws = torch.rand(count, 5, generator=generator)
    sides = smallest + (1 - smallest) * draws[:, :2]
    shifts = (1 - sides) * (2 * draws[:, 2:4] - 1)
    sides[:, 0] *= torch.where(draws[:, 4] < 0.5, -1, 1)
    linear = torch.diag_embed(sides)
    if rotate:
        quarter = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
        turns = torch.stack([quarter.matrix_power(power) for power in range(4)])
        linear = linear @ turns[torch.randint(4, (count,), generator=generator)]
    return torch.cat([linear, shifts[:, :, None]], dim=2)


def crop(images: Tensor, crops: Tensor, size: int | None = None) -> Tensor:
    """Apply affine maps to (n, 3, side, side). The result has `size`, or else the same side."""
    side = size or images.shape[-1]
    with torch.autocast(images.device.type, enabled=False):  # bf16 grids are too coarse.
        grid = affine_grid(crops, [len(images), 3, side, side], align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)


def random_lighting(count: int, generator: torch.Generator) -> Tensor:
    """Return (count, 1, 1, 4): a gain for the contrast, then one for each channel."""
    draws = 2 * torch.rand(count, 1, 1, 5, generator=generator) - 1
    contrast, brightness = (1 + _LIGHT * draws[..., :2]).split(1, dim=-1)
    return torch.cat([contrast, brightness * (1 + _CAST * draws[..., 2:])], dim=-1)


def relight(pixels: Tensor, lighting: Tensor) -> Tensor:
    """Apply `random_lighting` to (n, side, side, 3), from 0 to 255."""
    mean = pixels.mean(dim=(1, 2, 3), keepdim=True, dtype=torch.float)
    return (((pixels - mean) * lighting[..., :1] + mean) * lighting[..., 1:]).clamp(0, 255)
