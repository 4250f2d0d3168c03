"""Runs that were damaged or moved, with and without the fields that release 0.1.0 lacks."""

import hashlib
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from tiny_backbone import draw_classes, tiny_machine, tiny_run

from sptnet.export.exporter import export
from sptnet.formats.errors import UserError
from sptnet.formats.locations import Locator
from sptnet.formats.model_folder import ModelFolder, checksum
from sptnet.formats.stored_examples import starting_examples
from sptnet.retraining import original_run
from sptnet.training.run import train
from sptnet.training.run_folder import RunFolder

BLOCK = 4096


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A project that has been moved away from where it was trained."""
    root = tmp_path_factory.mktemp("stored")
    export(tiny_run(root / "trained-here", "full").path, root / "trained-here" / "model")
    return (root / "trained-here").rename(root / "original")


@pytest.fixture(params=["current", "0.1.0"])
def project(request, original, tmp_path):
    project = original.copy(tmp_path / "project")
    if request.param == "0.1.0":
        edit(project / "run" / "run.json", lambda run: (run.pop("checksums"), run.pop("location")))
        edit(project / "model" / "model.json", lambda model: model["about"].pop("location"))
    return project


def edit(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))


def zero_block(path, start):
    """Return whether that changed the file."""
    content = path.read_bytes()
    block = content[start : start + BLOCK]
    path.write_bytes(content[:start] + bytes(len(block)) + content[start + BLOCK :])
    return any(block)


def resume(project, settings):
    edit(project / "run" / "run.json", lambda run: run.update(best_stage=None))
    folders = (project / name for name in ("labelled", "unlabelled", "run"))
    weights = str(project / "tiny.safetensors")
    return train(*folders, replace(settings, weights=weights), tiny_machine(project))


@pytest.mark.parametrize(
    "name",
    [
        "backbone.safetensors",
        "stage-frozen.safetensors",
        "stage-prompts.safetensors",
        "examples.json",
    ],
)
def test_a_zeroed_block_is_noticed_anywhere(project, name):
    path = project / "run" / name
    content = path.read_bytes()
    starts = range(0, len(content), BLOCK)
    for start in np.random.default_rng(0).permutation(starts)[:12].tolist():
        if zero_block(path, start):
            with pytest.raises(UserError, match=f"{name} is damaged"):
                export(project / "run", project / "again", exact=True)
        path.write_bytes(content)
    assert not (project / "again").exists()


def test_damage_to_a_stopped_run_gets_no_checksum(project):
    settings = RunFolder.open(project / "run").settings
    zero_block(project / "run" / "backbone.safetensors", 50 * BLOCK)
    with pytest.raises(UserError, match=r"backbone\.safetensors is damaged"):
        resume(project, settings)


def test_a_moved_project_exports_the_same_model(project):
    moved, again = ModelFolder.open(project / "model"), export(project / "run", project / "again")

    assert again.id == moved.id and starting_examples(again) == starting_examples(moved)
    assert all(e.path.is_relative_to(project) for e in starting_examples(moved).values())


def test_a_run_or_a_model_may_move_without_its_images(project, tmp_path):
    run = resume(project, RunFolder.open(project / "run").settings)
    model = export(run.path, project / "again")
    images = starting_examples(model)
    (elsewhere := tmp_path / "a" / "b").mkdir(parents=True)

    assert RunFolder.open(run.path.move_into(elsewhere)).examples == run.examples
    assert starting_examples(ModelFolder.open(model.path.move_into(elsewhere))) == images


def test_a_model_moved_beside_another_run_keeps_its_own(original, tmp_path):
    own = tiny_run(tmp_path / "second").path
    export(own, tmp_path / "second" / "model", exact=True).path.move_into(tmp_path)
    (original / "run").copy_into(tmp_path)
    model = ModelFolder.open(tmp_path / "model")

    assert original_run(model, None).path == own
    shutil.rmtree(own)
    with pytest.raises(UserError, match=f"is gone from {own}"):
        original_run(model, None)


def test_a_copy_uses_its_own_images(tmp_path):
    for name in ("first", "copy"):
        draw_classes(tmp_path / name / "photos", [0], count=1)
    image, locate = (
        "photos/class-0/0-000.png",
        Locator(tmp_path / "copy/run", str(tmp_path / "first/run")),
    )
    assert locate(str(tmp_path / "first" / image)) == tmp_path / "copy" / image


@pytest.mark.parametrize("location", [r"C:\work\run", None])
def test_paths_from_windows_are_found(tmp_path, location):
    draw_classes(tmp_path / "photos", [0], count=1)
    locate = Locator(tmp_path / "run", location)
    assert locate(r"C:\work\photos\class-0\0-000.png") == tmp_path / "photos/class-0/0-000.png"
    assert str(locate(r"D:\other\0-000.png")) == r"D:\other\0-000.png"


def test_a_stopped_run_of_the_first_release_resumes(project):
    run = RunFolder.open(project / "run")
    listing = [(str(e.path), e.label, checksum(e.path)) for e in run.examples]
    digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    edit(run.path / "run.json", lambda fields: fields.update(images=digest))

    assert resume(project, run.settings).best_stage == run.best_stage


def test_missing_images_are_named(project):
    for name in ("labelled", "unlabelled"):
        shutil.rmtree(project / name)
    with pytest.raises(UserError, match=re.escape("trained-here/labelled/class-0/0-000.png")):
        export(project / "run", project / "again")


def test_other_images_under_the_same_names_are_refused(project):
    for path in project.glob("*labelled/*/*.png"):
        Image.new("RGB", (48, 48)).save(path)
    with pytest.raises(UserError, match="no longer give the embeddings"):
        export(project / "run", project / "again")
