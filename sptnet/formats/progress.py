"""Progress bars, on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    items: Iterable[Any] | None, description: str, total: int | None = None, unit: str = "image"
) -> tqdm:
    """Show the rate and the time left. In a log file, that is one update every ten seconds."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(
        items,
        description,
        total,
        unit=unit,
        mininterval=interval,
        smoothing=0.1,
        dynamic_ncols=True,
    )
