"""Time discovery on many made-up embeddings. Run one size a process, so that its peak is its own.

python benchmarks/discovery_scale.py discover 100000 --classes 1000
python benchmarks/discovery_scale.py stream 1000000 --classes 200
"""

import argparse
import resource
import sys
import time

import numpy as np

from sptnet import OpenWorld, discover
from sptnet.discovery.rediscover import rediscovery_due
from sptnet.discovery.scores import score

BATCH = 250


class Source:
    """Gaussian classes in families, with a few strong nuisance directions. Half are known."""

    def __init__(self, classes: int, dim: int) -> None:
        self.random = np.random.default_rng(0)
        families = self.random.standard_normal((classes // 5 + 1, dim), np.float32)
        own = self.random.standard_normal((classes, dim), np.float32)
        self.means = 0.7 * (own + self.random.choice(families, classes))
        spectrum = np.arange(1, dim + 1, dtype=np.float32) ** -0.4
        self.spread = spectrum / np.sqrt((spectrum**2).mean())
        self.known = {str(number) for number in range(classes // 2)}

    def draw(self, count: int, known_only: bool = False) -> tuple[np.ndarray, list[str]]:
        numbers = self.random.integers(len(self.known if known_only else self.means), size=count)
        noise = self.random.standard_normal((count, len(self.spread)), np.float32)
        return self.means[numbers] + self.spread * noise, [str(number) for number in numbers]


def run_discover(source: Source, count: int) -> tuple[list[str], list[str | None]]:
    given, labels = source.draw(count // 4, known_only=True)
    rest, truth = source.draw(count - len(labels))
    answers = discover(np.vstack([given, rest]), [*labels, *[None] * len(truth)])
    return truth, [*answers[len(labels) :]]


def run_stream(source: Source, count: int) -> tuple[list[str], list[str | None]]:
    world = OpenWorld.fit(*source.draw(25 * len(source.known), known_only=True))
    truth: list[str] = []
    waiting = 0
    for _ in range(count // BATCH):
        embeddings, names = source.draw(BATCH)
        world.observe(embeddings)
        truth += map(sys.intern, names)
        waiting += BATCH
        if rediscovery_due(waiting, len(world.memory)):
            world.rediscover()
            waiting = 0
    print(f"{len(world.memory):,} vectors held, {world.evicted_novel:,} evicted while novel")
    return truth, world.labels()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=["discover", "stream"])
    parser.add_argument("count", type=int)
    parser.add_argument("--classes", type=int, default=200)
    parser.add_argument("--dim", type=int, default=384)
    args = parser.parse_args()
    source = Source(args.classes, args.dim)
    wall, cpu = time.perf_counter(), time.process_time()
    truth, answers = (run_discover if args.mode == "discover" else run_stream)(source, args.count)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / (1e9 if sys.platform == "darwin" else 1e6)
    result = score(truth, answers, source.known)
    print(
        f"{wall:.1f} s, {cpu:.1f} s of CPU, {args.count / wall:,.0f} a second, "
        f"{gigabytes:.2f} GB; "
        f"{result.all:.1f}% right, {result.discovered_classes} of {result.new_classes} new classes"
    )


if __name__ == "__main__":
    main()
