"""The network that turns an image into an embedding."""

import operator
from collections.abc import Callable

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from sptnet.training.last_block import cls_through_block
from sptnet.training.prompts import Prompts
from sptnet.training.settings import PromptSettings


class Encoder(nn.Module):
    """From uint8 (batch, size, size, 3) to the CLS embedding after the final norm."""

    mean: Tensor
    """Of red, green and blue on a scale of 0 to 1, as the weights' metadata gives it: (3,)."""
    std: Tensor

    def __init__(self, vit: VisionTransformer, prompts: PromptSettings) -> None:
        super().__init__()
        self.vit = vit
        self.image_size: int = vit.patch_embed.img_size[0]
        self.token_count: int = vit.num_prefix_tokens + vit.patch_embed.num_patches
        self.prompts = Prompts(self.image_size, vit.patch_embed.patch_size[0], prompts)
        self.register_buffer("mean", torch.tensor(vit.pretrained_cfg["mean"], dtype=torch.float))
        self.register_buffer("std", torch.tensor(vit.pretrained_cfg["std"], dtype=torch.float))
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> Tensor:
        return self.finish(self.tokens(self.normalise(pixels) + self.prompt_image()))

    def prompt_image(self) -> Tensor:
        """Return the (3, size, size) sum of all prompts, which is added after normalisation."""
        return self.prompts()

    def normalise(self, pixels: Tensor) -> Tensor:
        return ((pixels / 255 - self.mean) / self.std).permute(0, 3, 1, 2)

    def tokens(self, images: Tensor, through: Callable[..., Tensor] = operator.call) -> Tensor:
        """Run everything before the last block on normalised images."""
        tokens = self.vit.norm_pre(self.vit._pos_embed(self.vit.patch_embed(images)))
        for block in list(self.vit.blocks)[:-1]:
            tokens = through(block, tokens)
        return tokens

    def finish(self, tokens: Tensor) -> Tensor:
        return self.vit.norm(cls_through_block(self.vit.blocks[-1], tokens))

    def tuned_weights(self) -> dict[str, Tensor]:
        """Return a copy of all that training changes: the last block and the prompts."""
        prefixes = ("prompts.", f"vit.blocks.{len(self.vit.blocks) - 1}.")
        return {
            name: tensor.to("cpu", copy=True)
            for name, tensor in self.state_dict().items()
            if name.startswith(prefixes)
        }
