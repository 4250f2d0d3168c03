"""Re-discovery: the next catalog, from the last one and a snapshot of the memory."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.learning import learn_model
from sptnet.discovery.priors import update_priors
from sptnet.discovery.samples import Samples


@dataclass(frozen=True)
class ClassEvent:
    kind: Literal["created", "merged", "split", "retired", "renamed"]
    class_id: int
    name: str
    other_id: int | None = None
    """The survivor of a merge, or the parent of a split."""


@dataclass(frozen=True, eq=False)
class Rediscovery:
    catalog: Catalog
    class_ids: np.ndarray
    events: list[ClassEvent]


def rediscovery_due(new_images: int, memory_len: int, at_least: int = 250) -> bool:
    """Space re-discoveries out as the memory grows, so that their cost per image stays flat."""
    return new_images >= max(at_least, memory_len // 8)


def refit(catalog: Catalog, samples: Samples) -> Catalog:
    """Return the next version, with each class's model learnt from the samples as labelled."""
    groups = catalog.positions(samples.class_ids)
    pinned = samples.pinned & (groups != NOVEL)
    model = learn_model(samples.embeddings, groups, pinned, len(catalog.classes))
    return replace(catalog, version=catalog.version + 1, model=model)


def rediscover(catalog: Catalog, samples: Samples) -> Rediscovery:
    given = np.append(catalog.ids, NOVEL)[catalog.positions(samples.class_ids)]
    class_ids = np.where(samples.pinned, given, catalog.assign(samples.embeddings).class_ids)
    waiting = np.flatnonzero((class_ids == NOVEL) & ~samples.pinned)[-4000:]
    founded: list[ClassInfo] = []
    if len(waiting) > 1:
        tree = linkage(catalog.model.project(samples.embeddings[waiting]), "average")
        height = np.sqrt(2 - 2 * np.quantile(catalog.model.typical, 0.25) ** 2)
        clusters = fcluster(tree, height, "distance")
        taken = {info.name for info in catalog.classes}
        for cluster in np.flatnonzero(np.bincount(clusters) >= catalog.settings.min_class_size):
            class_id = catalog.next_id + len(founded)
            name = f"new-{class_id}"
            while name in taken:
                name += "'"
            founded.append(ClassInfo(class_id, name, known=False))
            class_ids[waiting[clusters == cluster]] = class_id
    draft = catalog.with_classes([*catalog.classes, *founded])
    fresh = (samples.keys > catalog.counted_key) & (class_ids != NOVEL)
    counts = np.bincount(
        draft.positions(class_ids[fresh]), samples.weights[fresh], len(draft.classes)
    )
    draft = replace(
        draft,
        priors=update_priors(draft.priors, counts, catalog.settings.prior_half_life),
        counted_key=int(samples.keys.max(initial=catalog.counted_key)),
    )
    events = [ClassEvent("created", info.id, info.name) for info in founded]
    return Rediscovery(refit(draft, replace(samples, class_ids=class_ids)), class_ids, events)
