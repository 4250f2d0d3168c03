"""The review review: all that the API asks of a discoverer. Any thread may call it."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.formats.errors import BadImageError
from sptnet.inference.results import Answer, answer_embeddings

from ..state import statistics as history
from ..state.decision_log import Decision, DecisionLog
from ..state.discoverer import Discoverer
from .edit import CatalogEdit, Example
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
)

Arguments = ParamSpec("Arguments")

_COVER, _NEAREST, _RECENT = 4, 6, 1000
# While images pour in, a gallery is used for this many times as long as it took to make.
_GALLERY_REUSE = 10


class ReviewService:
    def __init__(self, discoverer: Discoverer, live: bool) -> None:
        self._discoverer = discoverer
        self._store = discoverer.store
        self._live = live
        self._files = TrainingFiles(discoverer)
        self._ranking = threading.Lock()
        self._gallery: Gallery | None = None
        self._ranked_key, self._good_until = 0, 0.0

    def decide(
        self,
        action: Callable[Concatenate[CatalogEdit, Arguments], Decision],
        *arguments: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Decision:
        with self._ranking, self._discoverer.lock:
            gallery = self._fresh_gallery(0)
            return action(CatalogEdit(self._discoverer, gallery), *arguments, **options)

    def decisions(self, limit: int, offset: int) -> list[Decision]:
        with self._discoverer.lock:
            return DecisionLog(self._store.db).latest(limit, offset)

    def overview(self, seconds: int) -> Overview:
        gallery = self._current()
        waiting = (gallery.groups == NOVEL) & ~gallery.samples.pinned & (gallery.samples.keys > 0)
        with self._discoverer.lock:
            return Overview(
                live=self._live,
                state=self._store.get("state"),
                model=self._discoverer.model.id,
                catalog_version=gallery.catalog.version,
                images=history.class_sizes(self._store.db, gallery.catalog).sum(),
                waiting=waiting.sum(),
                stored_images=(gallery.viewable & ~gallery.starting).sum(),
                traffic=history.traffic(self._store.db, seconds, self._live and time.time()),
            )

    def classes(self) -> list[ClassSummary]:
        gallery = self._current()
        return self._summaries(gallery, range(len(gallery.catalog.classes)))

    def class_detail(self, class_id: int) -> ClassDetail:
        """Describe a class, or the one that it was merged into."""
        gallery = self._current()
        catalog, heir = gallery.catalog, gallery.catalog.resolve(class_id)
        class_id = live_class(catalog, class_id if heir == NOVEL else heir).id
        nearest = dict(gallery.nearest_classes(class_id, _NEAREST))
        own, *others = self._summaries(gallery, [*catalog.positions([class_id]), *nearest])
        with self._discoverer.lock:
            first, times = history.sightings(self._store.db, catalog, class_id)
            growth = history.growth(self._store.db, times, own.size) if len(times) else None
        return ClassDetail(
            **vars(own),
            first_seen=first if growth else None,
            last_seen=times[-1] if growth else None,
            growth=growth,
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
        halves = gallery.halves(live_class(gallery.catalog, class_id).id)
        staying, leaving = (
            Images(total=len(rows), images=self._images(gallery, rows[:limit]))
            for rows in map(gallery.shown, map(gallery.typical, halves))
        )
        return SplitProposal(staying=staying, leaving=leaving)

    def find(self, image_id: str) -> list[Image]:
        gallery = self._current()
        with self._discoverer.lock:
            keys = self._keys_of(image_id)
        return self._images(gallery, np.flatnonzero(np.isin(gallery.samples.keys, keys)))

    def copy(self, key: int) -> bytes:
        with self._discoverer.lock:
            copy = self._store.samples.image(key)
        if (copy := copy or self._files.copy(key)) is None:
            raise NotFoundError(f"No copy is stored of the image with the key {key}.")
        return copy

    def delete_copies(self, image_ids: Sequence[str], keys: Sequence[int]) -> Deletion:
        store = self._store
        with self._ranking, self._discoverer.lock:
            with store.transaction():
                by_id = {i: store.samples.remove_images(self._keys_of(i)) for i in set(image_ids)}
                deleted = sum(by_id.values()) + store.samples.remove_images(keys)
            self._gallery = None
            # The write-ahead log holds the bytes too. A reader may put this off, but not stall it.
            (patience,) = store.db.execute("PRAGMA busy_timeout").fetchone()
            store.db.executescript(
                "PRAGMA busy_timeout = 2000; PRAGMA wal_checkpoint(TRUNCATE);"
                f"PRAGMA busy_timeout = {patience}"
            )
        return Deletion(deleted=deleted, missing=[i for i in image_ids if not by_id[i]])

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
        with self._ranking:
            return self._fresh_gallery(self._good_until)

    def _fresh_gallery(self, good_until: float) -> Gallery:
        """Return one that has today's catalog and, after `good_until`, the latest images too."""
        with self._discoverer.lock:
            catalog, last_key = self._discoverer.catalog, self._store.ledger.last_key
        started = time.monotonic()
        stale = last_key != self._ranked_key and started > good_until
        if self._gallery is None or self._gallery.catalog is not catalog or stale:
            self._gallery = Gallery.of(self._discoverer, self._files.keys)
            self._gallery.typicality  # noqa: B018 (the costly part, done once for all threads)
            self._ranked_key = last_key
            self._good_until = started + _GALLERY_REUSE * (time.monotonic() - started)
        return self._gallery

    def _summaries(self, gallery: Gallery, places: Sequence[int]) -> list[ClassSummary]:
        catalog = gallery.catalog
        with self._discoverer.lock:
            sizes = history.class_sizes(self._store.db, catalog)
            latest = self._store.ledger.latest_classes(_RECENT)
        recent, covers = history.count_by_class(catalog, latest), gallery.covers(_COVER)
        return [
            ClassSummary(
                **vars(catalog.classes[place]),
                awaiting=awaits_review(catalog.classes[place]),
                size=sizes[place],
                recent=recent[place],
                cover=gallery.samples.keys[covers[place]].tolist(),
            )
            for place in places
        ]

    def _images(self, gallery: Gallery, rows: np.ndarray) -> list[Image]:
        keys, class_ids = gallery.samples.keys[rows].tolist(), gallery.class_ids[rows].tolist()
        query = (
            "SELECT id, seen FROM ledger WHERE key = :key "
            "UNION ALL SELECT id, seen FROM examples WHERE key = :key"
        )
        with self._discoverer.lock:
            found = [self._store.db.execute(query, {"key": key}).fetchone() for key in keys]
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
                seen=origin and origin[1],
            )
            for row, key, class_id, label, origin in zip(
                rows, keys, class_ids, labels, found, strict=True
            )
        ]

    def _keys_of(self, image_id: str) -> list[int]:
        query = (
            "SELECT key FROM ledger WHERE id = :id "
            "UNION ALL SELECT key FROM examples WHERE id = :id"
        )
        return [key for (key,) in self._store.db.execute(query, {"id": image_id})]
