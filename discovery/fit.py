"""The starting catalog, from labelled and unlabelled embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.inputs import as_embeddings, as_names
from sptnet.discovery.learning import blank_model
from sptnet.discovery.rediscover import rediscover, refit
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
    """Learn the labelled classes, and find the others among the rows whose label is None."""
    table = as_embeddings(embeddings)
    names = as_names(labels, len(table))
    ids = {name: i for i, name in enumerate(sorted({name for name in names if name}))}
    groups = np.array([ids[name] if name else NOVEL for name in names])
    pinned = groups != NOVEL
    # Keys follow a shuffle, so that nothing depends on how the caller sorted the rows.
    order = np.random.default_rng(0).permutation(len(table))
    samples = Samples(np.argsort(order) - len(table), table, groups, pinned, np.ones(len(table)))

    catalog = _first_catalog(ids, samples.take(pinned), settings)
    waiting = order[~pinned[order]]
    for seen in _growing(len(waiting)):
        rows = np.concatenate([np.flatnonzero(pinned), waiting[:seen]])
        found = rediscover(catalog, replace(samples, class_ids=groups).take(rows))
        catalog, groups[rows] = found.catalog, found.class_ids
        groups[waiting[seen:]] = catalog.assign(table[waiting[seen:]]).class_ids
    counts = np.bincount(catalog.positions(groups) + 1, minlength=len(catalog.ids) + 1)[1:]
    catalog = replace(catalog, version=1, priors=counts / counts.sum())

    ranks = rank_in_group(groups, samples.keys - len(table) * pinned)
    kept = np.sort(np.argsort(ranks, kind="stable")[: settings.memory_size // 2])
    start = replace(samples, keys=np.arange(-len(table), 0), class_ids=groups)
    return Fit(catalog, start.take(kept), groups)


def _first_catalog(ids: dict[str, int], labelled: Samples, settings: DiscoverySettings) -> Catalog:
    classes = tuple(ClassInfo(i, name, known=True) for name, i in ids.items())
    priors = np.bincount(labelled.class_ids) / len(labelled)
    blank = blank_model(labelled.embeddings.shape[1])
    return refit(Catalog(0, classes, {}, len(ids), priors, 0, settings, blank), labelled)


def _growing(rows: int) -> list[int]:
    """Say how many unlabelled rows each pass takes."""
    return [] if not rows else [rows]


def discover(
    embeddings: ArrayLike, labels: Iterable[Any], settings: DiscoverySettings = _DEFAULTS
) -> list[str]:
    """Name every row: by its label, by a known class, or by a class found on the way."""
    result = fit(embeddings, labels, settings)
    nearest = result.catalog.assign(embeddings).candidate_ids[:, 0]
    class_ids = np.where(result.class_ids == NOVEL, nearest, result.class_ids)
    return [result.catalog.info(class_id).name for class_id in class_ids.tolist()]
