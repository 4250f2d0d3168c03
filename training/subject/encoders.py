"""Encoders that find a region in the frame, on top of a plain ViT of any stage."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from ..base_encoder import BaseEncoder
from ..cues import EPSILON
from ..encoder import Encoder
from ..last_block import cls_attention, standardise
from .normal import NormalPatches, calibrated, image_scores, normal_depths
from .probe import Probe, probe_depth
from .regions import find_regions, mirror_order, stretch_contrast, zoom

# The input of a second look has so many times the backbone's side, for the region's detail.
DETAIL = 2


class Findings(NamedTuple):
    embeddings: Tensor
    regions: Tensor  # (n, 4): xmin, ymin, xmax, ymax, in shares of the frame
    scores: Tensor  # (n,): the probe's highest, or the anomaly before calibration


class RegionEncoder(BaseEncoder):
    """An image's output is its `Findings` in one row."""

    def __init__(self, base: Encoder, image_size: int, width: int) -> None:
        super().__init__(base.vit.pretrained_cfg, image_size)
        self.base = base
        self.mean, self.std = base.mean.clone(), base.std.clone()
        self.output_width = width + 5

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings, regions, scores = self.find(pixels)
        return torch.cat([embeddings, regions, scores[:, None]], dim=1)

    def find(self, pixels: Tensor) -> Findings:
        raise NotImplementedError

    def findings(self, outputs: Iterable[Tensor]) -> Findings:
        table = torch.stack(list(outputs))
        return Findings(
            *(part.contiguous() for part in (table[:, :-5], table[:, -5:-1], table[:, -1]))
        )

    def embeddings(self, outputs: Iterable[Tensor]) -> Tensor:
        return self.findings(outputs).embeddings

    def own_weights(self) -> dict[str, Tensor]:
        return {name: t for name, t in self.state_dict().items() if not name.startswith("base.")}

    def _hidden_states(self, pixels: Tensor) -> Iterator[Tensor]:
        """Yield the tokens after 0 blocks, after 1, and so on, for as long as they are taken."""
        base, vit = self.base, self.base.vit
        images = base.normalise(pixels) + base.prompt_image()
        yield (tokens := vit.norm_pre(vit._pos_embed(vit.patch_embed(images))))
        for block in vit.blocks:
            yield (tokens := block(tokens))

    def _patches(self, tokens: Tensor) -> Tensor:
        patches = tokens[:, self.base.vit.num_prefix_tokens :].float()
        return layer_norm(patches, patches.shape[-1:], eps=EPSILON)

    def _pooled(self, tokens: Tensor, maps: Tensor) -> Tensor:
        """Average the last block's patches, weighted by the softmax of their scores."""
        patches = self.base.vit.norm(tokens[:, self.base.vit.num_prefix_tokens :].float())
        return (maps.softmax(dim=1)[:, None] @ patches)[:, 0]


class SubjectEncoder(RegionEncoder):
    """A first look, as deep as the probe, finds the region. A second look embeds it.

    The embedding is that of the base, followed by the pooled patches of the subject.
    """

    def __init__(self, base: Encoder) -> None:
        dim = base.vit.embed_dim
        super().__init__(base, DETAIL * base.image_size, 2 * dim + base.cues.weight.shape[1])
        self.depth = probe_depth(len(base.vit.blocks))
        self.probe = Probe(dim).to(base.mean.device)

    def find(self, pixels: Tensor) -> Findings:
        base, pixels, states = self.base, pixels.float(), []

        def recorded(block: nn.Module, tokens: Tensor) -> Tensor:
            states.append(tokens := block(tokens))
            return tokens

        first_look = enumerate(self._hidden_states(_overview(pixels)))
        tokens = next(tokens for depth, tokens in first_look if depth == self.depth)
        with _float32(pixels):
            maps = self.probe(self._patches(tokens))
            regions = find_regions(maps)
            crops = stretch_contrast(zoom(pixels, regions, base.image_size))
        tokens, summaries = base.trunk(base.normalise(crops) + base.prompt_image(), recorded)
        tokens = recorded(base.vit.blocks[-1], tokens)
        with _float32(pixels):
            whole = base.cues(base.vit.norm(tokens[:, 0].float()), summaries)
            pooled = self._pooled(tokens, self.probe(self._patches(states[self.depth - 1])))
        return Findings(torch.cat([whole, pooled], dim=1), regions, maps.amax(dim=1))

    def examine(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return what `Probe.fit` takes: the patches, and the last block's attention to them."""
        vit, states = self.base.vit, list(self._hidden_states(_overview(pixels.float())))
        with _float32(pixels):
            weights = cls_attention(vit.blocks[-1], standardise(vit.blocks[-1], states[-2].float()))
        return self._patches(states[self.depth]), weights[..., vit.num_prefix_tokens :].mean(dim=1)


class NormalEncoder(RegionEncoder):
    """The region is where the frame differs most from normal, and the embedding its patches.

    The frame's mirror image is scored too: the backbone's errors on the two are partly independent.
    """

    def __init__(self, base: Encoder) -> None:
        vit = base.vit
        super().__init__(base, base.image_size, vit.embed_dim)
        self.depths = normal_depths(len(vit.blocks))
        self.normal = NormalPatches(
            2 * len(self.depths), vit.patch_embed.num_patches, vit.embed_dim
        )
        self.normal.to(base.mean.device)

    def find(self, pixels: Tensor) -> Findings:
        patches, last = self._both_ways(pixels)
        with _float32(pixels):
            maps = self.normal(patches)
            return Findings(self._pooled(last, maps), find_regions(maps), image_scores(maps))

    def anomalies(self, scores: Tensor) -> Tensor:
        return calibrated(scores, self.normal.knots.cpu(), self.normal.bandwidth.cpu())

    def examine(self, pixels: Tensor) -> Tensor:
        """Return what `NormalPatches.fit` takes, in half precision."""
        return torch.stack(self._both_ways(pixels)[0]).half()

    def _both_ways(self, pixels: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the patches at each depth, then the mirror image's, and the last tokens."""
        own, mirrored = (list(self._hidden_states(view)) for view in (pixels, pixels.flip(2)))
        order = mirror_order(self.base.vit.patch_embed.grid_size[0])
        patches = [self._patches(own[depth]) for depth in self.depths]
        return patches + [self._patches(mirrored[depth])[:, order] for depth in self.depths], own[
            -1
        ]


def _overview(pixels: Tensor) -> Tensor:
    return nn.functional.avg_pool2d(pixels.permute(0, 3, 1, 2), DETAIL).permute(0, 2, 3, 1)


def _float32(like: Tensor) -> torch.autocast:
    return torch.autocast(like.device.type, enabled=False)
