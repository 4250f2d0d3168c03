"""Only pipeline/state/ may hold the state's lock, its connection or its SQL."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SQL = r"\b(SELECT .*FROM|(INSERT|REPLACE) INTO|UPDATE \w+ SET|DELETE FROM|(CREATE|ALTER) TABLE)\b"
CONNECTION = r"\bsqlite3\b|\bPRAGMA\b|state_folder\.(?!current_catalog)|\._?db\."
INTERNALS = r"(discoverer|store|state|reader)\.(_\w|(lock|store|memory|transaction)\b(?! import))"
# Recognizer lies below the pipeline, and reads a state's catalog through this.
OPENER = ROOT / "sptnet/formats/state_folder.py"


def offences(path, pattern):
    lines = enumerate(path.read_text().splitlines(), 1)
    return [f"{path}:{number}: {line}" for number, line in lines if re.search(pattern, line)]


@pytest.mark.parametrize("pattern", [SQL, CONNECTION, INTERNALS])
def test_nothing_outside_the_package_reaches_into_the_state(pattern):
    owners = {*(ROOT / "pipeline/state").glob("*.py")}
    others = {*(ROOT / "pipeline").rglob("*.py"), *(ROOT / "sptnet").rglob("*.py")} - owners
    assert any(offences(path, pattern) for path in owners) or pattern == INTERNALS
    assert len(others) > 50
    assert [line for path in others - {OPENER} for line in offences(path, pattern)] == []


def test_the_opener_writes_nothing():
    assert offences(OPENER, r"\b(INSERT|REPLACE|UPDATE|DELETE|CREATE|ALTER|BEGIN)\b") == []
