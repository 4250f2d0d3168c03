"""Feature extraction through the backbone, with a cache."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import batched

import numpy as np
import torch
from torch import Tensor

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.images import Pixels
from sptnet.formats.progress import progress

from .backbone import require_tunable
from .base_encoder import BaseEncoder
from .cache import Cache
from .encoder import Encoder
from .loading import Crop, decoded, digests
from .machine import autocast
from .scratch import TokenStore, pack_tokens

log = logging.getLogger(__name__)

# Increment it when a code change alters the values for the same file and weights.
_CACHE_VERSION = 5
_LOOKUP_BATCH = 64
_TOKENS = " tokens"


@dataclass
class ImageFiles:
    """Crops, with a key for each one's pixels, or the reason why it is left out."""

    crops: list[Crop]
    digests: dict[int, str] = field(default_factory=dict)
    unreadable: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for row, digest in enumerate(progress(digests(self.crops), "Reading", len(self.crops))):
            if isinstance(digest, BadImageError):
                self.leave_out(row, digest)
            else:
                self.digests[row] = digest

    def leave_out(self, row: int, error: BadImageError) -> None:
        log.warning("Left out %s: %s", self.crops[row], error)
        self.unreadable[row] = str(error)
        self.digests.pop(row, None)


@dataclass(frozen=True)
class FeatureExtractor:
    """Runs the encoder's current weights. Cache keys hash the weights, the file and the boxes.

    An image's output is in float32: for an `Encoder`, its final CLS token (dim,) followed by its
    summary, and otherwise its embedding.
    A cache entry is that output, followed by the packed tokens if a `TokenStore` needs them.
    """

    encoder: BaseEncoder
    precision: str
    cache: Cache

    @torch.no_grad()
    def outputs(
        self, images: ImageFiles, rows: Sequence[int], store: TokenStore | None = None
    ) -> dict[int, Tensor]:
        """Return each readable row's output. A `store` gets the tokens of the rows it wants."""
        model = f"{_CACHE_VERSION} {self.encoder.fingerprint(self.precision)}"
        width = self.encoder.output_width
        waiting = defaultdict(list)
        for row in rows:
            kind = _TOKENS if store and row in store.indices else ""
            waiting[f"{model} {images.digests[row]}{kind}"].append(row)
        outputs = {}
        with progress(None, "Embedding", len(rows)) as bar:
            for key, value in self._entries(images, waiting):
                raw = torch.frombuffer(bytearray(value), dtype=torch.uint8)
                for row in waiting[key]:
                    outputs[row] = raw[: 4 * width].view(torch.float32).clone()
                    if store and key.endswith(_TOKENS):
                        store.put(row, raw[4 * require_tunable(self.encoder).vit.embed_dim :])
                bar.update(len(waiting[key]))
        return outputs

    def _entries(
        self, images: ImageFiles, rows: dict[str, list[int]]
    ) -> Iterator[tuple[str, bytes]]:
        missing = dict(rows)
        for keys in batched(rows, _LOOKUP_BATCH, strict=False):
            for key, value in self.cache.read(keys).items():
                del missing[key]
                yield key, value
        # A CPU is quickest while a batch's activations fit in its own cache.
        batch_size = 128 if self.encoder.mean.is_cuda else 2 * max(4, torch.get_num_threads())
        for batch in batched(self._decode(images, missing), batch_size, strict=False):
            fresh = self._compute(dict(batch))
            self.cache.write(fresh)
            yield from ((key, fresh[key]) for key, _ in batch)

    def _decode(
        self, images: ImageFiles, rows: dict[str, list[int]]
    ) -> Iterator[tuple[str, Pixels]]:
        crops = (images.crops[same[0]] for same in rows.values())
        for key, picture in zip(rows, decoded(crops, self.encoder.image_size), strict=True):
            if isinstance(picture, BadImageError):
                for row in rows[key]:
                    images.leave_out(row, picture)
            else:
                yield key, picture

    def _compute(self, pictures: dict[str, Pixels]) -> dict[str, bytes]:
        encoder, device = self.encoder, self.encoder.mean.device
        pixels = torch.from_numpy(np.stack([*pictures.values()])).to(device)
        if isinstance(encoder, Encoder):
            inputs = encoder.normalise(pixels) + encoder.prompt_image()
            with autocast(device, self.precision):
                tokens, summaries = encoder.trunk(inputs)
            outputs = torch.cat([encoder.forward_cls(tokens.float()), summaries], dim=1).cpu()
        else:
            with autocast(device, self.precision):
                outputs = encoder(pixels).cpu()
        if not outputs.isfinite().all():
            raise UserError("The backbone gives NaN. Check its weights, or lower the rates.")
        entries = {
            key.removesuffix(_TOKENS): output.numpy().tobytes()
            for key, output in zip(pictures, outputs, strict=True)
        }
        if isinstance(encoder, Encoder) and any(key.endswith(_TOKENS) for key in pictures):
            packed = pack_tokens(encoder, tokens.float(), self.precision).cpu().numpy()
            for key, row in zip(pictures, packed, strict=True):
                if key.endswith(_TOKENS):
                    entries[key] = entries[key.removesuffix(_TOKENS)] + row.tobytes()
        return entries
