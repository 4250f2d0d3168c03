"""sptnet-cli train"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Preset(StrEnum):
    frozen = "frozen"
    full = "full"


def train(
    labelled: Annotated[Path, Argument(help="A folder of class folders, or a CSV.")],
    out: Annotated[Path, Option(help="The run folder to write.")],
    unlabelled: Annotated[Path | None, Option(help="A folder of images without labels.")] = None,
    preset: Annotated[Preset, Option(help="How much to train.")] = Preset.frozen,
    backbone: Annotated[str, Option(help="A timm ViT.")] = "vit_small_patch14_dinov2.lvd142m",
    weights: Annotated[str | None, Option(help="Its weights, as a safetensors file.")] = None,
    image_size: int = 224,
    seed: int = 0,
) -> None:
    """Learn the known classes, and discover others among the unlabelled images."""
    from sptnet.training import run
    from sptnet.training.settings import TrainSettings

    settings = TrainSettings(preset.value, backbone, weights, image_size, seed)
    run.train(labelled, unlabelled, out, settings)
