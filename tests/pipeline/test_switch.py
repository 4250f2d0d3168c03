import csv
import io
import shutil

import pytest
import toy_world
from commands import eventually, json_lines, labels, refusal, run
from hypothesis import given
from hypothesis import strategies as st

from sptnet.formats.datasets import list_examples
from sptnet.formats.files import is_clutter
from sptnet.pipeline.retraining.dataset import safe_name


def classes(state):
    table = io.StringIO(run("classes", "list", "--state", state).stdout)
    return {row["name"]: row["id"] for row in csv.DictReader(table)}


def answers(model, state, numbers, folder):
    """Return the label and id that most unseen pictures of each class get."""
    toy_world.write_pictures(folder, [n for n in numbers for _ in range(5)], start=5000)
    results = json_lines(run("predict", model.path, folder, "--state", state).stdout)
    said = [(result["label"], str(result["class_id"])) for result in results]
    return [max(said[i : i + 5], key=said[i : i + 5].count) for i in range(0, len(said), 5)]


@pytest.fixture(scope="module")
def reviewed(model, tmp_path_factory):
    """A state in which class 10 is called fox, class-0 is renamed, and class-1 is in class-2."""
    root = tmp_path_factory.mktemp("reviewed")
    truth = toy_world.write_pictures(root / "images", toy_world.arrivals(400))
    run("stream", model.path, "--state", root / "state", "--folder", root / "images")
    found = [
        row["label"] for name, row in labels(root / "state").items() if truth[name] == "class-10"
    ]
    for edit in (
        ("rename", max(found, key=found.count), "../fox"),
        ("rename", "class-0", "zero"),
        ("merge", "class-1", "class-2"),
    ):
        run("classes", *edit, "--state", root / "state")
    return root / "state"


def test_a_switch_and_its_rollback_keep_every_class_and_label(model, reviewed, tmp_path):
    state = shutil.copytree(reviewed, tmp_path / "state")
    before, ids = labels(state), classes(state)
    # Its starting catalog numbers the classes differently, lacks two and adds one.
    new = toy_world.write_model(tmp_path / "new", seed=1, known=[0, 2, 3, 4, 20])
    expected = [(name, ids[name]) for name in ("zero", "class-2", "class-3", "class-5", "../fox")]

    run("switch", model.path, "--state", state, "--to", new.path)
    added = classes(state).items() - ids.items()
    assert labels(state) == before and len(classes(state)) == len(ids) + 1
    assert answers(new, state, [0, 1, 3, 5, 10, 20], tmp_path / "a") == [*expected, *added]
    assert "switch" in refusal("stream", model.path, "--state", state, "--folder", tmp_path / "a")

    going_back = ("switch", new.path, "--state", state, "--to", model.path)
    assert "no image to carry them over: 'class-20'" in refusal(*going_back)
    run("stream", new.path, "--state", state, "--folder", tmp_path / "a")
    before = labels(state)
    run(*going_back)
    assert labels(state) == before
    assert answers(model, state, [0, 1, 3, 5, 10, 20], tmp_path / "b") == [*expected, *added]


def test_workers_are_replaced_one_at_a_time_and_back(model, kafka, start, tmp_path):
    state, sent = tmp_path / "state", []
    new = toy_world.write_model(tmp_path / "new", seed=1, known=[5, 4, 3, 2, 1])

    def play(role, folder):
        options = ("--role", role, "--state", state)
        service = start("stream", folder.path, *options, environment=kafka.environment)
        service.says("Answering|Discovering")
        return service

    def send(numbers):
        first = len(sent)
        sent.extend(numbers)
        pairs = enumerate(numbers, first)
        kafka.send([(f"k{i}".encode(), toy_world.picture(n, 2000 + i)) for i, n in pairs])
        return kafka.answers(len(sent))

    discoverer = play("discoverer", model)
    old_worker = play("worker", model)
    send([0, 10] * 20)
    fox = eventually(lambda: kafka.values("classes"))[0]["name"]
    run("classes", "rename", fox, "fox", "--state", state)
    ids = classes(state)
    discoverer.stop()
    run("switch", model.path, "--state", state, "--to", new.path)
    send([12] * 30)  # A new class, seen only by the old model's worker.
    discoverer = play("discoverer", new)
    eventually(lambda: discoverer.metric("sptnet_classes", status="discovered") == 2)
    new_worker = play("worker", new)
    while not new_worker.metric("sptnet_images_total"):
        send([3, 10] * 10)
    old_worker.stop()
    send([0, 3, 10, 12] * 5)

    discoverer.stop()
    run("switch", new.path, "--state", state, "--to", model.path)
    send([0, 3, 10, 12] * 5)
    play("discoverer", model)
    play("worker", model)
    new_worker.stop()
    assert {result["model"] for result in send([0, 3, 10, 12] * 5)} == {model.id, new.id}

    eventually(lambda: kafka.agrees_with(state))
    final = {name: row["label"] for name, row in labels(state).items()}
    assert len(final) == len(sent)
    ((found, _),) = classes(state).items() - ids.items()
    assert ids.items() <= classes(state).items()
    names = {0: "class-0", 3: "class-3", 10: "fox", 12: found}
    right = [final[f"k{index}"] == names[number] for index, number in enumerate(sent)]
    assert sum(right) > 0.9 * len(sent)
    assert {*final.values()} <= {*names.values(), ""}


def test_dataset_writes_the_reviewed_images(model, reviewed, tmp_path):
    run("dataset", "--state", reviewed, "--out", tmp_path / "set")
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    folders = {folder.name: [*folder.iterdir()] for folder in tmp_path.glob("set/*/")}
    foxes = folders.pop(safe_name("../fox"))
    assert folders.keys() <= {"zero", "class-2"}
    rows = labels(reviewed)
    expected = sorted(name[:6] for name, row in rows.items() if row["label"] == "../fox")
    assert sorted(path.name[:6] for path in foxes) == expected
    assert "already exists" in refusal("dataset", "--state", reviewed, "--out", tmp_path / "set")


def test_dataset_says_who_gave_each_label_and_can_leave_out_the_models(reviewed, tmp_path):
    state = shutil.copytree(reviewed, tmp_path / "state")
    alone = ("dataset", "--state", state, "--out", tmp_path / "alone", "--person-only")
    assert "no images that a person labelled" in refusal(*alone)
    chosen = [name for name, row in labels(state).items() if row["label"] == "../fox"][:3]
    run("classes", "move", *chosen, "--to", "../fox", "--state", state)
    run("classes", "rename", "../fox", "_unlabeled", "--state", state)

    log = run("dataset", "--state", state, "--out", tmp_path / "all").stderr
    rows = [*csv.DictReader(io.StringIO((tmp_path / "all/labels.csv").read_text()))]
    by_person = [row["path"] for row in rows if row["labelled_by"] == "person"]
    assert sorted(path.split("/")[1][:6] for path in by_person) == [name[:6] for name in chosen]
    assert f"3 images that a person labelled, and {len(rows) - 3} that the model" in log
    run(*alone)
    for source in ("alone", "alone/labels.csv"):
        labelled = [each.path for each in list_examples(tmp_path / source) if each.label]
        assert sorted(labelled) == sorted(tmp_path / "alone" / path for path in by_person)


names = st.text("./\\%2EF a:\0é", min_size=1) | st.sampled_from(["CON", "x.tmp", "é" * 300])


@given(names, names)
def test_safe_names_stay_in_their_folder_and_apart(first, second):
    name = safe_name(first)
    assert not set(name) & set("/\\:\0") and not is_clutter(name) and len(name.encode()) < 255
    assert (name == safe_name(second)) == (first == second)
