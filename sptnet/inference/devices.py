"""Where the network runs. Apart from the session, so that the command line starts quickly."""

from enum import StrEnum


class Device(StrEnum):
    AUTO = "auto"
    CPU = "cpu"
    CUDA = "cuda"
