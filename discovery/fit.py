"""The starting catalog, from labelled and unlabelled embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.inputs import as_embeddings, as_names
from sptnet.discovery.learning import learn_model
from sptnet.discovery.rediscover import rediscover
from sptnet.discovery.samples import Samples
from sptnet.discovery.settings import DiscoverySettings
from sptnet.discovery.vectors import rank_in_group

_DEFAULTS = DiscoverySettings()


@dataclass(frozen=True, eq=False)
class Fit:
    catalog: Catalog
    samples: Samples
    """What a stream starts from: at most half of `memory_size`."""
    class_ids: np.ndarray


def fit(
    embeddings: ArrayLike, labels: Iterable[Any], settings: DiscoverySettings = _DEFAULTS
) -> Fit:
    table = as_embeddings(embeddings)
    names = as_names(labels, len(table))
    ids = {name: i for i, name in enumerate(sorted({name for name in names if name}))}
    groups = np.array([ids[name] if name else NOVEL for name in names])
    pinned = groups != NOVEL
    samples = Samples(np.arange(-len(table), 0), table, groups, pinned, np.ones(len(table)))
    classes = tuple(ClassInfo(i, name, known=True) for name, i in ids.items())
    model = learn_model(table, groups, pinned, len(ids))
    priors = np.bincount(groups[pinned]) / pinned.sum()
    found = rediscover(Catalog(0, classes, {}, len(ids), priors, 0, settings, model), samples)
    samples = replace(samples, class_ids=found.class_ids)
    ranks = rank_in_group(found.class_ids, ~pinned)
    kept = np.sort(np.argsort(ranks, kind="stable")[: settings.memory_size // 2])
    return Fit(found.catalog, samples.take(kept), found.class_ids)


def discover(
    embeddings: ArrayLike, labels: Iterable[Any], settings: DiscoverySettings = _DEFAULTS
) -> list[str]:
    """Name every row: by its label, by a known class, or by a class found on the way."""
    result = fit(embeddings, labels, settings)
    nearest = result.catalog.assign(embeddings).candidate_ids[:, 0]
    class_ids = np.where(result.class_ids == NOVEL, nearest, result.class_ids)
    return [result.catalog.info(class_id).name for class_id in class_ids.tolist()]
