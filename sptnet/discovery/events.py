"""Class events: the difference between two catalogs, as consumers are told of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sptnet.discovery.catalog import NOVEL, Catalog

EventKind = Literal["created", "merged", "split", "retired", "renamed", "restored", "dismissed"]


@dataclass(frozen=True)
class ClassEvent:
    kind: EventKind
    class_id: int
    name: str
    other_id: int | None = None
    """The survivor of a merge, or the parent of a split."""


def class_events(
    old: Catalog, new: Catalog, parents: Mapping[int, int] | None = None
) -> list[ClassEvent]:
    """Return one event for each class that differs. A survivor precedes what is merged into it.

    `parents` maps a new class to the class that it was split from.
    """
    before, events = {info.id: info for info in old.classes}, []
    for info in sorted(new.classes, key=lambda info: info.id):
        was, parent = before.get(info.id), (parents or {}).get(info.id, NOVEL)
        kind: EventKind
        if was is None and info.id not in old.aliases:
            kind = "created" if parent == NOVEL else "split"
        elif was is None or was.dismissed != info.dismissed:
            kind = "dismissed" if was and info.dismissed else "restored"
        elif was.name != info.name:
            kind = "renamed"
        else:
            continue
        events.append(ClassEvent(kind, info.id, info.name, None if parent == NOVEL else parent))
    for class_id, survivor in sorted(new.aliases.items() - old.aliases.items()):
        name = before[class_id].name if class_id in before else ""
        if survivor == NOVEL:
            events.append(ClassEvent("retired", class_id, name))
        else:
            events.append(ClassEvent("merged", class_id, name, survivor))
    return events
