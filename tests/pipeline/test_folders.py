"""Folders as they really come: unreadable in parts, with the same names, moved and emptied."""

import os
import shutil
from pathlib import Path

import pytest
import toy_world
from commands import UNPRIVILEGED, Service, eventually, json_lines, labels, run

from sptnet.pipeline.state.reader import read_state


@pytest.fixture
def stream(model, tmp_path):
    def new_ids(folder, *options):
        done = run(
            "stream", model.path, "--state", tmp_path / "state", "--folder", folder, *options
        )
        return [result["id"] for result in json_lines(done.stdout) if not result["revision"]]

    return new_ids


def seen_files(state):
    with read_state(state) as reader:
        return sum(len([*reader.files.signatures(folder)]) for folder in reader.files.folders())


def test_unreadable_subfolders_and_link_loops_are_skipped_named_and_counted(model, tmp_path):
    images = tmp_path / "images"
    toy_world.write_pictures(images, [0])
    toy_world.write_pictures(images / "locked", [1])
    (images / "locked").chmod(0)
    (images / "loop").symlink_to("loop")
    command = ("stream", model.path, "--state", tmp_path / "state", "--folder", images)
    done = run(*command, prefix=UNPRIVILEGED)
    assert [result["id"] for result in json_lines(done.stdout)] == ["000000.png"]
    assert all(f"Skipped {images / name}" in done.stderr for name in ("locked", "loop"))

    watch = Service(tmp_path / "watch", *command, "--watch", "--port", 0, prefix=UNPRIVILEGED)
    try:
        eventually(lambda: watch.metric("sptnet_skipped_folders") == 2)
        toy_world.write_pictures(images, [2], start=1)
        eventually(lambda: watch.results)
        (images / "locked").chmod(0o700)
        eventually(lambda: len(watch.results) == 2)
        assert watch.metric("sptnet_skipped_folders") == 1 and watch.log.count("Skipped") == 2
        images.rename(tmp_path / "away")
        eventually(lambda: watch.get("/readyz") == (503, "all: cannot list the folder\n"))
    finally:
        watch.kill()


def test_cards_with_the_same_names_lose_no_label_and_none_counts_twice(stream, tmp_path):
    first, second, third = (tmp_path / name for name in ("first", "second", "third"))
    for number, card in enumerate((first, second, third)):
        toy_world.write_pictures(card / "DCIM", [number] * 3)
    names = [f"DCIM/00000{index}.png" for index in range(3)]
    assert stream(first) == names
    assert stream(second) == [f"{second.resolve()}/{name}" for name in names]
    moved = second.rename(tmp_path / "moved")
    assert len(stream(third.rename(second))) == 3  # Another card at the same mount point.
    assert stream(first) == stream(moved) == []
    final = labels(tmp_path / "state")
    assert [row["label"] for row in final.values()] == [f"class-{n // 3}" for n in range(9)]

    toy_world.write_pictures(moved / "DCIM", [4])
    assert stream(moved) == [f"{second.resolve()}/{names[0]}"]
    assert labels(tmp_path / "state").keys() == final.keys()


def test_deleted_files_are_forgotten_and_still_not_counted_twice(stream, tmp_path):
    images, state = tmp_path / "images", tmp_path / "state"
    toy_world.write_pictures(images, [0, 1] * 5)
    stream(images)
    for path in sorted(images.iterdir())[2:]:
        path.unlink()
    assert stream(images) == [] and seen_files(state) == 2
    toy_world.write_pictures(images, [0, 1] * 5)
    assert stream(images) == [] and seen_files(state) == 10


def test_a_moved_folder_is_known_beyond_the_ledger_and_leaves_no_rows(stream, tmp_path):
    images = tmp_path / "images"
    images.mkdir()
    for index in range(1100):  # More than one batch of known files.
        (images / f"{index}.png").touch()
    assert len(stream(images, "--ledger-rows", 5)) == 1100
    moved = shutil.move(images, tmp_path / "moved")
    toy_world.write_pictures(moved / "z", [0])
    assert stream(moved) == ["z/000000.png"] and seen_files(tmp_path / "state") == 1101


def test_watching_goes_on_answering_during_a_long_rediscovery(start, tmp_path):
    model = toy_world.write_model(tmp_path / "model", memory_size=400)
    state, gate, images = tmp_path / "state", tmp_path / "gate", tmp_path / "images"
    truth = toy_world.write_pictures(images, [0, 10, 11, 12] * 125)
    path = [str(Path(__file__).parents[1] / "ops/faults"), os.environ.get("PYTHONPATH", "")]
    held = {"PYTHONPATH": os.pathsep.join(filter(None, path)), "REDISCOVERY_WAITS_FOR": str(gate)}
    options = ("--state", state, "--folder", images, "--watch", "--port", 0)
    watch = start("stream", model.path, *options, "--rediscover-seconds", 0.5, environment=held)
    eventually(lambda: len(watch.results) == 500)
    assert len(labels(state)) == 500 and not watch.metric("sptnet_rediscoveries_total")

    gate.touch()
    new = [name for name, label in truth.items() if label != "class-0"]

    def nearly_all_discovered():
        rows = labels(state)
        return sum(rows[name]["status"] == "discovered" for name in new) > 0.9 * len(new)

    eventually(nearly_all_discovered)
    toy_world.write_pictures(images, [0], start=500)
    eventually(lambda: watch.metric("sptnet_memory_vectors") <= 400)
