"""Score discovery beside its peers, at once and as a stream, on any labelled set.

    python benchmarks/discovery_scores.py cifar100.npz cub200.npz
    python benchmarks/discovery_scores.py photos --model model --rho 5

A set is an .npz with `embeddings` and `labels`, or labelled images and a model folder. Half of the
classes are known and half of their images labelled. Figures are means over the seeds.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from discovery_data import Task, print_table, read_embeddings, set_arguments
from discovery_peers import PEERS

from sptnet import DiscoverySettings, OpenWorld, discover
from sptnet.discovery.scores import score

EVERY = 250
ORACLE_EXAMPLES = 5
Figures = dict[str, float]


@dataclass
class Streamed:
    world: OpenWorld
    arrival_ids: list[int] = field(default_factory=list)
    confidence: list[float] = field(default_factory=list)

    @classmethod
    def run(cls, task: Task, settings: DiscoverySettings | None = None) -> Streamed:
        self = cls(OpenWorld.fit(task.labelled, task.labels, settings))
        for start in range(0, len(task.stream), EVERY):
            batch = task.stream[start : start + EVERY]
            answers = self.world.catalog.assign(batch)
            self.arrival_ids += answers.class_ids.tolist()
            self.confidence += answers.confidence.tolist()
            self.world.observe(batch)
            self.world.rediscover()
        return self

    @property
    def on_arrival(self) -> list[str | None]:
        """The first answers. A class that was merged later counts as its survivor."""
        return self.world.catalog.names(self.arrival_ids)


def accuracy(task: Task, answers: list[str | None], name: str) -> Figures:
    result = score(task.truth, answers[-len(task.truth) :], task.known)
    return {
        name: result.all,
        f"{name} new": result.new,
        f"{name} classes": result.discovered_classes,
    }


def beside_peers(task: Task) -> Figures:
    classes = len({*task.truth, *task.known})
    figures = {}
    for name, peer in PEERS.items():
        figures |= accuracy(task, peer(*task.together, classes), name)
    return {name: value for name, value in figures.items() if not name.endswith("classes")}


def at_once(task: Task) -> Figures:
    true_count = {"true new classes": len(set(task.truth) - task.known)}
    return accuracy(task, [*discover(*task.together)], "discover") | true_count


def as_stream(task: Task) -> Figures:
    run = Streamed.run(task)
    figures = accuracy(task, run.world.labels(), "final")
    arrival = accuracy(task, run.on_arrival, "arrival")["arrival"]
    said, truth = np.array(run.on_arrival), np.array(task.truth)
    known = np.array([answer in task.known for answer in run.on_arrival])
    confidence, right = np.array(run.confidence)[known], (said == truth)[known]
    gaps = np.bincount((confidence * 10).astype(int).clip(max=9), confidence - right)
    return figures | {
        "arrival": arrival,
        "% of oracle": 100 * arrival / figures["final"] / oracle(task, EVERY),
        "% of instant oracle": 100 * arrival / figures["final"] / oracle(task, 1),
        "calibration error": 100 * np.abs(gaps).sum() / known.sum(),
        "known called novel": 100
        * np.mean([a is None for a in said[np.isin(truth, [*task.known])]]),
    }


def oracle(task: Task, every: int) -> float:
    """Return the accuracy of knowing each class from the first update after its fifth image."""
    truth, missed = np.array(task.truth), 0
    for name in set(task.truth) - task.known:
        places = np.flatnonzero(truth == name)
        missed += (places // every <= places[:ORACLE_EXAMPLES][-1] // every).sum()
    return 1 - missed / len(truth)


def known_only(task: Task) -> Figures:
    task = task.keeping(np.isin(task.truth, [*task.known]))
    answers = Streamed.run(task).world.labels()
    strays = [answer is not None and answer not in task.known for answer in answers]
    return {"known only: % in discovered classes": 100 * float(np.mean(strays))}


PARTS: dict[str, Callable[[Task], Figures]] = {
    "peers": beside_peers,
    "discover": at_once,
    "stream": as_stream,
    "known-only": known_only,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    set_arguments(parser)
    parser.add_argument("--rho", type=float, help="known images for each new one in the stream")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    sets = {path.stem: read_embeddings(path, args.model) for path in args.sets}
    for part in args.parts:
        print_table(
            {
                name: [PARTS[part](Task.split(*data, seed, args.rho)) for seed in args.seeds]
                for name, data in sets.items()
            }
        )


if __name__ == "__main__":
    main()
