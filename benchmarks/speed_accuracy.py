"""Open-world accuracy of the peers that round, beside fp32.

    python benchmarks/speed_accuracy.py IMAGES WORK

IMAGES holds class folders. For each seed, half of the classes are known and half of their images
labelled, and the rest is the stream. Every network's embeddings go through the same discovery.
WORK keeps what is slow to make.
"""

import argparse
from pathlib import Path

import numpy as np
from speed_peers import ROUNDED, Peers

from sptnet import OpenWorld
from sptnet.discovery.rediscover import rediscovery_due
from sptnet.discovery.scores import open_world_split, score
from sptnet.formats.datasets import list_examples

EXACT = "OpenVINO fp32"  # All fp32 networks agree to 1e-5, which speed.py checks.
STEP = 250


def kept(path, make, *arguments):
    if not path.exists():
        np.save(path, make(*arguments))
    return np.load(path)


def accuracy(embeddings, labels, split):
    """Re-discover when a folder stream would."""
    world, unseen = OpenWorld.fit(embeddings[split.labelled], labels[split.labelled]), 0
    for start in range(0, len(split.stream), STEP):
        unseen += len(world.observe(embeddings[split.stream[start : start + STEP]]))
        if rediscovery_due(unseen, len(world.memory)) or start + STEP >= len(split.stream):
            world.rediscover()
            unseen = 0
    return score(labels[split.stream].tolist(), world.labels(), split.known).all


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", choices=ROUNDED, default=ROUNDED)
    options = parser.parse_args()
    examples, work = list_examples(options.images), options.work
    labels = np.array([label for _, label in examples])
    splits = [open_world_split(labels, seed) for seed in range(options.seeds)]
    peers = Peers(work / "peers", [examples[row].path for row in splits[0].labelled])

    def embed_with_peer(name):
        return peers.embed(peers.network(name), (path.read_bytes() for path, _ in examples))

    scores = {}
    for name in (EXACT, *options.peers):
        embeddings = kept(work / f"{name}.npy", embed_with_peer, name)
        scores[name] = [accuracy(embeddings, labels, split) for split in splits]
    print("| Network | all | From fp32 | Each seed |\n|---|---|---|---|")
    for name, found in scores.items():
        change, each = np.mean(found) - np.mean(scores[EXACT]), (f"{x:.1f}" for x in found)
        print(f"| {name} | {np.mean(found):.1f} | {change:+.1f} | {', '.join(each)} |")


if __name__ == "__main__":
    main()
