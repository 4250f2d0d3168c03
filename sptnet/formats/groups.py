"""Groups of examples that a split must keep on one side."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from sptnet.formats.datasets import Example


def split_groups(examples: Sequence[Example], by_camera: bool = False) -> NDArray[np.int64]:
    """Number the groups in order of appearance, (n,). Without context, that is 0 to n - 1.

    A group is a scene, or an image that has none. With `by_camera` it is a camera, if known.
    """
    numbers: dict[Hashable, int] = {}

    def number(example: Example) -> int:
        if by_camera and example.camera:
            return numbers.setdefault(("camera", example.camera), len(numbers))
        return numbers.setdefault(example.scene or example.path, len(numbers))

    return np.fromiter(map(number, examples), np.int64, len(examples))


def assign_folds(
    groups: NDArray[np.int64], labels: Sequence[str | None], folds: int, seed: int = 0
) -> NDArray[np.int64]:
    """Return each row's fold, (n,), with whole groups in each and the classes spread evenly.

    Groups are taken largest first, and each goes to the fold that has least of its classes.
    """
    if not len(groups):
        return np.zeros(0, np.int64)
    classes = np.unique([label or "" for label in labels], return_inverse=True)[1]
    weights = 1 / np.bincount(classes)
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(np.sort(groups))) + 1
    members = np.split(order, starts)
    shuffled = [members[number] for number in np.random.default_rng(seed).permutation(len(members))]
    shares, sizes = np.zeros((folds, len(weights))), np.zeros(folds)
    assigned = np.empty(len(groups), np.int64)
    for rows in sorted(shuffled, key=len, reverse=True):
        own = classes[rows]
        own_weights, held = weights[own], shares[:, own]
        crowding = held @ own_weights
        fold = int(np.lexsort([sizes, crowding])[0])
        fold_shares = shares[fold]
        np.add.at(fold_shares, own, own_weights)
        sizes[fold] += len(rows)
        assigned[rows] = fold
    return assigned
