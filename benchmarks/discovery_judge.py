"""Train the network that judges whether two clusters are one class.

    python benchmarks/discovery_judge.py cifar100.npz grocery.npz eurosat.npz \
        --out sptnet/discovery/judge.safetensors

Each file holds `embeddings` and `labels`. Many small discovery tasks are drawn from them and from
made-up classes. The network learns from the pairs that its own earlier versions met on the way.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from discovery_data import log_uniform, made_up_classes, read_embeddings

from sptnet.discovery.evidence import CIRCUMSTANCES, Clusters, Pairs
from sptnet.discovery.graph import Graph, anchor_groups
from sptnet.discovery.groups import group_means, majority, members
from sptnet.discovery.judge import Weights, join_scores
from sptnet.discovery.linkage import agglomerate
from sptnet.discovery.neighbours import close_neighbours
from sptnet.discovery.packing import pack
from sptnet.discovery.space import class_residuals, height_above, whitener
from sptnet.discovery.vectors import dots, lift, unit

Random = np.random.Generator
Trial = tuple[Graph, np.ndarray]
HIDDEN = (64, 32)
MOST_POINTS = 7000
BATCH = 512


def draw_counts(sizes: np.ndarray, known: int, random: Random) -> tuple[np.ndarray, np.ndarray]:
    """Choose how many images of each class are labelled, and how many unlabelled."""
    count = len(sizes)
    kept = np.full(count, 1.0 if random.random() < 0.6 else log_uniform(random, 0.15, 1))
    shape = random.choice(["even", "long tail", "giants"], p=[0.73, 0.15, 0.12])
    if shape == "long tail":
        kept *= np.exp(-random.uniform(0, random.uniform(1, 3), count))
    if shape == "giants":
        kept *= random.uniform(0.05, 0.3)
        kept[random.choice(count, random.integers(1, 3))] = 1

    mixed = np.where(random.random(count) < 0.3, 0, 0.5)
    share = [0.5, random.uniform(0.1, 0.8), 0, mixed][random.choice(4, p=[0.55, 0.2, 0.12, 0.13])]
    is_known, seen = np.arange(count) < known, np.ones(count)
    stage = random.choice(["whole", "rare", "under way", "known only"], p=[0.26, 0.3, 0.28, 0.16])
    if stage == "rare":
        seen[known:] = log_uniform(random, 0.04, 0.4)
    if stage == "under way":
        now, starts = random.uniform(0.3, 5), np.where(is_known, 0, 1 + np.arange(count) % 4)
        seen = ((now - starts) / (5 - starts)).clip(0)
    if stage == "known only":
        seen[known:] = 0

    kept *= min(1, MOST_POINTS / (sizes * kept * np.maximum(seen, is_known / 2)).sum())
    totals = np.minimum(sizes, np.maximum(8 * is_known, sizes * kept)).astype(int)
    few = np.minimum(random.integers(2, 8, count), totals // 2)
    labelled = np.maximum(few, (totals * share).astype(int)) * is_known
    unlabelled = random.binomial(totals - labelled, seen)
    if random.random() < 0.15:
        one_offs = ~is_known & (random.random(count) < 0.5)
        unlabelled[one_offs] = random.integers(1, 4, one_offs.sum())
    return labelled, unlabelled


def draw_task(embeddings: np.ndarray, labels: np.ndarray, random: Random) -> Trial | None:
    """Return a graph and its points' true classes, or None if too little is unlabelled."""
    names, classes = np.unique(labels, return_inverse=True)
    count = len(names) if random.random() < 0.5 else random.integers(4, len(names) + 1)
    by_class = members(classes, len(names))
    rows = [random.permutation(by_class[c]) for c in random.permutation(len(names))[:count]]
    known_share = 0.5 if random.random() < 0.4 else random.uniform(0.15, 0.9)
    known = int(np.clip(round(count * known_share), 2, count - 1))
    labelled, unlabelled = draw_counts(np.array([len(r) for r in rows]), known, random)
    if unlabelled.sum() < 6:
        return None
    flaw = random.choice(["none", "one-sided", "tuned", "shifted"], p=[0.68, 0.1, 0.12, 0.1])
    if flaw == "one-sided":
        for own, size in zip(rows[:known], labelled, strict=False):
            along = embeddings[own] @ (embeddings[own[0]] - embeddings[own[1]])
            own[:] = own[np.argsort(along / (along.std() + 1e-9) + random.normal(size=len(own)))]
            random.shuffle(own[size:])

    chosen = [own[:size] for own, size in zip(rows, labelled + unlabelled, strict=True)]
    truth = np.repeat(np.arange(count), [len(own) for own in chosen])
    held = np.concatenate([np.arange(len(own)) for own in chosen]) < labelled[truth]
    points = unit(embeddings[np.concatenate(chosen)])
    offsets = points - group_means(points, truth, count)[truth]
    if flaw == "tuned":
        points[held] -= random.uniform(0.05, 0.35) * offsets[held]
    if flaw == "shifted":
        length = random.uniform(0.1, 0.6) * np.sqrt(dots(offsets, offsets).mean())
        points[~held] += length * unit(random.normal(size=(1, len(points))) @ offsets)
    return _graph(unit(points), np.where(held, truth, -1), truth, random), truth


def _graph(points: np.ndarray, given: np.ndarray, truth: np.ndarray, random: Random) -> Graph:
    def projected_by(groups: np.ndarray) -> np.ndarray:
        whitened = (points - points.mean(axis=0)) @ whitener(class_residuals(points, groups), 0.3)
        return lift(whitened, height_above(whitened))

    projected = projected_by(given)
    if random.random() < 0.5:  # In a stream, the model has learnt from earlier answers as well.
        answers = (projected @ unit(group_means(projected, truth, truth.max() + 1)).T).argmax(
            axis=1
        )
        projected = projected_by(np.where(random.random(len(given)) < 0.85, answers, given))
    anchors = anchor_groups(projected, given)[0]
    return Graph.of(points, projected, anchors, close_neighbours(projected))


def sameness(clusters: Clusters, pairs: Pairs, truth: np.ndarray) -> np.ndarray:
    """Return a soft target: near 1 where the same class leads in both clusters."""
    count, classes = len(clusters.sizes), truth.max() + 1
    tally = np.bincount(clusters.of_point * classes + truth, minlength=count * classes)
    tally = tally.reshape(count, classes).astype(np.float32)
    owners = majority(clusters.graph.anchors, truth, clusters.anchored)[0]
    tally[: clusters.anchored] = np.eye(classes)[owners]
    tally = unit(tally**2)
    return dots(tally[pairs.host], tally[pairs.guest])


def collect(task: Trial, weights: Weights | None, random: Random) -> list[tuple[np.ndarray, ...]]:
    """Cluster one task, and return the evidence, targets and importance of pairs met."""
    (graph, truth), boldness, met = task, random.uniform(-0.3, 0.7), []

    def judge(clusters: Clusters, pairs: Pairs) -> np.ndarray:
        targets, sizes = sameness(clusters, pairs, truth), clusters.sizes[pairs.guest]
        if weights is None:
            scores = 3 * targets - 2 + random.normal(size=len(targets))
        else:
            scores = join_scores(weights, clusters, pairs) + boldness
        best = np.full(len(clusters.sizes), -np.inf)
        np.maximum.at(best, pairs.guest, scores)
        importance = np.where(scores >= best[pairs.guest], 1, 0.25) * sizes * (1 + np.log(sizes))
        importance *= 12 / (len(truth) + 200) ** 0.75
        kept = random.random(len(sizes)) < importance
        met.append((pairs.evidence[kept], targets[kept], importance[kept].clip(1)))
        return scores

    agglomerate(graph, judge)
    return met


def train(met: list[tuple[np.ndarray, ...]], steps: int, random: Random) -> Weights:
    evidence, targets, importance = (np.concatenate(column) for column in zip(*met, strict=True))
    low, high = np.quantile(evidence[::5], [0.0002, 0.9998], axis=0).astype(np.float32)
    evidence = evidence.clip(low, high)
    mean, scale = evidence.mean(axis=0), evidence.std(axis=0) + 1e-3
    inputs, wanted = torch.tensor((evidence - mean) / scale), torch.tensor(targets)
    # Heavy noise on the circumstances keeps the network from recognising a data set by them.
    noise = torch.full((len(mean),), 0.05)
    noise[-CIRCUMSTANCES:] = 0.25

    layers = [torch.nn.Linear(*io) for io in zip((len(mean), *HIDDEN), (*HIDDEN, 1), strict=True)]
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1], torch.nn.ReLU(), layers[2])
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=steps)
    batches = random.choice(len(targets), (steps, BATCH), p=importance / importance.sum())
    for rows in torch.tensor(batches):
        odds = network(inputs[rows] + noise * torch.randn(BATCH, len(mean)))[:, 0]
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
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", type=int, default=350, help="for each set")
    parser.add_argument("--steps", type=int, default=40_000)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    torch.manual_seed(0)

    sets = [read_embeddings(path) for path in args.sets]
    drawn = (
        draw_task(*source, random)
        for _ in range(args.tasks)
        for source in [*sets, made_up_classes(random)]
    )
    tasks = [task for task in drawn if task]
    weights, met = None, []
    for share, steps in ((0.04, 2000), (0.2, 4000), (1, args.steps)):
        chosen = tasks[: max(1, int(share * len(tasks)))]
        met = met[::2] + [batch for task in chosen for batch in collect(task, weights, random)]
        weights = train(met, min(steps, args.steps), random)
        print(f"Learnt from {sum(len(batch[1]) for batch in met):,} pairs in {len(chosen)} tasks")
    args.out.write_bytes(pack("judge", weights, {}))


if __name__ == "__main__":
    main()
