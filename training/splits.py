"""The papers' splits of a labelled data set, as folders that `train` and `evaluate` take."""

from pathlib import Path
from urllib.parse import quote

from sptnet.discovery.scores import open_world_split
from sptnet.formats.datasets import list_examples
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder
from sptnet.formats.progress import progress
from sptnet.formats.tables import write_csv

LABELLED, UNLABELLED, TRUTH = "labelled.csv", "unlabelled", "truth.csv"


def write_split(source: Path, out: Path, seed: int = 0, rho: float | None = None) -> None:
    """Copy half the images of half the classes as labelled, and the others as unlabelled."""
    if rho is not None and not 0 < rho < float("inf"):
        raise UserError(f"rho must be above 0, not {rho}.")
    examples = [(path, label) for path, label in list_examples(source) if label]
    split = open_world_split([label for _, label in examples], seed, rho)
    if not len(split.labelled):
        raise UserError(f"The classes of {source} need at least two images each.")
    with new_folder(out) as folder:
        parts = (("labelled", LABELLED, split.labelled), (UNLABELLED, TRUTH, split.stream))
        for name, table, rows in parts:
            (folder / name).mkdir()
            listing = []
            for number, row in enumerate(progress(rows, f"Copying {name}")):
                path, label = examples[row]
                copy = f"{name}/{number:07}{quote(path.suffix, errors='replace')}"
                path.copy(folder / copy)
                listing.append((copy, label))
            with (folder / table).open("w", encoding="utf-8", newline="") as file:
                write_csv(file, ("path", "label"), listing)
