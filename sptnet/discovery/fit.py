"""The starting catalog, from labelled and unlabelled embeddings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo, automatic_name
from sptnet.discovery.groups import group_sizes
from sptnet.discovery.identity import discovered_class
from sptnet.discovery.inputs import as_embeddings, as_names, text_codes
from sptnet.discovery.learning import blank_model
from sptnet.discovery.rediscover import rediscover, refit
from sptnet.discovery.samples import Samples
from sptnet.discovery.settings import DiscoverySettings
from sptnet.discovery.vectors import evenly, rank_in_group

_DEFAULTS = DiscoverySettings()
# These two cap the time and the catalog's size.
_FIRST_PASS, _MOST_TRIAL_KEYS = 10_000, 1000
_FEWEST_SAMPLES = 4


@dataclass(frozen=True, eq=False)
class Fit:
    catalog: Catalog
    samples: Samples
    """What a stream starts from: at most half of `memory_size`."""
    class_ids: np.ndarray


def fit(
    embeddings: ArrayLike,
    labels: Iterable[Any],
    settings: DiscoverySettings = _DEFAULTS,
    held_out: ArrayLike | None = None,
    *,
    cameras: Iterable[Any] | None = None,
    scenes: Iterable[Any] | None = None,
) -> Fit:
    """Learn the labelled classes, and find the others among the rows whose label is None.

    A network fits the images that it was tuned on better than new ones. If it was tuned on these,
    mark in `held_out` the labelled rows that it did not learn from: they set what counts as novel.
    """
    table = as_embeddings(embeddings)
    names = as_names(labels, len(table))
    ids = {name: i for i, name in enumerate(sorted({name for name in names if name}))}
    groups = np.array([ids[name] if name else NOVEL for name in names], np.int64)
    pinned, keys = groups != NOVEL, np.arange(-len(table), 0)
    context = text_codes(cameras, len(table), "cameras"), text_codes(scenes, len(table), "scenes")
    samples = Samples(keys, table, groups, pinned, np.ones(len(table)), *context)
    trial = pinned & np.asarray(False if held_out is None else held_out, dtype=bool)
    trial_keys = evenly(keys[trial], _MOST_TRIAL_KEYS)

    classes = tuple(ClassInfo(i, name, known=True) for name, i in ids.items())
    priors, model = np.ones(len(ids)), blank_model(table.shape[1], len(ids))
    catalog = Catalog(0, classes, {}, len(ids), priors, 0, settings, model, trial_keys)
    catalog = refit(_with_priors(catalog, groups), samples.take(pinned))

    shuffled = np.random.default_rng(0).permutation(len(table))
    waiting = shuffled[~pinned[shuffled]]
    for seen in _passes(len(waiting)):
        rows = np.sort(np.concatenate([np.flatnonzero(pinned), waiting[:seen]]))
        found = rediscover(catalog, replace(samples, class_ids=groups).take(rows))
        groups[rows] = found.class_ids
        catalog = _with_priors(found.catalog, found.class_ids)
        groups[waiting[seen:]] = catalog.assign(table[waiting[seen:]]).class_ids
    catalog, groups = _renumbered(catalog, groups)

    turns = shuffled - len(table) * (pinned + np.isin(keys, trial_keys).astype(int))
    # Classes take turns, but a class with a single sample would show no variance. So when there
    # are very many, some get a few samples, and the others keep only their prototypes.
    ranks = rank_in_group(groups, turns).clip(_FEWEST_SAMPLES - 1)
    kept = np.lexsort((groups, ranks))[: settings.memory_size // 2]
    return Fit(catalog, replace(samples, class_ids=groups).take(np.sort(kept)), groups)


def _passes(rows: int) -> list[int]:
    """Say how many unlabelled rows each pass takes. A later pass works in a better space."""
    return [_FIRST_PASS, rows] if rows > _FIRST_PASS else [rows] * 3 if rows else []


def _with_priors(catalog: Catalog, class_ids: np.ndarray) -> Catalog:
    counts = group_sizes(catalog.positions(class_ids), len(catalog.classes)).clip(1)
    return replace(catalog, priors=counts / counts.sum())


def _renumbered(catalog: Catalog, class_ids: np.ndarray) -> tuple[Catalog, np.ndarray]:
    """Leave no trace of the classes that only an earlier pass believed in."""
    taken = {info.name for info in catalog.classes if info.known}
    classes = tuple(
        info if info.known else discovered_class(position, taken)
        for position, info in enumerate(catalog.classes)
    )
    first = replace(catalog, version=1, classes=classes, aliases={}, next_id=len(classes))
    return first, catalog.positions(class_ids)


def discover(
    embeddings: ArrayLike,
    labels: Iterable[Any],
    settings: DiscoverySettings = _DEFAULTS,
    *,
    cameras: Iterable[Any] | None = None,
    scenes: Iterable[Any] | None = None,
) -> list[str]:
    """Name every row: by its label, by a known class, or by a class found on the way."""
    result = fit(embeddings, labels, settings, cameras=cameras, scenes=scenes)
    if not result.catalog.classes:
        return [automatic_name(0)] * len(result.class_ids)
    nearest = result.catalog.assign(embeddings).candidate_ids[:, 0]
    class_ids = np.where(result.class_ids == NOVEL, nearest, result.class_ids)
    return [result.catalog.info(class_id).name for class_id in class_ids.tolist()]
