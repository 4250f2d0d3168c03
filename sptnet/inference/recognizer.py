"""Labelling images from Python, with no stream."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import batched, tee
from pathlib import Path
from typing import Self

from PIL import Image
from threadpoolctl import ThreadpoolController

from sptnet.discovery.catalog import Catalog
from sptnet.formats import state_folder
from sptnet.formats.errors import UserError
from sptnet.formats.files import image_id
from sptnet.formats.images import ImageSource
from sptnet.formats.model_folder import CATALOG, ModelFolder
from sptnet.inference.devices import Device
from sptnet.inference.embedder import Embedder
from sptnet.inference.results import Result, answer, to_result

_BATCH_SIZE = 32
# BLAS's thread limit is process-wide, and overlapping changes would not restore it.
_BLAS_LOCK = threading.Lock()


class Recognizer:
    """Answers with a fixed catalog. It learns nothing, and any thread may call it."""

    def __init__(self, model: ModelFolder, catalog: Catalog, device: str = Device.AUTO) -> None:
        self.model = model
        self.catalog = catalog
        self._embedder = Embedder(model, device)
        self._blas = ThreadpoolController().select(user_api="blas")
        weakref.finalize(self, self._embedder.close)

    @classmethod
    def load(
        cls, model: str | Path, state: str | Path | None = None, device: str = Device.AUTO
    ) -> Self:
        """Open a model folder. With a stream's state, the classes found so far are known too."""
        folder = ModelFolder.open(model)
        if state is None:
            return cls(folder, starting_catalog(folder), device)
        catalog = Catalog.from_bytes(state_folder.current_catalog(Path(state), folder.id))
        return cls(folder, catalog, device)

    def predict(self, images: Iterable[ImageSource] | ImageSource) -> list[Result]:
        """Return a result for each path, Pillow image or encoded bytes, in order.

        One that cannot be read has the status "rejected" and a reason.
        """
        return list(self.iter_predict(images))

    def iter_predict(self, images: Iterable[ImageSource] | ImageSource) -> Iterator[Result]:
        """Like `predict`, but yields results as they come, in bounded memory."""
        if isinstance(images, str | os.PathLike | bytes | Image.Image):
            images = [images]
        to_name, to_embed = tee(map(_checked, images))
        numbered = enumerate(to_name)
        for batch in batched(self._embedder.embed(to_embed), _BATCH_SIZE, strict=False):
            # Idle BLAS threads would busy-wait on the network's cores.
            with _BLAS_LOCK, self._blas.limit(limits=1):
                answers = answer(batch, self.catalog, self.model.id)
            for given in answers:
                position, image = next(numbered)
                in_memory = isinstance(image, bytes | Image.Image)
                name = str(position) if in_memory else image_id(str(image))
                yield to_result(name, given, {"position": position})


def starting_catalog(model: ModelFolder) -> Catalog:
    return Catalog.from_bytes(model.verified(CATALOG).read_bytes())


def _checked(image: ImageSource) -> ImageSource:
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        raise UserError(
            f"An image is a path, encoded bytes or a Pillow image, not {type(image).__name__}. "
            "For an array, pass PIL.Image.fromarray(array)."
        )
    return image
