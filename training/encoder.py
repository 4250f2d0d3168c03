"""A plain ViT as an encoder that training can tune."""

import copy
import math
import operator
from collections.abc import Callable, Iterable
from itertools import batched

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor
from torch.nn.functional import layer_norm

from .base_encoder import BaseEncoder
from .cues import EPSILON, Cues, pooling_depths
from .last_block import cls_through_block
from .prompts import Prompts
from .settings import PromptSettings

_BATCH_ROWS = 4096


class Encoder(BaseEncoder):
    """From uint8 (batch, size, size, 3) to an embedding: CLS after the final norm, and cues."""

    def __init__(self, vit: VisionTransformer, prompts: PromptSettings) -> None:
        super().__init__(vit.pretrained_cfg, vit.patch_embed.img_size[0])
        self.vit = vit
        self.token_count: int = vit.num_prefix_tokens + vit.patch_embed.num_patches
        self.prompts = Prompts(self.image_size, vit.patch_embed.patch_size[0], prompts)
        self.pooling_depths = pooling_depths(len(vit.blocks))
        self.cues = Cues((len(self.pooling_depths) + 1) * vit.embed_dim)
        self.output_width = vit.embed_dim + len(self.cues.centre)
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        tokens, summaries = self.trunk(self.normalise(pixels) + self.prompt_image())
        return self.cues(self.forward_cls(tokens), summaries)

    def prompt_image(self) -> Tensor:
        """Return the (3, size, size) sum of all prompts, which is added after normalisation."""
        return self.prompts()

    def trunk(
        self, images: Tensor, apply: Callable[..., Tensor] = operator.call
    ) -> tuple[Tensor, Tensor]:
        """Run all blocks but the last on (n, 3, size, size). Return tokens and summaries."""
        vit, means = self.vit, []
        tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(images)))
        for depth, block in enumerate(list(vit.blocks)[:-1], 1):
            tokens = apply(block, tokens)
            if depth in self.pooling_depths:
                patches = tokens[:, vit.num_prefix_tokens :].float()
                means.append(layer_norm(patches, patches.shape[-1:], eps=EPSILON).mean(dim=1))
        return tokens, torch.cat([*means, tokens[:, 0].float()], dim=1)

    def forward_cls(self, tokens: Tensor) -> Tensor:
        return self.vit.norm(cls_through_block(self.vit.blocks[-1], tokens))

    def embeddings(self, outputs: Iterable[Tensor]) -> Tensor:
        """Turn `FeatureExtractor` outputs into (n, dim + cues) embeddings on the host."""
        dim = self.vit.embed_dim
        parts = (
            torch.stack(rows).to(self.mean.device)
            for rows in batched(outputs, _BATCH_ROWS, strict=False)
        )
        return torch.cat([self.cues(part[:, :dim], part[:, dim:]).cpu() for part in parts])

    def resized(self, scale: float) -> Encoder:
        """Return an encoder for smaller images, without prompts or cues, that shares the blocks."""
        vit = copy.deepcopy(self.vit, {id(self.vit.blocks): self.vit.blocks})
        patch = vit.patch_embed.patch_size[0]
        vit.set_input_size(img_size=(patch * math.ceil(scale * self.image_size / patch),) * 2)
        return Encoder(vit, PromptSettings(0, 0)).to(self.mean.device)

    def _hashed_tensors(self) -> Iterable[Tensor]:
        return (*self.vit.state_dict().values(), self.mean, self.std, self.prompt_image())
