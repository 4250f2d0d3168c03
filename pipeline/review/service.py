"""The operations behind the review API. Any thread may call them."""

import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.samples import is_streamed
from sptnet.discovery.search import search
from sptnet.formats.files import image_id
from sptnet.inference.results import Answer, answer_embeddings
from sptnet.inference.thumbnails import FrameThumbnail

from ..state.decision_log import Decision
from ..state.discoverer import Discoverer
from ..state.edits import Edit, Snapshot
from ..state.reader import read_state
from .beliefs import Beliefs, require_true
from .class_list import ClassList
from .corrections import Correction, Outcome, check
from .edit import CatalogEdit
from .errors import NotFoundError
from .gallery import Gallery
from .names import live_class, name_key
from .training_files import TrainingFiles
from .uploads import Uploads
from .views import (
    Affected,
    ClassDetail,
    ClassOrder,
    ClassSummary,
    Deletion,
    Image,
    Images,
    Kind,
    LikelyMerge,
    MergeProposal,
    MergeSide,
    Neighbour,
    Order,
    Overview,
    SplitProposal,
    Traffic,
)

_NEAREST = 6
_CONTEXT = ("box", "camera", "scene", "time")
# While images pour in, a gallery is used for this many times as long as it took to make.
_GALLERY_REUSE = 10


class ReviewService:
    def __init__(self, discoverer: Discoverer, live: bool) -> None:
        self._discoverer = discoverer
        self._folder = discoverer.folder
        self._live = live
        self._files = TrainingFiles(discoverer)
        self.uploads = Uploads(discoverer)
        self._last_deletion = time.time()
        self._class_list: ClassList | None = None
        self._marked: tuple[int | None, set[int]] = None, set()
        self._ranking = threading.Lock()
        self._gallery: Gallery | None = None
        self._good_until = 0.0

    def decide(
        self, action: Callable[..., Edit], *arguments: object, expect: Beliefs | None = None
    ) -> Decision:
        """Apply `action(edit, *arguments)`, unless what its sender believed no longer holds."""

        def build(snapshot: Snapshot) -> Edit:
            with read_state(self._folder) as state:
                edit = CatalogEdit(self._rank(snapshot), state)
                if expect:
                    require_true(expect, edit)
                return action(edit, *arguments)

        with self._ranking:
            decision = self._discoverer.edit(build)
        assert decision
        return decision

    def check_corrections(self, corrections: Sequence[Correction]) -> list[Outcome]:
        with read_state(self._folder) as state:
            return check(state, corrections)

    def decisions(self, limit: int, offset: int) -> list[Decision]:
        with read_state(self._folder) as state:
            return state.decisions.latest(limit, offset)

    def decision(self, number: int) -> Decision:
        with read_state(self._folder) as state:
            decision = state.decisions.get(number)
        if decision is None:
            raise NotFoundError(f"There is no decision {number}.")
        return decision

    def affected(self, number: int, limit: int) -> Affected:
        """List the held images that a standing decision chose, and those that followed."""
        gallery = self._current()
        with read_state(self._folder) as state:
            change = state.decisions.record(number)
        if change is None:
            raise NotFoundError(f"There is no decision {number} that stands.")
        chosen = np.isin(gallery.samples.keys, [*change.chosen, *change.examples])
        moved = np.isin(gallery.samples.keys, [key for key, _, _ in change.moves])
        followed = np.flatnonzero(moved & ~chosen & ~gallery.starting)
        return Affected(
            chosen=self._page(gallery, np.flatnonzero(chosen), limit),
            followed=self._page(gallery, followed, limit),
        )

    def overview(self, seconds: int) -> Overview:
        listed = self._classes()
        gallery = listed.gallery
        unpinned = is_streamed(gallery.samples.keys) & ~gallery.samples.pinned
        with read_state(self._folder) as state:
            traffic = state.statistics.traffic(seconds, self._live and time.time())
            return Overview(
                live=self._live,
                state=state.get("state"),
                model=self._discoverer.model.id,
                catalog_version=gallery.catalog.version,
                images=listed.sizes.sum(),
                waiting=(unpinned & (gallery.groups == NOVEL)).sum(),
                stored_images=(gallery.viewable & ~gallery.starting).sum(),
                traffic=Traffic(**traffic) if traffic else None,
                queue=[listed.infos[p].id for p in listed.select("size", "awaiting")],
                distribution=[
                    (listed.infos[p].name, listed.kinds[p], listed.sizes[p])
                    for p in listed.select("size")
                ],
                last_deletion=self._last_deletion,
            )

    def cameras(self) -> list[str]:
        with read_state(self._folder) as state:
            return sorted(set(state.samples.cameras().values()))

    def classes(
        self,
        order: ClassOrder | None = None,
        kind: Kind | None = None,
        text: str = "",
        ids: Sequence[int] | None = None,
        name: str | None = None,
        camera: str | None = None,
        page: slice = slice(None),
    ) -> tuple[int, list[ClassSummary]]:
        """Return how many classes match, and a page of them."""
        listed = self._classes()
        positions = listed.select(order, kind, text, ids)
        if name is not None:
            positions = [p for p in positions if name_key(listed.infos[p].name) == name_key(name)]
        if camera:
            seen = set(listed.gallery.groups[self._from_camera(listed.gallery, camera)].tolist())
            positions = [position for position in positions if position in seen]
        return len(positions), listed.summaries(positions[page])

    def likely_merges(self, limit: int) -> list[LikelyMerge]:
        listed, found = self._classes(), []
        for *pair, affinity in listed.merges[:limit]:
            source, into = listed.summaries(map(int, pair))
            found.append(LikelyMerge(source=source, into=into, affinity=round(affinity, 4)))
        return found

    def class_detail(self, class_id: int) -> ClassDetail:
        """Describe a class, or the one that it was merged into."""
        listed = self._classes()
        gallery = listed.gallery
        catalog, survivor = gallery.catalog, gallery.catalog.resolve(class_id)
        class_id = live_class(catalog, class_id if survivor == NOVEL else survivor).id
        nearest = dict(gallery.nearest_classes(class_id, _NEAREST))
        (position,) = catalog.positions([class_id])
        own, *others = listed.summaries([position, *nearest])
        partners = [a + b - position for a, b, _ in listed.merges if position in (a, b)]
        with read_state(self._folder) as state:
            history = state.statistics.class_history(catalog, class_id, own.size)
            latest = state.decisions.latest_about(class_id)
        return ClassDetail(
            **vars(own),
            **history,
            likely_merges=catalog.ids[partners].tolist(),
            last_decision=latest.number if latest else 0,
            nearest=[
                Neighbour(**vars(other), similarity=round(cosine, 4))
                for other, cosine in zip(others, nearest.values(), strict=True)
            ],
        )

    def images(
        self, class_id: int | None, order: Order, limit: int, offset: int, camera: str | None = None
    ) -> Images:
        """List the held images of a class, or the novel ones."""
        gallery = self._current()
        class_id = NOVEL if class_id is None else live_class(gallery.catalog, class_id).id
        rows = gallery.members(class_id)
        rows = rows[~gallery.starting[rows]] if class_id == NOVEL else gallery.shown(rows)
        if camera:
            rows = rows[self._from_camera(gallery, camera)[rows]]
        return self._page(gallery, getattr(gallery, order)(rows), limit, offset)

    def unlike_images(self, class_id: int, limit: int, offset: int) -> Images:
        listed = self._classes()
        rows = listed.unlike.get(live_class(listed.gallery.catalog, class_id).id, np.empty(0, int))
        return self._page(listed.gallery, rows, limit, offset)

    def split_proposal(self, class_id: int, limit: int) -> SplitProposal:
        gallery = self._current()
        halves = gallery.bisect(live_class(gallery.catalog, class_id).id)
        staying, leaving = (
            self._page(gallery, gallery.shown(gallery.typical(rows)), limit) for rows in halves
        )
        return SplitProposal(staying=staying, leaving=leaving)

    def merge_proposal(self, class_id: int, into: int, limit: int) -> MergeProposal:
        gallery = self._current()
        ids = [live_class(gallery.catalog, each).id for each in (class_id, into)]

        def side(own: int) -> MergeSide:
            rows = gallery.shown(gallery.members(own))
            worst = gallery.least_like(rows, into)[: min(limit, (len(rows) + 1) // 2)]
            typical = gallery.typical(np.setdiff1d(rows, worst))[:limit]
            return MergeSide(
                info=self.class_detail(own),
                typical=self._images(gallery, typical),
                worst=self._images(gallery, worst),
            )

        return MergeProposal(source=side(ids[0]), into=side(ids[1]))

    def find(self, name: str) -> list[Image]:
        gallery = self._current()
        with read_state(self._folder) as state:
            keys = state.samples.keys_of(name)
        return self._images(gallery, np.flatnonzero(np.isin(gallery.samples.keys, keys)))

    def thumbnail(self, key: int) -> bytes:
        with read_state(self._folder) as state:
            jpeg = state.samples.thumbnail(key)
        if jpeg is None and (crop := self._files.decode(key)):
            jpeg = crop.thumbnail
        if jpeg is None:
            raise NotFoundError(f"No copy is stored of the image with the key {key}.")
        return jpeg

    def frame(self, key: int) -> FrameThumbnail | None:
        """Return the frame that a crop was cut from, if it is stored."""
        with read_state(self._folder) as state:
            frame = state.samples.frame(key)
        if frame is None and (crop := self._files.decode(key)):
            return crop.frame
        return frame

    def subject(self, key: int) -> list[float] | None:
        with read_state(self._folder) as state:
            return state.samples.subject(key)

    def delete_thumbnails(self, image_ids: Sequence[str], keys: Sequence[int]) -> Deletion:
        with read_state(self._folder) as state:
            stored = set(state.samples.thumbnail_keys().tolist())
            by_id = {
                name: stored.intersection(state.samples.keys_of(name)).union(
                    state.audit.picture_keys(name)
                )
                for name in image_ids
            }
        with self._ranking:
            deleted = self._discoverer.delete_thumbnails(set(keys).union(*by_id.values()))
            self._gallery, self._last_deletion = None, time.time()
        return Deletion(deleted=deleted, missing=[name for name in image_ids if not by_id[name]])

    def answer(self, embedding: np.ndarray, anomaly: float | None = None) -> Answer:
        discoverer = self._discoverer
        return answer_embeddings(
            embedding[None], discoverer.catalog, discoverer.model.id, None, [anomaly]
        )[0]

    def held_image(self, key: int) -> tuple[Image, np.ndarray]:
        """Return an image and its embedding."""
        gallery = self._current()
        rows = np.flatnonzero(gallery.samples.keys == key)
        if not len(rows):
            raise NotFoundError(f"The stream holds no image with the key {key}.")
        return self._images(gallery, rows)[0], gallery.samples.embeddings[rows[0]]

    def similar(self, embedding: np.ndarray, limit: int) -> list[Image]:
        """Return the nearest held images, among those that can be looked at if any can."""
        gallery = self._current()
        visible = gallery.viewable if gallery.viewable.any() else ~gallery.starting
        rows = np.flatnonzero(visible)
        nearest, cosines = search(gallery.points[rows], gallery.project(embedding[None]), limit)
        images = self._images(gallery, rows[nearest[0]])
        for image, cosine in zip(images, cosines[0].tolist(), strict=True):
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
            viewable = np.isin(
                snapshot.samples.keys, [*snapshot.thumbnail_keys, *self._files.examples]
            )
            self._gallery = Gallery(snapshot, viewable)
            self._gallery.typicality  # noqa: B018 (the costly part, done once for all threads)
            self._good_until = started + _GALLERY_REUSE * (time.monotonic() - started)
        return self._gallery

    def _classes(self) -> ClassList:
        gallery, listed = self._current(), self._class_list
        if listed is None or listed.gallery is not gallery:
            with read_state(self._folder) as state:
                listed = self._class_list = ClassList(gallery, state)
        return listed

    def _from_camera(self, gallery: Gallery, camera: str) -> np.ndarray:
        with read_state(self._folder) as state:
            keys = [key for key, name in state.samples.cameras().items() if name == camera]
        keys += [key for key, each in self._files.examples.items() if each.camera == camera]
        return np.isin(gallery.samples.keys, keys)

    def _page(self, gallery: Gallery, rows: np.ndarray, limit: int, offset: int = 0) -> Images:
        images = self._images(gallery, rows[offset:][:limit])
        return Images(total=len(rows), training=gallery.starting[rows].sum(), images=images)

    def _images(self, gallery: Gallery, rows: np.ndarray) -> list[Image]:
        keys, class_ids = gallery.samples.keys[rows].tolist(), gallery.class_ids[rows].tolist()
        with read_state(self._folder) as state:
            origins = [state.samples.origin(key) for key in keys]
            outputs = {key: entry.outputs for key, entry in state.ledger.get_all(keys).items()}
            version, marked = self._marked
            if version != gallery.catalog.version:  # Marks change only with the catalog.
                marked = state.ledger.keys_by_person()
                self._marked = gallery.catalog.version, marked
        labels, images = gallery.catalog.names(class_ids), []
        for row, key, class_id, label, origin in zip(
            rows, keys, class_ids, labels, origins, strict=True
        ):
            example = self._files.examples.get(key)
            taught = key < 0 and not gallery.starting[row]
            images.append(
                Image(
                    key=key,
                    id=origin.id if origin else image_id(example.path.name) if example else "",
                    class_id=None if class_id == NOVEL else class_id,
                    label=label,
                    pinned=bool(gallery.samples.pinned[row]),
                    by_person=taught or key in marked,
                    taught=taught,
                    stored=bool(gallery.viewable[row]),
                    starting=bool(gallery.starting[row]),
                    seen=origin.seen if origin else None,
                    **{name: getattr(origin or example, name, None) for name in _CONTEXT},
                    **outputs.get(key, {}),
                )
            )
        return images
