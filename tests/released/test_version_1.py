"""What release 0.1.0 stored opens whole. write.py made the archive, with that release."""

import hashlib
import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from commands import UNPRIVILEGED, json_lines, run

import sptnet
from sptnet.export.exporter import export
from sptnet.formats.model_folder import ModelFolder
from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.state import schema
from sptnet.pipeline.state.labels import current_labels
from sptnet.pipeline.state.reader import read_state
from sptnet.pipeline.state.store import Store
from sptnet.pipeline.web.client import Client


@pytest.fixture
def root(tmp_path):
    with tarfile.open(Path(__file__).with_name("version-1.tar.xz")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.fixture
def expected(root):
    return json.loads((root / "expected.json").read_text())


def assert_holds(found, stored):
    """Today's rows may have more fields than the stored ones."""
    assert [
        {key: new[key] for key in old} for new, old in zip(found, stored, strict=True)
    ] == stored


def assert_answers(stored, root, model, state=None):
    found = sptnet.Recognizer.load(model, state).predict(sorted(root.glob("later/*/*")))
    for new, old in zip(found, stored, strict=True):
        assert (new["status"], new["label"]) == (old["status"], old["label"])
        assert new["confidence"] == pytest.approx(old["confidence"], abs=0.01)


def layout(state):
    with closing(sqlite3.connect(state / "state.sqlite")) as db:
        tables = db.execute("SELECT name, sql FROM sqlite_schema ORDER BY name").fetchall()
        return db.execute("PRAGMA user_version").fetchone()[0], tables


def test_the_run_exports(root, expected):
    # The run names its images by absolute path, and they were written elsewhere.
    examples = root / "run/examples.json"
    examples.write_text(examples.read_text().replace(expected["root"], str(root)))
    model = export(root / "run", root / "again", exact=True)
    assert model.about["stage"] == expected["stage"] == "prompts"
    found = sptnet.Recognizer.load(model.path).predict(sorted(root.glob("later/*/*")))
    assert [row["label"] for row in found] == [row["label"] for row in expected["answers"]]


def test_the_model_gives_the_stored_answers(root, expected):
    assert_answers(expected["answers"], root, root / "model")
    assert_answers(expected["answers_with_state"], root, root / "model", root / "state")


def test_the_state_can_be_read_where_it_cannot_be_migrated(root, expected):
    state, before = root / "state", (root / "state/state.sqlite").read_bytes()
    for path in state.glob("state.sqlite-*"):
        path.unlink()
    for path in (*state.iterdir(), state):
        path.chmod(0o500)
    listed = run("labels", "--json", "--state", state, prefix=UNPRIVILEGED).stdout
    assert_holds(json_lines(listed), expected["state"]["labels"])
    run("backup", "--state", state, "--out", root / "backup", prefix=UNPRIVILEGED)
    assert_holds(current_labels(root / "backup"), expected["state"]["labels"])
    with read_state(state) as reader:
        assert reader.checkpoints.leader_epochs("sptnet.observations") == {0: None}
    assert (state / "state.sqlite").read_bytes() == before


def test_the_migration_is_all_or_nothing_and_gives_a_new_states_tables(root, monkeypatch):
    model, before = ModelFolder.open(root / "model"), layout(root / "state")
    with monkeypatch.context() as patch, pytest.raises(sptnet.UserError):
        patch.setattr(schema, "_CONVERSION", f"{schema._CONVERSION} DROP TABLE missing;")
        Store(root / "state", model)
    assert layout(root / "state") == before and before[0] == 1
    for name in ("state", "new"):
        Store(root / name, model).close()
    assert layout(root / "state") == layout(root / "new") and layout(root / "new")[0] == 2


def test_the_migrated_state_holds_everything_and_can_undo(root, expected):
    state, stored = root / "state", expected["state"]
    with reviewing(ModelFolder.open(root / "model"), state, StreamSettings(port=0)) as endpoint:
        api = Client(endpoint)
        assert_holds(current_labels(state), stored["labels"])
        # Covers differ, since they include training images only at their old paths.
        classes = [{k: v for k, v in row.items() if k != "cover"} for row in stored["classes"]]
        assert_holds(api.get("/classes"), classes)
        history = [{k: v for k, v in row.items() if k != "time"} for row in stored["history"]]
        assert_holds(api.get("/decisions"), history)
        with read_state(state) as reader:
            assert reader.checkpoints.offsets("sptnet.observations") == {0: 17}
            assert reader.checkpoints.leader_epochs("sptnet.observations") == {0: None}
            assert stored["thumbnails"] == {
                str(key): hashlib.sha256(reader.samples.thumbnail(key)).hexdigest()
                for key in reader.samples.thumbnail_keys().tolist()
            }
        assert api.post("/undo")["summary"] == f"Undid: {history[0]['summary']}"
        assert_holds(current_labels(state), stored["labels_before_merge"])
        for _ in history[1:]:
            api.post("/undo")
        assert {row["name"] for row in api.get("/classes") if not row["known"]} == {
            f"new-{number}" for number in (4, 5, 6)
        }


def test_the_state_streams_on_and_counts_no_file_twice(root, expected):
    shutil.copy(root / "later/class-4/00.png", root / "stream/added.png")
    done = run("stream", root / "model", "--state", root / "state", "--folder", root / "stream")
    answered = [(row["id"], row["label"]) for row in json_lines(done.stdout) if not row["revision"]]
    assert answered == [("added.png", "Füchse")]
    before = {row["id"]: row["label"] for row in expected["state"]["labels"]}
    after = {row["id"]: row["label"] for row in current_labels(root / "state")}
    assert after == before | dict(answered)


def test_the_world_gives_its_labels_and_goes_on(root, expected):
    world, stored = sptnet.OpenWorld.load(root / "world"), expected["world"]
    assert world.labels() == stored["labels"]
    assert world.observe(stored["later"]) == stored["answers"]
    world.rediscover()
    world.save(root / "world")
    assert sptnet.OpenWorld.load(root / "world").labels() == stored["labels"] + stored["answers"]
