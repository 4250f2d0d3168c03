"""From a score for each patch to a square region, and that region as a picture.

Every step is continuous, so rounding in an exported network cannot make a region jump.
Coordinates are shares of the picture's side.
"""

import numpy as np
import torch
from torch import Tensor

FLOOR = 0.3  # Patches below this share of the highest score do not count.
SHARPNESS = 8.0  # Of the softmax that starts the search at the highest score.
FIRST_SPREAD, LEAST_REACH, REACH = 0.15, 0.08, 2.0  # The search window, in standard deviations.
STEPS = 3
EXTENT = 2.5  # Half the region's side, in standard deviations of the patches that count.
SMALLEST_SIDE = 0.2
TINY = 1e-6
# A crop's grey levels get this mean and deviation. The gain's limit keeps noise from filling it.
BRIGHTNESS, CONTRAST, MAX_GAIN = 115.0, 50.0, 5.0


def centres(count: int) -> np.ndarray:
    """Return the centres of so many cells along a side."""
    return (np.arange(count, dtype=np.float32) + 0.5) / count


def patch_centres(grid: int) -> np.ndarray:
    """Return x and y of each patch, (patches, 2)."""
    return np.stack(np.meshgrid(centres(grid), centres(grid)), axis=-1).reshape(-1, 2)


def mirror_order(grid: int) -> np.ndarray:
    """Return where each patch lies in the picture's mirror image."""
    return np.arange(grid**2).reshape(grid, grid)[:, ::-1].flatten()


def smoothing(grid: int) -> np.ndarray:
    """Return the (patches, patches) matrix that averages a map with its 3 x 3 binomial blur."""
    along = np.eye(grid) / 2 + (np.eye(grid, k=1) + np.eye(grid, k=-1)) / 4
    return ((np.eye(grid**2) + np.kron(along, along)) / 2).astype(np.float32)


def find_regions(scores: Tensor) -> Tensor:
    """Turn maps (n, patches) into xmin, ymin, xmax, ymax (n, 4), by mean shift from the peak.

    The window grows with the spread of the patches in it, so it takes in one whole subject.
    """
    grid = round(scores.shape[1] ** 0.5)
    places = scores.new_tensor(patch_centres(grid))
    scores = scores @ scores.new_tensor(smoothing(grid))
    excess = (scores - FLOOR * scores.amax(dim=1, keepdim=True)).relu() + TINY
    centre = (SHARPNESS * scores).softmax(dim=1) @ places
    variance = scores.new_tensor(FIRST_SPREAD**2)
    for _ in range(STEPS):
        distances = (places - centre[:, None]).square().sum(dim=2)
        window = distances / (2 * (REACH**2 * variance + LEAST_REACH**2))
        shares = (excess.log() - window).softmax(dim=1)
        centre = shares @ places
        variance = (shares @ places.square() - centre.square()).amax(dim=1, keepdim=True).relu()
    half = (EXTENT * variance.sqrt() + 0.5 / grid).clamp(SMALLEST_SIDE / 2, 0.5)
    centre = centre.clamp(half, 1 - half)
    return torch.cat([centre - half, centre + half], dim=1).clamp(0, 1)


def zoom(pixels: Tensor, regions: Tensor, size: int) -> Tensor:
    """Resample the regions of (n, side, side, 3) to (n, size, size, 3), bilinearly."""
    count, side = pixels.shape[:2]
    starts, ends = regions[:, :2, None, None], regions[:, 2:, None, None]
    wanted = starts + (ends - starts) * regions.new_tensor(centres(size))[:, None]
    weights = (1 - side * (wanted - regions.new_tensor(centres(side))).abs()).relu()
    across, down = (weights / weights.sum(dim=3, keepdim=True)).unbind(1)
    rows = (down @ pixels.flatten(2)).view(count, size, side, 3)
    columns = across @ rows.transpose(1, 2).flatten(2)
    return columns.view(count, size, size, 3).transpose(1, 2)


def stretch_contrast(pixels: Tensor) -> Tensor:
    """A subject at the edge of a flash is dark and faint, which the backbone reads poorly."""
    variance, mean = torch.var_mean(pixels, dim=(1, 2, 3), correction=0, keepdim=True)
    gain = (CONTRAST / (variance + TINY).sqrt()).clamp(1, MAX_GAIN)
    return ((pixels - mean) * gain + BRIGHTNESS).clamp(0, 255)
