"""The operations behind the review API. Any thread may call them."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Concatenate

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import is_streamed
from sptnet.formats.errors import BadImageError
from sptnet.inference.results import Answer, answer_embeddings

from ..state.decision_log import Decision
from ..state.discoverer import Discoverer
from ..state.edits import Edit, Example, Snapshot
from ..state.reader import read_state
from ..state.statistics import count_by_class
from .edit import CatalogEdit
from .errors import NotFoundError
from .gallery import Gallery
from .names import awaits_review, live_class
from .training_files import TrainingFiles
from .views import (
    ClassDetail,
    ClassSummary,
    Deletion,
    Image,
    Images,
    Neighbour,
    Order,
    Overview,
    SplitProposal,
    Traffic,
)

_COVER, _NEAREST, _RECENT = 4, 6, 1000
# While images pour in, a gallery is used for this many times as long as it took to make.
_GALLERY_REUSE = 10


class ReviewService:
    def __init__(self, discoverer: Discoverer, live: bool) -> None:
        self._discoverer = discoverer
        self._folder = discoverer.folder
        self._live = live
        self._files = TrainingFiles(discoverer)
        self._ranking = threading.Lock()
        self._gallery: Gallery | None = None
        self._good_until = 0.0

    def decide[**P](
        self, action: Callable[Concatenate[CatalogEdit, P], Edit], *args: P.args, **kwargs: P.kwargs
    ) -> Decision:
        def build(snapshot: Snapshot) -> Edit:
            with read_state(self._folder) as state:
                return action(CatalogEdit(self._rank(snapshot), state), *args, **kwargs)

        with self._ranking:
            decision = self._discoverer.edit(build)
        assert decision
        return decision

    def decisions(self, limit: int, offset: int) -> list[Decision]:
        with read_state(self._folder) as state:
            return state.decisions.latest(limit, offset)

    def overview(self, seconds: int) -> Overview:
        gallery = self._current()
        unpinned = is_streamed(gallery.samples.keys) & ~gallery.samples.pinned
        with read_state(self._folder) as state:
            traffic = state.statistics.traffic(seconds, self._live and time.time())
            return Overview(
                live=self._live,
                state=state.get("state"),
                model=self._discoverer.model.id,
                catalog_version=gallery.catalog.version,
                images=state.statistics.class_sizes(gallery.catalog).sum(),
                waiting=(unpinned & (gallery.groups == NOVEL)).sum(),
                stored_images=(gallery.viewable & ~gallery.starting).sum(),
                traffic=Traffic(**traffic) if traffic else None,
            )

    def classes(self) -> list[ClassSummary]:
        gallery = self._current()
        return self._summaries(gallery, range(len(gallery.catalog.classes)))

    def class_detail(self, class_id: int) -> ClassDetail:
        """Describe a class, or the one that it was merged into."""
        gallery = self._current()
        catalog, survivor = gallery.catalog, gallery.catalog.resolve(class_id)
        class_id = live_class(catalog, class_id if survivor == NOVEL else survivor).id
        nearest = dict(gallery.nearest_classes(class_id, _NEAREST))
        own, *others = self._summaries(gallery, [*catalog.positions([class_id]), *nearest])
        with read_state(self._folder) as state:
            history = state.statistics.class_history(catalog, class_id, own.size)
        return ClassDetail(
            **vars(own),
            **history,
            nearest=[
                Neighbour(**vars(other), similarity=round(cosine, 4))
                for other, cosine in zip(others, nearest.values(), strict=True)
            ],
        )

    def images(self, class_id: int | None, order: Order, limit: int, offset: int) -> Images:
        """List the held images of a class, or the novel ones."""
        gallery = self._current()
        class_id = NOVEL if class_id is None else live_class(gallery.catalog, class_id).id
        rows = gallery.members(class_id)
        rows = rows[~gallery.starting[rows]] if class_id == NOVEL else gallery.shown(rows)
        ranked = getattr(gallery, order)(rows)
        return Images(total=len(ranked), images=self._images(gallery, ranked[offset:][:limit]))

    def split_proposal(self, class_id: int, limit: int) -> SplitProposal:
        gallery = self._current()
        halves = gallery.bisect(live_class(gallery.catalog, class_id).id)
        staying, leaving = (
            Images(total=len(rows), images=self._images(gallery, rows[:limit]))
            for rows in map(gallery.shown, map(gallery.typical, halves))
        )
        return SplitProposal(staying=staying, leaving=leaving)

    def find(self, image_id: str) -> list[Image]:
        gallery = self._current()
        with read_state(self._folder) as state:
            keys = state.samples.keys_of(image_id)
        return self._images(gallery, np.flatnonzero(np.isin(gallery.samples.keys, keys)))

    def thumbnail(self, key: int) -> bytes:
        with read_state(self._folder) as state:
            jpeg = state.samples.thumbnail(key) or self._files.thumbnail(key)
        if jpeg is None:
            raise NotFoundError(f"No copy is stored of the image with the key {key}.")
        return jpeg

    def delete_thumbnails(self, image_ids: Sequence[str], keys: Sequence[int]) -> Deletion:
        with read_state(self._folder) as state:
            stored = set(state.samples.thumbnail_keys().tolist())
            by_id = {name: stored.intersection(state.samples.keys_of(name)) for name in image_ids}
        with self._ranking:
            deleted = self._discoverer.delete_thumbnails(set(keys).union(*by_id.values()))
            self._gallery = None
        return Deletion(deleted=deleted, missing=[name for name in image_ids if not by_id[name]])

    def embed(self, images: Sequence[tuple[str, bytes]]) -> list[Example]:
        """Embed named images, or refuse them all for the first that cannot be read."""
        outcomes = self._discoverer.embedder.embed(data for _, data in images)
        examples = []
        for (name, _), outcome in zip(images, outcomes, strict=True):
            if outcome.embedding is None:
                raise BadImageError(f"{name}: {outcome.reason}.")
            examples.append(Example(name, outcome.embedding, outcome.thumbnail))
        return examples

    def answer(self, embedding: np.ndarray) -> Answer:
        discoverer = self._discoverer
        return answer_embeddings(embedding[None], discoverer.catalog, discoverer.model.id)[0]

    def embedding_of(self, key: int) -> np.ndarray:
        samples = self._current().samples
        if key not in samples.keys:
            raise NotFoundError(f"The stream holds no image with the key {key}.")
        return samples.embeddings[np.searchsorted(samples.keys, key)]

    def similar(self, embedding: np.ndarray, limit: int) -> list[Image]:
        """Return the nearest held images, among those that can be looked at if any can."""
        gallery = self._current()
        cosines = gallery.points @ gallery.project(embedding[None])[0]
        visible = gallery.viewable if gallery.viewable.any() else ~gallery.starting
        rows = np.flatnonzero(visible)
        rows = rows[np.argsort(-cosines[rows], kind="stable")[:limit]]
        images = self._images(gallery, rows)
        for image, cosine in zip(images, cosines[rows].tolist(), strict=True):
            image.similarity = round(cosine, 4)
        return images

    def _current(self) -> Gallery:
        """Return a gallery that has the current catalog, and may lack the very latest images."""
        with self._ranking:
            gallery, fresh = self._gallery, time.monotonic() < self._good_until
            if gallery and fresh and gallery.catalog is self._discoverer.catalog:
                return gallery
            return self._rank(self._discoverer.snapshot())

    def _rank(self, snapshot: Snapshot) -> Gallery:
        if self._gallery is None or self._gallery.snapshot is not snapshot:
            started = time.monotonic()
            viewable = np.isin(snapshot.samples.keys, [*snapshot.thumbnail_keys, *self._files.keys])
            self._gallery = Gallery(snapshot, viewable)
            self._gallery.typicality  # noqa: B018 (the costly part, done once for all threads)
            self._good_until = started + _GALLERY_REUSE * (time.monotonic() - started)
        return self._gallery

    def _summaries(self, gallery: Gallery, positions: Sequence[int]) -> list[ClassSummary]:
        catalog, covers = gallery.catalog, gallery.covers(_COVER)
        with read_state(self._folder) as state:
            sizes = state.statistics.class_sizes(catalog)
            recent = count_by_class(catalog, state.ledger.latest_classes(_RECENT))
        return [
            ClassSummary(
                **vars(catalog.classes[position]),
                awaiting=awaits_review(catalog.classes[position]),
                size=sizes[position],
                recent=recent[position],
                cover=gallery.samples.keys[covers[position]].tolist(),
            )
            for position in positions
        ]

    def _images(self, gallery: Gallery, rows: np.ndarray) -> list[Image]:
        keys, class_ids = gallery.samples.keys[rows].tolist(), gallery.class_ids[rows].tolist()
        with read_state(self._folder) as state:
            found = [state.samples.origin(key) for key in keys]
        labels = gallery.catalog.names(class_ids)
        return [
            Image(
                key=key,
                id=origin[0] if origin else self._files.name(key),
                class_id=None if class_id == NOVEL else class_id,
                label=label,
                pinned=bool(gallery.samples.pinned[row]),
                stored=bool(gallery.viewable[row]),
                starting=bool(gallery.starting[row]),
                seen=origin[1] if origin else None,
            )
            for row, key, class_id, label, origin in zip(
                rows, keys, class_ids, labels, found, strict=True
            )
        ]
