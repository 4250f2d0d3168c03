"""The sptnet-cli program: its commands, its log and its one-line errors."""

import logging
import os
import sys

import typer

from sptnet.cli.bench import bench
from sptnet.cli.classes import classes
from sptnet.cli.demo import demo
from sptnet.cli.evaluate import evaluate, split
from sptnet.cli.export import export
from sptnet.cli.gpu_check import gpu_check
from sptnet.cli.handoff import export_labels, import_labels
from sptnet.cli.predict import predict
from sptnet.cli.retrain import dataset, retrain, switch
from sptnet.cli.review import review
from sptnet.cli.state import backup, labels
from sptnet.cli.stream import send, stream
from sptnet.cli.train import train
from sptnet.formats.errors import UserError

_EXTRA_OF_MODULE = dict.fromkeys(("faiss", "onnxruntime"), "cpu") | dict.fromkeys(
    ("filelock", "jinja2", "onnx", "onnxscript", "sklearn", "timm", "torch", "torchvision"), "train"
)
_EXTRA_OF_MODULE["pyarrow"] = "parquet"

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo)
app.command()(train)
app.command()(evaluate)
app.command()(split)
app.command()(gpu_check)
app.command()(export)
app.command()(predict)
app.command()(stream)
app.command()(send)
app.command()(review)
app.add_typer(classes, name="classes")
app.command()(retrain)
app.command()(switch)
app.command()(dataset)
app.command()(labels)
app.command()(export_labels)
app.command()(import_labels)
app.command()(backup)
app.command()(bench)


@app.callback()
def _start() -> None:
    """Label a stream of images, and discover the classes that nobody told you about."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("sptnet").setLevel(logging.INFO)
    # kafka-python logs every retry of an outage. sptnet says once what it means for the stream.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


def main() -> None:
    # By default torch's threads spin while they wait, which is ten times slower on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        app()
    except UserError as error:
        sys.exit(f"Error: {error}")
    except ModuleNotFoundError as error:
        extra = _EXTRA_OF_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        sys.exit(
            f"Error: this command needs {error.name}. In the sptnet checkout, run `make install "
            f'EXTRAS={extra}`, or in an environment of your own `pip install ".[{extra}]"`.'
        )
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would fail again flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {where}{error.strerror or error}")
