"""Data parallelism under torchrun. Rank 0 drives the run, and the others join its steps."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import torch
from torch import Tensor, distributed


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @classmethod
    @contextmanager
    def joined(cls, device: torch.device) -> Iterator[Self]:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            yield cls()
            return
        # The other ranks wait while rank 0 embeds and discovers, which can take hours.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(days=1))
        yield cls(distributed.get_rank(), distributed.get_world_size())
        distributed.destroy_process_group()

    def broadcast(self, message: bytes = b"") -> bytes:
        """Return rank 0's message on every rank."""
        if self.count == 1:
            return message
        length = torch.tensor(len(message))
        distributed.broadcast(length, 0)
        if not length:
            return b""
        buffer = bytearray(message or int(length))
        distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), 0)
        return bytes(buffer)

    def shard(self, batch: Tensor, dim: int) -> Tensor:
        return batch.chunk(self.count, dim)[self.rank]

    def gather(self, part: Tensor, dim: int) -> Tensor:
        """All-gather, with the gradient flowing into this rank's shard alone.

        Each rank then computes the same loss, and `sum_gradients` completes its gradient.
        """
        if self.count == 1:
            return part
        parts = [torch.empty_like(part) for _ in range(self.count)]
        distributed.all_gather(parts, part.detach().contiguous())
        parts[self.rank] = part
        return torch.cat(parts, dim)

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        if self.count == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        flat = torch.cat([gradient.flatten() for gradient in gradients])
        distributed.all_reduce(flat)
        totals = flat.split([gradient.numel() for gradient in gradients])
        for gradient, total in zip(gradients, totals, strict=True):
            gradient.copy_(total.view_as(gradient))
