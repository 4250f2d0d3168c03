"""From a batch of images, by number, to the tokens that enter the last block."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor, nn

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.progress import progress
from sptnet.training.augment import crop, draw_crops
from sptnet.training.encoder import Encoder
from sptnet.training.last_block import standardise
from sptnet.training.pictures import decoded
from sptnet.training.scratch import TokenStore, scratch_bytes, take_rows, to_device
from sptnet.training.settings import ViewSettings


class Draw(NamedTuple):
    """All that is random about some views. It is drawn on the host, so every device agrees."""

    places: Tensor
    crops: Tensor
    prompted: Tensor
    tokens: Tensor
    """Those that the last block may attend to, CLS first."""
    cls_mask: Tensor

    @classmethod
    def of(
        cls, places: Tensor, encoder: Encoder, settings: ViewSettings, generator: torch.Generator
    ) -> Self:
        vit, count = encoder.vit, len(places)
        prefix, patches = vit.num_prefix_tokens, vit.patch_embed.num_patches
        kept = min(settings.patches or patches, patches)
        chosen = torch.rand(count, patches, generator=generator).topk(kept, sorted=False).indices
        survives = torch.rand(count, vit.embed_dim, generator=generator) >= settings.cls_dropout
        return cls(
            places,
            draw_crops(count, settings.smallest_crop, generator),
            torch.ones(count, 1, 1, 1),
            torch.cat([torch.arange(prefix).expand(count, -1), prefix + chosen], dim=1),
            survives / (1 - settings.cls_dropout),
        )


class Views(Protocol):
    def __call__(self, draw: Draw) -> tuple[Tensor, Tensor]:
        """Return each view's summary, with CLS last, and its drawn tokens standardised."""


class CachedViews:
    """Whole frames without prompts, so that the earlier blocks need not run again."""

    def __init__(self, store: TokenStore, rows: Sequence[int]) -> None:
        self._store = store
        self._in_store = torch.tensor([store.places[row] for row in rows])

    def __call__(self, draw: Draw) -> tuple[Tensor, Tensor]:
        return self._store.take(self._in_store[draw.places], draw.tokens)


class FreshViews:
    """Crops, made on the device and run through the earlier blocks."""

    def __init__(self, encoder: Encoder, paths: Sequence[Path], folder: Path) -> None:
        self._encoder, self._device = encoder, encoder.mean.device
        size = encoder.image_size
        self._pixels = scratch_bytes((len(paths), size, size, 3), folder, self._device)
        for place, picture in enumerate(progress(decoded(paths, size), "Decoding", len(paths))):
            if isinstance(picture, BadImageError):
                raise UserError(f"{paths[place]} changed during the run: {picture}")
            self._pixels[place] = torch.tensor(picture)
        # All blocks share the code compiled for one, which takes seconds rather than minutes.
        on_gpu = self._device.type == "cuda"
        self._through = torch.compile(_through, dynamic=False) if on_gpu else _through

    def __call__(self, draw: Draw) -> tuple[Tensor, Tensor]:
        encoder, device = self._encoder, self._device
        images = encoder.normalise(take_rows(self._pixels, draw.places, device))
        images = crop(images, to_device(draw.crops, device))
        images = images + to_device(draw.prompted, device) * encoder.prompt_image()
        tokens, summaries = encoder.trunk(images, self._through)
        chosen = tokens.take_along_dim(to_device(draw.tokens, device)[..., None], dim=1)
        return summaries, standardise(encoder.vit.blocks[-1], chosen)


def _through(block: nn.Module, tokens: Tensor) -> Tensor:
    return block(tokens)
