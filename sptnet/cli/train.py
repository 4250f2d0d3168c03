"""sptnet-cli train"""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sptnet.cli.sources import (
    AllowLinks,
    CameraFrom,
    MinConfidence,
    SceneGap,
    source,
    source_reader,
)
from sptnet.formats.errors import UserError
from sptnet.inference.devices import Device

Backbone = Annotated[str | None, Option(help="A timm image model. [default: DINOv2 ViT-S/14]")]
Weights = Annotated[str | None, Option(help="The backbone's weights, as a safetensors file.")]
ImageSize = Annotated[int | None, Option(help="In pixels. [default: 224 for a plain ViT]")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting, such as loss.beta=3. Repeatable."),
]
CacheFolder = Annotated[
    Path | None,
    Option(envvar="SPTNET_CACHE", help="Where embeddings are kept. [default: ~/.cache/sptnet]"),
]
CacheGigabytes = Annotated[float, Option(min=0, max=1e6, help="The cache's limit. 0 turns it off.")]


class Preset(StrEnum):
    frozen = "frozen"
    fast = "fast"
    deep = "deep"
    full = "full"


class Subject(StrEnum):
    auto = "auto"
    on = "on"
    off = "off"


class Variant(StrEnum):
    sptnet = "sptnet"
    patch = "sptnet-p"
    shared = "sptnet-s"


_PROMPTS: dict[Variant, dict[str, Any]] = {
    Variant.sptnet: {"shared": False},
    Variant.patch: {"shared": False, "global_width": 0},
    Variant.shared: {"shared": True, "global_width": 0},
}


def train(
    out: Annotated[Path, Option(help="The run folder to write, or to resume.")],
    labelled: Annotated[
        str | None,
        Argument(help="Class folders, on disk or under s3://, or a CSV or JSON table."),
    ] = None,
    unlabelled: Annotated[
        str | None, Option(help="A folder, S3 prefix or table of images without labels.")
    ] = None,
    camera_from: CameraFrom = None,
    scene_gap: SceneGap = None,
    min_confidence: MinConfidence = None,
    allow_links: AllowLinks = None,
    preset: Annotated[
        Preset | None,
        Option(help="How much to tune a plain ViT. [default: fast]"),
    ] = None,
    subject: Annotated[
        Subject | None,
        Option(help="Find the subject in whole frames, and look at it again. [default: auto]"),
    ] = None,
    normal: Annotated[
        str | None, Option(metavar="CLASS", help="The class of images with nothing of interest.")
    ] = None,
    false_alarms: Annotated[
        float | None, Option(help="The share of normal images to flag. [default: 0.05]")
    ] = None,
    backbone: Backbone = None,
    weights: Weights = None,
    image_size: ImageSize = None,
    variant: Annotated[Variant | None, Option(help="Which prompts `full` trains.")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    config: Annotated[
        str | None, Option(help="A TOML file of settings, or `paper` for the paper's recipe.")
    ] = None,
    assignments: Assignments = None,
    device: Device = Device.AUTO,
    cache: CacheFolder = None,
    cache_gigabytes: CacheGigabytes = 5,
    checkpoint_seconds: Annotated[float, Option(min=0, help="The time between checkpoints.")] = 30,
) -> None:
    """Learn the known classes, and discover others among the unlabelled images."""
    from sptnet.training.settings_file import gather_settings

    flags: dict[str, Any] = {
        "preset": preset and preset.value,
        "subject": subject and subject.value,
        "normal": normal,
        "false_alarms": false_alarms,
        "backbone": backbone,
        "weights": weights,
        "image_size": image_size,
        "seed": seed,
        "prompts": variant and _PROMPTS[variant],
    }
    settings = gather_settings(config, flags, assignments or [])
    if false_alarms is not None and settings.normal is None:
        raise UserError("--false-alarms needs --normal, which names the normal class.")
    reader = source_reader(camera_from, scene_gap, min_confidence, allow_links)

    from sptnet.training import loop, run
    from sptnet.training.distributed import Ranks
    from sptnet.training.machine import Machine

    machine = Machine.choose(device, cache, cache_gigabytes)
    with Ranks.joined(machine.device) as ranks:
        machine = replace(machine, ranks=ranks, checkpoint_seconds=checkpoint_seconds)
        if ranks.rank:
            loop.follow(machine)
        else:
            first, second = (source(text) if text else None for text in (labelled, unlabelled))
            run.train(first, second, out, settings, machine, reader)
            ranks.broadcast()
