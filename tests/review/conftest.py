import shutil

import pytest
import toy_world
from commands import run


@pytest.fixture(scope="session")
def streamed(model, tmp_path_factory):
    """A folder with `images` and their `state`: three classes found, and a few images novel."""
    root = tmp_path_factory.mktemp("streamed")
    numbers = [*toy_world.arrivals(360, new=(10, 11, 12)), 20, 21, 20, 22, 20]
    truth = toy_world.write_pictures(root / "images", numbers)
    run("stream", model.path, "--state", root / "state", "--folder", root / "images")
    return root, truth


@pytest.fixture
def truth(streamed):
    return streamed[1]


@pytest.fixture
def state(streamed, tmp_path):
    return shutil.copytree(streamed[0] / "state", tmp_path / "state")
