"""The classes of a stream, and all that is needed to answer for an embedding."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sptnet.discovery.inputs import as_embeddings
from sptnet.discovery.model import Model, familiar_chance, familiarity_cues
from sptnet.discovery.packing import pack, unpack
from sptnet.discovery.priors import prior_logits
from sptnet.discovery.samples import ANOMALOUS, NORMAL
from sptnet.discovery.settings import DiscoverySettings
from sptnet.discovery.vectors import blocks, softmax, top_columns
from sptnet.formats.errors import UserError

NOVEL = -1
CANDIDATES = 3
_STORED_LOGIT_SCALE = "sharpness"


@dataclass(frozen=True)
class ClassInfo:
    id: int
    name: str
    known: bool
    """It came with the labelled images."""
    reviewed: bool = False
    """A person decided on it, so re-discovery never merges it away, retires or renames it."""
    dismissed: bool = False


class Normal(NamedTuple):
    """An image has this class exactly if the network's anomaly score is below the threshold."""

    class_id: int
    threshold: float


def automatic_name(class_id: int, taken: Container[str] = ()) -> str:
    name = f"new-{class_id}"
    while name in taken:
        name += "'"
    return name


@dataclass(frozen=True, eq=False)
class Answers:
    class_ids: np.ndarray
    confidence: np.ndarray
    """The chance that the first candidate is right."""
    novelty: np.ndarray
    """The share of known images that fit their class better than this one fits any."""
    candidate_ids: np.ndarray
    candidate_scores: np.ndarray


@dataclass(frozen=True, eq=False)
class Catalog:
    version: int
    classes: tuple[ClassInfo, ...]
    aliases: Mapping[int, int]
    """A merged id leads to the survivor, and a retired one to NOVEL."""
    next_id: int
    priors: np.ndarray
    counted_key: int
    """The priors have counted the samples up to this key."""
    settings: DiscoverySettings
    model: Model
    trial_keys: np.ndarray
    """The labelled samples that a tuned network has not learnt from. Empty if it was not tuned."""
    normal: Normal | None = None

    @property
    def dim(self) -> int:
        return len(self.model.centre)

    @cached_property
    def ids(self) -> np.ndarray:
        return np.array([info.id for info in self.classes], dtype=np.int64)

    @cached_property
    def name_by_id(self) -> dict[int, str]:
        return {info.id: info.name for info in self.classes}

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {info.id: position for position, info in enumerate(self.classes)}

    def resolve(self, class_id: int) -> int:
        """Follow aliases to the live class, or to NOVEL."""
        while class_id in self.aliases:
            class_id = self.aliases[class_id]
        return int(class_id)

    def info(self, class_id: int) -> ClassInfo:
        """Describe the live class that an id or alias stands for."""
        position = self._positions.get(self.resolve(class_id))
        if position is None:
            raise UserError(f"Catalog version {self.version} has no class {class_id}.")
        return self.classes[position]

    def positions(self, class_ids: ArrayLike) -> np.ndarray:
        """Return each id's place in `classes`, or NOVEL where it leads to no live class."""
        distinct, inverse = np.unique(np.asarray(class_ids, dtype=np.int64), return_inverse=True)
        places = [self._positions.get(self.resolve(i), NOVEL) for i in distinct.tolist()]
        return np.array(places, dtype=np.int64)[inverse]

    def live_ids(self, class_ids: ArrayLike) -> np.ndarray:
        """Resolve each id to its live class, or to NOVEL."""
        return np.append(self.ids, NOVEL)[self.positions(class_ids)]

    def names(self, class_ids: ArrayLike) -> list[str | None]:
        """Return the current name for each id, and None for a novel image."""
        names = [*(info.name for info in self.classes), None]
        return [names[position] for position in self.positions(class_ids).tolist()]

    def verdicts(self, anomalies: ArrayLike) -> np.ndarray:
        """Return NORMAL or ANOMALOUS for each score, and 0 for None."""
        scores = np.asarray(anomalies, dtype=float)
        limit = self.normal.threshold if self.normal else np.nan
        return np.select([scores < limit, scores >= limit], [NORMAL, ANOMALOUS]).astype(np.int8)

    def overrule(self, class_ids: np.ndarray, verdicts: np.ndarray) -> np.ndarray:
        """Give normal images the normal class, and take it from anomalous ones, which are novel."""
        if self.normal is None:
            return class_ids
        normal = self.resolve(self.normal.class_id)
        barred = (verdicts == ANOMALOUS) & (class_ids == normal)
        return np.select([verdicts == NORMAL, barred], [normal, NOVEL], class_ids)

    def assign(self, embeddings: ArrayLike, anomalies: Any = None) -> Answers:
        """Answer for each row, whatever the other rows are. A row's anomaly score may be None."""
        table = as_embeddings(embeddings, self.dim)
        if not self.classes:
            ones, none = np.ones(len(table), np.float32), np.empty((len(table), 0), np.int64)
            return Answers(np.full(len(table), NOVEL), 0 * ones, ones, none, none.astype("f4"))
        parts = [self._answer(table[rows]) for rows in blocks(len(table), self.dim + len(self.ids))]
        answers = Answers(*(np.concatenate(column) for column in zip(*parts, strict=True)))
        if self.normal is None or anomalies is None:
            return answers
        return self._judged(answers, np.asarray(anomalies, dtype=float))

    def _judged(self, answers: Answers, anomalies: np.ndarray) -> Answers:
        """A normal image's first candidate is the normal class, with a chance of 1 - anomaly."""
        verdicts = self.verdicts(anomalies)
        class_ids = self.overrule(answers.class_ids, verdicts)
        rows = np.flatnonzero((verdicts == NORMAL) & (class_ids != NOVEL))
        ids, scores = answers.candidate_ids, answers.candidate_scores
        normal, anomaly = class_ids[rows, None], anomalies[rows, None]
        others = np.argsort(ids[rows] == normal, axis=1, kind="stable")[:, :-1]
        ids[rows] = np.hstack([normal, np.take_along_axis(ids[rows], others, 1)])
        rest = anomaly * np.take_along_axis(scores[rows], others, 1)
        scores[rows] = np.hstack([1 - anomaly, rest])
        return replace(answers, class_ids=class_ids, confidence=scores[:, 0])

    def _answer(self, embeddings: np.ndarray) -> tuple[np.ndarray, ...]:
        # Matrix products round differently by batch size. Double precision hides that.
        model = self.model
        projected = model.project(embeddings.astype(np.float64))
        similarities, fits = model.compare(model.cosines(projected), len(self.classes))
        offsets = prior_logits(self.priors, self.settings.tail_weight)
        logits = model.logit_scale * similarities + offsets
        order = top_columns(logits, CANDIDATES)
        cues = familiarity_cues(similarities)
        familiar = familiar_chance(cues @ model.familiarity, model.trust)
        chances = softmax(logits) * familiar[:, None]
        scores = np.take_along_axis(chances, order, axis=1).astype(np.float32)
        novelty = model.novelty(fits)
        novel = novelty > 1 - self.settings.false_novel_rate
        class_ids = np.where(novel, NOVEL, self.ids[order[:, 0]])
        return class_ids, scores[:, 0], novelty.astype(np.float32), self.ids[order], scores

    def with_classes(
        self,
        classes: Iterable[ClassInfo],
        aliases: Mapping[int, int] | None = None,
        next_id: int | None = None,
    ) -> Catalog:
        """Return a draft with an edited list of classes, for `refit` to finish."""
        classes = tuple(classes)
        draft = replace(
            self,
            classes=classes,
            aliases=dict(self.aliases if aliases is None else aliases),
            next_id=max(next_id or 0, self.next_id, *(info.id + 1 for info in classes)),
        )
        heirs = draft.positions(self.ids)
        priors = np.bincount(heirs + 1, self.priors, len(classes) + 1)[1:]
        priors[~np.isin(np.arange(len(classes)), heirs)] = (
            np.quantile(self.priors, 0.25) if len(self.priors) else 1
        )
        priors = priors.clip(1e-12)
        return replace(draft, priors=priors / priors.sum(), model=self.model.with_owners(heirs))

    def to_bytes(self) -> bytes:
        fields = {
            "version": self.version,
            "classes": [*map(vars, self.classes)],
            "aliases": sorted(self.aliases.items()),
            "next_id": self.next_id,
            "counted_key": self.counted_key,
            "settings": asdict(self.settings),
        }
        if self.normal:
            fields["normal"] = self.normal
        arrays = {"priors": self.priors, "trial_keys": self.trial_keys, **asdict(self.model)}
        arrays[_STORED_LOGIT_SCALE] = arrays.pop("logit_scale")
        return pack("catalog", arrays, fields)

    @classmethod
    def from_bytes(cls, data: bytes) -> Catalog:
        arrays, fields = unpack("catalog", data)
        return cls(
            version=fields["version"],
            classes=tuple(ClassInfo(**info) for info in fields["classes"]),
            aliases=dict(fields["aliases"]),
            next_id=fields["next_id"],
            priors=arrays.pop("priors"),
            trial_keys=arrays.pop("trial_keys"),
            counted_key=fields["counted_key"],
            settings=DiscoverySettings(**fields["settings"]),
            model=Model(logit_scale=arrays.pop(_STORED_LOGIT_SCALE), **arrays),
            normal=Normal(*fields["normal"]) if "normal" in fields else None,
        )
