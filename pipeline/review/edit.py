"""Building a review decision: a working copy of the classes and labels, turned into an `Edit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo, automatic_name
from sptnet.discovery.events import class_events
from sptnet.discovery.rediscover import refit
from sptnet.discovery.samples import FIRST_EXAMPLE_KEY, Samples, is_streamed

from ..state.decision_log import Action, NewDecision, UndoRecord
from ..state.edits import Edit, Example, Label
from ..state.reader import StateReader
from .gallery import Gallery
from .names import clean_name, name_key, require_free
from .summaries import side_effects

ANCHORS = 8


class CatalogEdit:
    """Its arrays have one entry for each sample of the gallery. It changes nothing itself."""

    def __init__(self, gallery: Gallery, state: StateReader) -> None:
        self.state = state
        self.gallery = gallery
        self.catalog = catalog = gallery.catalog
        self.classes = {info.id: info for info in catalog.classes}
        self.aliases = dict(catalog.aliases)
        self.keys = self.gallery.samples.keys
        self.class_ids = self.gallery.class_ids.copy()
        self.pinned = self.gallery.samples.pinned.copy()
        self.removed = np.zeros(len(self.keys), bool)
        """The rows whose vectors are to go."""
        self.may_join = np.zeros(len(self.keys), bool)
        """The rows that join a class of this decision, if the new catalog sends them there."""
        self.reassigned = np.zeros(len(self.keys), bool)
        """The rows that the new catalog is learnt without, and then answers afresh."""
        self.marked = state.ledger.keys_by_person()
        """The keys whose class a person had chosen before this decision."""
        self.by_person: dict[int, bool] = {}
        self.evicted: dict[int, Label] = {}
        """New labels by key, for images whose vectors have left the memory."""
        self._chosen = np.zeros(len(self.keys), bool)
        self._emptied: list[int] = []
        self._touched: set[int] = set()
        self._parents: dict[int, int] = {}
        self._examples: list[Example] = []
        self._taught_class = NOVEL

    def add_class(self, name: str | None, parent: int = NOVEL) -> ClassInfo:
        class_id = self.catalog.next_id + len(self._parents)
        others = {info.name for info in self.classes.values()}
        name = automatic_name(class_id, others) if name is None else self.free_name(name)
        self._parents[class_id] = parent
        return self.put(ClassInfo(class_id, name, known=False, reviewed=True))

    def free_name(self, typed: str, class_id: int = NOVEL) -> str:
        """Tidy a typed name, which no class but this one may have in any spelling."""
        name = clean_name(typed)
        require_free(name, (c.name for c in self.classes.values() if c.id != class_id), name_key)
        return name

    def resolve(self, class_id: int) -> int:
        while class_id in self.aliases:
            class_id = self.aliases[class_id]
        return class_id

    def put(self, info: ClassInfo) -> ClassInfo:
        if info.id not in self.classes or self.classes[info.id].name != info.name:
            require_free(info.name, (c.name for c in self.classes.values() if c.id != info.id))
        self.classes[info.id] = info
        self.aliases.pop(info.id, None)
        self._touched.add(info.id)
        return info

    def mark_reviewed(self, class_id: int, **fields: Any) -> ClassInfo:
        """Mark a class as reviewed, and anchor it."""
        self.anchor(np.flatnonzero(self.class_ids == class_id))
        return self.put(replace(self.classes[class_id], reviewed=True, **fields))

    def anchor(self, rows: np.ndarray) -> None:
        """Pin the most typical of these rows, so that re-discovery cannot take the group apart."""
        wanted = min(ANCHORS, (len(rows) + 1) // 2) - int(self.pinned[rows].sum())
        if wanted > 0:
            ranked = self.gallery.typical(rows)
            self.pinned[ranked[~self.pinned[ranked]][:wanted]] = True

    def end_class(self, class_id: int, survivor: int) -> None:
        """Merge a class into another, or retire it if that is NOVEL."""
        del self.classes[class_id]
        self.aliases[class_id] = survivor
        self.class_ids[self.class_ids == class_id] = survivor
        self._touched.add(class_id)

    def assign(self, rows: np.ndarray, class_id: int) -> None:
        """Record that a person chose this class for these rows."""
        if class_id != NOVEL:
            self.may_join |= np.isin(self.class_ids, [NOVEL, *self.class_ids[rows]])
        self.class_ids[rows], self.pinned[rows] = class_id, True
        self._chosen[rows] = True
        keys = self.keys[rows]
        self.by_person |= dict.fromkeys(keys[is_streamed(keys)].tolist(), True)

    def teach(self, examples: Sequence[Example], class_id: int) -> None:
        if not examples:
            return
        mistaken_for = self.catalog.assign([example.embedding for example in examples]).class_ids
        self.may_join |= np.isin(self.class_ids, [NOVEL, *mistaken_for])
        self._examples, self._taught_class = list(examples), class_id

    def build(
        self, action: Action, summary: str, class_id: int | None, undoes: int | None = None
    ) -> Edit:
        self._end_emptied_classes()
        taught = self._taught_samples()
        catalog = self._next_catalog(taught)
        # Undoing a lesson deletes its examples, so it cannot be redone.
        record = None if undoes and self.removed.any() else self._undo_record(taught)
        if not undoes:
            moved = self.class_ids != self.gallery.class_ids
            followed = moved & self.may_join & ~self._chosen & is_streamed(self.keys)
            ended = [self.catalog.info(class_id).name for class_id in self._emptied]
            summary += side_effects(int(followed.sum()), ended)
        return Edit(
            self.gallery.snapshot,
            catalog,
            self.class_ids,
            class_events(self.catalog, catalog, self._parents),
            pinned=self.pinned,
            removed=self.removed,
            taught=(taught, self._examples) if len(taught) else None,
            decision=NewDecision(action, summary, class_id, record, undoes),
            by_person=self.by_person,
            evicted=self.evicted,
            meta={"next_example_key": int(taught.keys[-1]) - 1} if len(taught) else {},
        )

    def _end_emptied_classes(self) -> None:
        """A class that has lost all its samples goes where most of them went."""
        before, kept = self.gallery.class_ids, self.class_ids[~self.removed]
        given = {label.class_id for label in self.evicted.values()}
        for class_id in np.setdiff1d(before, [NOVEL, self._taught_class, *kept, *given]).tolist():
            if class_id in self.classes:
                targets = self.class_ids[(before == class_id) & ~self.removed]
                targets, votes = np.unique(targets, return_counts=True)
                self.end_class(class_id, int(targets[votes.argmax()]) if len(targets) else NOVEL)
                self._emptied.append(class_id)

    def _taught_samples(self) -> Samples:
        count = len(self._examples)
        first = self.state.get("next_example_key", FIRST_EXAMPLE_KEY)
        embeddings = np.reshape([e.embedding for e in self._examples], (count, self.catalog.dim))
        ones = np.ones(count)
        return Samples(first - np.arange(count), embeddings, ones * self._taught_class, ones, ones)

    def _next_catalog(self, taught: Samples) -> Catalog:
        old, before = self.catalog, self.gallery.class_ids
        classes = tuple(self.classes.values())
        same_classes = [*self.classes] == old.ids.tolist()
        same_samples = not (len(taught) or self.removed.any())
        if same_classes and same_samples and (self.class_ids == before).all():
            return replace(old, version=old.version + 1, classes=classes)
        held = replace(self.gallery.samples, class_ids=self.class_ids, pinned=self.pinned)
        samples = Samples.concatenate(taught, held.take(~(self.removed | self.reassigned)))
        edited = old.with_classes(classes, self.aliases)
        catalog = refit(replace(edited, priors=self._priors(edited)), samples)
        self._reassign(catalog)
        return catalog

    def _priors(self, edited: Catalog) -> np.ndarray:
        """Each sample takes its share of its old class's prior along to its new class."""
        old, new = self.gallery.groups, edited.positions(self.class_ids)
        both = (old != NOVEL) & (new != NOVEL)
        shares = self.catalog.priors[old[both]] / np.bincount(old[old != NOVEL])[old[both]]
        priors = np.bincount(new[both], shares, len(edited.classes))
        guessed = (priors == 0) | ~np.isin(edited.ids, self.catalog.ids)
        priors[guessed] = np.maximum(priors, edited.priors)[guessed]
        return priors / (priors.sum() or 1)

    def _reassign(self, catalog: Catalog) -> None:
        """Move the images whose answer this decision itself has turned."""
        rows = np.flatnonzero((self.may_join | self.reassigned) & ~self.pinned & ~self.removed)
        if len(rows):
            embeddings = self.gallery.samples.embeddings[rows]
            verdicts = self.gallery.samples.verdicts[rows]
            then, now = (
                c.overrule(c.assign(embeddings).class_ids, verdicts)
                for c in (self.catalog, catalog)
            )
            turned = (now != then) & np.isin(now, [*self._touched])
            turned |= self.reassigned[rows] & (now != NOVEL)
            self.class_ids[rows[turned]] = now[turned]

    def _undo_record(self, taught: Samples) -> UndoRecord:
        before = self.gallery
        changed = (self.class_ids != before.class_ids) | (self.pinned != before.samples.pinned)
        changed &= ~self.removed
        columns = (self.keys, before.class_ids, before.samples.pinned, self.class_ids)
        # A moved image loses its mark unless it is chosen again.
        marks = self.marked.intersection(self.keys[changed].tolist()).union(self.by_person)
        restored = sorted(self.catalog.aliases.keys() & self.classes.keys())
        return UndoRecord(
            model=self.state.get("model"),
            last_key=before.snapshot.last_key,
            classes=[info for info in self.catalog.classes if info.id in self._touched],
            ended=sorted(self._touched - self.classes.keys()),
            founded=[*self._parents.items(), *((i, self.catalog.resolve(i)) for i in restored)],
            images=[*zip(*(column[changed].tolist() for column in columns), strict=True)],
            chosen=self.keys[self._chosen].tolist(),
            examples=taught.keys.tolist(),
            marks=[(key, key in self.marked) for key in sorted(marks)],
            evicted=[
                (key, e.class_id, bool(e.by_person), e.confidence, self.evicted[key].class_id)
                for key, e in self.state.ledger.get_all([*self.evicted]).items()
                if e.class_id is not None
            ],
        )
