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
_CAUTION_SIZES = (1, 2, 5, 15, 40)
_CAUTIONS = (-0.4, 0.3, 0.9, 1.0, 0.6)
_ANCHOR_CAUTION = 0.45
# Where no points are starved of anchors, there is little sign of any new class.
_ANCHOR_EASE = 1.6
_STARVED = (0.005, 0.025)
# A fragment is of no use alone, so it joins on weaker evidence.
_SHORTFALL_BONUS = 1.4
_MOST_SHORTFALL = 1.3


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
    scores = same_class_odds(weights, pairs.evidence)
    scores -= np.interp(sizes, _CAUTION_SIZES, _CAUTIONS)
    scores += _SHORTFALL_BONUS * shortfall
    to_anchors = np.interp(clusters.graph.starved, _STARVED, (_ANCHOR_EASE, -_ANCHOR_CAUTION))
    scores[pairs.host < clusters.anchored] += to_anchors
    return scores
