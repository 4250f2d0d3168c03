"""Views of a batch: from image indices to the tokens that enter the last block."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from .augmentations import crop, random_crops
from .encoder import Encoder
from .last_block import standardise
from .loading import Crop
from .scratch import TokenStore, pixel_table, take_rows, to_device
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
        self._pixels = pixel_table(images, encoder.image_size, folder, self._device)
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
