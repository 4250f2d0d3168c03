"""Scratch storage for tokens and pixels: GPU memory, or an unlinked memory-mapped file."""

import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sptnet.formats.errors import BadImageError, UserError
from sptnet.formats.progress import progress

from .encoder import Encoder
from .last_block import cls_from_standardised, standardise
from .loading import Crop, decoded


def scratch_bytes(shape: tuple[int, ...], folder: Path, device: torch.device) -> Tensor:
    """Allocate an uninitialised uint8 tensor."""
    size = math.prod(shape)
    if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] // 3:
        return torch.empty(shape, dtype=torch.uint8, device=device)
    if size > shutil.disk_usage(folder).free:
        raise UserError(
            f"Training needs {size / 1e9:.1f} GB of free space in {folder}. "
            "Make room, or lower scratch_gigabytes."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        # Allocated now, since a full disk under a sparse mapped file would raise SIGBUS.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=shape))


def pixel_table(images: Sequence[Crop], size: int, folder: Path, device: torch.device) -> Tensor:
    """Decode into scratch storage, as uint8 (images, size, size, 3)."""
    table = scratch_bytes((len(images), size, size, 3), folder, device)
    for index, picture in enumerate(progress(decoded(images, size), "Decoding", len(images))):
        if isinstance(picture, BadImageError):
            raise UserError(f"{images[index]} changed during the run: {picture}")
        table[index] = torch.tensor(picture)
    return table


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor without synchronising."""
    if tensor.device.type == "cpu" and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor


def take_rows(table: Tensor, rows: Tensor, device: torch.device) -> Tensor:
    return to_device(table.index_select(0, to_device(rows, table.device)), device)


def _half(precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "bfloat16" else torch.float16


def pack_tokens(encoder: Encoder, tokens: Tensor, precision: str) -> Tensor:
    """Return the standardised tokens in 16 bits, as (images, 2 * tokens * dim) bytes."""
    standardised = standardise(encoder.vit.blocks[-1], tokens)
    return standardised.to(_half(precision)).flatten(1).view(torch.uint8)


class TokenStore:
    """The last block's inputs for the training images: standardised tokens and summaries."""

    def __init__(self, rows: Sequence[int], encoder: Encoder, precision: str, folder: Path) -> None:
        self.indices = {row: index for index, row in enumerate(rows)}
        self._encoder, self._precision, self._device = encoder, precision, encoder.mean.device
        shape = len(rows), encoder.token_count, 2 * encoder.vit.embed_dim
        self._tokens = scratch_bytes(shape, folder, self._device).view(_half(precision))
        self._summaries = torch.zeros(
            len(rows), len(encoder.cues.centre), device=self._tokens.device
        )

    def put(self, row: int, packed: Tensor) -> None:
        """Store one row of bytes: an image's summary, then its packed tokens."""
        index, split = self.indices[row], 4 * self._summaries.shape[1]
        self._summaries[index] = packed[:split].view(torch.float32)
        self._tokens[index] = packed[split:].view(self._tokens.dtype).view_as(self._tokens[0])

    def take(self, indices: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return summaries (n, width) and tokens (n, kept, dim), for `tokens` of (n, kept)."""
        numbers = indices[:, None] * self._tokens.shape[1] + tokens
        taken = take_rows(self._tokens.flatten(0, 1), numbers.flatten(), self._device)
        taken = taken if self._precision == "bfloat16" else taken.float()
        return take_rows(self._summaries, indices, self._device), taken.unflatten(0, numbers.shape)

    @torch.no_grad()
    def outputs(self, rows: Sequence[int]) -> dict[int, Tensor]:
        """Return the `FeatureExtractor` outputs for the last block's current weights."""
        vit, parts = self._encoder.vit, []
        for indices in torch.tensor([self.indices[row] for row in rows]).split(16):
            summaries, tokens = self.take(indices, torch.arange(self._tokens.shape[1]))
            cls = summaries[:, -vit.embed_dim :]
            cls = vit.norm(cls_from_standardised(vit.blocks[-1], cls, tokens.float()))
            parts.append(torch.cat([cls, summaries], dim=1))
        return dict(zip(rows, torch.cat(parts).cpu(), strict=True))
