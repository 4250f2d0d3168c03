"""Writing examples as a CSV that `train` reads back."""

from collections.abc import Sequence
from pathlib import Path

from sptnet.formats.context import COLUMNS, to_cells
from sptnet.formats.datasets import Example
from sptnet.formats.files import image_id
from sptnet.formats.tables import write_csv


def write_examples(path: Path, examples: Sequence[Example], **columns: Sequence[object]) -> None:
    """Write each path or link, then `columns`, then the context if any example has some."""
    contexts = [to_cells(e.camera, e.scene, e.time, e.box) for e in examples]
    width = len(COLUMNS) * any(cell != "" for cells in contexts for cell in cells)
    rows = (
        (example.link or image_id(example.path), *cells, *context[:width])
        for example, context, *cells in zip(examples, contexts, *columns.values(), strict=True)
    )
    with path.open("w", encoding="utf-8", newline="") as table:
        write_csv(table, ("path", *columns, *COLUMNS[:width]), rows)
