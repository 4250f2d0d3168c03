"""When to re-discover."""


def rediscovery_due(new_images: int, memory_len: int, at_least: int = 250) -> bool:
    """Space re-discoveries out as the memory grows, so that their cost per image stays flat."""
    return new_images >= max(at_least, memory_len // 6)
