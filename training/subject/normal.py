"""How far each patch lies from the patches of normal images, and an image's anomaly from that.

At each of several depths, a patch less the mean patch of its place is compared with a few k-means
prototypes. They are too few to remember an image by, so a fit to more images scores much the same.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

PROTOTYPES = 64
# A distance is scaled by its nearest prototype's. This softens "nearest", to keep it continuous.
SOFTNESS = 0.02
# So much of an image's mean distance is taken off: lighting and finish raise all its patches.
IMAGE_WIDE = 0.5
_PEAK_SHARE = 0.02  # An image's score is the mean of this share of its patches, the farthest.
_FITTED_PATCHES = 20_000
_KMEANS_ROUNDS = 5
# In mean variances. Only the strongest directions are damped: the weakest hold mostly noise.
_SHRINKAGE = 10
_PRIOR_COUNT = 5  # A prototype's or a place's statistics start from so many average cases.
_KNOTS = 256
_BANDWIDTH = 0.05  # Of the calibration's kernel, in standard deviations of the normal scores.
_CHUNK = 16


def normal_depths(blocks: int) -> list[int]:
    """Return after how many blocks patches are compared: early for texture, late for shape."""
    return sorted({max(1, round(blocks * share)) for share in (1 / 3, 2 / 3, 5 / 6, 1)})


def peak_count(patches: int) -> int:
    return max(1, round(_PEAK_SHARE * patches))


def image_scores(maps: Tensor) -> Tensor:
    return maps.topk(peak_count(maps.shape[1])).values.mean(dim=1)


def calibrated(scores: Tensor, knots: Tensor, bandwidth: Tensor) -> Tensor:
    """Return the share of normal images that score lower, by a kernel estimate."""
    return ((scores[:, None] - knots) / bandwidth).sigmoid().mean(dim=1)


class Prototypes(nn.Module):
    """One layer. The squared distance of normal patches to their prototype is 1 on average."""

    place_centres: Tensor  # (patches, dim)
    whitener: Tensor  # (dim, dim)
    points: Tensor  # (prototypes, dim)
    scales: Tensor  # (prototypes,): lower where normal patches vary more, as along edges

    def __init__(self, patches: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("place_centres", torch.zeros(patches, dim))
        self.register_buffer("whitener", torch.eye(dim))
        self.register_buffer("points", torch.zeros(PROTOTYPES, dim))
        self.register_buffer("scales", torch.ones(PROTOTYPES))

    def forward(self, patches: Tensor) -> Tensor:
        distances = _squared_distances((patches - self.place_centres) @ self.whitener, self.points)
        return distances.amin(dim=-1) * ((-distances / SOFTNESS).softmax(dim=-1) @ self.scales)

    def fit(self, patches: Tensor, seed: int) -> None:
        """Fit to the (images, patches, dim) of normal images."""
        count, places, _ = patches.shape
        sums = torch.stack([part.float().sum(dim=0) for part in patches.split(_CHUNK)]).sum(dim=0)
        prior = _PRIOR_COUNT * sums.mean(dim=0) / count
        self.place_centres = ((sums + prior) / (count + _PRIOR_COUNT)).to(self.points.device)
        generator = torch.Generator().manual_seed(seed)
        drawn = torch.randperm(count * places, generator=generator)[:_FITTED_PATCHES]
        rows = patches.flatten(0, 1)[drawn].to(self.points) - self.place_centres[drawn % places]
        variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
        whitener = axes / (variances + _SHRINKAGE * variances.mean() + 1e-6).sqrt()
        rows = rows @ whitener
        points = rows[torch.arange(PROTOTYPES) % len(rows)]
        for _ in range(_KMEANS_ROUNDS):
            members = _members(_squared_distances(rows, points))
            counts = members.sum(dim=1, keepdim=True)
            points = torch.where(counts > 0, members @ rows / counts.clamp(min=1), points)
        distances = _squared_distances(rows, points)
        nearest, members = distances.amin(dim=1), _members(distances)
        unit = nearest.mean().clamp(min=1e-3)
        self.whitener, self.points = whitener / unit.sqrt(), points / unit.sqrt()
        spreads = (members @ nearest / unit + _PRIOR_COUNT) / (members.sum(dim=1) + _PRIOR_COUNT)
        self.scales = spreads.rsqrt()


class NormalPatches(nn.Module):
    """Scores each patch, in about standard deviations of the normal patches at its place."""

    place_means: Tensor  # (patches,)
    place_deviations: Tensor
    knots: Tensor  # Quantiles of the scores of normal images that were not fitted.
    bandwidth: Tensor

    def __init__(self, layers: int, patches: int, dim: int) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(Prototypes(patches, dim) for _ in range(layers))
        self.register_buffer("place_means", torch.zeros(patches))
        self.register_buffer("place_deviations", torch.ones(patches))
        self.register_buffer("knots", torch.zeros(_KNOTS))
        self.register_buffer("bandwidth", torch.ones(()))

    def forward(self, patches: Sequence[Tensor]) -> Tensor:
        """Turn each layer's (n, patches, dim) into maps (n, patches)."""
        return self._standardised(self._distances(patches))

    def fit(self, patches: Tensor, rows: np.ndarray, seed: int) -> Tensor:
        """Fit to some `rows` of (layers, images, patches, dim). Return every image's score."""
        for layer, own in zip(self.layers, patches, strict=True):
            layer.fit(own[rows], seed)
        distances = torch.cat(
            [self._distances(part.to(self.knots).unbind()) for part in patches.split(_CHUNK, 1)]
        )
        variances, self.place_means = torch.var_mean(distances[rows], dim=0, correction=0)
        pooled = variances.lerp(variances.mean(), _PRIOR_COUNT / (len(rows) + _PRIOR_COUNT))
        # A geometric mean with the median, so that defects along a varying edge still count.
        self.place_deviations = (pooled * pooled.median()) ** 0.25 + 1e-3
        return image_scores(self._standardised(distances))

    def calibrate(self, scores: Tensor) -> None:
        """Take the scores of normal images that the fit had not seen."""
        shares = (np.arange(_KNOTS) + 0.5) / _KNOTS
        # Weibull's positions are unbiased for the chance that a new image scores lower.
        knots = np.quantile(scores.cpu().numpy(), shares, method="weibull")
        self.knots = self.knots.new_tensor(knots)
        quartiles = np.quantile(knots, (0.25, 0.75))
        deviation = (quartiles[1] - quartiles[0]) / 1.349  # Unmoved by a mislabelled defect.
        self.bandwidth = self.knots.new_tensor(_BANDWIDTH * deviation + 1e-3)

    def _distances(self, patches: Sequence[Tensor]) -> Tensor:
        each = [layer(rows) for layer, rows in zip(self.layers, patches, strict=True)]
        total = torch.stack(each).sum(dim=0)
        return total - IMAGE_WIDE * total.mean(dim=1, keepdim=True)

    def _standardised(self, distances: Tensor) -> Tensor:
        return (distances - self.place_means) / self.place_deviations


def _squared_distances(rows: Tensor, points: Tensor) -> Tensor:
    lengths = rows.square().sum(dim=-1, keepdim=True)
    return lengths - 2 * rows @ points.T + points.square().sum(dim=1)


def _members(distances: Tensor) -> Tensor:
    """Mark each prototype's rows, (prototypes, n). A product sums them reproducibly on a GPU."""
    return nn.functional.one_hot(distances.argmin(dim=1), PROTOTYPES).T.float()
