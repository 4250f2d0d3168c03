"""Train the merge scorer and the class scorer.

    python benchmarks/merge_scorer.py cifar100.npz grocery.npz eurosat.npz plankton.npz \
        --out sptnet/discovery

Each file holds `embeddings` and `labels`, all of one backbone. The network learns from the pairs
that its own earlier versions met while clustering tasks drawn from them (DAgger).
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from merge_tasks import Random, Source, draw_task
from scipy.linalg import block_diag
from scipy.optimize import linear_sum_assignment
from threadpoolctl import threadpool_limits

from sptnet.discovery.clusters import Clusters
from sptnet.discovery.groups import majority
from sptnet.discovery.linkage import agglomerate
from sptnet.discovery.merge_scorer import Scorer
from sptnet.discovery.pair_features import Pairs
from sptnet.discovery.thresholds import merge_threshold
from sptnet.discovery.vectors import dots, unit

Examples = tuple[tuple[str, ...], np.ndarray, np.ndarray, np.ndarray]
HIDDEN = (128, 48)
BATCH = 512
# Separate runs err on different data sets, and their mean does better than either.
MEMBERS = 2


def sameness(clusters: Clusters, pairs: Pairs, truth: np.ndarray) -> np.ndarray:
    """Return a soft target: near 1 where the same class leads in both clusters."""
    count, classes, anchored = len(clusters.sizes), truth.max() + 1, clusters.graph.anchored
    tally = np.bincount(clusters.of_point * classes + truth, minlength=count * classes)
    tally = tally.reshape(count, classes).astype(np.float32)
    tally[:anchored] = np.eye(classes)[majority(clusters.graph.anchors, truth, anchored)[0]]
    tally = unit(tally**2)
    return dots(tally[pairs.host], tally[pairs.guest])


def leads_a_class(clusters: Clusters, truth: np.ndarray) -> np.ndarray:
    """Return 1 for the clusters that the best one-to-one matching gives a new class."""
    count, classes, anchored = len(clusters.sizes), truth.max() + 1, clusters.graph.anchored
    tally = np.bincount(clusters.of_point * classes + truth, minlength=count * classes)
    tally = tally.reshape(count, classes)
    tally[:anchored], tally[:, truth[clusters.graph.anchors >= 0]] = 0, 0
    rows, columns = linear_sum_assignment(tally, maximize=True)
    matched = rows[3 * tally[rows, columns] >= clusters.sizes[rows]]
    return np.isin(np.arange(count), matched).astype(np.float32)


def collect(
    paths: tuple[Path, ...], seed: int, scorer: Scorer | None, number: int
) -> list[Examples]:
    """Cluster one task. Return the final clusters' examples, then those of the pairs met."""
    random = np.random.default_rng([seed, number])
    if (task := draw_task(read_sources(paths), random)) is None:
        return []
    (graph, truth), boldness, met = task, random.uniform(-0.5, 0.5), []

    def score(clusters: Clusters, pairs: Pairs) -> np.ndarray:
        targets, sizes = sameness(clusters, pairs, truth), clusters.sizes[pairs.guest]
        noisy_truth = 3 * targets - 2 + random.normal(size=len(targets))
        scores = scorer(pairs) - merge_threshold(pairs) + boldness if scorer else noisy_truth
        best = np.full(len(clusters.sizes), -np.inf)
        np.maximum.at(best, pairs.guest, scores)
        importance = np.where(scores >= best[pairs.guest], 1, 0.25) * sizes * (1 + np.log(sizes))
        importance *= 3 / (len(truth) + 200) ** 0.55
        kept = random.random(len(sizes)) < importance
        met.append((pairs.names, pairs.features[kept], targets[kept], importance[kept].clip(1)))
        return scores

    clusters, pairs = agglomerate(graph, score)
    pairs = pairs.take(clusters.sizes[pairs.guest] > 2)
    importance = clusters.sizes[pairs.guest] ** 0.5 / (len(truth) + 200) ** 0.25
    targets = leads_a_class(clusters, truth)[pairs.guest]
    return [(pairs.names, pairs.features, targets, importance), *met]


@cache
def read_sources(paths: tuple[Path, ...]) -> list[Source]:
    return [
        (unit(file["embeddings"].astype("f4")), np.unique(file["labels"], return_inverse=True)[1])
        for file in map(np.load, paths)
    ]


def train(met: list[Examples], steps: int, random: Random) -> Scorer:
    (names, *_), *columns = zip(*met, strict=True)
    features, targets, importance = map(np.concatenate, columns)
    low, high = np.quantile(features[::5], [0.0002, 0.9998], axis=0).astype(np.float32)
    features = features.clip(low, high)
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-3
    inputs, wanted = torch.tensor((features - mean) / scale), torch.tensor(targets)
    # Heavy noise on what describes the whole graph keeps the network from recognising a data set.
    noise = torch.tensor([0.25 if name.startswith("graph.") else 0.05 for name in names])
    noise = noise * torch.randn(64 * BATCH, len(names))

    layers = [torch.nn.Linear(*io) for io in zip((len(mean), *HIDDEN), (*HIDDEN, 1), strict=True)]
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    batches = random.choice(len(targets), (steps, BATCH), p=importance / importance.sum())
    for rows, start in zip(
        torch.tensor(batches), random.integers(63 * BATCH, size=steps), strict=True
    ):
        odds = network(inputs[rows] + noise[start : start + BATCH])[:, 0]
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(odds, wanted[rows]).backward()
        optimiser.step()
        schedule.step()

    weights = {"low": low, "high": high}
    for number, layer in enumerate(layers):
        weights[f"weight{number}"] = layer.weight.detach().numpy().T
        weights[f"bias{number}"] = layer.bias.detach().numpy()
    weights["weight0"] = weights["weight0"] / scale[:, None]
    weights["bias0"] = weights["bias0"] - mean @ weights["weight0"]
    return Scorer(names, weights)


def fit(paths: tuple[Path, ...], seed: int, count: int, steps: int) -> tuple[Scorer, Scorer]:
    """Return a merge scorer and a class scorer."""
    random, scorer, met = np.random.default_rng(seed), None, []
    torch.manual_seed(seed)
    for share, most_steps in ((0.02, 2000), (0.15, 10_000), (1, steps)):
        with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
            numbers = range(int(share * count) + 1)
            tasks = [*filter(None, pool.map(partial(collect, paths, seed, scorer), numbers))]
        met = met[::2] + [batch for task in tasks for batch in task[1:]]
        scorer = train(met, min(most_steps, steps), random)
        print(f"Learnt from {sum(len(batch[2]) for batch in met):,} pairs in {len(tasks)} tasks")
    return scorer, train([task[0] for task in tasks], steps // 20, random)


def averaged(scorers: tuple[Scorer, ...]) -> Scorer:
    """Return one wider network that gives the mean of their log-odds."""
    parts = {name: [scorer.weights[name] for scorer in scorers] for name in scorers[0].weights}
    weights = {name: np.mean(parts[name], axis=0) for name in ("low", "high", "bias2")}
    weights |= {name: np.hstack(parts[name]) for name in ("weight0", "bias0", "bias1")}
    weights["weight1"] = block_diag(*parts["weight1"])
    weights["weight2"] = np.vstack(parts["weight2"]) / len(scorers)
    return Scorer(scorers[0].names, weights)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path, nargs="+", help="at least three")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=4000)
    parser.add_argument("--steps", type=int, default=90_000)
    args = parser.parse_args()
    runs = [fit(tuple(args.sets), seed, args.tasks, args.steps) for seed in range(MEMBERS)]
    for name, scorers in zip(("merge", "class"), zip(*runs, strict=True), strict=True):
        (args.out / f"{name}_scorer.safetensors").write_bytes(averaged(scorers).to_bytes())


if __name__ == "__main__":
    main()
