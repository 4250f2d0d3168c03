"""Splitting a multimodal class into its modes, by recursive 2-means."""

import numpy as np

from sptnet.discovery.groups import group_means, group_sizes, group_sums
from sptnet.discovery.samples import is_streamed
from sptnet.discovery.vectors import dots, rank_in_group, unit

# A class has at most 2**3 modes, each of two rows or more.
_LEVELS, _SMALLEST = 3, 2
# So many of the newest rows give a usable mean, and still follow drift.
_LATEST = 20
# How many times more than by chance the newest rows' mean must have moved.
_DRIFT = 3.0


def split_modes(
    points: np.ndarray, groups: np.ndarray, gap: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mode (-1 outside groups) and each mode's group, in rising order.

    A group is halved while the squared distance between the halves, less what chance explains,
    is over `gap` times the variance within them.
    """
    codes = groups * 2**_LEVELS
    rows = np.flatnonzero(groups >= 0)
    for level in reversed(range(_LEVELS)):
        if not len(rows):
            break
        side, apart = _halve(points[rows], np.unique(codes[rows], return_inverse=True)[1], gap)
        codes[rows[apart & side]] += 2**level
        rows = rows[apart]
    distinct = np.unique(codes[groups >= 0])
    return np.where(groups >= 0, np.searchsorted(distinct, codes), -1), distinct // 2**_LEVELS


def split_latest(
    points: np.ndarray, modes: np.ndarray, owners: np.ndarray, keys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give a mode's newest rows a mode of their own if they have drifted from the others."""
    count = len(owners)
    latest = (rank_in_group(modes, -keys) < _LATEST) & is_streamed(keys)
    sizes = group_sizes(2 * modes + latest, 2 * count).reshape(count, 2)
    means = group_means(points, 2 * modes + latest, 2 * count)
    steps, chance = means[1::2] - means[::2], (1 / sizes.clip(1)).sum(axis=1)
    explained = (sizes * dots(means, means).reshape(count, 2)).sum(axis=1)
    within = (np.bincount(modes, dots(points, points)) - explained) / (sizes.sum(axis=1) - 2).clip(
        1
    )
    drifted = (dots(steps, steps) > _DRIFT * chance * within) & (sizes.min(axis=1) >= _LATEST // 2)
    distinct, modes = np.unique(2 * modes + (latest & drifted[modes]), return_inverse=True)
    return modes, owners[distinct // 2]


def two_means(points: np.ndarray, groups: np.ndarray, rounds: int = 1) -> np.ndarray:
    """Run 2-means in every group at once, and return each row's side as a boolean.

    `rounds` power iterations find the principal axis for the first cut, and as many Lloyd
    iterations follow.
    """
    count = int(groups.max()) + 1
    offsets = points - group_means(points, groups, count)[groups]
    farthest = np.zeros(count, np.int64)
    order = np.argsort(dots(offsets, offsets), kind="stable")
    farthest[groups[order]] = order
    axes = offsets[farthest]
    for _ in range(rounds):
        axes = unit(group_sums(offsets, groups, count, dots(offsets, axes[groups])))
    side = dots(offsets, axes[groups]) > 0
    for _ in range(rounds):
        halves = group_means(offsets, 2 * groups + side, 2 * count)
        axes = halves[1::2] - halves[::2]
        side = dots(offsets, axes[groups]) > dots(axes, halves[1::2] + halves[::2])[groups] / 2
    return side


def _halve(points: np.ndarray, groups: np.ndarray, gap: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's 2-means side, and whether the sides of its group lie apart."""
    count, side = int(groups.max()) + 1, two_means(points, groups)
    offsets = points - group_means(points, groups, count)[groups]
    halves = group_means(offsets, 2 * groups + side, 2 * count)
    squares, axes = dots(offsets, offsets), halves[1::2] - halves[::2]
    sizes = group_sizes(2 * groups + side, 2 * count).reshape(count, 2)
    between, chance = dots(axes, axes), (1 / sizes.clip(1)).sum(axis=1)
    within = (np.bincount(groups, squares) - between / chance) / (sizes.sum(axis=1) - 2).clip(1)
    apart = (between > (gap + 2 * chance) * within + 1e-6) & (sizes.min(axis=1) >= _SMALLEST)
    return side, apart[groups]
