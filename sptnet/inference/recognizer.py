"""Labelling images from Python, with no stream."""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any, Self

from PIL import Image
from threadpoolctl import ThreadpoolController

from sptnet.discovery.catalog import Catalog, Normal
from sptnet.formats import state_folder
from sptnet.formats.context import Context
from sptnet.formats.errors import UserError
from sptnet.formats.fetcher import Fetcher
from sptnet.formats.files import image_id
from sptnet.formats.images import ImageSource
from sptnet.formats.links import Link, is_url
from sptnet.formats.listing import PATIENCE_SECONDS
from sptnet.formats.model_folder import CATALOG, DESCRIPTION, ModelFolder
from sptnet.inference.devices import Device
from sptnet.inference.embedder import Embedder
from sptnet.inference.intake import Intake, completed
from sptnet.inference.jobs import Job, in_batches
from sptnet.inference.results import Result, answer, context_fields, to_result

type Input = ImageSource | Mapping[str, Any]
type Described = tuple[str, ImageSource | Link, Context]

_FIELDS = ("image", "id", "boxes", "camera", "scene", "time", "failure")
# BLAS's thread limit is process-wide, and overlapping changes would not restore it.
_BLAS_LOCK = threading.Lock()


class Recognizer:
    """Answers with a fixed catalog. It learns nothing, and any thread may call it."""

    def __init__(
        self,
        model: ModelFolder,
        catalog: Catalog,
        device: str = Device.AUTO,
        allow_links: Iterable[str] = (),
    ) -> None:
        self.model = model
        self.catalog = catalog
        allowed = [allow_links] if isinstance(allow_links, str) else allow_links
        self.fetcher = Fetcher(allowed, PATIENCE_SECONDS)
        self._embedder = Embedder(model, device)
        self._intake = Intake(self._embedder, self.fetcher)
        self._blas = ThreadpoolController().select(user_api="blas")
        weakref.finalize(self, self._embedder.close)
        weakref.finalize(self, self._intake.close)

    @classmethod
    def load(
        cls,
        model: str | Path,
        state: str | Path | None = None,
        device: str = Device.AUTO,
        allow_links: Iterable[str] = (),
    ) -> Self:
        """Open a model folder. With a stream's state, the classes found so far are known too.

        Links are fetched only below the `allow_links` prefixes.
        """
        folder = ModelFolder.open(model)
        if state is None:
            return cls(folder, starting_catalog(folder), device, allow_links)
        catalog = Catalog.from_bytes(state_folder.current_catalog(Path(state), folder.id))
        return cls(folder, catalog, device, allow_links)

    def predict(self, images: Iterable[Input] | Input) -> list[Result]:
        """Return a result for each path, link, Pillow image or encoded bytes, in order.

        A dict has one of those as "image", and may have "id", "camera", "scene", "time" and
        "boxes", each of which gets a result. What cannot be read is "rejected", with a reason.
        """
        return list(self.iter_predict(images))

    def iter_predict(self, images: Iterable[Input] | Input) -> Iterator[Result]:
        """Like `predict`, but yields results as they come, in bounded memory."""
        if isinstance(images, str | os.PathLike | bytes | Image.Image | Mapping):
            images = [images]
        return self.answer_described(map(_described, count(), images))

    def answer_described(self, images: Iterable[Described]) -> Iterator[Result]:
        """Yield the results for each id, image and context."""
        weighted = ((image, len(image[2].parts)) for image in images)
        position = -1
        for batch in in_batches(weighted, self._start, self._embedder.window):
            finished = [*takewhile(lambda pair: not pair[1].error, batch)]
            parts = [part for _, job in finished for part in job.parts]
            # Idle BLAS threads would busy-wait on the network's cores.
            with _BLAS_LOCK, self._blas.limit(limits=1):
                answers = iter(answer(parts, self.catalog, self.model.id))
            for (name, _, context), job in batch:
                job.result()
                position, context = position + 1, completed(context, job)
                for box in context.parts:
                    about = context_fields(context, box)
                    yield to_result(name, next(answers), {"position": position}, about=about)

    def _start(self, images: list[Described]) -> list[Job]:
        return self._intake.start([image[1:] for image in images])


def starting_catalog(model: ModelFolder) -> Catalog:
    """With an anomaly output, the model's description names its normal class."""
    catalog = Catalog.from_bytes(model.verified(CATALOG).read_bytes())
    if (normal := model.about.get("normal")) is None:
        return catalog
    try:
        ids = {info.name: info.id for info in catalog.classes if info.known}
        return replace(catalog, normal=Normal(ids[normal["class"]], float(normal["threshold"])))
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(
            f'{model.path / DESCRIPTION}: "normal" needs a known "class" and a "threshold".'
        ) from error


def _described(position: int, given: Input) -> Described:
    fields = given if isinstance(given, Mapping) else {"image": given}
    if "image" not in fields or fields.keys() - _FIELDS:
        raise UserError(
            f'A dict needs "image", and may have {", ".join(_FIELDS[1:])}. '
            f"This one has {', '.join(map(str, fields)) or 'nothing'}."
        )
    image = _checked(fields["image"])
    source = Link(image) if isinstance(image, str) and is_url(image) else image
    name = str(position) if isinstance(image, bytes | Image.Image) else image_id(str(source))
    boxes = fields.get("boxes")
    # Detectors give arrays or tensors, or lists of them.
    boxes = [*map(_plain, boxes)] if isinstance(boxes, list | tuple) else _plain(boxes)
    return str(fields.get("id", name)), source, Context.from_json({**fields, "boxes": boxes})


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _checked(image: ImageSource) -> ImageSource:
    if not isinstance(image, str | os.PathLike | bytes | Image.Image):
        raise UserError(
            f"An image is a path, encoded bytes or a Pillow image, not {type(image).__name__}. "
            "For an array, pass PIL.Image.fromarray(array)."
        )
    return image
