"""One decision in the making: a working copy of the classes and the labels, and its commit."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sptnet.discovery.catalog import NOVEL, Catalog, ClassInfo
from sptnet.discovery.rediscover import ClassEvent, refit
from sptnet.discovery.samples import Samples
from sptnet.formats.state_folder import FIRST_EXAMPLE_KEY

from ..state.decision_log import Action, Change, Decision, DecisionLog
from ..state.discoverer import Discoverer
from .errors import ConflictError
from .gallery import Gallery
from .names import automatic_name, clean_name, require_free

ANCHORS = 8
_NEXT_EXAMPLE_KEY = "next_example_key"


class Example(NamedTuple):
    id: str
    embedding: np.ndarray
    copy: bytes | None


class CatalogEdit:
    """Made and committed under the discoverer's lock. Nothing changes before `commit`."""

    def __init__(self, discoverer: Discoverer, gallery: Gallery) -> None:
        self._discoverer = discoverer
        self.model = discoverer.model.id
        self.audit = DecisionLog(discoverer.store.db)
        self.gallery = gallery
        self.catalog = catalog = self.gallery.catalog
        self.classes = {info.id: info for info in catalog.classes}
        self.aliases = dict(catalog.aliases)
        self.keys = self.gallery.samples.keys
        self.class_ids = self.gallery.class_ids.copy()
        self.pinned = self.gallery.samples.pinned.copy()
        self.forgotten = np.zeros(len(self.keys), bool)
        """The rows whose vectors are to go."""
        self.unsettled = np.zeros(len(self.keys), bool)
        """The rows that join a class of this decision, if the new catalog sends them there."""
        self.doubted = np.zeros(len(self.keys), bool)
        """The rows that the new catalog is learnt without, and then answers afresh."""
        self._touched: set[int] = set()
        self._parents: dict[int, int] = {}
        self._examples: list[Example] = []
        self._taught_class = NOVEL

    def found(self, name: str | None, parent: int = NOVEL) -> ClassInfo:
        class_id = self.catalog.next_id + len(self._parents)
        others = self.classes.values()
        name = automatic_name(class_id, others) if name is None else clean_name(name)
        self._parents[class_id] = parent
        return self.put(ClassInfo(class_id, name, known=False, reviewed=True))

    def put(self, info: ClassInfo) -> ClassInfo:
        if info.id not in self.classes or self.classes[info.id].name != info.name:
            require_free(info.name, (c.name for c in self.classes.values() if c.id != info.id))
        self.classes[info.id] = info
        self.aliases.pop(info.id, None)
        self._touched.add(info.id)
        return info

    def vouch_for(self, class_id: int, **fields: Any) -> ClassInfo:
        """Mark a class as reviewed, and anchor it."""
        self.anchor(np.flatnonzero(self.class_ids == class_id))
        return self.put(replace(self.classes[class_id], reviewed=True, **fields))

    def anchor(self, rows: np.ndarray) -> None:
        """Pin the most typical of these rows, so that re-discovery cannot take the group apart."""
        wanted = min(ANCHORS, (len(rows) + 1) // 2) - int(self.pinned[rows].sum())
        if wanted > 0:
            ranked = self.gallery.typical(rows)
            self.pinned[ranked[~self.pinned[ranked]][:wanted]] = True

    def end(self, class_id: int, heir: int) -> None:
        """Merge a class into its heir, or retire it if that is NOVEL."""
        del self.classes[class_id]
        self.aliases[class_id] = heir
        self.class_ids[self.class_ids == class_id] = heir
        self._touched.add(class_id)

    def give(self, rows: np.ndarray, class_id: int) -> None:
        """Record that a person chose this class for these rows."""
        if class_id != NOVEL:
            self.unsettled |= np.isin(self.class_ids, [NOVEL, *self.class_ids[rows]])
        self.class_ids[rows], self.pinned[rows] = class_id, True

    def teach(self, examples: Sequence[Example], class_id: int) -> None:
        mistaken_for = self.catalog.assign([example.embedding for example in examples]).class_ids
        self.unsettled |= np.isin(self.class_ids, [NOVEL, *mistaken_for])
        self._examples, self._taught_class = list(examples), class_id

    def commit(
        self, action: Action, summary: str, class_id: int | None, undoes: int | None = None
    ) -> Decision:
        self._end_emptied_classes()
        if not any(info.known for info in self.classes.values()):
            raise ConflictError("That would leave no class from the labelled images.")
        taught = self._taught_samples()
        catalog = self._next_catalog(taught)
        change = None if undoes else self._change(taught)
        with self._discoverer.changing():
            self._store(catalog, taught)
            decision = self.audit.add(action, summary, class_id, catalog.version, change)
            if undoes:
                self.audit.mark_undone(undoes, decision.number)
        return decision

    def _end_emptied_classes(self) -> None:
        """A class that has lost all its samples goes where most of them went."""
        before, kept = self.gallery.class_ids, self.class_ids[~self.forgotten]
        for class_id in np.setdiff1d(before, [NOVEL, self._taught_class, *kept]).tolist():
            if class_id in self.classes:
                heirs = self.class_ids[(before == class_id) & ~self.forgotten]
                heirs, votes = np.unique(heirs, return_counts=True)
                self.end(class_id, int(heirs[votes.argmax()]) if len(heirs) else NOVEL)

    def _taught_samples(self) -> Samples:
        count = len(self._examples)
        first = self._discoverer.store.get(_NEXT_EXAMPLE_KEY, FIRST_EXAMPLE_KEY)
        embeddings = np.reshape([e.embedding for e in self._examples], (count, self.catalog.dim))
        ones = np.ones(count)
        return Samples(first - np.arange(count), embeddings, ones * self._taught_class, ones, ones)

    def _next_catalog(self, taught: Samples) -> Catalog:
        old, before = self.catalog, self.gallery.class_ids
        classes = tuple(self.classes.values())
        same_classes = [*self.classes] == old.ids.tolist()
        same_samples = not (len(taught) or self.forgotten.any())
        if same_classes and same_samples and (self.class_ids == before).all():
            return replace(old, version=old.version + 1, classes=classes)
        held = replace(self.gallery.samples, class_ids=self.class_ids, pinned=self.pinned)
        left_out = self.forgotten | self.doubted
        columns = zip(vars(taught).values(), vars(held.take(~left_out)).values(), strict=True)
        samples = Samples(*map(np.concatenate, columns))
        samples = samples.take(np.argsort(samples.keys))
        draft = old.with_classes(classes, self.aliases)
        catalog = refit(replace(draft, priors=self._priors(draft)), samples)
        self._settle(catalog)
        return catalog

    def _priors(self, draft: Catalog) -> np.ndarray:
        """Each sample takes its share of its old class's prior along to its new class."""
        old, new = self.gallery.groups, draft.positions(self.class_ids)
        both = (old != NOVEL) & (new != NOVEL)
        shares = self.catalog.priors[old[both]] / np.bincount(old[old != NOVEL])[old[both]]
        priors = np.bincount(new[both], shares, len(draft.classes))
        guessed = (priors == 0) | ~np.isin(draft.ids, self.catalog.ids)
        priors[guessed] = np.maximum(priors, draft.priors)[guessed]
        return priors / priors.sum()

    def _settle(self, catalog: Catalog) -> None:
        """Move the images whose answer this decision itself has turned."""
        rows = np.flatnonzero((self.unsettled | self.doubted) & ~self.pinned & ~self.forgotten)
        if len(rows):
            embeddings = self.gallery.samples.embeddings[rows]
            then, now = (c.assign(embeddings).class_ids for c in (self.catalog, catalog))
            turned = (now != then) & np.isin(now, [*self._touched])
            turned |= self.doubted[rows] & (now != NOVEL)
            self.class_ids[rows[turned]] = now[turned]

    @property
    def _changed(self) -> np.ndarray:
        moved = self.class_ids != self.gallery.class_ids
        return (moved | (self.pinned != self.gallery.samples.pinned)) & ~self.forgotten

    def _change(self, taught: Samples) -> Change:
        changed, before = self._changed, self.gallery
        columns = (self.keys, before.class_ids, before.samples.pinned, self.class_ids)
        return Change(
            model=self.model,
            last_key=self._discoverer.store.ledger.last_key,
            classes=[info for info in self.catalog.classes if info.id in self._touched],
            ended=sorted(self._touched - self.classes.keys()),
            founded=[*self._parents.items()],
            images=[*zip(*(column[changed].tolist() for column in columns), strict=True)],
            chosen=self.keys[changed & self.pinned & ~before.starting].tolist(),
            examples=taught.keys.tolist(),
        )

    def _store(self, catalog: Catalog, taught: Samples) -> None:
        discoverer, store = self._discoverer, self._discoverer.store
        after = replace(self.gallery.samples, class_ids=self.class_ids, pinned=self.pinned)
        changed = after.take(self._changed)
        store.samples.pin(changed.keys, changed.class_ids, changed.pinned)
        store.samples.remove(self.keys[self.forgotten])
        discoverer.memory.pin(changed.keys, changed.class_ids, changed.pinned)
        discoverer.memory.remove(self.keys[self.forgotten])
        if len(taught):
            self._store_examples(taught)
        # Measured against the ledger, `adopt` revises just those whose published answer is now
        # wrong. The memory would not do: it has relabelled images that only followed an alias.
        after = after.take(~self.forgotten)
        published = replace(after, class_ids=self._published(after))
        discoverer.adopt(catalog, published, after.class_ids, [*self._events()])

    def _store_examples(self, taught: Samples) -> None:
        store = self._discoverer.store
        examples = [*zip(taught.keys.tolist(), self._examples, strict=True)]
        store.set(_NEXT_EXAMPLE_KEY, examples[-1][0] - 1)
        store.samples.add(taught)
        store.samples.add_images((key, example.copy) for key, example in examples if example.copy)
        rows = [(key, example.id, time.time()) for key, example in examples]
        store.db.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)
        store.samples.remove(self._discoverer.memory.add(taught).keys)

    def _published(self, samples: Samples) -> np.ndarray:
        query = "SELECT key, ledger.class_id FROM samples CROSS JOIN ledger USING (key)"
        told = dict(self._discoverer.store.db.execute(query))
        return np.array(
            [*map(told.get, samples.keys.tolist(), samples.class_ids.tolist(), strict=False)]
        )

    def _events(self) -> Iterator[ClassEvent]:
        before = {info.id: info for info in self.catalog.classes}
        # A survivor is announced before what is merged into it.
        for class_id in sorted(self._touched, key=lambda i: (i not in self.classes, i)):
            old, new = before.get(class_id), self.classes.get(class_id)
            other = self.aliases.get(class_id, self._parents.get(class_id, NOVEL))
            kind: Any = None
            if new is None:
                kind = "retired" if other == NOVEL else "merged"
            elif class_id in self._parents:
                kind = "created" if other == NOVEL else "split"
            elif old is None or old.dismissed > new.dismissed:
                kind = "restored"
            elif old.dismissed < new.dismissed:
                kind = "dismissed"
            elif old.name != new.name:
                kind = "renamed"
            if kind:
                name = (new or before[class_id]).name
                yield ClassEvent(kind, class_id, name, None if other == NOVEL else other)
