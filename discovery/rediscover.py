"""Re-discovery: the next catalog, from the last one and a snapshot of the memory."""

from dataclasses import dataclass, replace

import numpy as np

from sptnet.discovery.calibration import revise_stranger_share
from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.clustering import dissolve_small, link, polish
from sptnet.discovery.graph import Graph, anchor_groups
from sptnet.discovery.groups import group_medians, group_sizes
from sptnet.discovery.identity import ClassEvent, follow_drift, inherit, revise_classes
from sptnet.discovery.learning import learn_model
from sptnet.discovery.model import familiarity_cues
from sptnet.discovery.priors import prior_logits, update_priors
from sptnet.discovery.samples import Samples
from sptnet.discovery.survey import Survey
from sptnet.discovery.vectors import evenly, rank_in_group
from sptnet.formats.state_folder import FIRST_EXAMPLE_KEY

__all__ = ["ClassEvent", "Rediscovery", "rediscover", "rediscovery_due", "refit"]

# A sample that the clustering placed needs only this share of the false-novel rate to stay.
_BENEFIT_OF_COMPANY = 0.1
_INTACT = 0.9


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
    survey = Survey.of(catalog, samples)
    return _learnt(catalog, survey, survey.groups)


def rediscover(catalog: Catalog, samples: Samples) -> Rediscovery:
    """Cluster the samples afresh around the pinned ones, and carry the class ids over."""
    survey = Survey.of(catalog, samples)
    waiting, nearest = survey.groups == NOVEL, survey.groups.copy()
    nearest[waiting] = survey.nearest_classes(catalog, np.flatnonzero(waiting))
    # What a person left without a class stays without one.
    nearest[samples.pinned & waiting] = NOVEL
    rows = survey.working_rows(nearest, waiting)
    given = np.append(catalog.ids, NOVEL)[survey.groups]
    if len(rows) < 2:
        return Rediscovery(replace(catalog, version=catalog.version + 1), given, [])

    clusters, heirs = _cluster(catalog, survey, rows)
    draft, ids, events = revise_classes(catalog, clusters, survey.groups[rows], heirs)
    class_ids = np.append(draft.ids, NOVEL)[draft.positions(given)]
    class_ids[rows] = np.append(ids, NOVEL)[clusters]
    groups = np.full(len(samples), NOVEL)
    groups[rows] = draft.positions(class_ids[rows])
    share = _stranger_share(catalog, survey)
    draft = _learnt(
        replace(draft, model=replace(draft.model, stranger_share=share)), survey, groups
    )

    # Samples that sat the clustering out keep their class, unless it has changed much.
    before = survey.groups[rows]
    moved = group_sizes(np.where(class_ids[rows] != given[rows], before, NOVEL), len(catalog.ids))
    shaken = np.append(moved > (1 - _INTACT) * group_sizes(before, len(catalog.ids)), True)
    unsure = shaken[survey.groups] & survey.distinct & ~samples.pinned
    unsure[rows] = False
    class_ids[unsure] = draft.assign(survey.points[unsure]).class_ids
    class_ids = np.where(samples.pinned, given, class_ids[survey.leaders])
    return Rediscovery(_counted(draft, samples, survey, class_ids), class_ids, events)


def _cluster(catalog: Catalog, survey: Survey, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster, and the position of the class that each cluster carries on."""
    groups, keys, projected = survey.groups[rows], survey.keys[rows], survey.projected[rows]
    anchors, owners = anchor_groups(projected, _held(catalog, groups, survey.pinned[rows]))
    settled = np.where(keys <= catalog.counted_key, groups, NOVEL)
    smallest, rate = catalog.settings.min_class_size, catalog.settings.false_novel_rate

    graph = Graph.of(survey.points[rows], projected, anchors, survey.close_among(rows))
    linked = link(graph, settled, smallest)
    clusters, fits = polish(graph, projected, linked, catalog.settings.tail_weight)
    allowed = np.where(linked >= 0, _BENEFIT_OF_COMPANY * rate, rate)
    # A class that is looser than the usual known one is measured by its own members.
    looseness = (1 - group_medians(fits, clusters)) / (1 - np.median(catalog.model.typical) + 1e-6)
    novelty = catalog.model.novelty(1 - (1 - fits) / looseness.clip(1))
    strays = (novelty > 1 - allowed) & (anchors < 0)
    clusters = dissolve_small(np.where(strays, NOVEL, clusters), len(owners), smallest)
    return clusters, follow_drift(clusters, settled, keys, inherit(clusters, groups, owners))


def _held(catalog: Catalog, groups: np.ndarray, pinned: np.ndarray) -> np.ndarray:
    """Return the class of the rows that must stay in it, and NOVEL for the others.

    These are the pinned rows, and every other row of a protected class that has none pinned.
    """
    protected = np.array(
        [info.known or info.reviewed or info.dismissed for info in catalog.classes]
    )
    protected[groups[pinned]] = False
    standing_in = np.append(protected, False)[groups]
    standing_in &= rank_in_group(groups, np.arange(len(groups))) % 2 == 0
    return np.where(pinned | standing_in, groups, NOVEL)


def _stranger_share(catalog: Catalog, survey: Survey) -> np.ndarray:
    model = catalog.model
    fresh = evenly(np.flatnonzero((survey.keys > catalog.counted_key) & survey.distinct), 2000)
    similarities = model.similarities(survey.projected[fresh], len(catalog.classes))
    known = np.array([info.known for info in catalog.classes])[similarities.argmax(axis=1)]
    log_ratios = familiarity_cues(similarities[known]) @ model.familiarity
    return np.array(revise_stranger_share(float(model.stranger_share), log_ratios))


def _learnt(catalog: Catalog, survey: Survey, groups: np.ndarray) -> Catalog:
    rows = survey.working_rows(groups)
    pinned = survey.pinned[rows]
    model = learn_model(
        catalog.model,
        survey.points[rows],
        survey.projected[rows],
        groups[rows],
        pinned,
        pinned & ((survey.keys[rows] > 0) | (survey.keys[rows] <= FIRST_EXAMPLE_KEY)),
        prior_logits(catalog.priors, catalog.settings.tail_weight),
    )
    return replace(catalog, version=catalog.version + 1, model=model)


def _counted(catalog: Catalog, samples: Samples, survey: Survey, class_ids: np.ndarray) -> Catalog:
    """Let the priors count the samples that are new since last time, a burst as one image."""
    fresh = (samples.keys > catalog.counted_key) & survey.distinct & (class_ids != NOVEL)
    alone = np.bincount(survey.leaders, minlength=len(samples)) == 1
    weights = np.where(alone, samples.weights, 1)[fresh]
    counts = np.bincount(catalog.positions(class_ids[fresh]), weights, len(catalog.classes))
    return replace(
        catalog,
        priors=update_priors(catalog.priors, counts, catalog.settings.prior_half_life),
        counted_key=int(samples.keys.max(initial=catalog.counted_key)),
    )
