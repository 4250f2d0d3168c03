import json

from commands import json_lines, labels, run
from tiny_backbone import draw_classes, tiny_machine, tiny_settings, write_weights

from sptnet.export.exporter import export
from sptnet.training.run import train


def test_a_retrained_model_knows_todays_names_and_can_take_over(tmp_path):
    labelled = draw_classes(tmp_path / "labelled", count=25)
    settings = tiny_settings(write_weights(tmp_path / "tiny.safetensors"), "frozen")
    first = train(labelled, None, tmp_path / "run", settings, tiny_machine(tmp_path))
    model = export(first.path, tmp_path / "model", exact=True).path
    state, out = tmp_path / "state", tmp_path / "next"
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
    trained = {label for _, label in gathered["examples"]}
    assert trained == {"zero", "class-1", "class-2", "class-3", "owl", None}
    assert gathered["priors"]["owl"] > gathered["priors"]["class-3"]

    later = draw_classes(tmp_path / "later", [0, 6], count=5, seed=3)
    run(*done.stdout.splitlines()[-1].split()[1:])
    assert labels(state) == before
    for with_state in ((), ("--state", state)):
        results = json_lines(run("predict", out / "model", later, *with_state).stdout)
        assert [r["candidates"][0]["label"] for r in results] == ["zero"] * 5 + ["owl"] * 5
