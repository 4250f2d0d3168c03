"""The stages of one run, each starting from the one before.

The trial pass trains with some classes hidden, and validates each stage. The final pass repeats
the stages up to the best one, with every class. `all_blocks` is too costly to repeat: the final
pass adds its last round. If it fails the trial, later stages start from the frozen backbone.
"""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sptnet.discovery.fit import Fit
from sptnet.discovery.vectors import rank_in_group
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.groups import split_groups
from sptnet.formats.stored_examples import to_record

from . import all_blocks, run_folder
from .backbone import require_tunable
from .distributed import Ranks
from .features import FeatureExtractor, ImageFiles
from .fitting import fit_examples
from .loop import broadcast_stage, run_steps, stage_schedule
from .machine import Machine
from .neighbours import Neighbours
from .run_folder import ALL_BLOCKS, EMBEDDINGS, FROZEN, LAST_BLOCK, PROMPTS, read_tensors
from .run_writer import RunWriter
from .scratch import TokenStore
from .settings import TrainSettings
from .subject.search import SubjectSearch
from .subject.stage import RegionStage
from .trainer import Trainer
from .training_set import TrainingSet
from .validation import Holdout, cross_validate, join_groups, split_held_out
from .views import AugmentedViews, CachedViews, Views

log = logging.getLogger(__name__)

# The recall of a single class would favour a stage that calls everything by its name.
MIN_JUDGED_CLASSES = 2
_OUTPUTS = "{}-outputs.safetensors"  # By stage: what the cues are fitted to.


class StageRunner:
    """A "row" numbers all listed examples, and an "index" only the readable ones."""

    def __init__(
        self,
        examples: Sequence[Example],
        images: ImageFiles,
        features: FeatureExtractor,
        writer: RunWriter,
        settings: TrainSettings,
        machine: Machine,
    ) -> None:
        self._examples, self._images, self._features = examples, images, features
        self._writer, self._settings, self._machine = writer, settings, machine
        self._encoder = features.encoder
        self._store: TokenStore | None = None
        self._embeddings = np.empty(0)
        self._trunk = FROZEN  # The stage that last changed the earlier blocks.

    def run(self, stages: Sequence[str]) -> str:
        """Return the best stage, having trained it and those before it with every class."""
        self._run_pass(FROZEN, FROZEN, [])
        self._write_examples()
        has_trial = self._settings.judge and not (self._settings.normal and len(stages) == 1)
        path = self._trial(stages) if has_trial else stages
        regions = self._region_stage()
        if base := regions.choose_base(path[-1], lambda: self._holdout):
            path = path[: path.index(base) + 1]
        self._load(FROZEN)
        for stage in path[1:]:
            self._run_pass(f"final-{stage}", stage, self._labels)
        if base:
            regions.run(self._held_out[0])
            stages, path = [*stages, regions.name], [*path, regions.name]
        self._writer.update(stages=list(stages))
        for pattern in (_OUTPUTS.format("*"), all_blocks.ROUND_FILE.format("*")):
            for file in self._writer.folder.glob(pattern):
                file.unlink()
        return path[-1]

    def _trial(self, stages: Sequence[str]) -> list[str]:
        """Return the stages that lead to the best one."""
        if not self._settings.normal:  # Its anomaly score, not the embedding, gives most answers.
            self._cross_validate()
        scores = {FROZEN: self._validate(FROZEN)}
        for stage in stages[1:]:
            self._run_pass(f"trial-{stage}", stage, self._holdout.train_labels)
            scores[stage] = self._validate(stage)
            if stage == ALL_BLOCKS and (scores[stage] or 0) < (scores[FROZEN] or 0):
                del scores[stage]
                self._load(FROZEN)
        if scores[FROZEN] is None or len({*self._labels} - {None}) < MIN_JUDGED_CLASSES:
            if len(stages) > 1:
                log.warning("There are too few labels to show that training helps")
            return [FROZEN]
        path = list(scores)
        best = max(path, key=lambda stage: scores[stage] or 0)  # A tie goes to the first.
        return path[: path.index(best) + 1]

    def _region_stage(self) -> RegionStage:
        def load(stage: str) -> np.ndarray:
            self._load(stage)
            return self._embeddings

        examples, rows, images = self._readable, self._rows, self._images
        search = SubjectSearch(examples, rows, self._groups, images, self._features, self._settings)
        return RegionStage(search, self._writer, load)

    def _run_pass(self, name: str, stage: str, labels: Sequence[str | None]) -> None:
        """Run one pass of a stage, or load its result if it is already done."""
        writer = self._writer
        file = run_folder.stage_file(writer.folder, stage)
        checkpoint = writer.folder / f"checkpoint-{name}.safetensors"
        if name in writer.fields["done"]:
            log.info("Resuming after %s", name)
            self._load(stage)
        else:
            if stage == FROZEN:
                found = self._embed_frozen()
            elif stage == ALL_BLOCKS:
                found = self._tune_blocks(labels, is_trial=name.startswith("trial"))
            else:
                found = self._train(stage, labels, checkpoint)
            self._embeddings = found.numpy()
            changes = self._encoder.changes_from(self._backbone)
            writer.write_tensors(file.name, changes | {EMBEDDINGS: found})
            writer.update(done=[*writer.fields["done"], name])
        checkpoint.unlink(missing_ok=True)

    def _load(self, stage: str) -> None:
        tensors = read_tensors(run_folder.stage_file(self._writer.folder, stage))
        self._embeddings = tensors.pop(EMBEDDINGS).numpy()
        self._encoder.load_state_dict(self._backbone | tensors)
        if stage in (FROZEN, ALL_BLOCKS) and stage != self._trunk:
            self._trunk, self._store = stage, None

    def _validate(self, stage: str) -> float | None:
        scores = self._writer.fields["scores"]
        if stage not in scores:
            score = self._holdout.score(self._discover(self._holdout.train_labels))
            self._writer.update(scores=scores | {stage: score})
            if score["all"] is not None:
                log.info("Stage %s recalls %.1f%% of the held-out images", stage, score["all"])
        return self._writer.fields["scores"][stage]["all"]

    def _cross_validate(self) -> None:
        """Score the frozen embeddings on scenes and on cameras that were not labelled."""
        if "cross_validation" in self._writer.fields:
            return
        examples, settings, groupings, scores = self._readable, self._settings, {}, {}
        if any(example.scene for example in examples):
            groupings["scenes"] = self._groups
        if any(example.camera for example in examples):
            if not groupings:  # The figure for new cameras needs one to be compared with.
                groupings["images"] = self._groups
            # Two cameras that share a scene go together.
            groupings["cameras"] = join_groups(split_groups(examples, by_camera=True), self._scenes)
        for kind, groups in groupings.items():
            if score := cross_validate(
                self._embeddings, examples, groups, settings.discovery, settings.seed
            ):
                scores[kind] = score
                message = "On new %s, recall is %.1f%% of the images, and %.1f%% in the mean class"
                log.info(message, kind, score["micro"], score["macro"])
        self._writer.update(cross_validation=scores)

    def _embed_frozen(self) -> Tensor:
        images, settings = self._images, self._settings
        self._writer.write_tensors(run_folder.BACKBONE, self._encoder.state_dict())
        if settings.preset != "frozen" and settings.last_block.cached:
            self._store = self._new_store()
        found = self._features.outputs(images, list(images.digests), self._store)
        listed = {example.label for example in self._examples}
        readable = {self._examples[row].label for row in found}
        if not found or (any(listed) and not any(readable)):
            raise UserError(f"None of the {'labelled ' * any(listed)}images can be read.")
        if names := sorted(filter(None, listed - readable)):
            log.warning("These classes have no readable image: %s", ", ".join(names))
        left_out = [
            {"row": row, **to_record(self._examples[row]), "reason": reason}
            for row, reason in sorted(images.unreadable.items())
        ]
        self._writer.write(run_folder.LEFT_OUT, json.dumps(left_out).encode())
        embeddings = self._keep_outputs(found)
        if not any(listed):  # If no class is found, fail while the folder is free for another try.
            fit_examples(embeddings.numpy(), self._readable, self._labels, settings.discovery)
        return embeddings

    def _keep_outputs(self, found: dict[int, Tensor]) -> Tensor:
        """Store the outputs of new earlier blocks, and return the embeddings."""
        outputs = [found[row] for row in self._rows]
        if self._settings.preset != "frozen":
            tensors = {"outputs": torch.stack(outputs)}
            self._writer.write_tensors(_OUTPUTS.format(self._trunk), tensors)
        return self._encoder.embeddings(outputs)

    def _write_examples(self) -> None:
        table = [
            {**to_record(example), "held_out": bool(out)}
            for example, out in zip(self._readable, self._held_out[0], strict=True)
        ]
        self._writer.write(run_folder.EXAMPLES, json.dumps(table).encode())

    def _tune_blocks(self, labels: Sequence[str | None], is_trial: bool) -> Tensor:
        settings, indices = self._settings, self._training_indices
        small = require_tunable(self._encoder).resized(settings.all_blocks.scale)
        features, frozen = replace(self._features, encoder=small), self._embeddings

        def training_set(round_: int) -> TrainingSet:
            if round_:
                found = self._embed_again(self._rows, features=features)
                self._embeddings = small.embeddings([found[row] for row in self._rows]).numpy()
            start = self._discover(labels)
            return TrainingSet.build(self._embeddings, labels, start, indices, settings)

        self._trunk, self._store = ALL_BLOCKS, None
        crops = [self._images.crops[self._rows[index]] for index in indices]
        tuner = all_blocks.BlockTuner(small, crops, frozen[indices], settings, self._writer)
        history = {"curves": tuner.run(all_blocks.ROUNDS - is_trial, training_set)}
        file = run_folder.history_file(self._writer.folder, ALL_BLOCKS)
        self._writer.write_tensors(file.name, history)
        del tuner  # Its pixels make way for the tokens.
        if settings.last_block.cached:
            self._store = self._new_store()
        return self._keep_outputs(self._embed_again(self._rows, self._store))

    def _train(self, stage: str, labels: Sequence[str | None], checkpoint: Path) -> Tensor:
        settings, writer, encoder = self._settings, self._writer, require_tunable(self._encoder)
        indices = self._training_indices
        if stage == LAST_BLOCK:
            self._fit_cues(labels)
        data = TrainingSet.build(
            self._embeddings, labels, self._discover(labels), indices, settings
        )
        rows = [self._rows[index] for index in indices]
        crops = [self._images.crops[row] for row in rows]
        stored = sorted(set(self._rows) & set(self._scratch_rows))
        views: Views
        if stage == LAST_BLOCK and settings.last_block.cached:
            if self._store is None:
                self._store = self._new_store()
                self._embed_again(stored, self._store)
            views, ranks = CachedViews(self._store, rows), Ranks()
        else:
            self._store = None
            views, ranks = AugmentedViews(encoder, crops, writer.folder), self._machine.ranks
        if stage == PROMPTS:
            encoder.prompts.initialise(settings.prompts.start_noise, settings.seed)
        schedule = stage_schedule(stage, len(rows), settings)
        trainer = Trainer(encoder, views, data, schedule, settings, ranks)
        if checkpoint.exists():
            trainer.restore(read_tensors(checkpoint))
            log.info("Resuming stage %s after step %d", stage, trainer.steps_done)
        parts = {
            "encoder": encoder.state_dict(),
            "training_set": vars(data),
            "trainer": trainer.state(),
        }
        broadcast_stage(ranks, stage, self._examples, rows, settings, parts)
        write = partial(writer.write_tensors, checkpoint.name)
        run_steps(trainer, f"Training {stage}", write, self._machine.checkpoint_seconds)
        history = {"curves": trainer.curves, "prior": trainer.prior}
        writer.write_tensors(run_folder.history_file(writer.folder, stage).name, history)

        found = self._store.outputs(stored) if self._store else {}
        if rest := [row for row in self._rows if row not in found]:
            found |= self._embed_again(rest)
        return encoder.embeddings([found[row] for row in self._rows])

    def _fit_cues(self, labels: Sequence[str | None]) -> None:
        if not (width := self._settings.model.cues):
            return
        encoder, seen = require_tunable(self._encoder), self._trainable
        outputs = read_tensors(self._writer.folder / _OUTPUTS.format(self._trunk))["outputs"]
        cls, summaries = np.split(outputs.numpy()[seen], [encoder.vit.embed_dim], axis=1)
        encoder.cues.fit(cls, summaries, self._discover(labels).class_ids[seen], width)
        self._embeddings = encoder.embeddings(outputs).numpy()

    def _embed_again(
        self,
        rows: list[int],
        store: TokenStore | None = None,
        features: FeatureExtractor | None = None,
    ) -> dict[int, Tensor]:
        found = (features or self._features).outputs(self._images, rows, store)
        if gone := [row for row in rows if row not in found]:
            raise UserError(f"{self._images.crops[gone[0]]} changed during the run.")
        return found

    def _new_store(self) -> TokenStore:
        encoder, folder = require_tunable(self._encoder), self._writer.folder
        return TokenStore(self._scratch_rows, encoder, self._settings.precision, folder)

    def _discover(self, labels: Sequence[str | None]) -> Fit:
        found = fit_examples(self._embeddings, self._readable, labels, self._settings.discovery)
        return run_folder.with_priors(found, self._writer.fields["priors"])

    @property
    def _backbone(self) -> dict[str, Tensor]:
        return read_tensors(self._writer.folder / run_folder.BACKBONE)

    @cached_property
    def _training_indices(self) -> np.ndarray:
        indices = np.flatnonzero(np.isin(self._rows, self._scratch_rows) & self._trainable)
        if not len(indices):
            raise UserError("scratch_gigabytes leaves no room for an image to train on. Raise it.")
        return indices

    @cached_property
    def _scratch_rows(self) -> list[int]:
        """The rows that fit in scratch space, balanced over unlabelled, labelled and classes."""
        random = np.random.default_rng(self._settings.seed)
        names = np.unique([e.label or "" for e in self._examples], return_inverse=True)[1]
        labelled = np.array([example.label is not None for example in self._examples])
        in_class = rank_in_group(names, random.random(len(names)))
        order = np.argsort(rank_in_group(labelled.astype(int), in_class), kind="stable")
        encoder = require_tunable(self._encoder)
        token_bytes = 2 * encoder.token_count * encoder.vit.embed_dim
        row_bytes = max(token_bytes, 3 * self._settings.image_size**2)
        capacity = int(self._settings.scratch_gigabytes * 1e9 / row_bytes)
        return sorted(order[:capacity].tolist())

    @cached_property
    def _rows(self) -> list[int]:
        left_out = run_folder.read_table(self._writer.folder / run_folder.LEFT_OUT)
        return sorted(set(range(len(self._examples))) - {entry["row"] for entry in left_out})

    @cached_property
    def _readable(self) -> list[Example]:
        return [self._examples[row] for row in self._rows]

    @cached_property
    def _labels(self) -> list[str | None]:
        return [example.label for example in self._readable]

    @cached_property
    def _scenes(self) -> np.ndarray:
        return split_groups(self._readable)

    @cached_property
    def _groups(self) -> np.ndarray:
        """What a split keeps together: a scene or, without one, an image's boxes and duplicates."""
        frozen = read_tensors(run_folder.stage_file(self._writer.folder, FROZEN))[EMBEDDINGS]
        duplicates = Neighbours.find(frozen.numpy()).duplicate_groups(self._labels)
        # Look-alikes would chain separate scenes into one group, and understate the recall.
        in_scene = [example.scene is not None for example in self._readable]
        alone = len(duplicates) + np.arange(len(duplicates))
        return join_groups(np.where(in_scene, alone, duplicates), self._scenes)

    @cached_property
    def _held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the labelled images that no pass trains on, and of the hidden classes."""
        return split_held_out(self._labels, self._groups, self._settings.seed)

    @cached_property
    def _trainable(self) -> np.ndarray:
        """The unlabelled images of a held-out scene are not trained on either."""
        return ~np.isin(self._scenes, self._scenes[self._held_out[0]])

    @cached_property
    def _holdout(self) -> Holdout:
        return Holdout.without_leaks(self._labels, np.logical_or(*self._held_out), self._groups)
