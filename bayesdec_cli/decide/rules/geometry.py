"""What pictures of the risk set show, found from Bayes rules and so for any number of rules."""

from collections import deque
from itertools import pairwise

import numpy as np

from bayesdec_cli.decide.rules.space import Space
from bayesdec_cli.model.arrays import Array

# As fine as a picture can show, and as long as one is worth waiting for.
_FINE = 1e-4
_EFFORT = 1_000_000_000


def boundary(space: Space, first: Array, last: Array) -> Array:
    """The risks [rule, state] of the Bayes rules for weights from `first` to `last`, in order.

    Each new one is sought where its neighbours tie. Negative weights reach the worst rules.
    """
    found = {share: space.least_risk(first + share * (last - first)) for share in (0.0, 1.0)}
    gaps = deque([(0.0, 1.0)])
    size = np.abs(found[0.0] - found[1.0]) @ (np.abs(first) + np.abs(last))
    for _ in range(np.clip(_EFFORT // (space.effort + 1), 24, 300)):
        if not gaps:
            break
        low, high = gaps.popleft()
        difference = found[low] - found[high]
        slope = difference @ (last - first)
        share = -(difference @ first) / slope if slope > 0 else -1.0
        if low <= share <= high:
            # At an end, step inside: the rule found there may be one of several that tie.
            share = float(np.clip(share, low + 1e-9 * (high - low), high - 1e-9 * (high - low)))
            weights = first + share * (last - first)
            risk = space.least_risk(weights)
            if (np.minimum(found[low] @ weights, found[high] @ weights) - risk @ weights) > (
                _FINE * size
            ):
                found[share] = risk
                gaps += pairwise([low, share, high])
    return np.array([found[share] for share in sorted(found)])


def hull(space: Space) -> list[Array]:
    """The four arcs around a risk set of two states. The first is the admissible one."""
    # Tilted inwards, so that each arc ends on a corner and not halfway along a side.
    ends = np.array([[1, 1e-9], [1e-9, 1]])
    signs = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])
    return [boundary(space, *(ends * sign)[:: sign.prod()]) for sign in signs]
