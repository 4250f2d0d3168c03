"""A damaged state, a killed backup, and a state that cannot be written to."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import toy_world
from commands import UNPRIVILEGED, labels, refusal, run

from sptnet.formats.errors import UserError
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state.discoverer import Discoverer
from sptnet.pipeline.state.integrity import back_up
from sptnet.pipeline.state.labels import current_labels

PAGE = 4096


@pytest.fixture(scope="module")
def streamed(model, tmp_path_factory):
    root = tmp_path_factory.mktemp("sound")
    toy_world.write_pictures(root / "images", toy_world.arrivals(60))
    run("stream", model.path, "--state", root / "state", "--folder", root / "images")
    return root


@pytest.fixture
def state(streamed, tmp_path):
    (tmp_path / "state").mkdir()
    shutil.copy(streamed / "state/state.sqlite", tmp_path / "state")
    return tmp_path / "state"


def zero_page(state, number):
    with (state / "state.sqlite").open("r+b") as file:
        file.seek((number - 1) * PAGE)
        file.write(bytes(PAGE))


def test_whichever_page_is_zeroed_no_backup_is_made_and_no_label_is_wrong(model, state, tmp_path):
    with closing(Discoverer(state, model, StreamSettings())):
        pass
    with closing(sqlite3.connect(state / "state.sqlite")) as db, db:
        # As long as a photograph's thumbnail, which ends on a page of its own.
        db.execute("UPDATE images SET jpeg = ? WHERE key = 1", (b"\xff\xd9" * 5000,))
        db.commit()
        db.execute("VACUUM")  # A free page holds nothing to lose.
    sound, expected = (state / "state.sqlite").read_bytes(), [*current_labels(state)]
    for number in range(1, len(sound) // PAGE + 1):
        (state / "state.sqlite").write_bytes(sound)
        zero_page(state, number)
        with pytest.raises(UserError, match="damaged"):
            back_up(state, tmp_path / "backup")
        assert not (tmp_path / "backup").exists()
        with (
            pytest.raises(UserError, match="damaged"),
            closing(Discoverer(state, model, StreamSettings())) as discoverer,
        ):
            discoverer.verify()
        try:
            assert [*current_labels(state)] == expected
        except UserError as error:
            assert "damaged" in str(error)


def test_each_command_names_the_damage(model, streamed, state, tmp_path):
    with closing(sqlite3.connect(state / "state.sqlite")) as db:
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_schema WHERE name = 'catalogs'"
        ).fetchone()
    zero_page(state, page)
    for command in (
        ("labels",),
        ("backup", "--out", tmp_path / "backup"),
        ("stream", model.path, "--folder", streamed / "images"),
        ("predict", model.path, streamed / "images"),
    ):
        assert f"{state / 'state.sqlite'} is damaged" in refusal(*command, "--state", state)


def test_a_killed_backup_is_no_state_and_can_be_repeated(model, streamed, state, tmp_path):
    out = tmp_path / "backups" / "monday"
    program = f"""
import pathlib, signal
from sptnet.pipeline.state import integrity
integrity.new_state_id = lambda: signal.raise_signal(signal.SIGKILL)
integrity.back_up(pathlib.Path({str(state)!r}), pathlib.Path({str(out)!r}))
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    command = ("stream", model.path, "--state", out, "--folder", streamed / "images")
    assert "backup that did not finish" in refusal(*command)
    run("backup", "--state", state, "--out", out)
    assert [path.name for path in out.parent.rglob("*")] == ["monday", "state.sqlite"]
    assert labels(out) == labels(state)


@pytest.mark.parametrize("left_over", [(), ("-wal",), ("-wal", "-shm")])
def test_a_read_only_state_can_be_read(model, streamed, state, tmp_path, left_over):
    """A killed stream leaves its latest changes in the -wal file."""
    frozen = tmp_path / "frozen"
    frozen.mkdir()
    with closing(sqlite3.connect(state / "state.sqlite")) as db:
        if left_over:
            db.executescript("DELETE FROM ledger WHERE key > 50")
        for suffix in ("", *left_over):
            shutil.copy(state / f"state.sqlite{suffix}", frozen)
    for path in (*frozen.iterdir(), frozen):
        path.chmod(0o500)
    listed = run("labels", "--state", frozen, prefix=UNPRIVILEGED).stdout
    assert len(listed.splitlines()) == 1 + (50 if left_over else 60)
    run("backup", "--state", frozen, "--out", tmp_path / "backup", prefix=UNPRIVILEGED)
    assert [*current_labels(tmp_path / "backup")] == [*current_labels(state)]
    if not left_over:
        image = streamed / "images/000000.png"
        assert run("predict", model.path, image, "--state", frozen, prefix=UNPRIVILEGED).stdout
        command = ("stream", model.path, "--state", frozen, "--folder", image.parent)
        assert "Cannot write to" in refusal(*command, prefix=UNPRIVILEGED)
