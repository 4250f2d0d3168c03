"""The files of the model's starting samples, where this machine still has them.

Without them, a class that was found during training would come up for review with nothing to see.
"""

import os
from functools import cached_property
from pathlib import Path

from sptnet.formats.errors import BadImageError
from sptnet.formats.files import image_id
from sptnet.inference.decoders import Decoder
from sptnet.inference.origins import starting_images

from ..state.discoverer import Discoverer
from ..worker import MIN_THUMBNAIL_SIZE


class TrainingFiles:
    def __init__(self, discoverer: Discoverer) -> None:
        self._discoverer = discoverer

    @cached_property
    def _paths(self) -> dict[int, Path]:
        if not self._discoverer.settings.stored_images:  # Then the API gives out no picture at all.
            return {}
        paths = starting_images(self._discoverer.model)
        return {key: path for key, path in paths.items() if os.access(path, os.R_OK)}

    @property
    def keys(self) -> list[int]:
        return [*self._paths]

    def name(self, key: int) -> str:
        return image_id(self._paths[key].name) if key in self._paths else ""

    def thumbnail(self, key: int) -> bytes | None:
        try:
            return (
                Decoder(MIN_THUMBNAIL_SIZE, MIN_THUMBNAIL_SIZE).decode(self._paths[key]).thumbnail
            )
        except KeyError, BadImageError:
            return None
