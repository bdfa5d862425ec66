"""The statistics of a policy, from the distribution of their arguments over its paths.

    mean(X), probability(C)   E[X] and P(C)
    risk(s)                   E[total | state s]
    sd(X)                     the root of E[(X - E[X])^2]
    quantile(X, p)            the least x with P(X <= x) >= p
    cvar(X, p)                the mean of the worst share p (Rockafellar and Uryasev, 2002)

Where parameters are uncertain, the distribution is the mixture over their values.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import evaluate
from bayesdec_cli.model.measures import COST, EFFECT, TOTAL, Statistic, Variables
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.choice import TIE
from bayesdec_cli.policy.paths import CASE, NATURE, Rows, Walk
from bayesdec_cli.policy.profile import Totals, compact


def by_walk(statistics: Mapping[str, Statistic]) -> dict[Variables, dict[str, Statistic]]:
    """The statistics, by the variables that their walk must keep apart."""
    found: dict[Variables, dict[str, Statistic]] = defaultdict(dict)
    for key, one in statistics.items():
        found[Variables() if one.additive else one.variables][key] = one
    return found


def masses(statistic: Statistic, walk: Walk, rows: Rows) -> Array:
    """Each row's probability in its own case; for a risk, given that risk's state."""
    if statistic.state is None:
        return walk.mass(rows)
    return np.asarray(rows.p * (rows.state[NATURE] == statistic.state))


def distribution(
    statistic: Statistic, walk: Walk, parameters: Values, weights: Array, groups: Array
) -> Totals:
    """Of its argument at the ends of `walk`, in each of the `groups` [case] of cases."""
    parts = []
    for rows in walk.ends:
        case = rows.state[CASE]
        p = masses(statistic, walk, rows) * weights[case]
        rows = rows.take(live := p > 0) if not p.all() else rows
        case, p = rows.state[CASE], p if p.all() else p[live]
        parts.append((groups[case], rows.values(statistic.argument, parameters), p))
    group, x, p = map(np.concatenate, zip(*parts, strict=True))
    if statistic.form in ("mean", "risk", "probability"):
        mass = np.bincount(group, p)
        there = mass.nonzero()[0]
        return Totals(there, np.bincount(group, p * x)[there] / mass[there], mass[there])
    return Totals(group, x, p)


def value_of(statistic: Statistic, x: Array, p: Array, problem: Problem, values: Values) -> float:
    """From the values `x` of its argument, with weights `p`."""
    if not len(p):
        return np.nan
    p = p / p.sum()
    mean = float(p @ x) if np.ptp(x) else float(x[0])
    if statistic.form == "sd":
        return float(np.sqrt(p @ (x - mean) ** 2))
    if statistic.level is None:
        return min(mean, 1.0) if statistic.form == "probability" else mean
    level = float(evaluate(statistic.level, values))
    if not 0 <= level <= 1 or (statistic.form == "cvar" and not level):
        message = f"the share in {statistic.form} is {level:g}, and must be between 0 and 1"
        raise ProblemError(message, statistic.argument.place, "write 0.1 or 10%")
    # A quantile counts from the lowest value, and a CVaR from the worst.
    side = 1 if statistic.form == "quantile" else -_badness(statistic, problem)
    _, x, p, _ = compact(Totals(np.zeros(len(p), dtype=np.uint8), side * x, p), None)
    if statistic.form == "quantile":
        return float(x[min(int(p.cumsum().searchsorted(level - TIE)), len(x) - 1)])
    shares = np.diff(np.minimum(p.cumsum(), level), prepend=0.0)
    return side * float(shares @ x / shares.sum())


def _badness(statistic: Statistic, problem: Problem) -> int:
    """1 if high values of the argument are the worst, and -1 if low ones are."""
    side = {TOTAL: problem.sign, COST: 1, EFFECT: -1}.get(str(statistic.argument.term))
    if side is None:
        hint = "it takes total, cost or effect"
        message = f"cvar cannot tell which values of '{statistic.argument.text}' are the worst"
        raise ProblemError(message, statistic.argument.place, hint)
    return side
