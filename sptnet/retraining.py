"""Training again with what a stream has learnt, and comparing the two models."""

import logging
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.discovery.fit import fit
from sptnet.export.exporter import export
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, read_description, write_description
from sptnet.formats.locations import LOCATION, Locator, location_of
from sptnet.formats.model_folder import ModelFolder, checksum
from sptnet.inference.origins import starting_images
from sptnet.pipeline.retraining.dataset import reviewed_labels, write_thumbnail
from sptnet.pipeline.state.view import StateView, digest_in_name, starting_samples
from sptnet.training import run_folder
from sptnet.training.machine import Machine
from sptnet.training.run import train_examples
from sptnet.training.run_folder import FROZEN, RunFolder
from sptnet.training.settings import TrainSettings
from sptnet.training.validation import Holdout

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
DESCRIPTION = "retraining.json"
IMAGES, RUN, MODEL = "images", "run", "model"
_MIN_COMPARED_IMAGES = 20


class Comparison(NamedTuple):
    images: int
    recalls: dict[str, dict[str, float | None]]  # In percent, by model and group of classes.


def original_run(model: ModelFolder, run: Path | None) -> RunFolder:
    if run:
        return RunFolder.open(run)
    stored, expected = model.about.get("run"), model.about.get("run_checksum")
    # A model that moved alone may now lie beside another run of the same name.
    for path in (model.locate(stored), Path(stored)) if stored else ():
        description = path / run_folder.DESCRIPTION
        if description.is_file() and expected in (None, checksum(description)):
            return RunFolder.open(path)
    where = f" from {stored}" if stored else ""
    raise UserError(f"The run of {model.path} is gone{where}. Give its path with --run.")


def retrain(
    model: ModelFolder,
    original: RunFolder,
    state: Path,
    out: Path,
    settings: TrainSettings,
    machine: Machine,
    exact: bool,
) -> Comparison | None:
    """Write out/images, out/run and out/model, or resume. Return both models' held-out scores."""
    out = out.absolute()
    if not (out / DESCRIPTION).exists():
        _write_training_set(model, original, state, out)
    fields = read_description(out / DESCRIPTION, FORMAT_VERSION, "retraining")
    if fields["model"] != model.id:
        raise UserError(f"{out} retrains model {fields['model']}. Choose another --out.")
    locate = Locator(out, fields.get(LOCATION))
    # The paths of thumbnails are relative to `out`, and those of the original images absolute.
    examples = [
        Example(out / path if path.startswith(IMAGES) else locate(path), label)
        for path, label in fields["examples"]
    ]
    backbone = original.load_backbone()
    run = train_examples(examples, out / RUN, settings, fields["priors"], machine, encoder=backbone)
    exported = (out / MODEL).exists()
    new = ModelFolder.open(out / MODEL) if exported else export(run.path, out / MODEL, exact=exact)
    with StateView.open(state) as view:
        return _compare(view, model, original, new, run)


def _write_training_set(model: ModelFolder, original: RunFolder, state: Path, out: Path) -> None:
    """Snapshot the training set, so that a resumed run is unaffected by the live stream."""
    with StateView.open(state) as view, new_folder(out) as scratch:
        view.require_model(model)
        examples = _original_examples(view, model, original.examples)
        reviewed = reviewed_labels(view)
        set_aside = view.samples.pinned & (view.class_ids == NOVEL)
        for row in sorted(view.digests.values()):
            if not set_aside[row]:
                path = write_thumbnail(view, row, scratch / IMAGES)
                examples.append(Example(path.relative_to(scratch), reviewed.get(row)))
        catalog = view.catalog
        names = [info.name for info in catalog.classes]
        fields: dict[str, Any] = {
            "model": model.id,
            LOCATION: location_of(out),
            "priors": dict(zip(names, catalog.priors.tolist(), strict=True)),
            "examples": [(str(path), label) for path, label in examples],
        }
        write_description(scratch / DESCRIPTION, FORMAT_VERSION, fields)
    unlabelled = sum(label is None for _, label in examples)
    counts = len(examples) - unlabelled, len(reviewed), unlabelled
    log.info("Training on %d labelled images, %d of them reviewed, and %d unlabelled", *counts)


def _original_examples(
    view: StateView, model: ModelFolder, examples: Sequence[Example]
) -> list[Example]:
    """Return the earlier examples under their current class names, less those in the state."""
    ids = view.ids_of_labels(model, model)
    kept = [
        Example(path, view.catalog.info(ids[label]).name if label in ids else label)
        for path, label in examples
        if ids.get(label or "") != NOVEL and digest_in_name(path) not in view.digests
    ]
    lost = {label for _, label in kept} - {label for path, label in kept if path.is_file()}
    if names := sorted(filter(None, lost)):
        example = next(path for path, label in kept if label == names[0])
        raise UserError(
            f"The training images of {', '.join(names)} are gone, such as {example}. "
            "Put them back, or move them along with the run."
        )
    return kept


def _compare(
    view: StateView, model: ModelFolder, original: RunFolder, new: ModelFolder, run: RunFolder
) -> Comparison | None:
    """Fit both models' embeddings to the same labels, and score on images held out from both."""
    view.require_model(model)
    rows = view.rows_of_files(model)
    trained = ~original.held_out & (model.about["stage"] != FROZEN)
    trained_on = {path for path, _ in compress(original.examples, trained)}
    label_and_split: Mapping[Path, tuple[str | None, bool]] = {
        path: (label, bool(out) and path not in trained_on)
        for (path, label), out in zip(run.examples, run.held_out, strict=True)
    }
    samples, files = starting_samples(new), starting_images(new)
    pairs = [
        (row, index, *label_and_split[files[key]])
        for index, key in enumerate(samples.keys.tolist())
        if files[key] in label_and_split
        and (row := view.digests.get(digest_in_name(files[key]), rows.get(files[key]))) is not None
    ]
    if sum(held_out for *_, held_out in pairs) < _MIN_COMPARED_IMAGES:
        return None
    in_state, in_new, labels, held_out = map(list, zip(*pairs, strict=True))
    holdout = Holdout(labels, np.array(held_out))
    original_class = np.isin(
        [*map(str, labels)], [info.name for info in view.catalog.classes if info.known]
    )
    parts = {"all": True, "original": original_class, "reviewed": ~original_class}
    spaces = {"current": view.samples.embeddings[in_state], "new": samples.embeddings[in_new]}
    recalls = {}
    for name, embeddings in spaces.items():
        found = fit(embeddings, holdout.train_labels, run.settings.discovery)
        recalls[name] = {
            part: Holdout(labels, holdout.held_out & rows).score(found)["all"]
            for part, rows in parts.items()
        }
    return Comparison(sum(held_out), recalls)
