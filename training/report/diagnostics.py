"""Confused classes, likely label mistakes and duplicates, from nearest neighbours."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..neighbours import Neighbours

_NEIGHBOURS = 5


class Confusion(NamedTuple):
    name: str
    other: str
    share: float  # Of the first class's neighbours, the fraction in the other.
    rows: list[int]  # Pairs of neighbours, one from each class.


class Mistake(NamedTuple):
    row: int
    likely: str
    evidence: list[int]


def confusions(near: Neighbours, names: Sequence[str | None], limit: int) -> list[Confusion]:
    links: Counter[tuple[str, str]] = Counter()
    closest: dict[tuple[str, str], list[int]] = {}
    sizes = Counter(names)
    for row, name in enumerate(names):
        # A class of n images can supply only n - 1 neighbours of its own.
        for other_row in near.rows[row, : min(_NEIGHBOURS, sizes[name] - 1)].tolist():
            if name and (other := names[other_row]) and other != name:
                links[name, other] += 1
                if row not in (pairs := closest.setdefault((name, other), [])):
                    pairs += [row, other_row]
    found = [
        Confusion(
            *pair, count / sizes[pair[0]] / min(_NEIGHBOURS, sizes[pair[0]] - 1), closest[pair]
        )
        for pair, count in links.items()
    ]
    distinct: dict[frozenset[str], Confusion] = {}
    for confusion in sorted(found, key=lambda confusion: -confusion.share):
        distinct.setdefault(frozenset(confusion[:2]), confusion)
    return list(distinct.values())[:limit]


def label_mistakes(
    near: Neighbours, labels: Sequence[str | None], names: Sequence[str | None]
) -> list[Mistake]:
    """Find labelled images whose nearest neighbours all belong to one other class."""
    sizes, found = Counter(labels), []
    for row, label in enumerate(labels):
        neighbours = near.rows[row, :_NEIGHBOURS].tolist()
        likely, *others = {names[other] for other in neighbours} or {None}
        if label and sizes[label] > 1 and likely not in (label, None) and not others:
            found.append(Mistake(row, str(likely), neighbours))
    return sorted(found, key=lambda mistake: -near.similarities[mistake.row, :_NEIGHBOURS].mean())


def duplicates(near: Neighbours, labels: Sequence[str | None]) -> list[list[int]]:
    """List the groups of near-duplicates, first those whose labels disagree."""
    numbers = near.duplicate_groups(labels)
    order = np.argsort(numbers, kind="stable")
    groups = [rows.tolist() for rows in np.split(order, np.cumsum(np.bincount(numbers))[:-1])]
    return sorted(
        (rows for rows in groups if len(rows) > 1),
        key=lambda rows: (len({labels[row] for row in rows} - {None}) < 2, -len(rows)),
    )
