"""How right and how fast discovery is, on embeddings.

python benchmarks/discovery.py scores cifar100.npz cub200.npz [--rho 5] [--peers]
python benchmarks/discovery.py scale 100000 --classes 1000
python benchmarks/discovery.py long 200000

A set is an .npz with `embeddings` and `labels`. `scale` and `long` use Gaussian classes.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import numpy as np
from discovery_peers import PEERS

from sptnet import OpenWorld, discover
from sptnet.discovery.rediscover import rediscovery_due
from sptnet.discovery.scores import correct_answers, open_world_split, score
from sptnet.discovery.vectors import unit

BATCH = 250


def one_split(points, labels, seed, options):
    """Score `discover`, the peers, and a stream that re-discovers after each batch."""
    split = open_world_split(labels, seed, options.rho)
    given, truth = labels[split.labelled].tolist(), labels[split.stream]
    together = points[np.r_[split.labelled, split.stream]], given + [None] * len(truth)
    answers = {"discover": discover(*together)[len(given) :]}
    for name, peer in PEERS.items() if options.peers else ():
        answers[name] = peer(*together, len({*given, *truth}))[len(given) :]

    world, first, confidence = OpenWorld.fit(points[split.labelled], given), [], []
    for batch in np.split(points[split.stream], range(BATCH, len(truth), BATCH)):
        confidence += world.catalog.assign(batch).confidence.tolist()
        first += world.observe(batch)
        world.rediscover()
    figures = {}
    for name, said in (answers | {"stream": world.labels()}).items():
        result = score(truth, said, split.known)
        figures |= {name: result.all, f"{name}, new": result.new}
    known = np.array([name in split.known for name in first])
    confidence, right = np.array(confidence)[known], (np.array(first) == truth)[known]
    gaps = np.bincount((confidence * 10).astype(int).clip(max=9), confidence - right)
    return figures | {"calibration error, %": 100 * np.abs(gaps).sum() / known.sum()}


def scores(options):
    for path in options.sets:
        with np.load(path) as file:
            data = unit(file["embeddings"].astype(np.float32)), file["labels"].astype(str)
        runs = [one_split(*data, seed, options) for seed in options.seeds]
        print(path.stem, {name: f"{np.mean([run[name] for run in runs]):.1f}" for name in runs[0]})


class Gaussians:
    """Classes in families of five, with a few strong nuisance directions."""

    def __init__(self, classes, noise=1.0, dim=384):
        self.random = np.random.default_rng(0)
        families = self.normal(classes // 5 + 1, dim)
        self.means = 0.7 * (self.normal(classes, dim) + self.random.choice(families, classes))
        spectrum = np.arange(1, dim + 1, dtype=np.float32) ** -0.4
        self.spread = noise * spectrum / np.sqrt((spectrum**2).mean())

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def draw(self, numbers):
        return self.means[numbers] + self.spread * self.normal(len(numbers), len(self.spread))


def scale(options):
    """Time `discover`, with half of the classes known and a quarter of the rows labelled."""
    source, known = Gaussians(options.classes), options.classes // 2
    given = source.random.integers(known, size=options.count // 4)
    truth = source.random.integers(options.classes, size=options.count - len(given))
    points, start = source.draw(np.r_[given, truth]), time.process_time()
    answers = discover(points, [*given, *[None] * len(truth)])[len(given) :]
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e6)
    result = score(truth.astype(str), answers, set(given.astype(str)))
    print(f"{seconds:.1f} s of CPU, {gigabytes:.2f} GB, {result}")


def long(options):
    """Stream 30 known and 30 new classes that all drift. A third of the rows repeat earlier ones.

    Five more classes show eight images each at the start, and never again.
    """
    source, batches = Gaussians(65, noise=2.5), options.count // BATCH
    random, known, rare = source.random, np.arange(30).repeat(40), np.arange(60, 65).repeat(8)
    world, truth = OpenWorld.fit(source.draw(known), known), rare.tolist()
    world.observe(source.draw(rare))
    # Over the whole stream, a class moves by half of its distance from the origin.
    drift = 0.5 * source.normal(60, len(source.spread)) / batches
    starts = np.r_[np.zeros(30), np.linspace(0, 0.95 * batches, 30)]
    seen, seen_truth, waiting, first_ids = source.draw(known), known.copy(), 0, None
    start = time.process_time()
    for step in range(batches):
        source.means[:60] += drift
        numbers = random.choice(np.flatnonzero(starts <= step), BATCH)
        batch, slots = source.draw(numbers), random.choice(len(seen), BATCH, replace=False)
        again, stored = np.arange(BATCH) % 3 == 0, np.arange(BATCH) % 25 == 1
        batch[again] = seen[slots[again]] + 0.2 * source.normal(*batch[again].shape)
        numbers[again] = seen_truth[slots[again]]
        seen[slots[stored]], seen_truth[slots[stored]] = batch[stored], numbers[stored]
        world.observe(batch)
        truth += numbers.tolist()
        if rediscovery_due(waiting := waiting + BATCH, len(world.memory)):
            world.rediscover()
            waiting = 0
            if first_ids is None:
                first_ids = world.catalog.assign(source.means[60:]).class_ids
    world.rediscover()
    rate = len(truth) / (time.process_time() - start)
    right = correct_answers(np.array(truth, str), world.labels(), set(known.astype(str)))
    print("Accuracy by tenth:", [f"{100 * part.mean():.1f}" for part in np.array_split(right, 10)])
    last_ids = world.catalog.assign(source.draw(rare)).class_ids
    kept = (last_ids == first_ids.repeat(8)) & (last_ids >= 30)
    print(f"Rare classes' first ids: {first_ids}. They answer {kept.mean():.0%} of new images.")
    print(f"{len(world.catalog.classes)} classes for 65, {rate:,.0f} images a CPU second")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    parsers = {job: commands.add_parser(job.__name__) for job in (scores, scale, long)}
    parsers[scores].add_argument("sets", type=Path, nargs="+")
    parsers[scores].add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parsers[scores].add_argument("--rho", type=float, help="known images for each new one")
    parsers[scores].add_argument("--peers", action="store_true")
    parsers[scale].add_argument("--classes", type=int, default=200)
    for job, command in parsers.items():
        command.set_defaults(job=job)
        if job is not scores:
            command.add_argument("count", type=int)
    options = parser.parse_args()
    options.job(options)


if __name__ == "__main__":
    main()
