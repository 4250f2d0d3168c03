"""From a batch of images, by number, to the embeddings that the loss reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.progress import progress
from sptnet.training.augment import crop
from sptnet.training.encoder import Encoder
from sptnet.training.last_block import cls_from_standardised
from sptnet.training.pictures import decoded
from sptnet.training.scratch import TokenStore, scratch_bytes, take_rows, to_device


class Views(Protocol):
    def __call__(self, places: Tensor, crops: Tensor, prompted: Tensor) -> Tensor:
        """Embed one view of each image: the given crop, with or without the prompts."""


class CachedViews:
    """Whole frames without prompts, from the tokens that enter the last block."""

    def __init__(self, encoder: Encoder, store: TokenStore, rows: Sequence[int]) -> None:
        self._vit, self._store = encoder.vit, store
        self._in_store = torch.tensor([store.places[row] for row in rows])

    def __call__(self, places: Tensor, crops: Tensor, prompted: Tensor) -> Tensor:
        tokens = self._store.take(self._in_store[places])
        return self._vit.norm(cls_from_standardised(self._vit.blocks[-1], *tokens))

    @torch.no_grad()
    def embed_all(self) -> Tensor:
        """Return every image's embedding, in full precision."""
        parts = []
        for places in self._in_store.split(32):
            cls, tokens = self._store.take(places)
            parts.append(cls_from_standardised(self._vit.blocks[-1], cls, tokens.float()))
        return self._vit.norm(torch.cat(parts)).cpu()


class FreshViews:
    """Crops, made on the device and run through the whole network."""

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

    def __call__(self, places: Tensor, crops: Tensor, prompted: Tensor) -> Tensor:
        encoder, device = self._encoder, self._device
        images = encoder.normalise(take_rows(self._pixels, places, device))
        images = crop(images, to_device(crops, device))
        images = images + to_device(prompted, device).view(-1, 1, 1, 1) * encoder.prompt_image()
        return encoder.finish(encoder.tokens(images, self._through))


def _through(block: nn.Module, tokens: Tensor) -> Tensor:
    return block(tokens)
