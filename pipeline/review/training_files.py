"""The files of the model's starting samples, where this machine still has them.

Without them, a class that was found during training would come up for review with nothing to see.
"""

import os
from functools import cached_property

from sptnet.formats.datasets import Example
from sptnet.formats.stored_examples import starting_examples
from sptnet.inference.decoders import Crop, Decoder, Task

from ..state.discoverer import Discoverer
from ..worker import MIN_THUMBNAIL_SIZE


class TrainingFiles:
    def __init__(self, discoverer: Discoverer) -> None:
        self._discoverer = discoverer

    @cached_property
    def examples(self) -> dict[int, Example]:
        """Those that can be shown, by key."""
        if not self._discoverer.settings.stored_images:  # Then the API gives out no picture at all.
            return {}
        examples = starting_examples(self._discoverer.model)
        return {key: each for key, each in examples.items() if os.access(each.path, os.R_OK)}

    def decode(self, key: int) -> Crop | None:
        if example := self.examples.get(key):
            decoder = Decoder(MIN_THUMBNAIL_SIZE, MIN_THUMBNAIL_SIZE)
            (crop,) = decoder.decode([Task(example.path, [example.box])])[0].crops
            return crop if isinstance(crop, Crop) else None
        return None
