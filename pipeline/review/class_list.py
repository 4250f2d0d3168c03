"""The classes of a gallery with their counts: described, searched and ordered."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from sptnet.discovery.groups import group_sizes
from sptnet.discovery.samples import is_streamed

from ..state.reader import StateReader
from ..state.statistics import count_by_class
from .gallery import Gallery
from .likeness import likely_merges, unlike_confirmed
from .names import awaits_review, name_key
from .views import ClassOrder, ClassSummary, Kind

_COVER, _RECENT = 4, 1000


class ClassList:
    """Its methods take and return positions in the catalog."""

    def __init__(self, gallery: Gallery, state: StateReader) -> None:
        self.gallery = gallery
        self.infos = gallery.catalog.classes
        self.sizes = state.statistics.class_sizes(gallery.catalog)
        """The last entry counts the novel images."""
        self.unlike = unlike_confirmed(gallery, state.decisions.last_keys())
        self.kinds = [self._kind(position) for position in range(len(self.infos))]
        self._recent = count_by_class(gallery.catalog, state.ledger.latest_classes(_RECENT))
        taught = ~(gallery.starting | is_streamed(gallery.samples.keys))
        self._taught = group_sizes(gallery.groups[taught], len(self.infos))
        self._training = group_sizes(gallery.groups[gallery.starting], len(self.infos))

    @cached_property
    def merges(self) -> list[tuple[int, int, float]]:
        return likely_merges(self.gallery, np.array([*map(awaits_review, self.infos)], bool))

    @cached_property
    def _covers(self) -> list[np.ndarray]:
        return self.gallery.covers(_COVER)

    def summaries(self, positions: Iterable[int]) -> list[ClassSummary]:
        return [
            ClassSummary(
                **vars(self.infos[position]),
                awaiting=self.kinds[position] == "awaiting",
                unlike=len(self.unlike.get(self.infos[position].id, ())),
                size=self.sizes[position],
                taught=self._taught[position],
                training=self._training[position],
                recent=self._recent[position],
                cover=self.gallery.samples.keys[self._covers[position]].tolist(),
            )
            for position in positions
        ]

    def select(
        self,
        order: ClassOrder | None = None,
        kind: Kind | None = None,
        text: str = "",
        ids: Sequence[int] | None = None,
    ) -> list[int]:
        """`text` is part of a name, or an id. The class of that very name comes first."""
        positions = [
            position
            for position, info in enumerate(self.infos)
            if kind in (None, self.kinds[position]) and (ids is None or info.id in ids)
        ]
        if order:
            positions.sort(key=lambda position: self._sort_key(order, position))
        if not (wanted := name_key(text)):
            return positions
        ranks = {}
        for position in positions:
            info = self.infos[position]
            key = name_key(info.name)
            by_id = wanted in [f"{prefix}{info.id}" for prefix in ("", "#", "id:", "class")]
            if by_id or wanted in key or text.casefold() in info.name.casefold():
                ranks[position] = (info.name != text, key != wanted, not by_id)
        return sorted(ranks, key=ranks.__getitem__)

    def _sort_key(self, order: ClassOrder, position: int) -> tuple[object, ...]:
        info, size = self.infos[position], self.sizes[position]
        match order:
            case "size":
                return -size, info.id
            case "queue":
                return self.kinds[position] != "awaiting", -size, info.id
            case "recent":
                return -self._recent[position], -size, info.id
            case "newest":
                return (-info.id,)
            case "name":  # Odd parts are runs of digits, which sort by value.
                parts = re.split(r"(\d+)", info.name.casefold())
                return tuple(int(part) if n % 2 else part for n, part in enumerate(parts))

    def _kind(self, position: int) -> Kind:
        info = self.infos[position]
        if info.dismissed or info.known:
            return "dismissed" if info.dismissed else "known"
        return "awaiting" if awaits_review(info) or info.id in self.unlike else "named"
