"""Classes that may be one, and images that are unlike their class's confirmed ones."""

from collections.abc import Mapping

import numpy as np

from sptnet.discovery.groups import group_means, group_sizes, members
from sptnet.discovery.vectors import dots, unit

from .gallery import Gallery

# Two samples of one class have an affinity of about 1, and unrelated classes of about 0.
MIN_AFFINITY = 0.7
# Stricter than the false-novel rate: a few pinned images fit their own class's others less well
# than a learnt prototype does.
_UNLIKE_NOVELTY = 0.99
_UNLIKE_SHARE = 0.25


def likely_merges(gallery: Gallery, awaiting: np.ndarray) -> list[tuple[int, int, float]]:
    """Return (position, position to merge into, affinity) for awaiting classes, best first.

    Affinity is the mean cosine between two classes' images, over the geometric mean of the mean
    cosines within each. Unlike the cosine of their centres, it does not fall with their sizes.
    """
    classes = gallery.catalog.classes
    sizes = group_sizes(gallery.groups, len(classes))
    means = group_means(gallery.points, gallery.groups, len(classes))
    within = (sizes * dots(means, means) - 1) / np.maximum(sizes - 1, 1)
    usable = (sizes > 1) & (within > 0) & ~np.array([info.dismissed for info in classes], bool)
    scaled = means * (usable / np.sqrt(np.where(usable, within, 1)))[:, None]
    pairs = {}
    for position in np.flatnonzero(awaiting & usable).tolist():
        affinities = scaled @ scaled[position]
        affinities[position] = 0
        other = int(affinities.argmax())
        if affinities[other] >= MIN_AFFINITY:
            # A class that has a name survives, or else the larger.
            first, second = sorted((position, other), key=lambda p: (not awaiting[p], sizes[p], -p))
            pairs[first, second] = min(float(affinities[other]), 1.0)
    return sorted(((*pair, value) for pair, value in pairs.items()), key=lambda row: -row[2])


def unlike_confirmed(gallery: Gallery, last_keys: Mapping[int, int]) -> dict[int, np.ndarray]:
    """Return, for each named class that has drifted, its unlike rows, the least alike first.

    A row is unlike if it came after the class's last decision (`last_keys`), and would be novel
    to a class of the pinned rows alone: it is far from their mean and from each of them.
    """
    catalog, samples = gallery.catalog, gallery.samples
    drifted = {}
    by_class = members(gallery.groups, len(catalog.classes))
    for info, rows in zip(catalog.classes, by_class, strict=True):
        if info.known or info.dismissed or info.id not in last_keys:
            continue
        pinned = samples.pinned[rows]
        later = rows[~pinned & (samples.keys[rows] > last_keys[info.id])]
        if not pinned.any() or len(later) < catalog.settings.min_class_size:
            continue
        confirmed = gallery.points[rows[pinned]]
        references = np.vstack([confirmed, unit(confirmed.mean(axis=0, keepdims=True))])
        fits = (gallery.points[later] @ references.T).max(axis=1)
        count = int((catalog.model.novelty(fits) > _UNLIKE_NOVELTY).sum())
        if count >= max(catalog.settings.min_class_size, _UNLIKE_SHARE * len(later)):
            drifted[info.id] = later[np.argsort(fits)[:count]]
    return drifted
