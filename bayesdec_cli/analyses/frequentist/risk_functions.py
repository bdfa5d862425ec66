"""Risk functions R(theta, d) of the user's rules and of the Bayes rule, and which are dominated.

A rule is dominated if a mixture of the others has no more risk at any theta, and less at some
(Berger, 1985, section 1.3). That is decided by a linear program on a grid of theta, so it holds of
the listed rules and the values on that grid. Where the unknown is unbounded, the grid goes ever
farther out, and a risk that keeps rising there is taken to have no maximum.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations
from typing import Self, TypeAlias

import numpy as np

from bayesdec_cli.analyses.frequentist.problem import FrequentistProblem
from bayesdec_cli.analyses.sample_size.experiment import ParametricSolver
from bayesdec_cli.analyses.sample_size.preposterior import FixedPlan
from bayesdec_cli.analyses.sample_size.sequential import SequentialPlan
from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.progress import track
from bayesdec_cli.inference.parametric.model import BAYES
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Result
from bayesdec_cli.numerics.roots import find_peak, find_root

RULES = Limit("rules of a parametric problem to compare", 200)
_STATES = 100
# Up to this many rules are also compared in pairs.
_PAIRED = 8
# Risks are found to about this share of their size. So one is no worse than another within a tenth
# of that, and surely better by ten times it.
_RESOLVED = 1e-6
_NO_WORSE, _BETTER = _RESOLVED / 10, 10 * _RESOLVED
# Risks within this share of the worst are as bad; and a peak higher by less than this is rounding.
_AS_BAD, _ROUNDING = 1e-9, 1e-12
# A state within this share of a step from an end stands for that end. A risk there of so many times
# its neighbour's is a pole.
_AT_END, _POLE = 1e-6, 1e4
# A risk has no worst if, as the distance doubles, each rise is at least this share of the last.
_KEEPS_RISING = 0.9
# A risk that is not known counts as so many times the largest, and so dominates nothing.
_UNKNOWN = 1e3
# The grid counts as at least this wide, as a share of its end, so that steps beyond it move.
_LEAST_WIDTH = 1e-9
# The relative tolerance of the value at which two risk functions cross.
_CROSSING = 1e-9
_Risk: TypeAlias = Callable[[Array], Array]


@dataclass(kw_only=True)
class WeightedName:
    name: str
    weight: float


@dataclass
class RiskFunction:
    """`max_risk` is the worst risk, at `worst_at`; it is None where there is no worst.

    `beats` has the ranges of the unknown where this rule is better than another.
    """

    name: str
    sample_size: int | None
    risk: dict[str, float]
    max_risk: float | None
    worst_at: float | None = None
    bayes_risk: float | None = None
    admissible: bool = True
    dominated_by: list[WeightedName] | None = field(default=None, metadata=OPTIONAL)
    beats: dict[str, list[list[float]]] = field(default_factory=dict)


@dataclass(kw_only=True, eq=False)
class RiskFunctions(Result):
    """A rule is judged against the others here and their mixtures, for the unknown in `range`."""

    analysis = "risk-set"

    objective: str
    unknown: str
    range: list[float]
    count: int
    rules: list[RiskFunction]
    complete: bool
    remarks: list[str]
    at: Array = field(metadata=HIDDEN)

    @classmethod
    def of(
        cls,
        problem: Problem,
        objective: str,
        unknown: str,
        at: Array,
        rules: list[RiskFunction],
        remarks: list[str],
        limit: int | None,
    ) -> Self:
        rules = [rule for rule in rules if rule.admissible or cls is RiskFunctions]
        return cls(
            problem=problem,
            objective=objective,
            unknown=unknown,
            range=at[[0, -1]].tolist(),
            count=len(rules),
            rules=rules[:limit],
            complete=limit is None or limit >= len(rules),
            remarks=remarks,
            at=at,
        )


class Undominated(RiskFunctions):
    analysis = "admissible"


def by_state(at: Array, values: Array) -> dict[str, float]:
    return {
        f"{state:.12g}": value + 0.0
        for state, value in zip(at.tolist(), values.tolist(), strict=True)
    }


def risk_set(
    model: ParametricSolver, limit: int | None, undominated: bool = False
) -> RiskFunctions:
    kind = Undominated if undominated else RiskFunctions
    problem = model.problem
    RULES.check(len(problem.rules), problem.place)
    frequentist = FrequentistProblem(model, kind.analysis)
    operating, sign = frequentist.operating, problem.sign
    at = distinct(np.append(frequentist.states(_STATES), frequentist.stated()))
    beyond = _beyond(frequentist, at)
    grid = distinct(np.concatenate([at, frequentist.breakpoints(at), *beyond]))
    plans = _plans(frequentist, grid)
    functions: list[_Risk] = [partial(_risk, frequentist, plan) for plan in plans.values()]
    risks = np.array([function(grid) for function in track(functions, "Finding risks")])
    near = (grid >= at[0]) & (grid <= at[-1])
    discrete = frequentist.marginal.discrete or len(at) < 3
    by_quadrature = problem.estimate and not operating.preposterior.updater.conjugate
    rules = []
    for (name, plan), function, risk in zip(plans.items(), functions, risks, strict=True):
        # Far from the prior, a Bayes rule that rests on quadrature is not known.
        if by_quadrature and name not in problem.rules:
            risk[~near] = np.nan
        # An end that was moved off a pole of the loss shows the pole.
        for end, inner in ((0, 1), (-1, -2))[: 2 * (len(grid) > 2)]:
            moved = abs(grid[end] - frequentist.support[end])
            if 0 < moved < _AT_END * abs(grid[inner] - grid[end]):
                risk[end] = np.inf if risk[end] > _POLE * abs(risk[inner]) else risk[end]
        worst, where = _worst(function, grid, risk, beyond, discrete)
        size = None if isinstance(plan, SequentialPlan) else plan.n
        rule = RiskFunction(name, size, by_state(at, sign * risk[np.searchsorted(grid, at)]), None)
        if worst is not None:
            rule.max_risk, rule.worst_at = sign * worst + 0.0, where
        if frequentist.proper and not np.isinf(risk[near]).all():
            mean = (
                plan.go_on.item()
                if isinstance(plan, SequentialPlan)
                else operating.bayes_risk(plan)
            )
            rule.bayes_risk = sign * mean + 0.0 if np.isfinite(mean) else None
        rules.append(rule)
    for one, other in combinations(range(len(rules) * (len(rules) <= _PAIRED)), 2):
        pair = functions[one], functions[other]
        ranges = _ranges_better(pair, grid[near], risks[one, near], risks[other, near], discrete)
        rules[one].beats[rules[other].name], rules[other].beats[rules[one].name] = ranges
    _mark_dominated(rules, risks)
    unknown, remarks = frequentist.name, frequentist.remarks
    return kind.of(problem, problem.objective, unknown, at, rules, remarks, limit)


def tabulated_risk_set(
    problem: Problem,
    unknown: str,
    at: Array,
    risks: Mapping[str, Array],
    *,
    worst: float,
    remark: str,
    limit: int | None,
    undominated: bool,
) -> RiskFunctions:
    """For a kind that knows its rules' `risks` at the states `at`, and the `worst` of them all."""
    rules = [RiskFunction(name, None, by_state(at, risk), worst) for name, risk in risks.items()]
    _mark_dominated(rules, np.array([*risks.values()]))
    kind = Undominated if undominated else RiskFunctions
    return kind.of(problem, "minimize", unknown, at, rules, [remark], limit)


def _risk(frequentist: FrequentistProblem, plan: FixedPlan | SequentialPlan, at: Array) -> Array:
    return frequentist.operating.performance(plan, at.ravel()).risk.reshape(at.shape)


def _plans(frequentist: FrequentistProblem, at: Array) -> dict[str, FixedPlan | SequentialPlan]:
    rules = frequentist.problem.rules
    own = {name: frequentist.operating.own(rule, frequentist.n, at) for name, rule in rules.items()}
    if (size := frequentist.n) is None:
        size = next((plan.n for plan in own.values()), None)
    if not frequentist.bayesian or size is None:
        if not own:
            hint = "add 'rules', or sampling: {n: 20} and a prior with a finite expected loss"
            raise ProblemError("there are no rules to compare", frequentist.problem.place, hint)
        return {**own}
    name = BAYES + "*" * (BAYES in Names("rule", rules))
    return {
        **own,
        name: frequentist.sequential or frequentist.operating.bayes(size * frequentist.sampled, at),
    }


def _beyond(frequentist: FrequentistProblem, at: Array) -> list[Array]:
    """For each end that the unknown lacks, states ever farther out."""
    steps = max(np.ptp(at), _LEAST_WIDTH * abs(at[0])) * 2.0 ** np.arange(-3, 8)
    ends = zip(frequentist.support, (at[0] - steps, at[-1] + steps), strict=True)
    found = [far for end, far in ends if np.isinf(end) and len(at) > 2]
    allowed = (
        frequentist.operating.allowed(np.round(far) if frequentist.marginal.discrete else far)
        for far in found
    )
    return [far for far in allowed if len(far) > 2]


def _worst(
    function: _Risk, grid: Array, risk: Array, beyond: list[Array], discrete: bool
) -> tuple[float | None, float | None]:
    """The worst risk and where it is, from the `risk` on a grid; None where there is no worst."""
    known = np.nan_to_num(risk, nan=-np.inf, posinf=np.inf)
    if np.isinf(known.max()):
        return None, None
    for far in beyond:
        rises = np.diff(risk[np.searchsorted(grid, far[-3:])])
        if rises[1] > max(_KEEPS_RISING * rises[0], _RESOLVED * abs(known.max())):
            return None, None
    # Of equal risks, the one in the middle is shown.
    as_bad = np.flatnonzero(known >= known.max() - _AS_BAD * abs(known.max()))
    top = as_bad[len(as_bad) // 2]
    # A risk that is still rising where it ceases to be known has no worst that can be stated.
    if len(as_bad) < 3 and np.isnan(risk[max(top - 1, 0) : top + 2]).any():
        return None, None
    worst, where = float(known[top]), float(grid[top])
    if not discrete and len(as_bad) < 3:
        low, high = grid[np.clip([top - 1, top + 1], 0, len(grid) - 1)]
        peak = find_peak(function, low, high, rounds=5)
        if (height := function(peak).item()) > worst + _ROUNDING * abs(worst):
            worst, where = height, float(peak)
    return worst, where


def _mark_dominated(rules: list[RiskFunction], risks: Array) -> None:
    if len(rules) < 2:
        return
    from bayesdec_cli.analyses.admissibility.dominance import judge, listed_rivals

    finite = np.abs(np.nan_to_num(risks, nan=0, posinf=0)).max(axis=0)
    scaled = np.where(np.isfinite(risks), risks / np.where(finite > 0, finite, 1), _UNKNOWN)
    scaled = np.round(scaled - scaled.min(axis=0), 7)
    verdicts = judge(scaled, listed_rivals(scaled))
    for rule, own, risk, by in zip(rules, scaled, risks, verdicts.by, strict=True):
        proof = verdicts.proofs[by]
        gains = (own - proof.risk)[~np.isnan(risk)]
        if gains.max() > _BETTER and gains.min() > -_NO_WORSE:
            rule.admissible = False
            alone = (scaled <= own).all(axis=1) & (scaled < own - _BETTER).any(axis=1)
            mixture = dict(zip(proof.rules, proof.weights.tolist(), strict=True))
            if alone.any():
                mixture = {int(np.where(alone, scaled.sum(axis=1), np.inf).argmin()): 1.0}
            rule.dominated_by = [
                WeightedName(name=rules[at].name, weight=w) for at, w in mixture.items()
            ]


def _ranges_better(
    pair: tuple[_Risk, _Risk], grid: Array, one: Array, other: Array, discrete: bool
) -> tuple[list[list[float]], list[list[float]]]:
    """The ranges where the first of two risk functions is the lower, and where the second is."""
    with np.errstate(invalid="ignore"):
        gap = np.nan_to_num(other - one, nan=0.0)
        signs = np.sign(gap) * (np.abs(gap) > _NO_WORSE * np.minimum(np.abs(one), np.abs(other)))
    changes = np.flatnonzero(signs[1:] != signs[:-1])
    before, after = grid[changes], grid[changes + 1]
    if len(changes) and not discrete and np.isfinite(one + other).all():
        before = after = find_root(lambda at: pair[1](at) - pair[0](at), before, after, _CROSSING)
    ranges = np.column_stack([np.append(grid[0], after), np.append(before, grid[-1])])
    sides = signs[np.append(changes, -1)]
    return ranges[sides > 0].tolist(), ranges[sides < 0].tolist()
