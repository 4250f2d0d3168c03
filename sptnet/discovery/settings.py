"""What a user may choose about discovery. Everything else is learnt from the labelled images."""

from dataclasses import dataclass

from sptnet.formats.errors import UserError


@dataclass(frozen=True)
class DiscoverySettings:
    false_novel_rate: float = 0.05
    """The share of known images that may be called novel on arrival."""
    memory_size: int = 20_000
    """The most vectors that a stream keeps."""
    min_class_size: int = 4
    """The distinct images that it takes to found a class."""
    prior_half_life: int = 2_000
    """The number of images after which an image counts half in the priors."""
    tail_weight: float = 0.5
    """How far rare classes are favoured: 0 uses the priors in full, 1 treats classes as equal."""

    def __post_init__(self) -> None:
        if not 0 <= self.false_novel_rate < 1:
            raise UserError(
                f"false_novel_rate must be at least 0 and below 1, not {self.false_novel_rate}."
            )
        if not 0 <= self.tail_weight <= 1:
            raise UserError(f"tail_weight must be between 0 and 1, not {self.tail_weight}.")
        for name, least in (("memory_size", 10), ("min_class_size", 2), ("prior_half_life", 1)):
            if not getattr(self, name) >= least:
                raise UserError(f"{name} must be at least {least}, not {getattr(self, name)}.")
