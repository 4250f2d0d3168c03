"""Whether two clusters should join: a small network's odds, tilted by what a mistake costs.

The network's weights come from benchmarks/discovery_judge.py.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import numpy as np

from sptnet.discovery.evidence import Clusters, Pairs
from sptnet.discovery.packing import unpack

Weights = Mapping[str, np.ndarray]
WEIGHTS_FILE = "judge.safetensors"

# When unsure, split: a polluted class is harder to mend, most of all a known one.
_CAUTION = 0.95
_ANCHOR_CAUTION = 0.35
# A fragment is of no use alone, so it joins on weaker evidence.
_FRAGMENT_BONUS = 1.0
_SHORTFALL_BONUS = 1.0
_MOST_SHORTFALL = 2.0


@cache
def shipped_weights() -> Weights:
    return unpack("judge", (files("sptnet.discovery") / WEIGHTS_FILE).read_bytes())[0]


def same_class_odds(weights: Weights, evidence: np.ndarray) -> np.ndarray:
    """Return log-odds. Evidence beyond what the network has met counts as the most it has met."""
    signal = evidence.clip(weights["low"], weights["high"])
    for layer in "01":
        signal = signal @ weights[f"weight{layer}"]
        signal += weights[f"bias{layer}"]
        np.maximum(signal, 0, out=signal)
    return (signal @ weights["weight2"] + weights["bias2"])[:, 0]


def join_scores(weights: Weights, clusters: Clusters, pairs: Pairs) -> np.ndarray:
    sizes = clusters.sizes[pairs.guest]
    shortfall = (clusters.usual_log_size() - np.log(sizes)).clip(0, _MOST_SHORTFALL)
    scores = same_class_odds(weights, pairs.evidence) - _CAUTION
    scores[pairs.host < clusters.anchored] -= _ANCHOR_CAUTION
    return scores + _FRAGMENT_BONUS / np.sqrt(sizes) + _SHORTFALL_BONUS * shortfall
