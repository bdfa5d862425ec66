"""What groups add to their posterior: each group's own figures, and which is the best."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.mixture import mixture_moments
from bayesdec_cli.inference.assumptions import (
    Assumption,
    Assumptions,
    distribution_words,
    value_words,
)
from bayesdec_cli.inference.hypotheses import jeffreys_words
from bayesdec_cli.inference.training import exp_or_inf
from bayesdec_cli.kinds.groups.james_stein import JointMode, james_stein, joint_mode
from bayesdec_cli.kinds.groups.model import MU, SIGMA, TAU, Groups, W
from bayesdec_cli.kinds.groups.posterior import GroupsPosterior
from bayesdec_cli.model.result import HIDDEN, OPTIONAL, Part
from bayesdec_cli.policy.model import Request

# Numbers in one array of nodes, or of draws, by groups.
_CELLS = 250_000
# Beyond this many, intervals use the coarser of the two last grids, which agree to 1e-5.
_FINE_CELLS = 20_000
# A tail that is right to this share is right to about its square once corrected.
_NEAR = 2e-3
# Nodes that together hold less than this share of a tail move no interval.
_SLIGHT = 1e-7
# Draws of the best group: within these bounds, as many as make this many values in all.
_FEWEST_DRAWS, _MOST_DRAWS, _DRAWN = 500, 200_000, 1_600_000


@dataclass(kw_only=True)
class PooledGroup:
    """`observed` and `se` are from its own data alone. `shrinkage` is the common mean's share."""

    name: str
    n: int | None = field(metadata=OPTIONAL)
    observed: float
    se: float
    mean: float
    sd: float
    equal_tail: list[float]
    shrinkage: float
    probability_best: float
    james_stein: float | None


@dataclass
class Homogeneity:
    """The Bayes factor for one value in all the groups, against values that vary."""

    bayes_factor: float
    log10_bayes_factor: float
    evidence: str | None


@dataclass(kw_only=True, eq=False)
class GroupsSummary(Part):
    """`best` is the group most likely to be the best."""

    group_count: int
    best: PooledGroup
    probability_best_error: float
    all_equal: Homogeneity | None = field(metadata=OPTIONAL)
    joint_mode: JointMode | None = field(metadata=OPTIONAL)
    groups: list[PooledGroup]
    groups_complete: bool
    problem: Groups = field(metadata=HIDDEN)


def parts(problem: Groups, posterior: GroupsPosterior, request: Request) -> Sequence[Part]:
    count = len(problem.labels)
    chances, draws = _chances_of_best(posterior, np.random.default_rng(request.seed))
    shown = count if request.rows is None else min(count, request.rows)
    *groups, best = _groups(posterior, np.append(np.arange(shown), chances.argmax()), chances)
    pooling = GroupsSummary(
        group_count=count,
        best=best,
        probability_best_error=_error_of(chances, draws),
        all_equal=_homogeneity(posterior),
        joint_mode=joint_mode(posterior),
        groups=groups,
        groups_complete=shown == count,
        problem=problem,
    )
    return [pooling, Assumptions(list(_assumptions(problem, posterior.values)))]


def _error_of(chances: Array, draws: int) -> float:
    """The largest standard error. A group that won every draw might have lost the next."""
    variance = float((chances * (1 - chances)).max())
    return math.sqrt(max(variance, (len(chances) > 1) / draws) / draws)


def _chances_of_best(posterior: GroupsPosterior, rng: np.random.Generator) -> tuple[Array, int]:
    """And the number of draws behind them. Groups that tie share a draw."""
    index = np.arange(len(posterior.problem.labels))
    draws = int(np.clip(_DRAWN // len(index), _FEWEST_DRAWS, _MOST_DRAWS))
    wins = np.zeros(len(index))
    step = max(_CELLS // len(index), 1)
    for start in track(range(0, draws, step), "Ranking groups"):
        at = posterior.draw_nodes(min(step, draws - start), rng)
        values = posterior.conditional.draw(at, index, rng)[0]
        best = np.min if posterior.problem.lowest_is_best else np.max
        won = values == best(values, axis=1, keepdims=True)
        wins += (1 / won.sum(axis=1)) @ won
    return wins / draws, draws


def _groups(posterior: GroupsPosterior, index: Array, chances: Array) -> Iterator[PooledGroup]:
    conditional = posterior.conditional
    _, first, kind = np.unique(
        conditional.data_codes[index], return_index=True, return_inverse=True
    )
    pieces = np.array_split(
        index[first], min(len(first) * len(posterior.nodes.weights) // _CELLS + 1, len(first))
    )
    figures = np.hstack(
        [_figures(posterior, piece) for piece in track(pieces, "Summarising groups")]
    )
    stein = james_stein(posterior)
    for at, (mean, sd, low, high, share) in zip(
        index.tolist(), figures.T[kind].tolist(), strict=True
    ):
        yield PooledGroup(
            name=posterior.problem.labels[at],
            n=None if conditional.sizes is None else int(conditional.sizes[at]),
            observed=float(conditional.observed[at]),
            se=float(conditional.se[at]),
            mean=mean,
            sd=sd,
            equal_tail=[low, high],
            shrinkage=share,
            probability_best=float(chances[at]),
            james_stein=None if stein is None else float(stein[at]),
        )


def _figures(posterior: GroupsPosterior, index: Array) -> Array:
    """[5, group]: the mean, the sd, both ends of the interval, and the shrinkage."""
    at, weights, _ = posterior.nodes
    each = posterior.conditional.groups(at, index)
    mean, variance = mixture_moments(weights, each.mean.T, each.sd.T**2)
    sd = np.sqrt(variance)
    shrinkage = weights @ posterior.conditional.shrinkage(at, index)
    return np.vstack([mean, sd, _intervals(posterior, index, mean, sd), shrinkage])


def _intervals(posterior: GroupsPosterior, index: Array, mean: Array, sd: Array) -> Array:
    nodes, problem = posterior.nodes, posterior.problem
    tail = (1 - problem.level) / 2
    if posterior.all_are_mu:
        return posterior.marginal(MU).quantile(np.array([[tail], [1 - tail]])).repeat(len(index), 1)
    if len(nodes.weights) * len(problem.labels) > _FINE_CELLS:
        nodes = nodes.coarser()
    # Only moments need the nodes that are far out.
    used = nodes.weights > _SLIGHT * tail / len(nodes.weights)
    at, p = nodes.take(used), np.array([[tail], [1 - tail]])

    def marginals(index: Array) -> Distribution:
        each = posterior.conditional.groups(at, index)
        by_group = type(each)(*(argument.T for argument in each.arguments))
        return posterior.conditional.mixture(nodes.weights[used], by_group)

    # The more groups there are, the nearer each is to one distribution of its mean and sd.
    # Then a single correction of that one's quantiles is enough, which for 10,000 groups of
    # counts is five times quicker than a search.
    alike = posterior.conditional.moment_matched(mean, sd)
    miss = marginals(index).cdf(alike.quantile(p)) - p
    far = ~(np.abs(miss) < _NEAR * tail).all(axis=0)
    ends = alike.quantile(p - np.where(far, 0, miss))
    if far.any():
        ends[:, far] = marginals(index[far]).quantile(p)
    return ends


def _homogeneity(posterior: GroupsPosterior) -> Homogeneity | None:
    spread = W if posterior.problem.counts else TAU
    # The factor depends on this prior however many data there are, so a default will not do.
    stated = spread in posterior.problem.priors and spread not in posterior.improper
    if not stated or posterior.fixed.get(spread) == 0:
        return None
    log_factor = posterior.log_factor_at({spread: 0.0})
    return Homogeneity(
        exp_or_inf(log_factor), log_factor / math.log(10), jeffreys_words(log_factor)
    )


def _assumptions(problem: Groups, values: Values) -> Iterator[Assumption]:
    if problem.counts:
        yield Assumption("data", "Each group's successes are binomial with its own rate.")
        rates = "The rates are beta with mean mu and variance mu (1 - mu) w / (1 + w)."
        yield Assumption("theta", rates)
        defaults = {MU: "uniform from 0 to 1", W: "such that w / (1 + w) is uniform from 0 to 1"}
    else:
        raw = "se" not in problem.columns
        what, sd = ("observation", "sd sigma") if raw else ("estimate", "its standard error as sd")
        yield Assumption("data", f"Each {what} is normal about its group's true value, with {sd}.")
        mean = " + ".join([MU, *(f"a slope times {name}" for name in problem.predictors)])
        yield Assumption("theta", f"The true values are normal with mean {mean} and sd tau.")
        if problem.predictors:
            yield Assumption("slopes", "The prior of each slope is flat.", default=True)
        defaults = {MU: "flat", TAU: "flat"} | ({SIGMA: "flat in its log"} if raw else {})
    for name, default in defaults.items():
        if name not in problem.priors:
            yield Assumption(name, f"The prior of {_subject(name, 1)} is {default}.", default=True)
            continue
        belief, power, _ = problem.priors[name]
        subject = _subject(name, power)
        if not isinstance(belief, Formula):
            yield Assumption(name, f"It is known that {subject} is {value_words(belief, values)}.")
            continue
        low, high = belief.bind(values).support
        cut = ""
        if name == MU and problem.counts and (low < 0 or high > 1):
            cut = ", cut at 0 and 1"
        elif name != MU and low < 0 and belief.proper:
            cut = ", cut at 0"
        yield Assumption(
            name, f"The prior of {subject} is {distribution_words(belief, values)}{cut}."
        )


def _subject(name: str, power: float) -> str:
    """What a prior is stated for: the unknown `name` to that `power`."""
    scales = {2: f"the variance {name}^2", 0.5: "sqrt(w)", -1: "the concentration 1 / w"}
    return scales.get(power, f"the sd {name}" if name in (TAU, SIGMA) else name)
