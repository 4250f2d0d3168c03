"""Label a stream of images, and discover the classes that nobody told you about."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sptnet.discovery.fit import discover
    from sptnet.discovery.settings import DiscoverySettings
    from sptnet.discovery.world import OpenWorld
    from sptnet.formats.errors import UserError
    from sptnet.inference.recognizer import Recognizer

__all__ = ["DiscoverySettings", "OpenWorld", "Recognizer", "UserError", "discover"]

# Imported on first use: each needs other extras, and FAISS must stay out of torch's processes.
_MODULES = {
    "DiscoverySettings": "discovery.settings",
    "OpenWorld": "discovery.world",
    "Recognizer": "inference.recognizer",
    "UserError": "formats.errors",
    "discover": "discovery.fit",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
