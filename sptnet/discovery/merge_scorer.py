"""Two small multilayer perceptrons on pair features. benchmarks/merge_scorer.py trains them.

The merge scorer gives the log-odds that a pair is one class. The class scorer gives, for a cluster
that joined nothing, the log-odds that it is the main cluster of a new class and not a leftover.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

import numpy as np

from sptnet.discovery.packing import pack, unpack
from sptnet.discovery.pair_features import Pairs
from sptnet.discovery.vectors import blocks


@dataclass(frozen=True, eq=False)
class Scorer:
    names: tuple[str, ...]
    """The features that it was trained on, in order."""
    weights: Mapping[str, np.ndarray]

    def __call__(self, pairs: Pairs) -> np.ndarray:
        """Return (pairs,) log-odds. Features are clipped to the range that training saw."""
        if pairs.names != self.names:
            raise ValueError("The scorer was trained on other features. Train it again.")
        # A block's activations stay in the cache.
        parts = blocks(len(pairs.features), 8 * len(self.weights["bias0"]))
        return np.concatenate([self._log_odds(pairs.features[rows]) for rows in parts])

    def _log_odds(self, features: np.ndarray) -> np.ndarray:
        signal = features.clip(self.weights["low"], self.weights["high"])
        for layer in "01":
            signal = signal @ self.weights[f"weight{layer}"]
            signal += self.weights[f"bias{layer}"]
            np.maximum(signal, 0, out=signal)
        return (signal @ self.weights["weight2"] + self.weights["bias2"])[:, 0]

    def to_bytes(self) -> bytes:
        return pack("scorer", self.weights, {"features": self.names})

    @classmethod
    def from_bytes(cls, data: bytes) -> Scorer:
        weights, fields = unpack("scorer", data)
        return cls(tuple(fields["features"]), weights)


@cache
def shipped_scorer(name: Literal["merge", "class"]) -> Scorer:
    weights = files("sptnet.discovery") / f"{name}_scorer.safetensors"
    return Scorer.from_bytes(weights.read_bytes())
