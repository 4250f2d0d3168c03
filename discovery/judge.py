"""A small network that weighs the evidence on a pair of clusters.

Its weights come from benchmarks/discovery_judge.py.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from sptnet.discovery.packing import unpack

Weights = Mapping[str, np.ndarray]


@cache
def shipped_weights() -> Weights:
    return unpack("judge", (files("sptnet.discovery") / "judge.safetensors").read_bytes())[0]


def same_class_odds(weights: Weights, evidence: np.ndarray) -> np.ndarray:
    """Return log-odds. Evidence beyond what the network has met counts as the most it has met."""
    signal = (evidence.clip(weights["low"], weights["high"]) - weights["mean"]) / weights["scale"]
    for layer in "01":
        signal = np.maximum(signal @ weights[f"w{layer}"] + weights[f"b{layer}"], 0)
    return (signal @ weights["w2"] + weights["b2"])[:, 0]
