"""The commands in the README and the docs, run as written, on the real backbone."""

import csv
import re

import numpy as np
import pytest
from doc_pages import ROOT, blocks, shell
from PIL import Image, ImageDraw

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python(program, folder):
    (folder / "example.py").write_text(program)
    return shell("python example.py", folder)


def draw(shape, path, random):
    picture = Image.new("RGB", (96, 96), tuple(random.integers(200, 256, 3)))
    pen, colour = ImageDraw.Draw(picture), tuple(random.integers(0, 120, 3))
    x, y, radius = random.integers((38, 38, 22), (58, 58, 36)).tolist()
    if shape == "fox":
        pen.circle((x, y), radius, colour)
    elif shape == "badger":
        pen.regular_polygon((x, y, radius), 3, int(random.integers(120)), colour)
    else:
        for top in range(y % 12, 96, radius // 2):
            pen.line((0, top, 96, top + x - 48), colour, 4)
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path)


@pytest.fixture
def photos(tmp_path):
    """Lay out the tutorial's folders. Return the class of each incoming file."""
    random, root = np.random.default_rng(0), tmp_path / "photos"
    for index, name in enumerate(["fox", "badger"] * 8):
        draw(name, root / "labelled" / name / f"{index}.jpg", random)
    for index, name in enumerate(["fox", "badger"] * 2):
        draw(name, root / "unlabelled" / f"{index}.jpg", random)
    truth = {f"{n:04}.jpg": name for n, name in enumerate(["fox", "badger", "pine marten"] * 8)}
    for file, name in truth.items():
        draw(name, root / "incoming" / file, random)
    return truth


def accuracy(table, truth, names):
    with table.open() as file:
        said = {row["id"]: names.get(row["label"], row["label"]) for row in csv.DictReader(file)}
    return np.mean([said[name] == truth[name] for name in truth])


def test_the_readmes_commands(photos, tmp_path):
    _, _, use = blocks("README.md", "sh")
    shell(use, tmp_path)
    assert accuracy(tmp_path / "labels.csv", photos, {"new-2": "pine marten"}) > 0.85


def test_the_tutorial_and_retraining(photos, tmp_path):
    shell("".join(blocks("docs/your-data.md", "sh")), tmp_path)
    (example,) = blocks("docs/your-data.md", "python")
    assert python(example, tmp_path).startswith("known badger")
    shell("".join(blocks("docs/retraining.md", "sh")[1:]), tmp_path)
    shell("sptnet-cli labels --state state > labels.csv", tmp_path)
    assert accuracy(tmp_path / "labels.csv", photos, {}) > 0.85
    assert len([*(tmp_path / "reviewed" / "pine marten").iterdir()]) >= 6


def test_the_references_python_example(tmp_path):
    (example,) = blocks("docs/reference.md", "python")
    counts = "print(len(set(names)), len(set(world.labels()) - {None}))"
    assert python(example + counts, tmp_path) == "6 6\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
