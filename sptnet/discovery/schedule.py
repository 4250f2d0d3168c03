"""When to re-discover."""

# Up to about here a run is cheap, and a young stream has most to learn from frequent ones.
_SMALL_MEMORY = 2000


def rediscovery_due(
    new_images: int, memory_len: int, at_least: int = 250, urgent: bool = False
) -> bool:
    """Space re-discoveries out as the memory grows, so that their cost per image stays flat."""
    usual = 0 if urgent else (memory_len - _SMALL_MEMORY) // 2
    return new_images >= max(at_least, memory_len // 6, usual)
