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
        self._found: Fit | None = None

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
        self._embeddings, self._found = embeddings.numpy(), None
        journal.write_tensors(file.name, self._encoder.tuned_weights() | {EMBEDDINGS: embeddings})
        if stage == FROZEN:
            self._write_examples()
        score = self._trial.judge(self._fit())
        if score["all"] is not None:
            log.info("Stage %s recalls %.1f%% of the held-out images", stage, score["all"])
        journal.note(
            stages=[*journal.fields["stages"], stage],
            scores=journal.fields["scores"] | {stage: score},
        )
        (journal.folder / f"checkpoint-{stage}.safetensors").unlink(missing_ok=True)

    def best_stage(self) -> str:
        """Return the stage that scored best: the later of equals, or with no scores the first."""
        stages, scores = self._journal.fields["stages"], self._journal.fields["scores"]
        if scores[FROZEN]["all"] is None:
            if len(stages) > 1:
                log.warning("There are too few labelled images to show that training helped")
            return FROZEN
        return max(reversed(stages), key=lambda stage: scores[stage]["all"])

    def _embed_frozen(self) -> Tensor:
        images = self._images
        self._journal.write_tensors(run_folder.BACKBONE, self._encoder.state_dict())
        if self._settings.preset != "frozen" and self._settings.last_block.cached:
            self._store = self._new_store()
        found = self._features.embed(images, list(images.digests), self._store)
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
        cached = stage == LAST_BLOCK and settings.last_block.cached
        row_bytes = TokenStore.row_bytes(encoder) if cached else 3 * settings.image_size**2
        places = np.flatnonzero(np.isin(self._rows, self._rows_that_fit(row_bytes)))
        rows = [self._rows[place] for place in places]
        labelled = np.array([label is not None for label in self._trial.shown])
        lesson = Lesson.plan(self._embeddings, labelled, self._fit(), places, settings)
        views: Views
        paths = [self._images.paths[row] for row in rows]
        if cached:
            views = CachedViews(encoder, self._filled_store(rows), rows)
        else:
            self._store = None
            views = FreshViews(encoder, paths, journal.folder)
        if stage == PROMPTS:
            encoder.prompts.start(settings.prompts.start_noise, settings.seed)
        ranks = Ranks() if cached else self._machine.ranks
        schedule = schedule_of(stage, len(rows), settings)
        trainer = Trainer(encoder, views, lesson, schedule, settings, ranks)
        checkpoint = journal.folder / f"checkpoint-{stage}.safetensors"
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
        history = {"curves": trainer.curves, "prior": trainer.prior}
        journal.write_tensors(run_folder.history_file(journal.folder, stage).name, history)
        found = (
            dict(zip(rows, views.embed_all(), strict=True))
            if isinstance(views, CachedViews)
            else {}
        )
        if rest := [row for row in self._rows if row not in found]:
            found |= self._embed_again(rest)
        return torch.stack([found[row] for row in self._rows])

    def _embed_again(self, rows: list[int], store: TokenStore | None = None) -> dict[int, Tensor]:
        found = self._features.embed(self._images, rows, store)
        if gone := [row for row in rows if row not in found]:
            raise UserError(f"{self._images.paths[gone[0]]} changed during the run.")
        return found

    def _new_store(self) -> TokenStore:
        rows = self._rows_that_fit(TokenStore.row_bytes(self._encoder))
        return TokenStore(rows, self._encoder, self._settings.precision, self._journal.folder)

    def _filled_store(self, rows: list[int]) -> TokenStore:
        if self._store is None:
            self._store = self._new_store()
            self._embed_again(rows, self._store)
        return self._store

    def _rows_that_fit(self, row_bytes: int) -> list[int]:
        """Choose what to train on, taking in turn an unlabelled and a labelled image."""
        random = np.random.default_rng(self._settings.seed)
        names = np.unique([label or "" for _, label in self._examples], return_inverse=True)[1]
        labelled = np.array([label is not None for _, label in self._examples])
        in_class = rank_in_group(names, random.random(len(names)))
        order = np.argsort(rank_in_group(labelled.astype(int), in_class), kind="stable")
        room = max(2, int(self._settings.scratch_gigabytes * 1e9 / row_bytes))
        return sorted(order[:room].tolist())

    def _fit(self) -> Fit:
        """Discover classes in the latest embeddings, without the held-out labels."""
        if self._found is None:
            found = fit(self._embeddings, self._trial.shown, self._settings.discovery)
            self._found = run_folder.with_priors(found, self._journal.fields["priors"])
        return self._found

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
