"""Re-discovery: the next catalog, from the last one and a snapshot of the memory."""

from dataclasses import replace

import numpy as np

from sptnet.discovery.calibration import revise_trust
from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.clustering import dissolve_small, isolated, link, polish, relative_fits
from sptnet.discovery.events import ClassEvent
from sptnet.discovery.graph import Graph, anchor_groups
from sptnet.discovery.groups import group_sizes, majority
from sptnet.discovery.identity import (
    follow_drift,
    match_clusters,
    revise_classes,
    uphold_decisions,
    uphold_dismissals,
)
from sptnet.discovery.learning import LabelledRows, learn_model
from sptnet.discovery.model import familiarity_cues
from sptnet.discovery.outcome import Rediscovery
from sptnet.discovery.priors import prior_logits, update_priors
from sptnet.discovery.samples import Samples, arrival_times, is_streamed
from sptnet.discovery.schedule import rediscovery_due
from sptnet.discovery.vectors import evenly, rank_in_group
from sptnet.discovery.working_set import WorkingSet

__all__ = ["ClassEvent", "Rediscovery", "rediscover", "rediscovery_due", "refit"]

# A sample that the clustering placed is rejected at only this share of the false-novel rate.
_CLUSTERED_RATE = 0.1
# A class that kept this share of its clustered samples keeps those that were not clustered.
_INTACT = 0.9
# A class is dormant if most of it lies in this oldest share of the memory.
_EARLY = 0.12
# Enough to estimate a share to about a point.
_TRUST_ROWS = 2000


def refit(catalog: Catalog, samples: Samples) -> Catalog:
    """Return the next version, with each class's model learnt from the samples as labelled."""
    data = WorkingSet.of(catalog, samples.where(~samples.cleared))
    return _learnt(catalog, data, data.groups)


def rediscover(catalog: Catalog, samples: Samples) -> Rediscovery:
    """Cluster the samples afresh around the pinned ones, and carry the class ids over.

    Those that the network found normal take no part, and no anomalous one joins the normal class.
    """
    rows = ~samples.cleared
    found = _rediscover(catalog, samples.where(rows))
    given, weights = found.catalog.live_ids(samples.class_ids), samples.weights.copy()
    class_ids = given.copy()
    class_ids[rows], weights[rows] = found.class_ids, found.weights
    # After a change of model, a normal image may still have another class.
    moved = (class_ids != given) | samples.cleared
    class_ids[moved] = found.catalog.overrule(class_ids[moved], samples.verdicts[moved])
    return replace(found, class_ids=class_ids, weights=weights)


def _rediscover(catalog: Catalog, samples: Samples) -> Rediscovery:
    data = WorkingSet.of(catalog, samples)
    waiting, nearest = data.groups == NOVEL, data.groups.copy()
    rows = np.flatnonzero(waiting & data.is_thing)
    # Without classes, each sample is a stratum of its own, so that all are clustered.
    nearest[rows] = data.nearest_classes(catalog, rows) if catalog.classes else rows
    # What a person left without a class stays without one.
    nearest[samples.pinned & waiting | ~data.is_thing] = NOVEL
    nearest[dormant := _dormant(catalog, data)] = NOVEL
    rows, given = data.subsample(nearest, waiting), catalog.live_ids(samples.class_ids)
    weights = np.where(data.is_thing, samples.weights.clip(1), 0)
    if len(rows) < 2:
        return Rediscovery(replace(catalog, version=catalog.version + 1), given, [], weights)

    clusters, owners = _cluster(catalog, data, rows)
    draft, ids, events = revise_classes(catalog, clusters, data.groups[rows], owners)
    class_ids = draft.live_ids(given)
    class_ids[rows] = np.append(ids, NOVEL)[clusters]
    groups = draft.positions(np.where(dormant, class_ids, NOVEL))
    groups[rows] = draft.positions(class_ids[rows])
    draft = _learnt(draft, data, groups[data.things])

    # Samples that sat the clustering out keep their class, unless it has changed much.
    before = data.groups[rows]
    moved = group_sizes(np.where(class_ids[rows] != given[rows], before, NOVEL), len(catalog.ids))
    shaken = np.append(moved > (1 - _INTACT) * group_sizes(before, len(catalog.ids)), True)
    unsure = shaken[data.groups] & data.is_thing & ~samples.pinned
    unsure[rows] = False
    class_ids[unsure] = draft.assign(data.mean_points(np.flatnonzero(unsure))).class_ids
    class_ids = np.where(samples.pinned, given, class_ids[data.things])
    draft = replace(draft, model=replace(draft.model, trust=_trust(catalog, data, class_ids)))
    return Rediscovery(_counted(draft, samples, data, class_ids), class_ids, events, weights)


def _cluster(catalog: Catalog, data: WorkingSet, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster, and the position of the class that each cluster carries on."""
    groups, keys, points = data.groups[rows], data.keys[rows], data.mean_points(rows)
    projected = catalog.model.project(points)
    anchors, anchor_owners = anchor_groups(projected, _held(catalog, groups, data.pinned[rows]))
    settled = np.where(keys <= catalog.counted_key, groups, NOVEL)
    smallest = catalog.settings.min_class_size

    close, times = data.close_among(rows, projected), arrival_times(keys)
    graph = Graph.of(points, projected, anchors, close, times, data.cameras[rows])
    linked = link(graph, settled, smallest)
    choices, fits = polish(graph, projected, linked, catalog.settings.tail_weight)
    rate = catalog.settings.false_novel_rate * np.where(linked < 0, 1, _CLUSTERED_RATE)
    fits = relative_fits(fits, choices, np.median(catalog.model.typical))
    poor = catalog.model.novelty(fits) > 1 - rate
    # A drifting class's newest rows are far from its mean, but near one of its prototypes.
    poor[poor] = catalog.assign(points[poor]).novelty > 1 - rate[poor]
    free = np.where(poor & isolated(graph, choices, smallest), NOVEL, choices)
    whole = np.where(anchors >= 0, anchors, free)
    clusters = dissolve_small(whole, len(anchor_owners), smallest)
    renumbered = majority(whole, clusters, int(linked.max()) + 2)[0]

    owners = match_clusters(clusters, groups, anchor_owners)
    owners = uphold_decisions(renumbered[choices], groups, data.corrected[rows], owners)
    dismissed = np.array([info.dismissed for info in catalog.classes], bool)
    owners = uphold_dismissals(clusters, settled, dismissed, owners)
    return clusters, follow_drift(clusters, groups, settled, keys, owners)


def _held(catalog: Catalog, groups: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """Return the class of the rows that must stay in it, and NOVEL for the others.

    These are the pinned rows, and every other row of a protected class that has none pinned.
    """
    protected = np.array(
        [info.known or info.reviewed or info.dismissed for info in catalog.classes], bool
    )
    protected[groups[pinned]] = False
    standing_in = np.append(protected, False)[groups]
    standing_in &= rank_in_group(groups, np.arange(len(groups))) % 2 == 0
    return np.where(pinned | standing_in, groups, NOVEL)


def _dormant(catalog: Catalog, data: WorkingSet) -> np.ndarray:
    """Mark the things of discovered classes that no longer get images. They are not clustered.

    Such a class brings no new evidence, while the others outgrow it and set the space.
    """
    discovered = np.array([*(not (c.known or c.dismissed) for c in catalog.classes), False])
    rows = np.flatnonzero(data.is_thing & is_streamed(data.keys))
    groups, count = data.groups[rows], len(discovered)
    early = np.where(arrival_times(data.keys[rows]) < _EARLY, groups, NOVEL)
    # Half of its images, since a few strays may join it later.
    needed = np.maximum(group_sizes(groups, count) / 2, catalog.settings.min_class_size)
    return (discovered & (group_sizes(early, count) >= needed))[data.groups] & data.is_thing


def _trust(catalog: Catalog, data: WorkingSet, class_ids: np.ndarray) -> np.ndarray:
    """Revise the prior of having a class, from the old catalog's view of the newest images."""
    model, fresh = catalog.model, data.is_thing & (data.keys > catalog.counted_key) & ~data.pinned
    rows = evenly(np.flatnonzero(fresh), _TRUST_ROWS)
    if not len(rows) or not catalog.classes:
        return model.trust
    log_ratios = familiarity_cues(data.similarities(catalog, rows)) @ model.familiarity
    return revise_trust(model.trust, log_ratios, (class_ids[rows] >= catalog.next_id))


def _learnt(catalog: Catalog, data: WorkingSet, groups: np.ndarray) -> Catalog:
    rows = data.subsample(np.where(data.is_original, groups, NOVEL))
    labelled = LabelledRows(
        data.keys[rows],
        data.points[rows],
        data.projected[rows],
        groups[rows],
        data.things[rows],
        data.pinned[rows],
        data.corrected[rows],
        np.isin(data.keys[rows], catalog.trial_keys),
    )
    offsets = prior_logits(catalog.priors, catalog.settings.tail_weight)
    return replace(
        catalog, version=catalog.version + 1, model=learn_model(catalog.model, labelled, offsets)
    )


def _counted(
    catalog: Catalog, samples: Samples, data: WorkingSet, class_ids: np.ndarray
) -> Catalog:
    """Let the priors count the samples that are new since last time, each thing once."""
    fresh = (samples.keys > catalog.counted_key) & data.is_thing & (class_ids != NOVEL)
    alone = np.bincount(data.things, minlength=len(samples)) == 1
    weights = np.where(alone, samples.weights, 1)[fresh]
    counts = np.bincount(catalog.positions(class_ids[fresh]), weights, len(catalog.classes))
    return replace(
        catalog,
        priors=update_priors(catalog.priors, counts, catalog.settings.prior_half_life),
        counted_key=int(samples.keys.max(initial=catalog.counted_key)),
    )
