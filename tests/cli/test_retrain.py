import json

from commands import json_lines, labels, refusal, run
from tiny_backbone import draw_classes, tiny_machine, tiny_settings, write_weights

from sptnet.export.exporter import export
from sptnet.training.run import train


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
    before = labels(state)

    options = ("--preset", "fast", "--exact", "--cache", tmp_path / "cache")
    done = run("retrain", model, "--state", state, "--out", out, *options)
    assert [line.split()[0] for line in done.stdout.splitlines()[2:4]] == ["current", "new"]
    gathered = json.loads((out / "retraining.json").read_text())
    trained = {record["label"] for record in gathered["examples"]}
    assert trained == {"zero", "class-1", "class-2", "class-3", "owl", None}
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
