"""Open-world accuracy through the commands: train, export, stream and labels.

    python benchmarks/accuracy.py IMAGES WORK [--unlabelled] [--models exact default]

IMAGES holds class folders. For each seed, half of the classes are known and half of their images
labelled, and the rest is the stream. WORK keeps each seed's stream, run, models and states, and a
second call goes on from them.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from sptnet.discovery.scores import open_world_split, score
from sptnet.formats.datasets import list_examples
from sptnet.formats.model_folder import ModelFolder

EXPORT_FLAGS = {"frozen": ("--stage", "frozen", "--exact"), "exact": ("--exact",), "default": ()}


def command(*arguments):
    return subprocess.check_output(
        [sys.executable, "-m", "sptnet", *map(str, arguments)], text=True
    )


def final_labels(state):
    rows = map(json.loads, command("labels", "--json", "--state", state).splitlines())
    return {row["id"]: row["label"] for row in rows}


def lay_out(examples, split, folder):
    """Link the stream's images in order of arrival, and return the true class of each name."""
    (folder / "stream").mkdir(parents=True, exist_ok=True)
    truth = {}
    for position, row in enumerate(split.stream):
        path, label = examples[row].path, examples[row].label
        link = folder / "stream" / f"{position:06}{path.suffix}"
        if not link.exists():
            link.symlink_to(path.resolve())
        truth[link.name] = label
    with (folder / "labelled.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(examples[row].path.resolve(), examples[row].label) for row in split.labelled]
        csv.writer(file).writerows([("path", "label"), *rows])
    return truth


def one_seed(examples, seed, folder, options):
    split = open_world_split([example.label for example in examples], seed)
    truth, run = lay_out(examples, split, folder), folder / "run"
    unlabelled = ("--unlabelled", folder / "stream") if options.unlabelled else ()
    command(
        "train", folder / "labelled.csv", *unlabelled, "--seed", seed, "--out", run, *options.train
    )
    for name in options.models:
        model, state = folder / name, folder / f"{name}-state"
        if not model.exists():
            command("export", run, *EXPORT_FLAGS[name], "--out", model)
        command("stream", model, "--state", state, "--folder", folder / "stream")
        answers = final_labels(state)
        scores = score([*truth.values()], [answers[image] for image in truth], split.known)
        about = ModelFolder.open(model).about
        yield {"model": name, "stage": about["stage"], "variant": about["variant"], **vars(scores)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--unlabelled", action="store_true", help="train on the stream too")
    parser.add_argument("--models", nargs="+", choices=EXPORT_FLAGS, default=[*EXPORT_FLAGS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--train", nargs=argparse.REMAINDER, default=[], help="options for train")
    options = parser.parse_args()
    examples, records = list_examples(options.images), []
    for seed in options.seeds:
        for record in one_seed(examples, seed, options.work / f"seed-{seed}", options):
            print(json.dumps({"seed": seed, **record}), flush=True)
            records.append(record)
    for name in options.models:
        found = [(record["all"], record["new"]) for record in records if record["model"] == name]
        print("{}: {:.1f} ({:.1f})".format(name, *np.mean(found, axis=0)))


if __name__ == "__main__":
    main()
