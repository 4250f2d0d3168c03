"""Open-world accuracy through the commands: train, export, stream and labels.

    python benchmarks/accuracy.py IMAGES WORK [--unlabelled] [--models exact default]
    python benchmarks/accuracy.py TABLE WORK --normal CLASS

IMAGES holds class folders. For each seed, half of the classes are known and half of their images
labelled, and the rest is the stream. WORK keeps each seed's stream, run, models and states, and a
second call goes on from them.

With --normal, half of that class's scenes are labelled and nothing else is. All other images are
the stream, and their anomaly scores are scored too. TABLE is a CSV with a `scene` column.
"""

import argparse
import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from sptnet.discovery.scores import Split, open_world_split, score
from sptnet.formats.datasets import list_examples
from sptnet.formats.groups import split_groups
from sptnet.formats.model_folder import ModelFolder
from sptnet.training.evaluation import measure_anomalies

EXPORT_FLAGS = {"frozen": ("--stage", "frozen", "--exact"), "exact": ("--exact",), "default": ()}


def command(*arguments):
    return subprocess.check_output(
        [sys.executable, "-m", "sptnet", *map(str, arguments)], text=True
    )


def final_labels(state):
    rows = map(json.loads, command("labels", "--json", "--state", state).splitlines())
    return {row["id"]: row["label"] for row in rows}


def normal_split(examples, normal, seed):
    random, scenes = np.random.default_rng(seed), split_groups(examples)
    is_normal = np.array([example.label == normal for example in examples])
    clean = random.permutation(np.setdiff1d(scenes[is_normal], scenes[~is_normal]))
    labelled = np.isin(scenes, clean[: len(clean) // 2])
    stream = random.permutation(np.flatnonzero(~labelled))
    return Split(np.flatnonzero(labelled), stream, frozenset([normal]))


def anomaly_scores(results, truth, normal):
    rows = map(json.loads, results.read_text().splitlines())
    anomalies = {row["id"]: row["anomaly"] for row in rows if "anomaly" in row}
    is_normal = np.array([label == normal["class"] for label in truth.values()])
    found = np.array([anomalies[image] for image in truth])
    return measure_anomalies(found, is_normal, normal["threshold"])


def lay_out(examples, split, folder, scenes=False):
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
        labelled = [examples[row] for row in split.labelled]
        rows = [
            ("path", "label", "scene"),
            *((e.path.resolve(), e.label, e.scene) for e in labelled),
        ]
        csv.writer(file).writerows(row if scenes else row[:2] for row in rows)
    with (folder / "scenes.csv").open("w", newline="", encoding="utf-8") as file:
        listed = zip(truth, split.stream, strict=True)
        rows = [(f"stream/{name}", examples[row].scene) for name, row in listed]
        csv.writer(file).writerows([("path", "scene"), *rows])
    return truth


def one_seed(examples, seed, folder, options):
    if options.normal:
        split, flags = normal_split(examples, options.normal, seed), ["--normal", options.normal]
    else:
        split, flags = open_world_split([example.label for example in examples], seed), []
    truth, run = lay_out(examples, split, folder, scenes=bool(options.normal)), folder / "run"
    flags += ["--unlabelled", folder / "stream"] if options.unlabelled else []
    command("train", folder / "labelled.csv", *flags, "--seed", seed, "--out", run, *options.train)
    source = ["--folder", folder / "stream"]
    source += ["--metadata", folder / "scenes.csv"] if options.normal else []
    for name in options.models:
        model, state = folder / name, folder / f"{name}-state"
        if not model.exists():
            command("export", run, *EXPORT_FLAGS[name], "--out", model)
        results = folder / f"{name}-results.jsonl"
        with results.open("a") as file:
            file.write(command("stream", model, "--state", state, *source))
        answers = final_labels(state)
        scores = score([*truth.values()], [answers[image] for image in truth], split.known)
        about = ModelFolder.open(model).about
        record = {
            "model": name,
            "stage": about["stage"],
            "variant": about["variant"],
            **vars(scores),
        }
        yield record | (
            anomaly_scores(results, truth, about["normal"]) if "normal" in about else {}
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--unlabelled", action="store_true", help="train on the stream too")
    parser.add_argument("--normal", metavar="CLASS", help="label this class alone, as normal")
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
        if scored := [
            record for record in records if record["model"] == name and "auroc" in record
        ]:
            for key in ("auroc", "false_alarms", "missed"):
                print(f"  {key}: {np.mean([record[key] for record in scored]):.1f}%")


if __name__ == "__main__":
    main()
