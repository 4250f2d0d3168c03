"""Lay out class folders for the scripted reviewer.

    python benchmarks/reviewer_split.py IMAGES OUT

Half of the classes are known, and half of their images go to OUT/train. Of the other images, in
order of arrival, every third is held back in OUT/later, and the rest go to OUT/first.
"""

import argparse
import shutil
from pathlib import Path

from sptnet.discovery.scores import open_world_split
from sptnet.formats.datasets import list_examples
from sptnet.formats.folders import new_folder
from sptnet.formats.tables import write_csv


def copy(path, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, target)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    examples = [example for example in list_examples(arguments.images) if example.label]
    split = open_world_split([example.label for example in examples], arguments.seed)
    with new_folder(arguments.out) as out:
        for path, label in (examples[row] for row in split.labelled):
            copy(path, out / "train" / label / path.name)
        truth = []
        for place, (path, label) in enumerate(examples[row] for row in split.stream):
            truth.append((f"{place:06}{path.suffix}", label))
            copy(path, out / ("later" if place % 3 == 2 else "first") / truth[-1][0])
        with (out / "truth.csv").open("w", newline="", encoding="utf-8") as table:
            write_csv(table, ("id", "label"), truth)


if __name__ == "__main__":
    main()
