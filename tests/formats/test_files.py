import os
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from sptnet.formats.datasets import list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.files import list_images

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and links")
NOBODY = 65534


@pytest.fixture
def root():
    """Not below `tmp_path`, whose parents another user may not enter."""
    with TemporaryDirectory() as folder, chdir(folder):
        Path(folder).chmod(0o755)
        touch("set/cat/1.png", "set/dog/2.png", "set/fox/3.png")
        yield Path("set")


def touch(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")


@contextmanager
def unreadable(folder):
    """Take away all permissions. Root ignores them, so it acts as another user meanwhile."""
    user = os.geteuid()
    folder.chmod(0)
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


def test_unreadable_folders_and_link_loops_are_skipped_and_reported(root):
    (root / "cat/itself").symlink_to("itself")
    (root / "cat/ping").symlink_to("pong")
    (root / "cat/pong").symlink_to("ping")
    (root / "cat/up").symlink_to("..")
    skipped = {}
    with unreadable(root / "dog"):
        files = list_images(root, skipped.__setitem__)
    assert files == [root / "cat/1.png", root / "fox/3.png"]
    names = ("cat/itself", "cat/ping", "cat/pong", "cat/up", "dog")
    assert [*skipped] == [root / name for name in names]
    assert skipped[root / "dog"] == "Permission denied"


def test_a_skipped_folder_is_named_in_a_warning_by_default(root, caplog):
    with unreadable(root / "dog"):
        assert [e.label for e in list_examples(root)] == ["cat", "fox"]
    assert caplog.messages == ["Skipped set/dog: Permission denied"]


def test_an_unreadable_top_folder_is_an_error(root):
    with unreadable(root), pytest.raises(UserError, match="set cannot be read: Permission denied"):
        list_images(root)


@pytest.mark.parametrize(
    "name", ["#recycle", "#snapshot", "@Recycle", "$RECYCLE.BIN", "System Volume Information"]
)
def test_recycle_bins_and_snapshots_are_not_input(name, root):
    before = list_examples(root)
    touch(f"set/{name}/cat/4.png", f"set/cat/{name}/5.png")
    assert list_examples(root) == before


def test_fiftyones_unlabeled_folder_holds_unlabelled_images(root):
    touch("set/_unlabeled/4.png")
    assert [e.label for e in list_examples(root)] == [None, "cat", "dog", "fox"]
