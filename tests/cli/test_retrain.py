import json
from collections import Counter
from dataclasses import replace

import pytest
from commands import json_lines, labels, refusal, run
from tiny_backbone import draw_classes, draw_frames, tiny_machine, tiny_settings, write_weights

from sptnet.export.exporter import export
from sptnet.formats.datasets import list_examples
from sptnet.pipeline.state.view import StateView
from sptnet.training.run import train, train_examples
from sptnet.training.run_folder import RunFolder


def test_a_moved_project_is_retrained_with_todays_names_and_can_take_over(tmp_path):
    before_move, project = tmp_path / "first", tmp_path / "renamed"
    labelled = draw_classes(before_move / "labelled", count=25)
    settings = tiny_settings(write_weights(tmp_path / "tiny.safetensors"), "frozen")
    first = train(labelled, None, before_move / "run", settings, tiny_machine(tmp_path))
    export(first.path, before_move / "model", exact=True)
    before_move.rename(project)
    (tmp_path / "tiny.safetensors").unlink()
    model, state, out = project / "model", project / "state", project / "next"
    images = draw_classes(tmp_path / "stream", [0, 1, 6], count=40, seed=2)
    run("stream", model, "--state", state, "--folder", images)
    found = [row["label"] for name, row in labels(state).items() if name.startswith("class-6")]
    run("classes", "rename", max(found, key=found.count), "owl", "--state", state)
    run("classes", "rename", "class-0", "zero", "--state", state)
    owls = [name for name, row in labels(state).items() if row["label"] == "owl"]
    run("classes", "move", *owls[:5], "--to", "owl", "--state", state)
    before = labels(state)

    options = ("--preset", "fast", "--exact", "--cache", tmp_path / "cache")
    done = run("retrain", model, "--state", state, "--out", out, *options)
    assert [line.split()[0] for line in done.stdout.splitlines()[2:4]] == ["current", "new"]
    gathered = json.loads((out / "retraining.json").read_text())
    trained = {record["label"] for record in gathered["examples"]}
    assert trained == {"zero", "class-1", "class-2", "class-3", "owl", None}
    givers = Counter(record["labelled_by"] for record in gathered["examples"])
    assert givers["person"] == 100 + 5 and givers["model"] >= len(owls) - 5
    assert f"105 images that a person labelled, {givers['model']} that the model" in done.stderr
    held_out = zip(gathered["examples"], RunFolder.open(out / "run").held_out, strict=True)
    compared = Counter(record["labelled_by"] for record, is_held_out in held_out if is_held_out)
    assert compared["model"] and f"on {compared['person']} images" in done.stdout
    line = refusal("retrain", model, "--state", state, "--out", out, "--person-only")
    assert "begun without --person-only" in line
    assert gathered["priors"]["owl"] > gathered["priors"]["class-3"]

    # Moved again, the same command finds its run finished.
    project = project.rename(tmp_path / "renamed-again")
    model, state, out = project / "model", project / "state", project / "next"
    done = run("retrain", model, "--state", state, "--out", out, *options)
    assert "already holds this run" in done.stderr and "current" in done.stdout
    (project / "labelled").rename(tmp_path / "away")
    line = refusal("retrain", model, "--state", state, "--out", project / "third", *options)
    assert "first/labelled/class-1/1-000.png" in line
    (tmp_path / "away").rename(project / "labelled")

    later = draw_classes(tmp_path / "later", [0, 6], count=5, seed=3)
    run(*done.stdout.splitlines()[-1].split()[1:])
    assert labels(state) == before
    for with_state in ((), ("--state", state)):
        results = json_lines(run("predict", out / "model", later, *with_state).stdout)
        assert [r["candidates"][0]["label"] for r in results] == ["zero"] * 5 + ["owl"] * 5


@pytest.mark.parametrize("known", [("class-0", "class-1"), ()])
def test_a_run_on_boxes_is_retrained_with_the_names_given_since(tmp_path, known):
    settings = tiny_settings(write_weights(tmp_path / "tiny.safetensors"), "frozen")
    table = draw_frames(tmp_path / "data", scenes=48)
    listed = [e if e.label in known else replace(e, label=None) for e in list_examples(table)]
    first = train_examples(listed, tmp_path / "run", settings, None, tiny_machine(tmp_path), False)
    model, state, out = tmp_path / "model", tmp_path / "state", tmp_path / "next"
    export(first.path, model, exact=True)
    later = draw_frames(tmp_path / "later", scenes=4, seed=1)
    run("stream", model, "--state", state, "--folder", later.parent / "frames", "--metadata", later)
    with StateView.open(state) as view:  # The stream may have revised the run's own classes.
        names = view.catalog.names(view.class_ids[: len(listed)])
    given = {names[16]: "owl", names[17]: "fox"}  # The first boxes of classes 2 and 3.
    for old, new in given.items():
        run("classes", "rename", old, new, "--state", state)

    options = ("--preset", "fast", "--exact", "--cache", tmp_path / "cache")
    done = run("retrain", model, "--state", state, "--out", out, *options)

    examples = RunFolder.open(out / "run").examples
    earlier, stored = examples[:192], examples[192:]
    assert earlier == [
        replace(e, label=e.label or given.get(name)) for e, name in zip(listed, names, strict=True)
    ]
    assert stored and all(e.camera and e.scene.startswith("1-") and not e.box for e in stored)
    # With no known class, every label is the current model's own answer.
    assert ("current" if known else "not compared") in done.stdout
    run(*done.stdout.splitlines()[-1].split()[1:])
