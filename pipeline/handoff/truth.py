"""Pairing a state's labels with a table of true ones."""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from sptnet.formats.boxes import AnyBox, Box
from sptnet.formats.datasets import list_examples, tidy_label
from sptnet.formats.errors import UserError
from sptnet.formats.metadata import read_table

from ..review.names import name_key
from .images import picture_size
from .rows import LabelRows, Row

# The usual overlap at which a detector's box counts as a true one.
_MIN_IOU = 0.5

type Subjects = dict[Box | None, str]


@dataclass
class Pairs:
    truth: list[str] = field(default_factory=list)
    answers: list[str | None] = field(default_factory=list)
    novelty: list[float] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """Pairs that a person labelled, and what gave no pair, by the reason."""


def pair(rows: LabelRows, table: Path) -> Pairs:
    """A row of the table names an image by its id, or by its path from the table's folder."""
    truth = _read_truth(table)
    by_path = {_spelling(os.path.abspath(table.parent / name)): name for name in truth}  # noqa: PTH100
    resolved = table.parent.resolve()
    by_path |= {_spelling(os.path.normpath(resolved / name)): name for name in truth}
    answered: dict[str, list[Row]] = defaultdict(list)
    example = None
    for row in rows:
        example = example or row.id
        name = by_path.get(_spelling(row.path or ""), _spelling(row.id))
        if name in truth:
            if (others := answered[name]) and others[0].id != row.id:
                raise UserError(f"{name!r} in {table} may be {others[0].id!r} or {row.id!r}.")
            others.append(row._replace(embedding=None))
    if not answered:
        raise UserError(
            f"{table} names none of the state's images: it has {next(iter(truth))!r}, "
            f"and their ids are such as {example!r}."
        )
    spelt = _spellings(rows, {label for each in truth.values() for label in each.values()})
    pairs = Pairs()
    for name, subjects in truth.items():
        found = answered.get(name, [])
        if not any(row.labelled_by for row in found):
            pairs.counts[found[0].status if found else "not_in_state"] += len(subjects)
            continue
        matched = _match(subjects, [row for row in found if row.labelled_by])
        pairs.counts["unmatched_boxes"] += len(subjects.keys() - {box for box, _ in matched})
        for box, row in matched:
            pairs.truth.append(spelt[subjects[box]])
            pairs.answers.append(row.label)
            pairs.novelty.append(row.novelty or 0)
            pairs.counts["labelled_by_person"] += row.labelled_by == "person"
    if not pairs.truth:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in pairs.counts.items())
        raise UserError(f"Nothing in {table} can be scored: {reasons}.")
    return pairs


def _read_truth(table: Path) -> dict[str, Subjects]:
    listed: list[tuple[str, AnyBox | None, str | None, str]]
    if table.is_dir():
        listed = [(str(e.path.resolve()), None, e.label, str(table)) for e in list_examples(table)]
    else:
        annotations = read_table(table, True, None)
        listed = [(a.shown, box, label, a.where) for a in annotations for box, label in a.subjects]
    truth: dict[str, Subjects] = defaultdict(dict)
    for name, box, given, where in listed:
        if not (label := tidy_label(given or "")):
            continue
        if not (box is None or (isinstance(box, Box) and not box.problem)):
            raise UserError(f"{where}: {box.problem}.")
        if (other := truth[_spelling(name)].setdefault(box, label)) != label:
            raise UserError(f"{where}: {name!r} is labelled both {other!r} and {label!r}.")
    if not truth:
        raise UserError(f"{table} holds no labels.")
    return truth


def _spelling(name: str) -> str:
    return normalize("NFC", name).replace("\\", "/").removeprefix("./")


def _spellings(rows: LabelRows, labels: set[str]) -> dict[str, str]:
    """Return today's name for each true label. It follows a rename, and not a merge."""
    own: dict[str, str] = {}
    return {
        label: rows.finder.renamed(label) or own.setdefault(name_key(label), label)
        for label in sorted(labels)
    }


def _match(subjects: Subjects, rows: list[Row]) -> list[tuple[Box | None, Row]]:
    """Pair boxes by overlap. A frame's label goes to its other boxes, and the other way round."""
    true_boxes = [box for box in subjects if box]
    if rows[0].box is None:
        if None in subjects:
            return [(None, rows[0])]
        if len(set(subjects.values())) > 1:
            return []
        for box in true_boxes[1:]:  # They all say what the frame shows, which counts once.
            del subjects[box]
        return [(true_boxes[0], rows[0])]
    boxes = [row.box for row in rows if row.box]
    is_mixed = len({box.relative for box in (*true_boxes, *boxes)}) > 1
    size = (is_mixed and rows[0].path and picture_size(rows[0].path)) or (1, 1)
    overlaps = [
        (_iou(true.in_pixels(*size), box.in_pixels(*size)), true, index)
        for true in true_boxes
        for index, box in enumerate(boxes)
    ]
    taken: dict[int, Box] = {}
    for overlap, true, index in sorted(overlaps, reverse=True):
        if overlap >= _MIN_IOU and index not in taken and true not in taken.values():
            taken[index] = true
    return [(taken.get(n), row) for n, row in enumerate(rows) if taken.get(n) in subjects]


def _iou(a: Box, b: Box) -> float:
    width = max(min(a.xmax, b.xmax) - max(a.xmin, b.xmin), 0)
    shared = width * max(min(a.ymax, b.ymax) - max(a.ymin, b.ymin), 0)
    return shared / (sum((c.xmax - c.xmin) * (c.ymax - c.ymin) for c in (a, b)) - shared)
