"""Stream awkward versions of a labelled set, and measure what the priors and the tail weight buy.

python benchmarks/discovery_edges.py cifar100.npz eurosat.npz
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from discovery_data import Task, print_table, read_embeddings, set_arguments
from discovery_scores import Figures, Streamed, accuracy

from sptnet import DiscoverySettings
from sptnet.discovery.vectors import rank_in_group, unit

Random = np.random.Generator
NEVER = 10**12
PRIORS = {
    "no priors": DiscoverySettings(tail_weight=1),
    "fixed priors": DiscoverySettings(tail_weight=0, prior_half_life=NEVER),
    "moving priors": DiscoverySettings(tail_weight=0, prior_half_life=500),
    "moving priors, tail weight": DiscoverySettings(prior_half_life=500),
}


def with_labels(task: Task, kept: np.ndarray) -> Task:
    return replace(task, labelled=task.labelled[kept], labels=np.array(task.labels)[kept].tolist())


def five_labels(task: Task, random: Random) -> Task:
    classes = np.unique(task.labels, return_inverse=True)[1]
    return with_labels(task, rank_in_group(classes, random.random(len(classes))) < 5)


def two_known(task: Task, random: Random) -> Task:
    return with_labels(task, np.isin(task.labels, random.choice(sorted(task.known), 2, False)))


def background(task: Task, random: Random) -> Task:
    """Thin the other classes until one new class is 70% of the stream."""
    chosen = np.array(task.truth) == random.choice(sorted(set(task.truth) - task.known))
    others = random.permutation(np.flatnonzero(~chosen))[: int(chosen.sum() * 3 / 7)]
    chosen[others] = True
    return task.keeping(chosen)


def bursts(task: Task, random: Random) -> Task:
    """Repeat one image in twenty 20 times, with a little noise."""
    rows = np.repeat(
        np.arange(len(task.truth)), np.where(random.random(len(task.truth)) < 0.05, 20, 1)
    )
    noise = 0.1 * unit(random.standard_normal((len(rows), task.stream.shape[1]), np.float32))
    repeated = task.keeping(rows)
    return replace(
        repeated, stream=repeated.stream + noise * (np.bincount(rows)[rows] > 1)[:, None]
    )


def sorted_by_class(task: Task, _: Random) -> Task:
    return task.keeping(np.argsort(task.truth, kind="stable"))


EDGES: dict[str, Callable[[Task, Random], Task]] = {
    "five labels a class": five_labels,
    "two known classes": two_known,
    "70% one new class": background,
    "bursts": bursts,
    "sorted by class": sorted_by_class,
}


def edge(task: Task) -> Figures:
    true_count = {"true new classes": len(set(task.truth) - task.known)}
    return accuracy(task, Streamed.run(task).world.labels(), "final") | true_count


def changing_frequencies(embeddings: np.ndarray, labels: np.ndarray, random: Random) -> Task:
    """Know every class, 20 to 1 in frequency. Half-way through the stream, the order reverses."""
    names = random.permutation(np.unique(labels))
    labelled, early, late = [], [], []
    for name, share in zip(names, np.geomspace(1, 0.05, len(names)), strict=True):
        rows = random.permutation(np.flatnonzero(labels == name))
        counts = np.ceil(
            len(rows) * np.array([max(0.35 * share, 0.1), 0.55 * share, 0.0275 / share])
        )
        parts = np.split(rows, counts.cumsum().astype(int))
        for side, part in zip((labelled, early, late), parts, strict=False):
            side += part.tolist()
    stream, points = (
        np.concatenate([random.permutation(early), random.permutation(late)]),
        unit(embeddings),
    )
    return Task(
        points[labelled], labels[labelled].tolist(), points[stream], labels[stream].tolist()
    )


def priors(task: Task, settings: DiscoverySettings) -> Figures:
    """Score the answers on arrival in the stream's first and last third, with none called novel."""
    run = Streamed.run(task, replace(settings, false_novel_rate=0))
    thirds = np.array_split(np.arange(len(task.truth)), 3)
    right, figures = np.array(run.on_arrival) == task.truth, {}
    for when, rows in (("before", thirds[0]), ("after", thirds[2])):
        classes = np.unique(np.array(task.truth)[rows], return_inverse=True)[1]
        recalls = np.bincount(classes, right[rows]) / np.bincount(classes)
        rare = np.argsort(np.bincount(classes), kind="stable")[: len(recalls) // 3]
        figures[f"{when}: images"] = 100 * right[rows].mean()
        figures[f"{when}: rarest third of classes"] = 100 * recalls[rare].mean()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    set_arguments(parser)
    parser.add_argument(
        "--parts", nargs="+", choices=["edges", "priors"], default=["edges", "priors"]
    )
    args = parser.parse_args()
    for path in args.sets:
        data = read_embeddings(path, args.model)
        tasks = [(Task.split(*data, seed), seed) for seed in args.seeds]
        if "edges" in args.parts:
            print_table(
                {
                    f"{path.stem}, {name}": [
                        edge(change(t, np.random.default_rng(s))) for t, s in tasks
                    ]
                    for name, change in EDGES.items()
                }
            )
        if "priors" in args.parts:
            shifted = [changing_frequencies(*data, np.random.default_rng(s)) for s in args.seeds]
            print_table(
                {
                    f"{path.stem}, {name}": [priors(task, settings) for task in shifted]
                    for name, settings in PRIORS.items()
                }
            )


if __name__ == "__main__":
    main()
