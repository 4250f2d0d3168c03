"""The slowest test has a file of its own, so that it runs beside the others."""

import re
import sys

from doc_pages import ROOT, blocks, shell
from PIL import Image


def test_make_demo(tmp_path):
    assert blocks("README.md", "sh")[0] == "make demo\nmake test\n"
    # This environment, which `make test` has installed, serves for the demo too.
    flags = f"VENV={sys.prefix} --old-file={sys.prefix}/installed"
    told = shell(f"make --no-print-directory --file={ROOT}/Makefile {flags} demo", tmp_path)
    assert float(re.search(r"Accuracy: ([\d.]+)%", told)[1]) > 60
    assert told.splitlines()[-1].endswith("review sptnet-demo/model --state sptnet-demo/state")
    with Image.open(tmp_path / "sptnet-demo" / "found.png") as sheet:
        assert sheet.height > 300
