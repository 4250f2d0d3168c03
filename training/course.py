"""The stages of one run. Each starts from the one before, and is judged when it ends."""

import json
import logging
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from sptnet.discovery.fit import Fit, fit
from sptnet.discovery.vectors import rank_in_group
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.training import run_folder
from sptnet.training.encoder import GLIMPSES
from sptnet.training.features import Features, Images
from sptnet.training.journal import Journal
from sptnet.training.lesson import Lesson
from sptnet.training.machine import Machine
from sptnet.training.neighbours import Neighbours
from sptnet.training.ranks import Ranks
from sptnet.training.run_folder import EMBEDDINGS, FROZEN, LAST_BLOCK, PROMPTS, read_tensors
from sptnet.training.scratch import TokenStore
from sptnet.training.settings import TrainSettings
from sptnet.training.stages import Checkpoints, invite, run_steps, schedule_of
from sptnet.training.trainer import Trainer
from sptnet.training.trial import Trial
from sptnet.training.views import CachedViews, FreshViews, Views

log = logging.getLogger(__name__)

_GLIMPSES = "glimpses.safetensors"


def _checkpoint(stage: str) -> str:
    return f"checkpoint-{stage}.safetensors"


class Course:
    """A "row" counts all listed files, and a "place" only the readable ones."""

    def __init__(
        self,
        examples: Sequence[Example],
        images: Images,
        features: Features,
        journal: Journal,
        settings: TrainSettings,
        machine: Machine,
    ) -> None:
        self._examples, self._images, self._features = examples, images, features
        self._journal, self._settings, self._machine = journal, settings, machine
        self._encoder = features.encoder
        self._store: TokenStore | None = None
        self._embeddings = np.empty(0)

    def complete(self, stage: str) -> None:
        journal = self._journal
        file = run_folder.stage_file(journal.folder, stage)
        if stage in journal.fields["stages"]:
            log.info("Resuming after stage %s", stage)
            tensors = read_tensors(file)
            self._embeddings = tensors.pop(EMBEDDINGS).numpy()
            self._encoder.load_state_dict(tensors, strict=False)
            return
        embeddings = self._embed_frozen() if stage == FROZEN else self._train(stage)
        self._embeddings = embeddings.numpy()
        journal.write_tensors(file.name, self._encoder.tuned_weights() | {EMBEDDINGS: embeddings})
        if stage == FROZEN:
            self._write_examples()
        score = self._trial.judge(self._discover(self._embeddings, self._trial.shown))
        if score["all"] is not None:
            log.info("Stage %s recalls %.1f%% of the held-out images", stage, score["all"])
        journal.note(
            stages=[*journal.fields["stages"], stage],
            scores=journal.fields["scores"] | {stage: score},
        )
        (journal.folder / _checkpoint(stage)).unlink(missing_ok=True)

    def finish(self) -> str:
        """Return the stage that scored best, and of equals the first: training must help."""
        stages, scores = self._journal.fields["stages"], self._journal.fields["scores"]
        (self._journal.folder / _GLIMPSES).unlink(missing_ok=True)
        if scores[FROZEN]["all"] is None and len(stages) > 1:
            log.warning("There are too few labelled images to show that training helped")
        return max(stages, key=lambda stage: scores[stage]["all"] or 0)

    def _embed_frozen(self) -> Tensor:
        images, settings = self._images, self._settings
        self._journal.write_tensors(run_folder.BACKBONE, self._encoder.state_dict())
        if settings.preset == "frozen":
            found = self._features.embed(images, list(images.digests))
        else:
            self._store = self._new_store() if settings.last_block.cached else None
            glimpses = torch.zeros(len(self._fitting), GLIMPSES, self._encoder.vit.embed_dim)
            of_row = dict(zip(self._fitting, glimpses, strict=True))
            found = self._features.embed(images, list(images.digests), self._store, of_row)
            self._journal.write_tensors(_GLIMPSES, {"glimpses": glimpses})
        lost = {label for _, label in self._examples} - {self._examples[r].label for r in found}
        if not any(self._examples[row].label for row in found):
            raise UserError("None of the labelled images can be read.")
        if names := sorted(filter(None, lost)):
            log.warning("These classes have no readable image: %s", ", ".join(names))
        left_out = [
            {
                "row": row,
                "path": str(images.paths[row]),
                "label": self._examples[row].label,
                "reason": reason,
            }
            for row, reason in sorted(images.unreadable.items())
        ]
        with self._journal.writing(run_folder.LEFT_OUT) as path:
            path.write_text(json.dumps(left_out))
        return torch.stack([found[row] for row in self._rows])

    def _write_examples(self) -> None:
        table = [
            {"path": str(self._examples[row].path), "label": label, "held_out": bool(out)}
            for row, label, out in zip(self._rows, self._labels, self._trial.held_out, strict=True)
        ]
        with self._journal.writing(run_folder.EXAMPLES) as path:
            path.write_text(json.dumps(table))

    def _train(self, stage: str) -> Tensor:
        settings, journal, encoder = self._settings, self._journal, self._encoder
        rows, lesson = self._plan()
        paths = [self._images.paths[row] for row in rows]
        stored = [row for row in self._rows if row in self._fitting]
        views: Views
        if stage == LAST_BLOCK and settings.last_block.cached:
            if self._store is None:
                self._store = self._new_store()
                self._embed_again(stored, self._store)
            views, ranks = CachedViews(self._store, rows), Ranks()
        else:
            self._store = None
            views, ranks = FreshViews(encoder, paths, journal.folder), self._machine.ranks
        if stage == PROMPTS:
            encoder.prompts.start(settings.prompts.start_noise, settings.seed)
        schedule = schedule_of(stage, len(rows), settings)
        trainer = Trainer(encoder, views, lesson, schedule, settings, ranks)
        checkpoint = journal.folder / _checkpoint(stage)
        if checkpoint.exists():
            trainer.restore(read_tensors(checkpoint))
            log.info("Resuming stage %s after step %d", stage, trainer.steps_done)
        parts = {
            "encoder": encoder.state_dict(),
            "lesson": vars(lesson),
            "trainer": trainer.state(),
        }
        invite(ranks, stage, paths, settings, parts)
        write = partial(journal.write_tensors, checkpoint.name)
        run_steps(
            trainer, f"Training {stage}", Checkpoints(write, self._machine.checkpoint_seconds)
        )
        history = {"curves": trainer.curves, "priors": trainer.priors}
        journal.write_tensors(run_folder.history_file(journal.folder, stage).name, history)

        found = self._store.embed(stored) if self._store else {}
        if rest := [row for row in self._rows if row not in found]:
            found |= self._embed_again(rest)
        return torch.stack([found[row] for row in self._rows])

    def _plan(self) -> tuple[list[int], Lesson]:
        """Return the rows to train on, and what to learn from them."""
        places = np.flatnonzero(np.isin(self._rows, list(self._fitting)) & ~self._trial.set_aside)
        rows, shown = [self._rows[place] for place in places], self._trial.shown
        labels = [shown[place] for place in places]
        if not any(labels):
            raise UserError("scratch_gigabytes leaves no room for a labelled image. Raise it.")
        saved = read_tensors(self._journal.folder / _GLIMPSES)["glimpses"]
        glimpses = saved[[self._fitting[row] for row in rows]].numpy()
        embeddings = self._embeddings[places]
        return rows, Lesson.plan(embeddings, glimpses, labels, self._discover, self._settings)

    def _embed_again(self, rows: list[int], store: TokenStore | None = None) -> dict[int, Tensor]:
        found = self._features.embed(self._images, rows, store)
        if gone := [row for row in rows if row not in found]:
            raise UserError(f"{self._images.paths[gone[0]]} changed during the run.")
        return found

    def _new_store(self) -> TokenStore:
        rows = list(self._fitting)
        return TokenStore(rows, self._encoder, self._settings.precision, self._journal.folder)

    def _discover(self, embeddings: np.ndarray, labels: Sequence[str | None]) -> Fit:
        found = fit(embeddings, labels, self._settings.discovery)
        return run_folder.with_priors(found, self._journal.fields["priors"])

    @cached_property
    def _fitting(self) -> dict[int, int]:
        """Number the rows that the scratch space holds, taken in turn unlabelled and labelled."""
        random = np.random.default_rng(self._settings.seed)
        names = np.unique([label or "" for _, label in self._examples], return_inverse=True)[1]
        labelled = np.array([label is not None for _, label in self._examples])
        in_class = rank_in_group(names, random.random(len(names)))
        order = np.argsort(rank_in_group(labelled.astype(int), in_class), kind="stable")
        token_bytes = 2 * self._encoder.token_count * self._encoder.vit.embed_dim
        row_bytes = max(token_bytes, 3 * self._settings.image_size**2)
        room = int(self._settings.scratch_gigabytes * 1e9 / row_bytes)
        return {row: place for place, row in enumerate(sorted(order[:room].tolist()))}

    @cached_property
    def _rows(self) -> list[int]:
        left_out = run_folder.read_table(self._journal.folder / run_folder.LEFT_OUT)
        return sorted(set(range(len(self._examples))) - {entry["row"] for entry in left_out})

    @cached_property
    def _labels(self) -> list[str | None]:
        return [self._examples[row].label for row in self._rows]

    @cached_property
    def _trial(self) -> Trial:
        frozen = read_tensors(run_folder.stage_file(self._journal.folder, FROZEN))[EMBEDDINGS]
        duplicates = Neighbours.find(frozen.numpy()).duplicate_groups(self._labels)
        return Trial.draw(self._labels, duplicates, self._settings.seed)
