"""What a user may choose about training."""

from dataclasses import dataclass, field
from typing import Any, Self

from sptnet.discovery.settings import DiscoverySettings


@dataclass(frozen=True)
class PromptSettings:
    patch_width: int = 1
    global_width: int | None = None
    shared: bool = False

    def global_pixels(self, image_size: int) -> int:
        return round(image_size * 30 / 224) if self.global_width is None else self.global_width


@dataclass(frozen=True)
class LossSettings:
    supervised_weight: float = 0.35
    alpha: float = 1.0
    beta: float = 2.0
    instance_temperature: float = 1.0
    class_temperature: float = 0.07
    student_temperature: float = 0.1


@dataclass(frozen=True)
class TrainSettings:
    preset: str = "frozen"
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    weights: str | None = None
    image_size: int = 224
    seed: int = 0
    prompts: PromptSettings = field(default_factory=PromptSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    discovery: DiscoverySettings = field(default_factory=DiscoverySettings)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        tables = {"prompts": PromptSettings, "loss": LossSettings, "discovery": DiscoverySettings}
        return cls(**fields | {name: kind(**fields[name]) for name, kind in tables.items()})
