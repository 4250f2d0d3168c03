import csv
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sptnet.formats.datasets import list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, read_description, write_description
from sptnet.formats.tables import unescape, write_csv


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")


def listed(source, root):
    return {e.path.relative_to(root).as_posix(): e.label for e in list_examples(source)}


def test_class_folders_as_people_keep_them(tmp_path):
    root = tmp_path / "set"
    touch(root, "red fox/a.JPG", "red fox/night/b", "cre\u0300me/c.png", "猫/d.png", "loose.png")
    touch(root, ".DS_Store", "猫/Thumbs.db", "猫/._d.png", "猫/d.xmp", "猫/d.png.json")
    touch(root, "__MACOSX/e.png", "red fox/f.jpg.part")
    touch(tmp_path, "elsewhere/g.png")
    (root / "empty").mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "red fox" / "loop").symlink_to(root)
    assert listed(root, root) == {
        "red fox/a.JPG": "red fox",
        "red fox/night/b": "red fox",
        "cre\u0300me/c.png": "crème",
        "猫/d.png": "猫",
        "linked/g.png": "linked",
        "loose.png": None,
    }


def test_splits_are_not_classes_but_a_train_can_be(tmp_path):
    touch(tmp_path, "a/Train/cat/1.png", "a/val/cat/2.png", "a/test/cat/3.png")
    with pytest.raises(UserError, match=r"splits.*a/Train"):
        list_examples(tmp_path / "a")
    touch(tmp_path, "b/train/1.png", "b/truck/2.png")
    assert {e.label for e in list_examples(tmp_path / "b")} == {"train", "truck"}


CLEAN = "path,label\nin/a.png,007\nin/b.png,NA\nin/é c.png,crème\nin/d.png,\n"
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "backslashes": CLEAN.replace("/", "\\"),
    "other headers": CLEAN.replace("path,label", " File Name , CLASS "),
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "a title": "Survey, spring\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "invisible characters": CLEAN.replace("NA", "NA\u200b"),
    "spaces": CLEAN.replace(",", " , "),
    "more columns": CLEAN.replace(",", ",x,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_csv_forms_give_the_clean_result(form, tmp_path):
    touch(tmp_path, "in/a.png", "in/b.png", "in/é c.png", "in/d.png")
    (tmp_path / "labels.csv").write_bytes(FORMS[form].encode())
    expected = {"in/a.png": "007", "in/b.png": "NA", "in/é c.png": "crème", "in/d.png": None}
    assert listed(tmp_path / "labels.csv", tmp_path) == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\na.png,Fox\nb.png,fox\n", "differ only by case"),
        (b"path,label\na.png,red fox\nb.png,redfox\n", "case or spaces"),
        (b"path,label\na.png,fox\na.png,cat\n", "both 'fox' and 'cat'"),
        (b"path,label\nmissing.png,fox\n", "line 2: there is no file"),
        (b"path,label\na.png,fox, red\n", "more cells"),
        (b'path,label\na.png,"fox\nb.png,cat\n', "quote"),
        (b"a.png,fox\n", "no header"),
        (b"path,label\na.png,cr\xe8me\n", "UTF-8"),
        (b"path,label\na.png,\n", "no labelled images"),
    ],
)
def test_an_unclear_csv_is_refused_with_the_cause(content, cause, tmp_path):
    touch(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        list_examples(tmp_path / "labels.csv")


@given(st.lists(st.text("=+-@'\t\r\n\",a1"), min_size=2, max_size=4))
def test_written_text_is_no_formula_and_reads_back(row):
    table = io.StringIO()
    write_csv(table, ["header"], [row])
    _, cells = csv.reader(io.StringIO(table.getvalue(), newline=""))
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in cells)
    assert [*map(unescape, cells)] == row


def test_a_folder_is_written_whole_or_not_at_all(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "out") as scratch:
        touch(scratch, "half")
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())
    with new_folder(tmp_path / "out") as scratch:
        write_description(scratch / "about.json", 2, {})
    with pytest.raises(UserError, match="already exists"), new_folder(tmp_path / "out"):
        pass
    with pytest.raises(UserError, match="Upgrade"):
        read_description(tmp_path / "out" / "about.json", 1, "model folder")


def test_what_a_killed_writer_left_does_not_block_the_retry(tmp_path):
    touch(tmp_path, ".partial-0123abcd/half")
    with new_folder(tmp_path) as scratch:
        touch(scratch, "whole")
    assert [path.name for path in tmp_path.iterdir()] == ["whole"]


def test_of_two_writers_of_one_folder_the_later_is_refused(tmp_path):
    with pytest.raises(UserError, match="already exists"), new_folder(tmp_path) as slow:
        with new_folder(tmp_path) as quick:
            touch(quick, "quick")
        touch(slow, "slow")
    assert [path.name for path in tmp_path.iterdir()] == ["quick"]
