"""A run's last stage, `subject` or `normal`: whether there is one, and on which stage it builds."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from ..backbone import require_tunable
from ..encoder import Encoder
from ..run_folder import EMBEDDINGS, FROZEN, NORMAL, REGIONS, SCORES, SUBJECT, stage_file
from ..run_writer import RunWriter
from ..validation import Holdout
from .encoders import RegionEncoder
from .search import LARGE_SIDE, MIN_GAIN, SubjectSearch

log = logging.getLogger(__name__)


class RegionStage:
    """`load` gives the run's encoder the weights of a stage, and returns that stage's embeddings.

    run.json has a table under the stage's name. Its "base" is None if there is no such stage.
    """

    def __init__(
        self, search: SubjectSearch, writer: RunWriter, load: Callable[[str], np.ndarray]
    ) -> None:
        self._search, self._writer, self._load = search, writer, load
        self.name = NORMAL if search.settings.normal else SUBJECT

    def choose_base(self, best: str, holdout: Callable[[], Holdout]) -> str | None:
        """Decide once, while the stages still have the weights of the trial."""
        if self.name not in self._writer.fields:
            settings = self._search.settings
            if settings.normal or settings.subject == "on":
                found: dict[str, Any] = {"base": best}
            elif reason := self._obstacle():
                found = {"base": None, "reason": reason}
            else:
                found = self._trial(best, holdout())
            if reason := found.get("reason"):
                log.info("No second look at the subject: %s", reason)
            self._writer.update(**{self.name: found})
        return self._writer.fields[self.name]["base"]

    def run(self, held_out: np.ndarray) -> None:
        """Fit on top of the encoder's present weights, and embed every example."""
        search, writer = self._search, self._writer
        if self.name in writer.fields["done"]:
            return
        encoder: RegionEncoder
        about = writer.fields[self.name]
        if self.name == NORMAL:
            encoder, counts = search.fit_normal(self._base, held_out | (about["base"] == FROZEN))
            about = about | counts
        else:
            encoder = search.fit_subject(self._base)[0]
        found = search.findings(encoder, range(len(search.examples)))
        tables = dict(zip((EMBEDDINGS, REGIONS, SCORES), found, strict=True))
        writer.write_tensors(
            stage_file(writer.folder, self.name).name, encoder.own_weights() | tables
        )
        writer.update(done=[*writer.fields["done"], self.name], **{self.name: about})

    def _obstacle(self) -> str | None:
        settings = self._search.settings
        if settings.subject == "off":
            return "it is turned off"
        if not isinstance(self._search.features.encoder, Encoder):
            return "the backbone is not a plain ViT"
        if reason := self._search.obstacle():
            return reason
        if settings.preset == "frozen" or not settings.judge:
            return "this run has no trial"
        return None

    def _trial(self, best: str, holdout: Holdout) -> dict[str, Any]:
        """The frozen backbone comes first: it has seen no label, so many splits can judge it."""
        search, trial = self._search, self._search.trial()
        whole = self._load(FROZEN)[trial]
        encoder, side = search.fit_subject(self._base)
        if side > LARGE_SIDE:
            return {"base": None, "side": side, "reason": "the subject fills most of the frame"}
        looked = search.findings(encoder, trial).embeddings.numpy()
        found: dict[str, Any] = {"side": side, "gain": (gain := search.gain(whole, looked))}
        log.info("A second look at the subject changes the held-out recall by %+.1f points", gain)
        if gain < MIN_GAIN:
            return found | {"base": None, "reason": f"it gains less than {MIN_GAIN:g} points"}
        if best == FROZEN:
            return found | {"base": FROZEN}

        def recall(embeddings: np.ndarray) -> float:
            return search.score(embeddings, holdout)["all"] or 0

        recalls = {"frozen": recall(whole) + gain, "plain": recall(self._load(best)[trial])}
        tuned = search.findings(search.fit_subject(self._base)[0], trial).embeddings
        recalls["tuned"] = recall(tuned.numpy())
        winner = max(recalls, key=recalls.__getitem__)
        found = found | {"recalls": recalls, "tuned_stage": best}
        if winner == "plain":
            return found | {"base": None, "reason": f"stage {best} does better on whole frames"}
        return found | {"base": FROZEN if winner == "frozen" else best}

    @property
    def _base(self) -> Encoder:
        return require_tunable(self._search.features.encoder)
