"""A whole training run: its inputs, its stages and its report."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.locations import LOCATION, location_of

from .backbone import can_tune, default_size, load_any_encoder, not_tunable
from .base_encoder import BaseEncoder
from .cache import Cache
from .features import FeatureExtractor, ImageFiles
from .loading import Crop, crops_of
from .machine import Machine, native_precision
from .report.labels import write_labels
from .report.page import write_report
from .run_folder import (
    ALL_BLOCKS,
    DOWNLOADS,
    FROZEN,
    LABELS,
    LAST_BLOCK,
    PROMPTS,
    REPORT,
    RunFolder,
    checksums,
)
from .run_writer import RunWriter, check_resumable, open_writer, require_free_or_run
from .settings import TrainSettings
from .sources import Source, SourceReader
from .stage_runner import MIN_JUDGED_CLASSES, StageRunner
from .subject.encoders import NormalEncoder
from .subject.search import require_normal_class

log = logging.getLogger(__name__)

_STAGES = {
    "frozen": (FROZEN,),
    "fast": (FROZEN, LAST_BLOCK),
    "deep": (FROZEN, ALL_BLOCKS, LAST_BLOCK),
    "full": (FROZEN, ALL_BLOCKS, LAST_BLOCK, PROMPTS),
}


def train(
    labelled: Source | None,
    unlabelled: Source | None,
    out: Path,
    settings: TrainSettings,
    machine: Machine | None = None,
    reader: SourceReader = SourceReader(),  # noqa: B008 (it is frozen)
) -> RunFolder:
    """Train on labelled images, on unlabelled ones, or on both."""
    for source in (labelled, unlabelled):
        if isinstance(source, Path) and out.resolve().is_relative_to(source.resolve()):
            raise UserError(f"{out} lies among the images in {source}. Choose a place outside.")
    require_free_or_run(out)  # Before anything is downloaded into it.
    examples = reader.training_examples(labelled, unlabelled, out / DOWNLOADS)
    return train_examples(examples, out, settings, machine=machine)


def train_examples(
    examples: Sequence[Example],
    out: Path,
    settings: TrainSettings,
    priors: Mapping[str, float] | None = None,
    machine: Machine | None = None,
    report: bool = True,
    encoder: BaseEncoder | None = None,
) -> RunFolder:
    """Train, or resume the same run in `out`.

    `priors` are class frequencies, by name. An `encoder` takes the place of `settings.weights`.
    """
    machine = machine or Machine()
    settings = _resolved(settings, machine, len({e.label for e in examples} - {None}))
    require_normal_class(examples, settings)
    stored = check_resumable(out, settings) or {}
    encoder = encoder or load_any_encoder(settings)
    log.info("Preset %s, on %s in %s", settings.preset, machine.device, settings.precision)
    examples = [replace(example, path=example.path.absolute()) for example in examples]
    images = ImageFiles(crops_of(examples))
    listing: list[tuple] = [
        (str(e.path), e.label, images.digests.get(row), *_grouping(e))
        for row, e in enumerate(examples)
    ]
    if stored.get("images") != _digest(listing):  # Release 0.1.0 hashed the paths too.
        listing = [entry[1:] for entry in listing]
    with closing(Cache(machine.cache_folder, machine.cache_bytes)) as cache:
        features = FeatureExtractor(encoder.to(machine.device), settings.precision, cache)
        inputs = {
            "images": _digest(listing),
            "weights": encoder.fingerprint(settings.precision),
            "priors": {name: float(share) for name, share in (priors or {}).items()},
        }
        with open_writer(out, settings, inputs) as writer:
            if writer.fields["best_stage"]:
                log.info("%s already holds this run, finished", out)
                return RunFolder.open(out)
            runner = StageRunner(examples, images, features, writer, settings, machine)
            result = {
                "best_stage": runner.run(_stages(settings, writer.fields["settings"])),
                LOCATION: location_of(out),
            }
            run = RunFolder.from_fields(out, writer.fields | result)
            if stored:  # Its files have been on disk without checksums.
                run.verify_contents(stored["weights"])
            if report:
                _write_outputs(run, writer)
            writer.update(**result, checksums=checksums(out))
    return run


def embed_with_stage(
    run: RunFolder, stage: str, crops: list[Crop], machine: Machine
) -> dict[int, tuple[np.ndarray, float | None]]:
    """Return the embedding and any anomaly of each readable crop, by its index in `crops`."""
    encoder, images = run.load_encoder(stage).to(machine.device), ImageFiles(crops)
    exact = run.settings.precision == "float32"
    precision = "float32" if exact else native_precision(machine.device)
    with closing(Cache(machine.cache_folder, machine.cache_bytes)) as cache:
        features = FeatureExtractor(encoder, precision, cache)
        found = features.outputs(images, list(images.digests))
    if not found:
        return {}
    anomalies: list = [None] * len(found)
    if isinstance(encoder, NormalEncoder):
        anomalies = encoder.anomalies(encoder.findings(found.values()).scores).tolist()
    pairs = zip(encoder.embeddings(found.values()).numpy(), anomalies, strict=True)
    return dict(zip(found, pairs, strict=True))


def _stages(settings: TrainSettings, stored: Mapping[str, object]) -> list[str]:
    # A run that release 0.1.0 began goes on without the stage that it did not have.
    skipped = settings.all_blocks.steps == 0 or ALL_BLOCKS not in stored
    return [stage for stage in _STAGES[settings.preset] if not (skipped and stage == ALL_BLOCKS)]


def _grouping(example: Example) -> tuple[str | None, ...]:
    return (example.camera, example.scene) if example.camera or example.scene else ()


def _digest(listing: list[tuple]) -> str:
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _write_outputs(run: RunFolder, writer: RunWriter) -> None:
    found = run.fit(run.best_stage)
    discovered = sum(not info.known for info in found.catalog.classes)
    log.info("Discovered %d classes. Writing the report", discovered)
    with writer.atomic_path(LABELS) as path:
        write_labels(path, run, found)
    with writer.atomic_path(REPORT) as path:
        write_report(path, run, found)
    log.info("The best stage is %s. See %s", run.best_stage, run.path / REPORT)


def _resolved(settings: TrainSettings, machine: Machine, classes: int) -> TrainSettings:
    tunable = can_tune(settings.backbone)
    if settings.preset not in ("auto", "frozen") and not tunable:
        raise not_tunable(settings.backbone)
    if (settings.normal or settings.subject == "on") and not tunable:
        raise UserError(
            f"{'--normal' if settings.normal else '--subject on'} reads the patches of a plain ViT "
            f"such as DINOv2 or CLIP, and {settings.backbone} is not one."
        )
    if settings.normal and settings.subject == "on":
        raise UserError("With --normal the subject is what differs from it. Leave out --subject.")
    if settings.normal and settings.preset == "auto":
        # After tuning, only the held-out quarter of the normal images could calibrate.
        settings = replace(settings, preset="frozen")
    settings = replace(settings, image_size=settings.image_size or default_size(settings.backbone))
    if settings.preset == "auto" and (classes < MIN_JUDGED_CLASSES or not tunable):
        settings = replace(settings, preset="frozen")
    if settings.preset == "auto":
        settings = replace(settings, preset="fast")
    if settings.precision == "auto":
        # Other architectures are not known to be accurate in bfloat16.
        precision = native_precision(machine.device) if tunable else "float32"
        settings = replace(settings, precision=precision)
    if settings.batch_size % machine.ranks.count:
        raise UserError(
            f"{machine.ranks.count} processes cannot share a batch_size of {settings.batch_size}."
        )
    frame = settings.prompts.global_pixels(settings.image_size)
    if settings.preset == "full" and not (frame or settings.prompts.patch_width):
        raise UserError("With both widths at 0 there are no prompts to train. Use --preset fast.")
    return replace(settings, prompts=replace(settings.prompts, global_width=frame))
