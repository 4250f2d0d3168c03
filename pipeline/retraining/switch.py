"""Moving a state to another model, with every class id, name and decision."""

import logging
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.rediscover import ClassEvent, refit
from sptnet.discovery.samples import Samples
from sptnet.formats import state_folder
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.formats.progress import progress
from sptnet.inference.embedder import Embedder
from sptnet.inference.origins import starting_images
from sptnet.inference.recognizer import starting_catalog

from ..review.names import require_free
from ..settings import MODEL_PATH
from ..state.lineage import LINEAGE
from ..state.store import Store
from ..state.view import StateView, digest_in_name, starting_labels, starting_samples

log = logging.getLogger(__name__)


def switch(state: Path, current: ModelFolder, new: ModelFolder, device: str) -> None:
    """Replace the state's vectors in one transaction. No image's label changes."""
    state_folder.connect(state).close()  # A mistyped path must not become a new state.
    with closing(Store(state, current)) as store:
        view = StateView(store.db)
        if store.get("model") == new.id:
            log.info("%s already runs model %s", state, new.id)
            return
        view.require_model(current)
        start, ids = starting_catalog(new), view.ids_of_labels(new, current)
        added = _added_classes(view.catalog, start, ids)
        ids |= {info.name: info.id for info in added}
        brought = _brought_samples(view, current, new, ids)
        _require_carriers(view.catalog, [*view.class_ids[view.stored], *brought.class_ids])
        carried = _embed_stored_images(view, new, device)
        carried.pinned[_heirs_of_pins(view, current, new)] = True
        samples = Samples(
            *map(np.concatenate, zip(vars(brought).values(), vars(carried).values(), strict=True))
        )
        samples = samples.take(np.argsort(samples.keys))
        catalog = refit(_draft(view.catalog, start, ids, added), samples)
        with store.transaction():
            store.samples.replace_all(samples)
            store.save_catalog(new.id, catalog)
            for info in added:
                store.announce_event(ClassEvent("created", info.id, info.name), catalog.version)
            store.set(LINEAGE, asdict(store.lineage.followed_by(new.id, catalog.version)))
            store.set("model", new.id)
            store.set(MODEL_PATH, str(new.path.resolve()))
    dropped = np.setdiff1d(view.samples.keys[view.samples.keys > 0], carried.keys)
    log.info(
        "%s now runs model %s, with %d classes (%d added). %d stored images were embedded again. "
        "%d images with no stored copy keep their labels, and are no longer revised.",
        *(state, new.id, len(catalog.classes), len(added), len(carried), len(dropped)),
    )


def _added_classes(old: Catalog, start: Catalog, ids: dict[str, int]) -> list[ClassInfo]:
    names = [info.name for info in start.classes if info.known and info.name not in ids]
    for name in names:
        require_free(name, (info.name for info in old.classes))
    if retired := [name for name, class_id in ids.items() if class_id == NOVEL]:
        log.warning("These classes were retired, and stay so: %s", ", ".join(retired))
    return [ClassInfo(i, name, known=True) for i, name in enumerate(names, old.next_id)]


def _brought_samples(
    view: StateView, current: ModelFolder, new: ModelFolder, ids: dict[str, int]
) -> Samples:
    """Return the new model's starting samples, under the state's class ids.

    An unlabelled one has the class that the state gave its file. One that was made from a stored
    image gives way to that image, which people can still move.
    """
    samples, files, rows = starting_samples(new), starting_images(new), view.rows_of_files(current)
    labels = starting_labels(new)
    class_ids, kept = np.full(len(samples), NOVEL), np.ones(len(samples), bool)
    for place, key in enumerate(samples.keys.tolist()):
        file = files.get(key)
        if key in labels:
            class_ids[place] = ids[labels[key]]
        elif file in rows:
            class_ids[place] = view.class_ids[rows[file]]
        kept[place] = file is None or digest_in_name(file) not in view.digests
    return replace(samples, class_ids=class_ids).take(kept)


def _heirs_of_pins(view: StateView, current: ModelFolder, new: ModelFolder) -> list[int]:
    """Return the stored images that stand in for pinned samples which cannot come along.

    Each is the nearest of the same class. Without them, a merged class could fall apart again.
    """
    lost = view.samples.pinned & (view.class_ids != NOVEL)
    lost[view.stored] = False
    files, names = set(starting_images(new).values()), set(starting_labels(new).values())
    lost[[row for file, row in view.rows_of_files(current).items() if file in files]] = False
    labelled_again = [key for key, name in starting_labels(current).items() if name in names]
    lost &= ~np.isin(view.samples.keys, labelled_again)
    points, heirs = view.catalog.model.project(view.samples.embeddings), []
    for class_id in np.unique(view.class_ids[lost]):
        places = np.flatnonzero(view.class_ids[view.stored] == class_id)
        if len(places):
            nearness = points[lost & (view.class_ids == class_id)] @ points[view.stored[places]].T
            heirs += places[nearness.argmax(axis=1)].tolist()
    return heirs


def _require_carriers(catalog: Catalog, class_ids: list[int]) -> None:
    carried = set(class_ids)
    if bare := [repr(info.name) for info in catalog.classes if info.id not in carried]:
        raise UserError(
            f"Nothing was changed, since these classes have no image to carry them over: "
            f"{', '.join(bare)}. Give each some with `sptnet-cli classes add`, or retire it."
        )


def _embed_stored_images(view: StateView, new: ModelFolder, device: str) -> Samples:
    embeddings = np.empty((len(view.stored), starting_catalog(new).dim), np.float32)
    with Embedder(new, device) as embedder:
        embedded = embedder.embed(map(view.image, view.stored.tolist()))
        for place, image in enumerate(progress(embedded, "Embedding", len(view.stored))):
            if image.embedding is None:
                name = view.image_id(view.stored[place])
                raise UserError(f"Nothing was changed. Stored image {name!r}: {image.reason}.")
            embeddings[place] = image.embedding
    stored = view.samples.take(view.stored)
    return replace(stored, embeddings=embeddings, class_ids=view.class_ids[view.stored])


def _draft(old: Catalog, start: Catalog, ids: dict[str, int], added: list[ClassInfo]) -> Catalog:
    """Return the state's classes and priors in the new model's space."""
    kept = old.with_classes([*old.classes, *added])
    renumbered = tuple(replace(info, id=ids.get(info.name, NOVEL)) for info in start.classes)
    return replace(
        replace(start, classes=renumbered).with_classes(kept.classes, kept.aliases),
        version=max(old.version, start.version),
        next_id=kept.next_id,
        priors=kept.priors,
        counted_key=old.counted_key,
    )
