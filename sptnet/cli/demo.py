"""The demo command."""

from itertools import count
from pathlib import Path
from typing import Annotated

import typer


def demo(
    images: Annotated[
        Path | None, typer.Option(help="A folder of class folders, in place of the digits.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder. By default sptnet-demo, or the next free.")
    ] = None,
    model_only: Annotated[bool, typer.Option("--model-only", help="Stop after export.")] = False,
) -> None:
    """Train on some classes, export, and stream images in which others turn up."""
    from sptnet.demo.runner import run_demo

    names = (Path("sptnet-demo" + f"-{number}" * (number > 1)) for number in count(1))
    run_demo(images, out or next(name for name in names if not name.exists()), model_only)
