"""Open-world accuracy through the commands: train, export, stream and labels.

    python benchmarks/accuracy.py IMAGES WORK [--unlabelled] [--models exact default]
    python benchmarks/accuracy.py TABLE WORK --normal CLASS

IMAGES is class folders or a table. For each seed, half of the classes are known and half of their
scenes labelled, and the rest is the stream. A table's boxes, cameras and scenes go to both sides,
and rows without a box are left out if others have one. WORK keeps each seed's stream, run, models
and states, and a second call goes on from them.

With --normal, half of that class's scenes are labelled and nothing else is. All other images are
the stream, and their anomaly scores are scored too. TABLE is a CSV with a `scene` column.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from sptnet.discovery.scores import Split, open_world_split, score
from sptnet.formats.datasets import list_examples
from sptnet.formats.groups import assign_folds, split_groups
from sptnet.formats.model_folder import ModelFolder
from sptnet.training.evaluation import measure_anomalies
from sptnet.training.example_tables import write_examples
from sptnet.training.splits import grouped_split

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


def lay_out(examples, split, folder):
    """Link the stream's images in order of arrival, and return the example of each name."""
    (folder / "stream").mkdir(parents=True, exist_ok=True)
    stream = {}
    for position, row in enumerate(split.stream):
        link = folder / "stream" / f"{position:06}{examples[row].path.suffix}"
        if not link.exists():
            link.symlink_to(examples[row].path)
        stream[link.name] = replace(examples[row], path=link.absolute())
    labelled = [examples[row] for row in split.labelled]
    write_examples(folder / "labelled.csv", labelled, label=[e.label for e in labelled])
    write_examples(folder / "stream.csv", [*stream.values()])
    return stream


def choose_split(examples, seed, options):
    if options.normal:
        return normal_split(examples, options.normal, seed)
    labels = [example.label for example in examples]
    if options.all_known:
        first = assign_folds(split_groups(examples), labels, 2, seed) == 0
        stream = np.random.default_rng(seed).permutation(np.flatnonzero(~first))
        return Split(np.flatnonzero(first), stream, frozenset(labels))
    if any(example.scene for example in examples):
        return grouped_split(labels, split_groups(examples), seed)
    split = open_world_split(labels, seed)
    if options.camera:
        rows = [row for row in split.labelled if examples[row].camera == options.camera]
        return replace(split, labelled=np.array(rows))
    return split


def known_recalls(stream, answers, labelled):
    """Return the known classes' recall at cameras with and without labels, if there are both."""
    names, cameras = {e.label for e in labelled}, {e.camera for e in labelled}
    known = {name: example for name, example in stream.items() if example.label in names}
    right = np.array([answers[name] == example.label for name, example in known.items()])
    seen = np.array([example.camera in cameras for example in known.values()])
    parts = {"labelled_cameras": right[seen], "other_cameras": right[~seen]}
    return {} if seen.all() else {name: 100 * part.mean() for name, part in parts.items()}


def one_seed(examples, seed, folder, options):
    split, run = choose_split(examples, seed, options), folder / "run"
    stream = lay_out(examples, split, folder)
    truth = {name: example.label for name, example in stream.items()}
    flags = ["--normal", options.normal] if options.normal else []
    flags += ["--unlabelled", folder / "stream.csv"] if options.unlabelled else []
    command("train", folder / "labelled.csv", *flags, "--seed", seed, "--out", run, *options.train)
    source = ["--folder", folder / "stream"]
    if any(example.box or example.camera or example.scene for example in examples):
        source += ["--metadata", folder / "stream.csv"]
    folded = json.loads((run / "run.json").read_text()).get("cross_validation", {})
    promised = {f"report_{kind}": scores["micro"] for kind, scores in folded.items()}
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
            **known_recalls(stream, answers, [examples[row] for row in split.labelled]),
            **promised,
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
    parser.add_argument("--all-known", action="store_true", help="label half of every class")
    parser.add_argument("--camera", help="label only the images of this camera")
    parser.add_argument("--models", nargs="+", choices=EXPORT_FLAGS, default=[*EXPORT_FLAGS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--train", nargs=argparse.REMAINDER, default=[], help="options for train")
    options = parser.parse_args()
    examples, records = [e for e in list_examples(options.images.resolve()) if e.label], []
    examples = [example for example in examples if example.box] or examples
    for seed in options.seeds:
        for record in one_seed(examples, seed, options.work / f"seed-{seed}", options):
            print(json.dumps({"seed": seed, **record}), flush=True)
            records.append(record)
    for name in options.models:
        own = [record for record in records if record["model"] == name]
        keys = [key for key, value in own[0].items() if isinstance(value, float)]
        means = (f"{key} {np.mean([r[key] for r in own if key in r]):.1f}" for key in keys)
        print(f"{name}: {', '.join(means)}")


if __name__ == "__main__":
    main()
