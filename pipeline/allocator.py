"""Tuning glibc's allocator for a process that passes megabytes through short-lived buffers."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """By default, each large buffer's pages go back to the system, and are faulted in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 2**24)
        mallopt(_TRIM_THRESHOLD, 2**25)
