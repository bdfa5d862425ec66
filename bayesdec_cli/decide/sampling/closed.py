"""The Bayes risk of every size at once, where a conjugate pair gives it in closed form."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bayesdec_cli.decide.choice import pick
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.counts import BetaBinomial
from bayesdec_cli.model.expression import Expression

# In Pearson's and Ord's families, the mean of (E[x] - x) (x <= c) is the density at c times this.
_PEARSON: dict[str, Callable[[Any, Array], Array]] = {
    "normal": lambda x, c: x.scale**2,
    "beta": lambda x, c: c * (1 - c) / (x.a + x.b),
    "gamma": lambda x, c: c / x.rate,
    "inv_gamma": lambda x, c: c**2 / (x.shape - 1),
    "beta_prime": lambda x, c: c * (c + x.scale) / (x.b - 1),
    "beta_binomial": lambda x, c: (x.n - c) * (x.a + c) / (x.a + x.b),
    "negative_binomial": lambda x, c: (c + x.r) * (1 - x.p) / x.p,
}


def mean_of_least(
    losses: Sequence[Expression], known: Callable[[Array], Values], x: Distribution, count: int
) -> Array:
    """The mean of the least of `losses`, which are lines in x once `known(x)` is put in.

    It is the least at the mean of x, less what each corner of the lower envelope gains.
    `x` is a batch of `count` distributions.
    """
    # The lines are measured in standard deviations of x from its mean.
    unit = np.where(x.sd > 0, x.sd, 1.0)
    ends = x.mean + np.array([[0.0], [1.0]]) * unit + np.zeros(count)
    values = known(ends)
    lines = np.array([np.broadcast_to(loss(values), ends.shape) for loss in losses])
    levels, slopes = lines[:, 0], lines[:, 1] - lines[:, 0]
    risks, slope = levels.min(axis=0), slopes.max(axis=0)
    level = np.where(slopes == slope, levels, np.inf).min(axis=0)
    for _ in losses[1:]:
        with np.errstate(all="ignore"):
            meets = np.where(slopes < slope, (levels - level) / (slope - slopes), np.inf)
        corner, following = meets.min(axis=0), meets.argmin(axis=0)
        if not (turns := np.isfinite(corner)).any():
            break
        corner, bend = np.where(turns, corner, 0), turns * (slope - pick(following, slopes))
        chance, short = _below(x, ends[0] + corner * unit)
        risks = risks - bend * (corner * (chance - (corner > 0)) + short / unit)
        level = np.where(turns, pick(following, levels), level)
        slope = np.where(turns, pick(following, slopes), slope)
    return np.asarray(risks)


def _below(x: Distribution, cut: Array) -> tuple[Array, Array]:
    """P(x <= cut), and the mean of (E[x] - x) times that event."""
    cut = np.clip(np.floor(cut) if x.discrete else cut, -1e100, 1e100)
    density = x.pdf(cut)
    short = np.where(density < np.inf, density, 0) * _PEARSON[x.name](x, cut)
    return _through_urn(x, cut) if isinstance(x, BetaBinomial) else x.cdf(cut), short


def _through_urn(x: BetaBinomial, cut: Array) -> Array:
    """The cdf for rising numbers of trials, along one path through Pólya's urn."""
    a, b, count = x.a, x.b, len(cut)
    trials = x.n + np.zeros(count)
    cut = np.clip(cut, -1, trials)
    before = np.append(-1, cut[:-1])

    def mass(size: Value, at: Value) -> Array:
        return BetaBinomial(size, a, b).pdf(at)

    # One more trial carries some probability over the cut.
    passed = np.arange(trials[-1])
    at = np.repeat(np.arange(count), np.diff(trials, prepend=0).astype(int))
    carried = mass(passed, before[at]) * (a + before[at]) / (a + b + passed)
    change = -np.bincount(at, carried, count).astype(float)
    # Then the cut moves.
    steps = np.abs(cut - before).astype(int)
    at = np.repeat(np.arange(count), steps)
    over = np.minimum(cut, before)[at] + 1 + np.arange(len(at)) - (np.cumsum(steps) - steps)[at]
    change += np.sign(cut - before) * np.bincount(at, mass(trials[at], over), count)
    return np.where(cut < 0, 0.0, np.where(cut < trials, np.cumsum(change), 1.0))
