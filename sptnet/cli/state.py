"""The commands that read a state folder, also while its stream runs."""

import json
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

import typer

from sptnet.cli.options import State


def labels(
    state: State,
    as_json: Annotated[
        bool, typer.Option("--json", help="One JSON line an image, with its source.")
    ] = False,
    every_source: Annotated[
        bool, typer.Option("--every-source", help="Also images whose id was used again.")
    ] = False,
) -> None:
    """Print the current label of every image or box, as CSV."""
    from sptnet.formats.tables import write_csv
    from sptnet.pipeline.state.labels import current_labels, label_table

    found: Iterator[Any] = (current_labels if as_json else label_table)(state, every_source)
    first = [*islice(found, 2)]  # A state that cannot be read gets no CSV header.
    with open(sys.stdout.fileno(), "w", encoding="utf-8", newline="", closefd=False) as out:
        if as_json:
            out.writelines(json.dumps(row) + "\n" for row in chain(first, found))
        else:
            write_csv(out, first[0], chain(first[1:], found))


def backup(
    state: State, out: Annotated[Path, typer.Option(help="A new folder, usable as --state.")]
) -> None:
    """Copy a state consistently, without stopping its stream."""
    from sptnet.pipeline.state.integrity import back_up

    back_up(state, out)
