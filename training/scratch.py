"""What the steps read again and again, kept in a file that nobody has to delete, or on the GPU."""

import math
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sptnet.formats.errors import UserError
from sptnet.training.encoder import Encoder
from sptnet.training.last_block import cls_from_standardised, standardise


def scratch_bytes(shape: tuple[int, ...], folder: Path, device: torch.device) -> Tensor:
    """Return room for uint8 values. The system keeps as much of a file in memory as it can."""
    size = math.prod(shape)
    if device.type == "cuda" and size < torch.cuda.mem_get_info(device)[0] // 3:
        return torch.empty(shape, dtype=torch.uint8, device=device)
    if size > shutil.disk_usage(folder).free:
        raise UserError(
            f"Training needs {size / 1e9:.1f} GB of free space in {folder}. "
            "Make room, or lower scratch_gigabytes."
        )
    with tempfile.TemporaryFile(dir=folder) as file:
        # A mapped file that meets a full disk later kills the process, so its blocks are claimed.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return torch.from_numpy(np.memmap(file, np.uint8, "r+", shape=shape))


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Move a tensor without making the host wait for the device."""
    if tensor.device.type == "cpu" and device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor


def take_rows(table: Tensor, rows: Tensor, device: torch.device) -> Tensor:
    return to_device(table.index_select(0, to_device(rows, table.device)), device)


def _half(precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "bfloat16" else torch.float16


def pack_tokens(encoder: Encoder, tokens: Tensor, precision: str) -> Tensor:
    """Return a row of bytes for each image: its tokens, standardised."""
    standardised = standardise(encoder.vit.blocks[-1], tokens)
    return standardised.to(_half(precision)).flatten(1).view(torch.uint8)


class TokenStore:
    """What enters the last block, for the images that it is trained on."""

    def __init__(self, rows: Sequence[int], encoder: Encoder, precision: str, folder: Path) -> None:
        self.places = {row: place for place, row in enumerate(rows)}
        self._encoder, self._precision, self._device = encoder, precision, encoder.mean.device
        shape = len(rows), encoder.token_count, 2 * encoder.vit.embed_dim
        self._tokens = scratch_bytes(shape, folder, self._device).view(_half(precision))
        self._summaries = torch.zeros(
            len(rows), len(encoder.cues.centre), device=self._tokens.device
        )

    def put(self, row: int, packed: Tensor) -> None:
        """Keep an image's summary and packed tokens, which come as one row of bytes."""
        place, split = self.places[row], 4 * self._summaries.shape[1]
        self._summaries[place] = packed[:split].view(torch.float32)
        self._tokens[place] = packed[split:].view(self._tokens.dtype).view_as(self._tokens[0])

    def take(self, places: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Return the summaries, and the given (images, count) tokens standardised."""
        numbers = places[:, None] * self._tokens.shape[1] + tokens
        taken = take_rows(self._tokens.flatten(0, 1), numbers.flatten(), self._device)
        taken = taken if self._precision == "bfloat16" else taken.float()
        return take_rows(self._summaries, places, self._device), taken.unflatten(0, numbers.shape)

    @torch.no_grad()
    def outputs(self, rows: Sequence[int]) -> dict[int, Tensor]:
        """Return what `Features` would, with the last block as it is now."""
        vit, parts = self._encoder.vit, []
        for places in torch.tensor([self.places[row] for row in rows]).split(16):
            summaries, tokens = self.take(places, torch.arange(self._tokens.shape[1]))
            cls = summaries[:, -vit.embed_dim :]
            cls = vit.norm(cls_from_standardised(vit.blocks[-1], cls, tokens.float()))
            parts.append(torch.cat([cls, summaries], dim=1))
        return dict(zip(rows, torch.cat(parts).cpu(), strict=True))
