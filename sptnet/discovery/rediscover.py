"""Re-discovery: the next catalog, from the last one and a snapshot of the memory."""

from dataclasses import dataclass, replace

import numpy as np

from sptnet.discovery.calibration import revise_trust
from sptnet.discovery.catalog import NOVEL, Catalog
from sptnet.discovery.clustering import dissolve_small, isolated, link, polish, relative_fits
from sptnet.discovery.events import ClassEvent
from sptnet.discovery.graph import Graph, anchor_groups
from sptnet.discovery.groups import group_sizes, majority
from sptnet.discovery.identity import follow_drift, inherit, revise_classes, uphold_decisions
from sptnet.discovery.learning import Lesson, learn_model
from sptnet.discovery.model import familiarity_cues
from sptnet.discovery.priors import prior_logits, update_priors
from sptnet.discovery.samples import Samples
from sptnet.discovery.survey import Survey
from sptnet.discovery.vectors import evenly, rank_in_group

__all__ = ["ClassEvent", "Rediscovery", "rediscover", "rediscovery_due", "refit"]

# A sample that the clustering placed needs only this share of the false-novel rate to stay.
_BENEFIT_OF_COMPANY = 0.1
_INTACT = 0.9
_TRUST_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Rediscovery:
    catalog: Catalog
    class_ids: np.ndarray
    events: list[ClassEvent]


def rediscovery_due(new_images: int, memory_len: int, at_least: int = 250) -> bool:
    """Space re-discoveries out as the memory grows, so that their cost per image stays flat."""
    return new_images >= max(at_least, memory_len // 6)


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
    draft = _learnt(draft, survey, groups)

    # Samples that sat the clustering out keep their class, unless it has changed much.
    before = survey.groups[rows]
    moved = group_sizes(np.where(class_ids[rows] != given[rows], before, NOVEL), len(catalog.ids))
    shaken = np.append(moved > (1 - _INTACT) * group_sizes(before, len(catalog.ids)), True)
    unsure = shaken[survey.groups] & survey.distinct & ~samples.pinned
    unsure[rows] = False
    class_ids[unsure] = draft.assign(survey.points[unsure]).class_ids
    class_ids = np.where(samples.pinned, given, class_ids[survey.leaders])
    draft = replace(draft, model=replace(draft.model, trust=_trust(catalog, survey, class_ids)))
    return Rediscovery(_counted(draft, samples, survey, class_ids), class_ids, events)


def _cluster(catalog: Catalog, survey: Survey, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster, and the position of the class that each cluster carries on."""
    groups, keys, projected = survey.groups[rows], survey.keys[rows], survey.projected[rows]
    anchors, owners = anchor_groups(projected, _held(catalog, groups, survey.pinned[rows]))
    settled = np.where(keys <= catalog.counted_key, groups, NOVEL)
    smallest = catalog.settings.min_class_size

    graph = Graph.of(survey.points[rows], projected, anchors, survey.close_among(rows))
    reviewed = np.array([info.reviewed and not info.known for info in catalog.classes])[owners]
    linked = link(graph, settled, keys, reviewed, smallest)
    choices, fits = polish(graph, projected, linked, catalog.settings.tail_weight)
    rate = catalog.settings.false_novel_rate * np.where(linked < 0, 1, _BENEFIT_OF_COMPANY)
    fits = relative_fits(fits, choices, np.median(catalog.model.typical))
    poor = catalog.model.novelty(fits) > 1 - rate
    # A drifting class's newest rows are far from its mean, but near one of its prototypes.
    poor[poor] = catalog.assign(survey.points[rows[poor]]).novelty > 1 - rate[poor]
    free = np.where(poor & isolated(graph, choices, smallest), NOVEL, choices)
    whole = np.where(anchors >= 0, anchors, free)
    clusters = dissolve_small(whole, len(owners), smallest)
    renumbered = majority(whole, clusters, int(linked.max()) + 2)[0]

    heirs = inherit(clusters, groups, owners)
    heirs = uphold_decisions(renumbered[choices], groups, survey.corrected[rows], heirs)
    return clusters, follow_drift(clusters, groups, settled, keys, heirs)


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


def _trust(catalog: Catalog, survey: Survey, class_ids: np.ndarray) -> np.ndarray:
    """Revise the trust in known answers, by the old catalog's answers and what became of them."""
    model, known = catalog.model, np.array([*(info.known for info in catalog.classes), False])
    was, now = (
        known[groups] & survey.distinct for groups in (survey.groups, catalog.positions(class_ids))
    )
    fresh = np.flatnonzero(was & (survey.keys > catalog.counted_key) & ~survey.pinned)
    rows = evenly(fresh, _TRUST_ROWS)
    cues = familiarity_cues(survey.similarities(catalog, rows))
    moved_out = (was.sum() - now.sum()) * len(rows) / max(len(fresh), 1)
    return np.array(revise_trust(float(model.trust), cues @ model.familiarity, moved_out))


def _learnt(catalog: Catalog, survey: Survey, groups: np.ndarray) -> Catalog:
    rows = survey.working_rows(groups)
    lesson = Lesson(
        survey.keys[rows],
        survey.points[rows],
        survey.projected[rows],
        groups[rows],
        survey.pinned[rows],
        survey.corrected[rows],
        np.isin(survey.keys[rows], catalog.trial_keys),
    )
    offsets = prior_logits(catalog.priors, catalog.settings.tail_weight)
    return replace(
        catalog, version=catalog.version + 1, model=learn_model(catalog.model, lesson, offsets)
    )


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
