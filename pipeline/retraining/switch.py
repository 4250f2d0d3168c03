"""Moving a state to another model, with every class id, name and decision."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.rediscover import refit
from sptnet.discovery.samples import Samples, is_streamed
from sptnet.formats.errors import UserError
from sptnet.formats.model_folder import ModelFolder
from sptnet.formats.progress import progress
from sptnet.inference.embedder import Embedder
from sptnet.inference.recognizer import starting_catalog

from ..review.names import require_free
from ..state.reader import read_state
from ..state.store import Store
from ..state.view import (
    StateView,
    digest_in_name,
    starting_crops,
    starting_labels,
    starting_samples,
)

log = logging.getLogger(__name__)


def switch(state: Path, current: ModelFolder, new: ModelFolder, device: str) -> None:
    """Replace the state's vectors in one transaction. No image's label changes."""
    with read_state(state):
        pass  # A mistyped path must not become a new state.
    with closing(Store(state, current)) as store:
        store.verify()
        view = StateView(store)
        if store.get("model") == new.id:
            log.info("%s already runs model %s", state, new.id)
            return
        view.require_model(current)
        start, ids = starting_catalog(new), view.ids_of_labels(new, current)
        added = _added_classes(view.catalog, start, ids)
        ids |= {info.name: info.id for info in added}
        brought = _brought_samples(view, current, new, ids)
        _require_samples(view.catalog, [*view.class_ids[view.stored], *brought.class_ids])
        carried = _embed_thumbnails(view, new, device)
        carried.pinned[_replacement_pins(view, current, new)] = True
        samples = Samples.concatenate(brought, carried)
        catalog = refit(_in_new_space(view.catalog, start, ids, added), samples)
        store.switch_model(new, catalog, samples)
    dropped = np.setdiff1d(view.samples.keys[is_streamed(view.samples.keys)], carried.keys)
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
    samples, files, rows = starting_samples(new), starting_crops(new), view.rows_of_files(current)
    labels = starting_labels(new)
    class_ids, kept = np.full(len(samples), NOVEL), np.ones(len(samples), bool)
    for index, key in enumerate(samples.keys.tolist()):
        file = files.get(key)
        if key in labels:
            class_ids[index] = ids[labels[key]]
        elif file in rows:
            class_ids[index] = view.class_ids[rows[file]]
        kept[index] = file is None or digest_in_name(file[0]) not in view.digests
    return replace(samples, class_ids=class_ids).take(kept)


def _replacement_pins(view: StateView, current: ModelFolder, new: ModelFolder) -> list[int]:
    """Return the stored images that stand in for pinned samples which cannot come along.

    Each is the nearest of the same class. Without them, a merged class could fall apart again.
    """
    lost = view.samples.pinned & (view.class_ids != NOVEL)
    lost[view.stored] = False
    files, names = set(starting_crops(new).values()), set(starting_labels(new).values())
    lost[[row for file, row in view.rows_of_files(current).items() if file in files]] = False
    labelled_again = [key for key, name in starting_labels(current).items() if name in names]
    lost &= ~np.isin(view.samples.keys, labelled_again)
    points, replacements = view.catalog.model.project(view.samples.embeddings), []
    for class_id in np.unique(view.class_ids[lost]):
        candidates = np.flatnonzero(view.class_ids[view.stored] == class_id)
        if len(candidates):
            cosines = (
                points[lost & (view.class_ids == class_id)] @ points[view.stored[candidates]].T
            )
            replacements += candidates[cosines.argmax(axis=1)].tolist()
    return replacements


def _require_samples(catalog: Catalog, class_ids: list[int]) -> None:
    carried = set(class_ids)
    if bare := [repr(info.name) for info in catalog.classes if info.id not in carried]:
        raise UserError(
            f"Nothing was changed, since these classes have no image to carry them over: "
            f"{', '.join(bare)}. Give each some with `sptnet-cli classes add`, or retire it."
        )


def _embed_thumbnails(view: StateView, new: ModelFolder, device: str) -> Samples:
    start, anomalies = starting_catalog(new), []
    embeddings = np.empty((len(view.stored), start.dim), np.float32)
    with Embedder(new, device) as embedder:
        embedded = embedder.embed(map(view.thumbnail, view.stored.tolist()))
        for index, image in enumerate(progress(embedded, "Embedding", len(view.stored))):
            if image.embedding is None:
                name = view.image_id(int(view.stored[index]))
                raise UserError(f"Nothing was changed. Stored image {name!r}: {image.reason}.")
            embeddings[index] = image.embedding
            anomalies.append(image.anomaly)
    stored = view.samples.take(view.stored)
    class_ids, verdicts = view.class_ids[view.stored], start.verdicts(anomalies)
    return replace(stored, embeddings=embeddings, class_ids=class_ids, verdicts=verdicts)


def _in_new_space(
    old: Catalog, start: Catalog, ids: dict[str, int], added: list[ClassInfo]
) -> Catalog:
    """Return the state's classes and priors in the new model's space."""
    kept = old.with_classes([*old.classes, *added])
    renumbered = tuple(replace(info, id=ids.get(info.name, NOVEL)) for info in start.classes)
    normal = start.normal
    if normal:
        normal = normal._replace(class_id=ids[start.info(normal.class_id).name])
    return replace(
        replace(start, classes=renumbered).with_classes(kept.classes, kept.aliases),
        version=max(old.version, start.version),
        next_id=kept.next_id,
        priors=kept.priors,
        counted_key=old.counted_key,
        normal=normal,
    )
