"""Score the parts of training on one data set, with the stream's images as the unlabelled set.

python benchmarks/training_ablation.py IMAGES [--only TEXT] [--rho 0] [--set KEY=VALUE]...
"""

import argparse
import json
from pathlib import Path

from sptnet.formats.datasets import list_examples
from sptnet.training.checks.ablation import ARMS, ablate
from sptnet.training.machine import Machine
from sptnet.training.settings_file import gather_settings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of class folders")
    parser.add_argument("--only", action="append", help="an arm's name; repeatable")
    parser.add_argument("--rho", type=float, action="append", help="0 is the even split")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    arms = [
        arm
        for arm in ARMS
        if arm.name in (arguments.only or [arm.name])
        and (arguments.rho is None or (arm.rho or 0) in arguments.rho)
    ]
    settings = gather_settings(None, {}, arguments.set)
    for record in ablate(list_examples(arguments.images), arms, settings, Machine()):
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
