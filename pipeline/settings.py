"""What an operator may choose about a running stream."""

from dataclasses import dataclass, field
from enum import StrEnum

from sptnet.inference.devices import Device

DEFAULT_PORT = 8000


class Role(StrEnum):
    ALL = "all"
    WORKER = "worker"
    DISCOVERER = "discoverer"


@dataclass(frozen=True)
class StreamSettings:
    device: Device = Device.AUTO
    rediscover_images: int = 250
    rediscover_seconds: float = 30
    ledger_rows: int = 10_000_000
    stored_images: int = 20_000
    stored_images_per_class: int = 200
    scene_gap: float = 10.0  # SCENE_GAP_SECONDS, whose import would slow down --help.
    allow_links: tuple[str, ...] = ()
    host: str = "127.0.0.1"
    port: int | None = None
    token: str | None = field(default=None, repr=False)

    @property
    def remembered(self) -> dict[str, int]:
        """Reviewing under other caps would delete images, or store some against orders."""
        names = ("stored_images", "stored_images_per_class")
        return {name: getattr(self, name) for name in names}
