"""Views of a batch: from image indices to the tokens that enter the last block."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.progress import progress

from .encoder import Encoder
from .last_block import standardise
from .loading import Crop, decoded
from .scratch import TokenStore, scratch_bytes, take_rows, to_device
from .settings import ViewSettings


class ViewParams(NamedTuple):
    """The random parameters of n views. They are sampled on the host, so all devices agree."""

    indices: Tensor  # (n,): into the training set
    crops: Tensor  # (n, 2, 3): affine maps
    prompted: Tensor  # (n, 1, 1, 1): 1 where the prompts are added
    tokens: Tensor  # (n, kept): those that the last block attends to, CLS first
    cls_mask: Tensor  # (n, dim): inverted dropout

    @classmethod
    def sample(
        cls, indices: Tensor, encoder: Encoder, settings: ViewSettings, generator: torch.Generator
    ) -> Self:
        vit, count = encoder.vit, len(indices)
        prefix, patches = vit.num_prefix_tokens, vit.patch_embed.num_patches
        kept = min(settings.patches or patches, patches)
        chosen = torch.rand(count, patches, generator=generator).topk(kept, sorted=False).indices
        survives = torch.rand(count, vit.embed_dim, generator=generator) >= settings.cls_dropout
        return cls(
            indices,
            random_crops(count, settings.smallest_crop, generator),
            torch.ones(count, 1, 1, 1),
            torch.cat([torch.arange(prefix).expand(count, -1), prefix + chosen], dim=1),
            survives / (1 - settings.cls_dropout),
        )


# Gives summaries (n, width), which end with CLS, and standardised tokens (n, kept, dim).
type Views = Callable[[ViewParams], tuple[Tensor, Tensor]]


class CachedViews:
    """Stored tokens without augmentation or prompts. The earlier blocks do not run."""

    def __init__(self, store: TokenStore, rows: Sequence[int]) -> None:
        self._store = store
        self._in_store = torch.tensor([store.indices[row] for row in rows])

    def __call__(self, params: ViewParams) -> tuple[Tensor, Tensor]:
        return self._store.take(self._in_store[params.indices], params.tokens)


class AugmentedViews:
    """Random crops and flips, made on the device and run through the earlier blocks."""

    def __init__(self, encoder: Encoder, images: Sequence[Crop], folder: Path) -> None:
        self._encoder, self._device = encoder, encoder.mean.device
        size = encoder.image_size
        self._pixels = scratch_bytes((len(images), size, size, 3), folder, self._device)
        for index, picture in enumerate(progress(decoded(images, size), "Decoding", len(images))):
            if isinstance(picture, BadImageError):
                raise UserError(f"{images[index]} changed during the run: {picture}")
            self._pixels[index] = torch.tensor(picture)
        # All blocks share the code compiled for one, which takes seconds rather than minutes.
        on_gpu = self._device.type == "cuda"
        self._apply_block = torch.compile(_apply_block, dynamic=False) if on_gpu else _apply_block

    def __call__(self, params: ViewParams) -> tuple[Tensor, Tensor]:
        encoder, device = self._encoder, self._device
        images = encoder.normalise(take_rows(self._pixels, params.indices, device))
        images = crop(images, to_device(params.crops, device))
        images = images + to_device(params.prompted, device) * encoder.prompt_image()
        tokens, summaries = encoder.trunk(images, self._apply_block)
        chosen = tokens.take_along_dim(to_device(params.tokens, device)[..., None], dim=1)
        return summaries, standardise(encoder.vit.blocks[-1], chosen)


def _apply_block(block: nn.Module, tokens: Tensor) -> Tensor:
    return block(tokens)


def random_crops(count: int, smallest: float, generator: torch.Generator) -> Tensor:
    """Return (count, 2, 3) affine maps, each keeping at least `smallest` of either side."""
    draws = torch.rand(count, 5, generator=generator)
    sides = smallest + (1 - smallest) * draws[:, :2]
    shifts = (1 - sides) * (2 * draws[:, 2:4] - 1)
    sides[:, 0] *= torch.where(draws[:, 4] < 0.5, -1, 1)
    return torch.cat([torch.diag_embed(sides), shifts[:, :, None]], dim=2)


def crop(images: Tensor, crops: Tensor) -> Tensor:
    with torch.autocast(images.device.type, enabled=False):  # bf16 grids are too coarse.
        grid = affine_grid(crops, list(images.shape), align_corners=False)
        return grid_sample(images, grid, padding_mode="border", align_corners=False)
