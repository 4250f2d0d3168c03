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
from sptnet.training.last_block import standardise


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
    """Return a row of bytes for each image: its CLS token, then all tokens standardised."""
    standardised = standardise(encoder.vit.blocks[-1], tokens).to(_half(precision)).flatten(1)
    return torch.cat([tokens[:, 0].view(torch.uint8), standardised.view(torch.uint8)], dim=1)


class TokenStore:
    """What enters the last block, for the images that it is trained on."""

    def __init__(self, rows: Sequence[int], encoder: Encoder, precision: str, folder: Path) -> None:
        self.places = {row: place for place, row in enumerate(rows)}
        self._width, self._device = encoder.vit.embed_dim, encoder.mean.device
        self._precision = precision
        self._table = scratch_bytes((len(rows), self.row_bytes(encoder)), folder, self._device)

    @staticmethod
    def row_bytes(encoder: Encoder) -> int:
        tokens = encoder.vit.patch_embed.num_patches + encoder.vit.num_prefix_tokens
        return encoder.vit.embed_dim * (4 + 2 * tokens)

    def wants(self, row: int) -> bool:
        return row in self.places

    def put(self, row: int, packed: Tensor) -> None:
        self._table[self.places[row]] = packed

    def take(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """Return the CLS tokens, and all tokens standardised."""
        packed = take_rows(self._table, places, self._device)
        cls = packed[:, : 4 * self._width].view(torch.float32)
        tokens = packed[:, 4 * self._width :].view(_half(self._precision))
        tokens = tokens.unflatten(1, (-1, self._width))
        return cls, tokens if self._precision == "bfloat16" else tokens.float()
