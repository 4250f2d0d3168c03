"""Made-up embeddings: Gaussian classes that share a few strong nuisance directions."""

import numpy as np

from sptnet.discovery.scores import score
from sptnet.discovery.world import OpenWorld


class Blobs:
    def __init__(self, seed=0, dim=64, noise=0.5):
        self.random = np.random.default_rng(seed)
        self.means = self.random.normal(size=(200, dim)) / dim**0.5
        spectrum = np.arange(1, dim + 1) ** -0.4
        self.spread = noise * spectrum / np.linalg.norm(spectrum)

    def around(self, means):
        return (means + self.spread * self.random.normal(size=means.shape)).astype(np.float32)

    def draw(self, classes, each=1):
        """Return shuffled embeddings, `each` for every class number, and their names."""
        numbers = self.random.permutation(np.repeat(list(classes), each))
        return self.around(self.means[numbers]), [f"c{number}" for number in numbers]

    def world(self, known=6, each=30, settings=None):
        return OpenWorld.fit(*self.draw(range(known), each), settings)


def stream(world, embeddings, every=250):
    """Observe and re-discover in turns. Return the answers on arrival, and the events."""
    answers, events = [], []
    for start in range(0, len(embeddings), every):
        answers += world.observe(embeddings[start : start + every])
        events += world.rediscover()
    return answers, events


def scored(truth, answers, known=6):
    return score(truth, answers, {f"c{number}" for number in range(known)})
