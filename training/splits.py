"""The papers' splits of a labelled data set, as files that `train` and `evaluate` take."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

import numpy as np

from sptnet.discovery.scores import Split, open_world_split
from sptnet.formats.datasets import Example
from sptnet.formats.errors import UserError
from sptnet.formats.folders import new_folder, require_unused
from sptnet.formats.groups import split_groups
from sptnet.formats.progress import progress

from .example_tables import write_examples
from .sources import Source, SourceReader

LABELLED, UNLABELLED, TRUTH = "labelled", "unlabelled", "truth"


def group_labels(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the rarest label in each group, for `groups` numbered from 0 without gaps."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    order = np.lexsort((classes, sizes[classes], groups))
    firsts = np.unique(groups[order], return_index=True)[1]
    return labels[order[firsts]]


def grouped_split(
    labels: Sequence[str], groups: np.ndarray, seed: int = 0, rho: float | None = None
) -> Split:
    """Apply `open_world_split` to whole groups, each counted under its rarest label.

    A group that would bring a new class among the labelled images joins the stream.
    """
    names, groups = np.array(labels), np.unique(groups, return_inverse=True)[1]
    of_group = group_labels(names, groups)
    split = open_world_split(of_group, seed, rho)
    has_new = np.isin(split.labelled, groups[np.isin(names, list({*of_group} - split.known))])
    members = np.split(np.argsort(groups, kind="stable"), np.bincount(groups).cumsum()[:-1])
    labelled, stream = (
        np.concatenate([np.empty(0, np.int64), *(members[group] for group in side)])
        for side in (split.labelled[~has_new], [*split.stream, *split.labelled[has_new]])
    )
    return Split(labelled, stream, frozenset(names[labelled].tolist()))


def write_split(
    source: Source,
    out: Path,
    seed: int = 0,
    rho: float | None = None,
    reader: SourceReader = SourceReader(),  # noqa: B008 (it is frozen)
) -> None:
    """Copy half the scenes of half the classes as labelled, and the others as unlabelled."""
    if rho is not None and not 0 < rho < float("inf"):
        raise UserError(f"rho must be above 0, not {rho}.")
    require_unused(out)
    with tempfile.TemporaryDirectory() as downloads:
        examples = [e for e in reader.examples(source, Path(downloads)) if e.label]
        split = grouped_split([str(e.label) for e in examples], split_groups(examples), seed, rho)
        if not len(split.labelled):
            raise UserError(
                f"The classes of {source} need at least two images each, in separate scenes "
                "that do not also hold the other classes."
            )
        with new_folder(out) as folder:
            labelled = _copied([examples[row] for row in split.labelled], folder, LABELLED)
            stream = _copied([examples[row] for row in split.stream], folder, UNLABELLED)
            for name, listed in ((LABELLED, labelled), (TRUTH, stream)):
                write_examples(folder / f"{name}.csv", listed, label=[e.label for e in listed])
            write_examples(folder / f"{UNLABELLED}.csv", stream)


def _copied(examples: Sequence[Example], root: Path, name: str) -> list[Example]:
    """Copy each image once, under a name that hides its label. Paths become relative to `root`."""
    (root / name).mkdir()
    paths, copies = list(dict.fromkeys(example.path for example in examples)), {}
    for number, path in enumerate(progress(paths, f"Copying {name}")):
        copies[path] = Path(name, f"{number:07}{quote(path.suffix, errors='replace')}")
        path.copy(root / copies[path])
    return [replace(example, path=copies[example.path], link=None) for example in examples]
