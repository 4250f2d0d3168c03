"""Open-world evaluation: a split into labelled images and a stream, and accuracy on it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from sptnet.formats.errors import UserError

_WAVES = 4


@dataclass(frozen=True)
class Scores:
    """Accuracy in percent on all images, those of known classes and those of new ones.

    An accuracy is None when there is no such image.
    """

    all: float | None
    old: float | None
    new: float | None
    discovered_classes: int
    new_classes: int


@dataclass(frozen=True, eq=False)
class Split:
    labelled: np.ndarray
    stream: np.ndarray
    """The other rows, in order of arrival."""
    known: frozenset[str]


def open_world_split(labels: ArrayLike, seed: int = 0, rho: float | None = None) -> Split:
    """Make half of the classes known, label half of their images, and stream the rest.

    The stream opens with known classes only, and the new ones join in four waves.
    With `rho`, it holds `rho` known images for each new one.
    """
    names = np.asarray(labels, dtype=str)
    generator = np.random.default_rng(seed)
    classes = generator.permutation(np.unique(names))
    if len(classes) < 2:
        raise UserError("An open-world split needs at least two classes.")
    shuffled = {name: generator.permutation(np.flatnonzero(names == name)) for name in classes}
    known, new = np.split(classes, [len(classes) // 2])
    halves = [np.split(shuffled[name], [len(shuffled[name]) // 2]) for name in known]
    labelled, familiar = (np.concatenate(side) for side in zip(*halves, strict=True))

    kept_share = 1.0 if rho is None else len(familiar) / rho / np.isin(names, new).sum()
    rows, times = [familiar], [generator.uniform(0, _WAVES + 1, len(familiar))]
    for place, name in enumerate(new):
        rows.append(shuffled[name][: max(1, round(len(shuffled[name]) * kept_share))])
        times.append(generator.uniform(1 + place % _WAVES, _WAVES + 1, len(rows[-1])))
    stream = np.concatenate(rows)[np.concatenate(times).argsort()]
    return Split(labelled, stream, frozenset(known.tolist()))


def match_classes(truth: np.ndarray, answers: np.ndarray) -> dict[str, str]:
    """Pair answers with true classes, one to one, so that the most rows agree."""
    said, said_index = np.unique(answers, return_inverse=True)
    true, true_index = np.unique(truth, return_inverse=True)
    cells = np.bincount(said_index * len(true) + true_index, minlength=len(said) * len(true))
    rows, columns = linear_sum_assignment(cells.reshape(len(said), len(true)), maximize=True)
    return dict(zip(said[rows].tolist(), true[columns].tolist(), strict=True))


def correct_answers(
    truth: Sequence[str],
    answers: Sequence[str | None],
    known: Collection[str],
    hungarian: bool = False,
) -> np.ndarray:
    """Say for each row whether its answer is right.

    A known class must be answered by its name, and discovered classes are matched one to one
    with new ones. With `hungarian`, known names may be matched anew as well, as in the papers.
    A novel answer is wrong, and so is a discovered class of one image.
    """
    if len(truth) != len(answers):
        raise UserError(f"There are {len(truth)} true labels but {len(answers)} answers.")
    true, said = np.array(truth, dtype=str), np.array([a or "" for a in answers], dtype=str)
    fixed = [] if hungarian else list(known)
    names, sizes = np.unique(said, return_counts=True)
    matchable = np.isin(said, [*names[sizes > 1], *known]) & ~np.isin(said, ["", *fixed])
    matchable &= ~np.isin(true, fixed)
    meaning = match_classes(true[matchable], said[matchable]) | {name: name for name in fixed}
    return np.array([meaning.get(s) == t for s, t in zip(said, true, strict=True)], dtype=bool)


def score(
    truth: Sequence[str],
    answers: Sequence[str | None],
    known: Collection[str],
    hungarian: bool = False,
) -> Scores:
    """Sum up `correct_answers` as All, Old and New accuracy."""
    right = correct_answers(truth, answers, known, hungarian)
    old = np.array([name in known for name in truth], dtype=bool)
    overall, on_old, on_new = (
        100 * float(part.mean()) if len(part) else None for part in (right, right[old], right[~old])
    )
    discovered = {answer for answer in answers if answer} - set(known)
    return Scores(overall, on_old, on_new, len(discovered), len(set(truth) - set(known)))
