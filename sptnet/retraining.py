"""Training again with what a stream has learnt, and comparing the two models."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sptnet.discovery.catalog import NOVEL
from sptnet.export.exporter import export
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, read_description, write_description
from sptnet.formats.locations import LOCATION, Locator, location_of
from sptnet.formats.model_folder import ModelFolder, checksum
from sptnet.formats.stored_examples import from_record, starting_examples, to_record
from sptnet.inference.results import Labeller
from sptnet.pipeline.retraining.dataset import write_thumbnail
from sptnet.pipeline.retraining.reviewed import ReviewedView
from sptnet.pipeline.review.names import awaits_review
from sptnet.pipeline.state.view import Crop, StateView, digest_in_name, starting_samples
from sptnet.training import run_folder
from sptnet.training.fitting import fit_examples
from sptnet.training.machine import Machine
from sptnet.training.run import train_examples
from sptnet.training.run_folder import RunFolder
from sptnet.training.settings import TrainSettings
from sptnet.training.validation import Holdout

log = logging.getLogger(__name__)

FORMAT_VERSION = 2  # Version 1 lists each example as its path and label alone.
DESCRIPTION = "retraining.json"
IMAGES, RUN, MODEL = "images", "run", "model"
_MIN_COMPARED_IMAGES = 20

type Attributed = tuple[Example, Labeller | None]  # With who gave its label, if it has one.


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
    person_only: bool,
) -> Comparison | None:
    """Write out/images, out/run and out/model, or resume. Return both models' held-out scores."""
    out = out.absolute()
    if not (out / DESCRIPTION).exists():
        _write_training_set(model, original, state, out, person_only)
    fields = read_description(out / DESCRIPTION, FORMAT_VERSION, "retraining")
    if fields["model"] != model.id:
        raise UserError(f"{out} retrains model {fields['model']}. Choose another --out.")
    if fields.get("person_only", False) != person_only:
        began = "without" if person_only else "with"
        raise UserError(f"{out} was begun {began} --person-only. Choose another --out.")
    examples = [example for example, _ in _read_training_set(out)]
    settings = replace(settings, normal=fields.get("normal"))
    backbone = original.load_backbone()
    run = train_examples(examples, out / RUN, settings, fields["priors"], machine, encoder=backbone)
    exported = (out / MODEL).exists()
    new = ModelFolder.open(out / MODEL) if exported else export(run.path, out / MODEL, exact=exact)
    with StateView.open(state) as view:
        return _compare(view, model, original, new, run)


def _read_training_set(out: Path) -> Iterator[Attributed]:
    fields = read_description(out / DESCRIPTION, FORMAT_VERSION, "retraining")
    locate = Locator(out, fields.get(LOCATION))
    for stored in fields["examples"]:
        record = stored if isinstance(stored, dict) else {"path": stored[0], "label": stored[1]}
        # The paths of thumbnails are relative to `out`, and those of the original images absolute.
        is_thumbnail = record["path"].startswith(IMAGES)
        example = from_record(record, out.joinpath if is_thumbnail else locate)
        # Version 1 does not say who labelled a thumbnail.
        labeller = record.get("labelled_by", "model" if is_thumbnail else "person")
        yield example, labeller if example.label else None


def _labellers(run: RunFolder) -> list[Labeller | None]:
    """Say who labelled each of a run's examples. Only a retraining has the model's labels."""
    out, by_model = run.path.absolute().parent, set[Crop]()
    if run.path.name == RUN and (out / DESCRIPTION).is_file():
        by_model = {(e.path.resolve(), e.box) for e, by in _read_training_set(out) if by == "model"}
    return [
        None if e.label is None else "model" if (e.path.resolve(), e.box) in by_model else "person"
        for e in run.examples
    ]


def _write_training_set(
    model: ModelFolder, original: RunFolder, state: Path, out: Path, person_only: bool
) -> None:
    """Snapshot the training set, so that a resumed run is unaffected by the live stream."""
    with ReviewedView.open(state) as view, new_folder(out) as scratch:
        view.require_model(model)
        examples = _original_examples(view, model, original, person_only)
        examples += _stored_examples(view, scratch, person_only)
        catalog = view.catalog
        names = [info.name for info in catalog.classes]
        fields: dict[str, Any] = {
            "model": model.id,
            "person_only": person_only,
            "normal": _normal_name(view, model, original),
            LOCATION: location_of(out),
            "priors": dict(zip(names, catalog.priors.tolist(), strict=True)),
            "examples": [to_record(example) | {"labelled_by": by} for example, by in examples],
        }
        write_description(scratch / DESCRIPTION, FORMAT_VERSION, fields)
    counts = Counter(labeller for _, labeller in examples)
    log.info(
        "Training on %d images that a person labelled, %d that the model labelled, "
        "and %d unlabelled",
        *(counts["person"], counts["model"], counts[None]),
    )
    if person_only:
        named = {info.name for info in catalog.classes if not awaits_review(info)}
        if bare := sorted(named - {example.label for example, _ in examples}):
            log.warning("No person labelled a stored image of %s", ", ".join(bare))


def _normal_name(view: StateView, model: ModelFolder, original: RunFolder) -> str | None:
    """Return the normal class's present name. None if there is none, or a person retired it."""
    class_id = view.ids_of_labels(model, model).get(original.settings.normal or "", NOVEL)
    return None if class_id == NOVEL else view.catalog.info(class_id).name


def _stored_examples(view: ReviewedView, root: Path, person_only: bool) -> Iterator[Attributed]:
    """Write the state's thumbnails below `root`. That of a box is already its crop."""
    reviewed = view.labels(view.stored.tolist(), person_only)
    set_aside = view.samples.pinned & (view.class_ids == NOVEL)
    ids = {row: view.image_id(row) for row in sorted(view.digests.values()) if not set_aside[row]}
    counts = Counter(ids.values())
    for row, image_id in ids.items():
        path, context = write_thumbnail(view, row, root / IMAGES), view.context(row)
        # An image's boxes are now separate files, which only a scene keeps on one side of a split.
        scene = context.scene or (image_id if counts[image_id] > 1 else None)
        (label, labeller), relative = reviewed.get(row, (None, None)), path.relative_to(root)
        yield Example(relative, label, None, context.camera, scene, context.time), labeller


def _original_examples(
    view: ReviewedView, model: ModelFolder, original: RunFolder, person_only: bool
) -> list[Attributed]:
    """Return the earlier examples under their current class names, less those in the state.

    An unlabelled one may get the label that the model gave it in a reviewed class.
    """
    ids, rows = view.ids_of_labels(model, model), view.rows_of_files(model)
    reviewed = view.labels(rows.values(), person_only)

    def current(example: Example, labeller: Labeller | None) -> Attributed:
        if (label := example.label) is None:
            label, labeller = reviewed.get(rows.get((example.path, example.box), -1), (None, None))
        elif labeller == "model" and person_only:
            label, labeller = None, None
        elif label in ids:
            label = view.catalog.info(ids[label]).name
        return replace(example, label=label), labeller

    kept = [
        current(example, labeller)
        for example, labeller in zip(original.examples, _labellers(original), strict=True)
        if ids.get(example.label or "") != NOVEL
        and digest_in_name(example.path) not in view.digests
    ]
    lost = {e.label for e, _ in kept} - {e.label for e, _ in kept if e.path.is_file()}
    if names := sorted(filter(None, lost)):
        example = next(e.path for e, _ in kept if e.label == names[0])
        raise UserError(
            f"The training images of {', '.join(names)} are gone, such as {example}. "
            "Put them back, or move them along with the run."
        )
    return kept


def _compare(
    view: StateView, model: ModelFolder, original: RunFolder, new: ModelFolder, run: RunFolder
) -> Comparison | None:
    """Fit both models' embeddings to the same labels, and score on images held out from both.

    Only labels that a person gave are scored: the others are the current model's own answers.
    """
    view.require_model(model)
    rows = view.rows_of_files(model)
    trained = ~original.held_out & original.is_tuned(model.about["stage"])
    trained_on = {e.scene or e.path for e in compress(original.examples, trained)}
    in_run = {
        (example.path, example.box): (
            example,
            out and (example.scene or example.path) not in trained_on,
            labeller == "person",
        )
        for example, out, labeller in zip(
            run.examples, run.held_out.tolist(), _labellers(run), strict=True
        )
    }
    samples, origins = starting_samples(new), starting_examples(new)
    places = [(origins[key].path, origins[key].box) for key in samples.keys.tolist()]
    pairs = [
        (row, index, *in_run[place])
        for index, place in enumerate(places)
        if place in in_run
        and (row := view.digests.get(digest_in_name(place[0]), rows.get(place))) is not None
    ]
    scored = np.array([held_out and by_person for *_, held_out, by_person in pairs], bool)
    if scored.sum() < _MIN_COMPARED_IMAGES:
        return None
    in_state, in_new, examples, held_out, _ = map(list, zip(*pairs, strict=True))
    labels = [example.label for example in examples]
    holdout = Holdout(labels, np.array(held_out))
    original_class = np.isin(
        [*map(str, labels)], [info.name for info in view.catalog.classes if info.known]
    )
    parts = {"all": True, "original": original_class, "reviewed": ~original_class}
    spaces = {"current": view.samples.embeddings[in_state], "new": samples.embeddings[in_new]}
    recalls = {}
    for name, embeddings in spaces.items():
        found = fit_examples(embeddings, examples, holdout.train_labels, run.settings.discovery)
        recalls[name] = {
            part: Holdout(labels, scored & rows).score(found)["all"] for part, rows in parts.items()
        }
    return Comparison(int(scored.sum()), recalls)
