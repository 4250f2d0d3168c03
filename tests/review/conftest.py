import os
import shutil
from contextlib import closing

import pytest
import toy_world
from commands import run
from playwright.sync_api import sync_playwright
from review_stream import opened

from sptnet.pipeline.service import reviewing
from sptnet.pipeline.settings import StreamSettings
from sptnet.pipeline.web.client import Client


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


@pytest.fixture
def endpoint(model, state):
    with reviewing(model, state, StreamSettings(port=0)) as endpoint:
        yield endpoint


@pytest.fixture
def api(endpoint):
    return Client(endpoint)


@pytest.fixture
def stream(model, tmp_path):
    with closing(opened(model, tmp_path / "state")) as stream:
        yield stream


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if path is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 700}) as context:
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        yield context.new_page()
    assert not errors
