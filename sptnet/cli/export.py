"""sptnet-cli export"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def export(
    run: Annotated[Path, Argument(help="A run folder, as `train` wrote it.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    stage: Annotated[
        str | None, Option(help="The stage to export.", show_default="the run's best")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Keep plain fp32, and try no faster variant.")
    ] = False,
) -> None:
    """Turn a run into a model folder: one ONNX network and its starting classes."""
    from sptnet.export import exporter

    exporter.export(run, out, stage, exact)
