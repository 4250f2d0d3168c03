"""How many processors this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cpus(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Count the processors, within the affinity mask and a container's quota."""
    count = os.process_cpu_count() or 1
    # No such file, or "max" in it, means no quota.
    with suppress(OSError, ValueError):
        quota, period = (cgroup / "cpu.max").read_text().split()
        count = min(count, math.ceil(int(quota) / int(period)))
    return count
