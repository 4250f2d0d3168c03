"""Matching clusters to classes, so that ids stay the same while the clustering changes.

`owners` holds for each cluster the position of its class in the catalog, or NOVEL for a new one.
"""

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo, automatic_name
from sptnet.discovery.events import ClassEvent, class_events
from sptnet.discovery.groups import group_sizes, majority, members
from sptnet.discovery.samples import is_streamed

# One or two corrections may be of odd images. More are a decision on the cluster that they are in.
_FEWEST_PINS = 3
# A class counts as still arriving at this share of its usual rate.
_STILL_ARRIVING = 0.3
# A drifting class leaves about this share of its new images with its old look, by noise alone.
_STRAGGLERS = 0.05


def discovered_class(class_id: int, taken: set[str]) -> ClassInfo:
    return ClassInfo(class_id, automatic_name(class_id, taken), known=False)


def match_clusters(
    clusters: np.ndarray, groups: np.ndarray, anchor_owners: np.ndarray
) -> np.ndarray:
    """Return the class position that each cluster carries on, or NOVEL for a new cluster.

    A class without anchors goes to the cluster with which it shares the most points.
    """
    count = max(int(clusters.max(initial=-1)) + 1, len(anchor_owners))
    owners = np.concatenate([anchor_owners, np.full(count - len(anchor_owners), NOVEL)])
    both = (clusters >= 0) & (groups >= 0)
    pairs, shared = np.unique(groups[both] * count + clusters[both], return_counts=True)
    taken, class_sizes = set(anchor_owners.tolist()), group_sizes(groups, 0)
    for place in np.argsort(-shared, kind="stable").tolist():
        group, cluster = divmod(int(pairs[place]), count)
        if (
            owners[cluster] == NOVEL
            and group not in taken
            and 4 * shared[place] >= class_sizes[group]
        ):
            owners[cluster] = group
            taken.add(group)
    return owners


def follow_drift(
    clusters: np.ndarray,
    groups: np.ndarray,
    settled: np.ndarray,
    keys: np.ndarray,
    owners: np.ndarray,
) -> np.ndarray:
    """Give back to its class a cluster that is only how the class looked at another time.

    A newcomer arrives alongside the class that swallowed it. A drifting class leaves its old
    look behind. `settled` holds the classes that earlier re-discoveries confirmed.
    """
    parents, votes = majority(clusters, groups, len(owners))
    carried, revised = np.append(owners, NOVEL)[clusters], owners.copy()
    for cluster, rows in enumerate(members(clusters, len(owners))):
        if owners[cluster] != NOVEL or parents[cluster] not in owners:
            continue
        if 2 * votes[cluster] < len(rows) or (settled[rows] == parents[cluster]).mean() < 0.25:
            continue
        own, rest = (
            np.sort(k[is_streamed(k)]) for k in (keys[rows], keys[carried == parents[cluster]])
        )
        if 2 * len(own) > len(rows) and not _alongside(own, rest):
            revised[cluster] = parents[cluster]
    return revised


def _alongside(own: np.ndarray, rest: np.ndarray) -> bool:
    """Say whether `rest` kept arriving through both halves of `own`'s time. Both are sorted."""
    if len(rest) <= _STRAGGLERS * len(own):
        return False
    marks = own[[0, len(own) // 2, -1]]
    usual = np.minimum(len(own) / 2, np.diff(marks) * len(rest) / (rest[-1] - rest[0] + 1))
    return bool((np.diff(np.searchsorted(rest, marks)) >= np.floor(_STILL_ARRIVING * usual)).all())


def uphold_decisions(
    choices: np.ndarray, groups: np.ndarray, corrected: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """Give back to its class a cluster that stands where people pinned images to that class.

    `choices` holds the cluster that each row would choose if it were free.
    """
    parents, _ = majority(choices, groups, len(owners))
    backing = corrected & (choices >= 0) & (np.append(parents, NOVEL)[choices] == groups)
    backed = np.bincount(choices[backing], minlength=len(owners)) >= _FEWEST_PINS
    return np.where(backed & (owners == NOVEL), parents, owners)


def uphold_dismissals(
    clusters: np.ndarray, settled: np.ndarray, dismissed: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """Give back to a dismissed class each new cluster that is mostly its confirmed images."""
    parents, votes = majority(clusters, settled, len(owners))
    pieces = np.append(dismissed, False)[parents] & (2 * votes > group_sizes(clusters, len(owners)))
    return np.where(pieces & (owners == NOVEL), parents, owners)


def revise_classes(
    catalog: Catalog, clusters: np.ndarray, groups: np.ndarray, owners: np.ndarray
) -> tuple[Catalog, np.ndarray, list[ClassEvent]]:
    """Return a draft of the catalog, each cluster's class id, and what became of the classes."""
    ids = np.append(catalog.ids, NOVEL)[owners]
    split_from: dict[int, int] = {}
    founded: list[ClassInfo] = []
    taken = {info.name for info in catalog.classes}
    parents, votes = majority(clusters, groups, len(owners))
    sizes = group_sizes(clusters, len(owners))
    for cluster in np.flatnonzero(owners == NOVEL).tolist():
        ids[cluster] = class_id = catalog.next_id + len(founded)
        founded.append(discovered_class(class_id, taken))
        if 2 * votes[cluster] > sizes[cluster] and parents[cluster] in owners:
            split_from[class_id] = int(catalog.ids[parents[cluster]])

    count = len(catalog.classes)
    successors, votes = majority(groups, np.append(ids, NOVEL)[clusters], count)
    sizes, aliases = group_sizes(groups, count), dict(catalog.aliases)
    for position in np.setdiff1d(np.flatnonzero(sizes), owners).tolist():
        merged = 2 * votes[position] >= sizes[position]
        aliases[catalog.classes[position].id] = int(successors[position]) if merged else NOVEL
    kept = [info for info in catalog.classes if info.id not in aliases]
    draft = catalog.with_classes([*kept, *founded], aliases)
    return draft, ids, class_events(catalog, draft, split_from)
