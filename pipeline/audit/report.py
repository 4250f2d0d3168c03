"""What the replies say about accuracy: overall, by class, by camera and over time."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from pydantic import BaseModel

from sptnet.discovery.catalog import NOVEL, Catalog

from .intervals import Share, share
from .verdicts import Verdicts

MAX_GROUPS = 200
_MAX_STEPS = 30
_HOUR, _DAY, _WEEK = 3600, 86400, 604800


class Group(Share):
    name: str | None
    """Null stands for new things, or for the label novel."""


class Step(Share):
    start: float
    end: float


class Report(BaseModel, use_attribute_docstrings=True):
    accuracy: Share
    unclear: int
    """Replies that could not tell."""
    new_passed_as_known: Share
    """Of the things that had no named class on arrival, those that got another's name."""
    by_class: list[Group]
    """By what the pictures show: recall. Each list has the 200 groups with most replies."""
    by_label: list[Group]
    """By the label that they got: precision."""
    by_camera: list[Group]
    over_time: list[Step]
    """By hour, day or week of arrival, without those that have no reply."""


def report(verdicts: Verdicts, catalog: Catalog) -> Report:
    def accuracy(rows: np.ndarray | slice) -> Share:
        return share(verdicts.right[rows], verdicts.chances[rows])

    def groups(keys: np.ndarray, among: np.ndarray, name: Callable[[Any], Any]) -> list[Group]:
        common = Counter(keys[among].tolist()).most_common(MAX_GROUPS)
        return [Group(name=name(key), **vars(accuracy(among & (keys == key)))) for key, _ in common]

    def class_name(class_id: int) -> str | None:
        return None if class_id == NOVEL else catalog.info(class_id).name

    step = _step(verdicts.seen)
    steps = verdicts.seen // step
    return Report(
        accuracy=accuracy(slice(None)),
        unclear=int((~verdicts.told).sum()),
        new_passed_as_known=share(verdicts.passed[verdicts.new], verdicts.chances[verdicts.new]),
        by_class=groups(verdicts.truth, verdicts.told, class_name),
        by_label=groups(verdicts.given, np.ones(len(steps), bool), class_name),
        by_camera=groups(verdicts.cameras, verdicts.cameras.astype(bool), str),
        over_time=[
            Step(start=at * step, end=(at + 1) * step, **vars(accuracy(steps == at)))
            for at in np.unique(steps).tolist()
        ],
    )


def _step(times: np.ndarray) -> int:
    span = np.ptp(times) if len(times) else 0
    return next((step for step in (_HOUR, _DAY) if span <= _MAX_STEPS * step), _WEEK)
