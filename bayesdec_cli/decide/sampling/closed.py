"""The Bayes risk of every size at once, where a conjugate pair gives it in closed form."""

import numpy as np

from bayesdec_cli.decide.sampling.conjugate import Conjugate
from bayesdec_cli.decide.sampling.stakes import Actions
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.sampling import OUTCOME, SIZE


def linear_risks(pair: Conjugate, stakes: Actions, values: Values, n: Array) -> Array:
    """For losses that are affine in the unknown and in x.

    Each action's expected loss is then a line in x, and is the least on one interval.
    """
    outcome = pair.predictive(n)
    # The lines are measured in standard deviations of x from its mean.
    unit = np.where(outcome.sd > 0, outcome.sd, 1.0)
    x = outcome.mean + np.array([[0.0], [1.0]]) * unit + np.zeros(len(n))
    known = {**values, SIZE: n, OUTCOME: x, pair.name: pair.posterior(n, x)[0]}
    lines = np.array([amount(known) + np.zeros(x.shape) for amount in stakes.amounts])
    levels, slopes = lines[:, 0], lines[:, 1] - lines[:, 0]
    risks = np.zeros(len(n))
    for action, (level, slope) in enumerate(zip(levels, slopes, strict=True)):
        with np.errstate(all="ignore"):
            meets = (levels - level) / (slope - slopes)
        low = np.where(slope < slopes, meets, -np.inf).max(axis=0)
        high = np.where(slope > slopes, meets, np.inf).min(axis=0)
        earlier = np.arange(len(levels))[:, None] < action
        beaten = (slope == slopes) & ((levels < level) | ((levels == level) & earlier))
        used = (low < high) & ~beaten.any(axis=0)
        for sign, end in ((1, high), (-1, low)):
            finite = used & np.isfinite(end)
            risks += sign * level * (used & (end == np.inf))
            if finite.any():
                chance, short = pair.below(n[finite], (x[0] + end * unit)[finite])
                risks[finite] += sign * (level[finite] * chance - (slope / unit)[finite] * short)
    return risks


def unexplained(pair: Conjugate, n: Array) -> Array:
    """The share of the unknown's variance that a sample is expected to leave."""
    outcome = pair.predictive(n)
    explained = (pair.posterior(n, outcome.mean + outcome.sd)[0] - pair.mean) / pair.sd
    return np.asarray(np.maximum(1 - explained**2, 0))
