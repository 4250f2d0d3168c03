"""What a user may choose about training. docs/training.md explains each setting."""

import math
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal, Self

from sptnet.discovery.settings import DiscoverySettings


def _within(default: Any, low: float, high: float = math.inf) -> Any:
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class PromptSettings:
    patch_width: int = _within(1, 0)
    global_width: int | None = _within(None, 0)
    shared: bool = False
    start_noise: float = _within(0.0, 0)

    def global_pixels(self, image_size: int) -> int:
        return round(image_size * 30 / 224) if self.global_width is None else self.global_width


@dataclass(frozen=True)
class ModelSettings:
    attention_only: bool = True
    cues: int = _within(64, 0, 1024)
    whitened_head: bool = True
    projection_width: int = _within(256, 1, 16384)


@dataclass(frozen=True)
class ViewSettings:
    labelled_share: float | None = _within(None, 0, 1)
    neighbours: int = _within(3, 0, 100)
    patches: int = _within(96, 0)
    cls_dropout: float = _within(0.8, 0, 0.99)
    smallest_crop: float = _within(0.8, 0.05, 1)


@dataclass(frozen=True)
class LossSettings:
    supervised_weight: float = _within(0.35, 0, 1)
    alpha: float = _within(1.0, 0)
    beta: float = _within(2.0, 0)
    prior_momentum: float | None = _within(None, 0, 1)
    instance_temperature: float = _within(1.0, 0.001)
    class_temperature: float = _within(0.07, 0.001)
    student_temperature: float = _within(0.1, 0.001)
    first_teacher_temperature: float = _within(0.07, 0.001)
    teacher_temperature: float = _within(0.04, 0.001)
    contrast_weight: float = _within(0.3, 0)
    cluster_weight: float = _within(0.5, 0)
    pull_weight: float = _within(0.5, 0)


@dataclass(frozen=True)
class AllBlocksSettings:
    steps: int | None = _within(None, 0)
    rate: float = _within(6e-5, 0)
    scale: float = _within(0.5, 0.1, 1)


@dataclass(frozen=True)
class LastBlockSettings:
    epochs: float = _within(8.0, 0)
    rate: float = _within(7e-4, 0)
    cached: bool = True


@dataclass(frozen=True)
class AlternationSettings:
    epochs: float = _within(10.0, 0)
    rate: float = _within(2e-4, 0)
    prompt_rate: float = _within(3e-3, 0)
    k: int = _within(20, 0)


@dataclass(frozen=True)
class TrainSettings:
    preset: Literal["auto", "frozen", "fast", "deep", "full"] = "auto"
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    weights: str | None = None
    image_size: int = _within(0, 1, 2048)  # Left at 0, it is chosen to suit the backbone.
    seed: int = _within(0, 0, 2**32 - 1)
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    batch_size: int = _within(128, 2, 65536)
    optimiser: Literal["adamw", "sgd"] = "adamw"
    weight_decay: float = _within(0.0, 0)
    judge: bool = True
    subject: Literal["auto", "on", "off"] = "auto"
    normal: str | None = None
    false_alarms: float = _within(0.05, 0.001, 0.5)
    scratch_gigabytes: float = _within(5.0, 0.0001)
    prompts: PromptSettings = field(default_factory=PromptSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    views: ViewSettings = field(default_factory=ViewSettings)
    loss: LossSettings = field(default_factory=LossSettings)
    all_blocks: AllBlocksSettings = field(default_factory=AllBlocksSettings)
    last_block: LastBlockSettings = field(default_factory=LastBlockSettings)
    alternation: AlternationSettings = field(default_factory=AlternationSettings)
    discovery: DiscoverySettings = field(default_factory=DiscoverySettings)

    @property
    def threshold(self) -> float:
        """The anomaly from which an image is flagged."""
        return round(1 - self.false_alarms, 9)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        tables: dict[str, Any] = {f.name: f.type for f in fields(cls) if is_dataclass(f.type)}
        return cls(**saved | {name: kind(**saved.get(name, {})) for name, kind in tables.items()})
