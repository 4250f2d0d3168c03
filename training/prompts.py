"""Spatial prompts: learnt pixels on the border of each patch, and of the whole image."""

import torch
from torch import Tensor, nn

from sptnet.formats.errors import UserError

from .settings import PromptSettings


class Borders(nn.Module):
    """Squares whose outer `width` pixels are parameters, and whose inside is zero."""

    indices: Tensor

    def __init__(self, count: int, side: int, width: int) -> None:
        super().__init__()
        on_border = torch.ones(side, side, dtype=torch.bool)
        on_border[width : side - width, width : side - width] = False
        self.side = side
        self.register_buffer("indices", on_border.flatten().nonzero()[:, 0], persistent=False)
        self.values = nn.Parameter(torch.zeros(count, 3, len(self.indices)))

    def forward(self) -> Tensor:
        squares = self.values.new_zeros(len(self.values), 3, self.side**2)
        return squares.index_copy(2, self.indices, self.values).unflatten(2, (self.side, self.side))


class Prompts(nn.Module):
    """All prompts, summed into one (3, size, size) image. They start at zero."""

    def __init__(self, image_size: int, patch_size: int, settings: PromptSettings) -> None:
        super().__init__()
        frame_width = settings.global_pixels(image_size)
        for name, width, side in (
            ("patch_width", settings.patch_width, patch_size),
            ("global_width", frame_width, image_size),
        ):
            if 2 * width > side:
                raise UserError(f"prompts.{name} can be at most {side // 2} here, not {width}.")
        self.grid = image_size // patch_size
        count = 1 if settings.shared else self.grid**2
        self.patches = Borders(count, patch_size, settings.patch_width)
        self.frame = Borders(1, image_size, frame_width)

    def initialise(self, noise: float, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        for values in self.parameters():
            values.data.copy_(noise * torch.randn(values.shape, generator=generator))

    def forward(self) -> Tensor:
        frame = self.frame()[0]
        patches = self.patches().expand(self.grid**2, -1, -1, -1).unflatten(0, (self.grid, -1))
        return frame + patches.permute(2, 0, 3, 1, 4).reshape(frame.shape)
