"""Training samples, and the averages over them that make intrinsic Bayes factors.

Berger and Pericchi (1996): where priors are improper, the ratio of two marginal likelihoods
m_j(x) / m_i(x) is corrected by an average of c = m_i(t) / m_j(t) over the smallest parts t of the
data that make every posterior proper. The priors' arbitrary constants cancel. Where the parts are
too many to list they are drawn, and the error is the jackknife's over blocks of them.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, logsumexp

# Drawn samples are split into this many blocks, each left out in turn to measure the error.
BLOCKS = 20
# Where one block holds all of a sum, the rest is put at this share of its greatest term, not 0.
_ROUNDING = 1e-16
AVERAGES = ("arithmetic", "geometric", "median")


class Averages(NamedTuple):
    """Logs of averages of c [...]; `jackknife` [..., block] is `arithmetic` without each block."""

    arithmetic: Array
    geometric: Array
    median: Array
    jackknife: Array

    def named(self, at: int | tuple[()]) -> tuple[dict[str, float], dict[str, float]]:
        """The three averages at an index, and their logs."""
        logs = {name: float(log[at]) for name, log in zip(AVERAGES, self, strict=False)}
        return {name: exp_or_inf(log) for name, log in logs.items()}, logs


def exp_or_inf(log: float) -> float:
    """exp, which is infinite where a float would overflow."""
    return math.inf if log > 709 else math.exp(log)


def every_sample(rows: int, size: int) -> Array:
    """Every set of `size` among `rows` indices: [sample, size]."""
    found = np.arange(rows - size + 1)[:, None]
    for taken in range(1, size):
        counts = rows - size + taken - found[:, -1]
        found = np.repeat(found, counts, axis=0)
        steps = np.arange(len(found)) - np.repeat(np.cumsum(counts) - counts, counts)
        found = np.column_stack([found, found[:, -1] + 1 + steps])
    return found


def drawn_samples(rows: int, size: int, count: int, random: np.random.Generator) -> Array:
    """`count` independent sets of `size` among `rows` indices, by Floyd's algorithm."""
    found = np.empty((size, count), dtype=np.intp)
    for taken, last in enumerate(range(rows - size, rows)):
        pick = random.integers(last + 1, size=count)
        found[taken] = np.where((found[:taken] == pick).any(axis=0), last, pick)
    return found.T


def covering_samples(strata: Array, size: int, count: int, random: np.random.Generator) -> Array:
    """As `drawn_samples`, evenly among the sets that hold a row of each of the `strata` [row]."""
    members = np.split(np.argsort(strata, kind="stable"), np.cumsum(np.bincount(strata))[:-1])
    members = [rows for rows in members if len(rows)]
    if len(members) == 1:
        return drawn_samples(len(strata), size, count, random)
    # Each stratum gives one row, and some of the spare ones. `terms` [spare left, taken here] are
    # the logs of the number of ways to finish a set from that stratum on.
    spare = np.arange(size - len(members) + 1)
    rest, later, terms = spare[:, None] - spare, np.where(spare, -np.inf, 0.0), []
    for rows in reversed(members):
        ways = [math.comb(len(rows), 1 + taken) for taken in spare.tolist()]
        own = np.array([math.log(n) if n else -np.inf for n in ways])
        terms.append(np.where(rest >= 0, own + later[rest], -np.inf))
        later = logsumexp(terms[-1], 1)
    found, left = np.empty((count, size), dtype=np.intp), np.full(count, spare[-1])
    for at, rows in enumerate(members):
        taken = (terms[-1 - at][left] + random.gumbel(size=(count, len(spare)))).argmax(axis=1)
        for more in np.flatnonzero(np.bincount(taken)).tolist():
            sets = np.flatnonzero(taken == more)[:, None]
            places = at + spare[-1] - left[sets] + np.arange(more + 1)
            found[sets, places] = rows[drawn_samples(len(rows), more + 1, len(sets), random)]
        left -= taken
    return found


def averages(log_c: Array) -> Averages:
    """Over the last axis of `log_c`, which is overwritten."""
    count = log_c.shape[-1]
    top = log_c.max(axis=-1, keepdims=True)
    edges = np.linspace(0, count, min(BLOCKS, count) + 1).astype(int)
    sums = np.add.reduceat(np.exp(log_c - top), edges[:-1], axis=-1)
    total = sums.sum(axis=-1, keepdims=True)
    others = np.maximum(total - sums, _ROUNDING) / np.maximum(count - np.diff(edges), 1)
    return Averages(
        (top + np.log(total / count))[..., 0],
        *log_geometric_mean_and_median(log_c),
        top + np.log(others),
    )


def geometric_jackknife(log_c: Array) -> Array:
    """The log of the geometric mean of c [sample] without each block, as [block]."""
    blocks = np.array_split(log_c, min(BLOCKS, len(log_c)))
    sums, counts = np.array([(block.sum(), len(block)) for block in blocks]).T
    return (sums.sum() - sums) / np.maximum(len(log_c) - counts, 1)


def log_geometric_mean_and_median(log_c: Array) -> tuple[Array, Array]:
    """The logs of the geometric mean and the median over the last axis, which is reordered."""
    count, geometric = log_c.shape[-1], log_c.mean(axis=-1)
    log_c.partition(count // 2, axis=-1)
    above = log_c[..., count // 2]
    below = above if count % 2 else log_c[..., : count // 2].max(axis=-1)
    return geometric, np.logaddexp(below, above) - math.log(2)


def jackknife_error(estimates: Array) -> Array:
    """The standard error of an estimate, from its values [..., block] without each block."""
    return np.sqrt((estimates.shape[-1] - 1) * estimates.var(axis=-1))
