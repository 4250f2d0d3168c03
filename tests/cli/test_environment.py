"""What a process loads, and what it says when it cannot."""

import os
import subprocess
import sys

import pytest

# Ends the process where it would load ONNX Runtime, so that nothing is sent even if this fails.
AT_IMPORT = """
import os, sys

def report(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(report)
"""


def python(program, *arguments):
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    "program",
    [
        "import sptnet; sptnet.Recognizer.load(sys.argv[2])",
        "from sptnet.cli.app import main; main()",
        "import sptnet.inference.gpu",
        "from sptnet.export.calibration import open_network; open_network(b'')",
    ],
)
def test_telemetry_is_off_before_onnx_runtime_loads(program, model):
    done = python(AT_IMPORT + program, "predict", model.path, model.path)
    assert done.stdout == "1\n", done.stderr


@pytest.mark.parametrize(("module", "extra"), [("onnxruntime", "cpu"), ("torch", "train")])
def test_a_missing_extra_gives_the_install_line(module, extra, model, tmp_path):
    program = f"import sys; sys.modules[{module!r}] = None; from sptnet.cli.app import main; main()"
    command = {
        "cpu": ("predict", model.path, model.path),
        "train": ("train", ".", "--out", tmp_path),
    }
    done = python(program, *command[extra])
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"make install EXTRAS={extra}" in done.stderr
