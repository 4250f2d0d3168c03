"""The log-odds that the scorers must reach: log(cost of a wrong yes / cost of a wrong no)."""

import numpy as np

from sptnet.discovery.graph import NEIGHBOURS, rank_weights
from sptnet.discovery.pair_features import Pairs

# A polluted class is harder to mend than a split one, and a known class most of all.
_CAUTION, _ANCHOR_CAUTION = 0.9, 1.0
# Guest sizes over which the first rises, since under five images are no class yet, and over which
# it ends between discovered classes, since the scorer then has evidence enough.
_FOUNDING_SIZES, _AMPLE_SIZES = (1, 5), (30, 60)
# A fragment is of no use alone. This is the credit for each e-fold that a guest is smaller than
# the usual new class, and the most e-folds that count.
_FRAGMENT_CREDIT, _MOST_SHORTFALL = 1.15, 2.0
# A cluster is dissolved below these odds, which are low because a missed class costs more.
_LEFTOVER = -1.2
# Merging clusters that do not touch hides a class if it is wrong, and saves one click if it is
# right. Two that are smaller than the number of neighbours are linked only because edges must
# lead somewhere. A large one beside a known class is how a look-alike newcomer shows.
_APART, _APART_FROM_KNOWN = 4.0, 1.5
# From this share of the possible inner edges on, a cluster counts as not touching others.
_CLOSED = 0.8
# Shots of one product are closed too. Such clumps show in the mean log ratio of the distances to
# the farthest and nearest neighbours: 0.4 to 0.5 for independent photos, and 1 for repeated shots.
_INDEPENDENT, _CLUMPED = 0.6, 0.9
# The parts of one class have means within this many variances, in squared distance.
_WIDEST_CLASS = 4.0
_SMALLEST = 4


def merge_threshold(pairs: Pairs) -> np.ndarray:
    """Return (pairs,) thresholds for the merge scorer."""
    log_size, anchored = pairs["guest.size"], pairs["anchored"]
    shortfall = (pairs["graph.unfamiliar_size"] - log_size).clip(0, _MOST_SHORTFALL)
    founding, ample = (
        np.interp(np.exp(log_size), sizes, (0, 1)) for sizes in (_FOUNDING_SIZES, _AMPLE_SIZES)
    )
    caution = _CAUTION * (founding - ample * (1 - anchored)) + _ANCHOR_CAUTION * anchored
    # A small closed guest of a large host is often one thing of that class, shot several times.
    small_host, small_guest = (
        pairs[f"{end}.size"] < np.log(NEIGHBOURS + 0.5) for end in ("host", "guest")
    )
    cost = np.where(anchored, _APART_FROM_KNOWN * ~small_guest, _APART * small_host)
    apart = cost * _closed(pairs) + _APART * _beyond_one_class(pairs)
    return caution - _FRAGMENT_CREDIT * shortfall + apart


def class_threshold(pairs: Pairs) -> np.ndarray:
    """Return (pairs,) thresholds for the class scorer."""
    return _LEFTOVER - _closed(pairs) - _APART * _beyond_one_class(pairs)


def _closed(pairs: Pairs) -> np.ndarray:
    """Rise from 0 to 1 as the guest's inner edges approach all that its size allows.

    It stays at 0 where most images lie in clumps, since being closed then says nothing.
    """
    sizes = np.rint(np.exp(pairs["guest.size"])).astype(int)
    possible = np.cumsum(rank_weights(NEIGHBOURS))[(sizes - 2).clip(0, NEIGHBOURS - 1)]
    closure = pairs["guest.inner_weight"] / possible
    telling = np.interp(pairs["graph.distance_growth"], (_INDEPENDENT, _CLUMPED), (1, 0))
    return np.interp(closure, (_CLOSED, 1), (0, 1)) * telling * (sizes >= _SMALLEST)


def _beyond_one_class(pairs: Pairs) -> np.ndarray:
    excess = pairs["point.distance_of_own"] - np.log(_WIDEST_CLASS)
    return excess.clip(0) * (pairs["guest.size"] > np.log(_SMALLEST - 0.5))
