"""A state's labels with each image's path and embedding, one row at a time."""

from collections.abc import Collection, Iterator
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.formats.boxes import Box
from sptnet.formats.errors import UserError
from sptnet.formats.links import is_url
from sptnet.inference.results import Labeller, Status

from ..review.names import ClassFinder
from ..state.labels import described_entries
from ..state.ledger import box_of_key
from ..state.reader import StateReader


class Row(NamedTuple):
    key: int
    id: str
    path: str | None
    label: str | None
    status: Status
    class_id: int | None
    labelled_by: Labeller | None
    confidence: float | None
    novelty: float | None
    revision: int
    reason: str | None
    camera: str | None
    scene: str | None
    time: str | None
    box: Box | None
    embedding: np.ndarray | None


class LabelRows:
    """`images` is a folder or a URL that ids lie below, in place of where the stream read them.

    With `classes` or `novel`, only the images of those classes and the novel ones are given.
    """

    def __init__(
        self,
        state: StateReader,
        images: str | None = None,
        classes: Collection[str] = (),
        novel: bool = False,
    ) -> None:
        self._state = state
        self.catalog = state.load_catalog()
        self.about = {
            "state": state.get("state"),
            "model": state.get("model"),
            "catalog_version": self.catalog.version,
        }
        self.finder = ClassFinder(self.catalog, state.get("former_names", []))
        self._images = images
        self._wanted = {NOVEL} if novel else set()
        for name in classes:
            if (class_id := self.finder.find(name)) is None:
                raise UserError(
                    f"There is no class {name!r}. `sptnet-cli classes list` shows them."
                )
            self._wanted.add(class_id)

    def __iter__(self) -> Iterator[Row]:
        samples = self._state.samples.load(self.catalog.dim)
        embeddings = dict(zip(samples.keys.tolist(), samples.embeddings, strict=True))
        paths = self._state.file_paths() if self._images is None else None
        for entry, (status, label, class_id), by in described_entries(self._state, self.catalog):
            if self._wanted and (NOVEL if status == "novel" else class_id) not in self._wanted:
                continue
            box = box_of_key(entry.box)
            yield Row(
                entry.key,
                entry.id,
                (paths and paths.get(entry.id)) or self._path_in_id(entry.id),
                label,
                status,
                class_id,
                by,
                entry.confidence,
                entry.novelty,
                entry.revision,
                entry.reason,
                entry.camera,
                entry.scene,
                entry.time,
                box if isinstance(box, Box) else None,
                embeddings.get(entry.key),
            )

    def _path_in_id(self, image_id: str) -> str | None:
        if is_url(image_id):
            return image_id
        # An id comes from whoever sent the image, and must not name a file outside the folder.
        if self._images is None or ".." in image_id.replace("\\", "/").split("/"):
            return None
        root = self._images.rstrip("/")
        if image_id.startswith("/"):
            return image_id if image_id.startswith(f"{root}/") else None
        is_web = root.lower().startswith(("http://", "https://"))
        return f"{root}/{quote(image_id) if is_web else image_id}"
