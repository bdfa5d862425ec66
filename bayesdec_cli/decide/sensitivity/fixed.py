"""The best policy for someone who does not know which draw is true, and averages over draws."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.decide.attitude import NEUTRAL, Attitude, attitude_of
from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.cases import cases
from bayesdec_cli.decide.choice import Chooser, Decision, Policy, first_best
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.model.arrays import Array, Values, batch_size
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.problem import Problem

_MOST_PASSES = 12
_BATCHES = 1000
_RIVALS, _MOST_TRIED = 10, 100


class Estimate(NamedTuple):
    value: float
    error: float


class Averager(NamedTuple):
    """Averages losses over draws: under a utility, the certain equivalent of the mean utility."""

    attitude: Attitude = NEUTRAL

    def scores(self, losses: Array) -> Array:
        return self.attitude.score(losses[..., None])[..., 0]

    def mean(self, losses: Array) -> Array:
        """Over the last axis."""
        if self.attitude is NEUTRAL:
            return losses.mean(axis=-1)
        weights = np.full(losses.shape[-1], 1 / losses.shape[-1])
        return self.attitude.certain(self.attitude.pool(weights, self.scores(losses)))[..., 0]

    def saving(self, losses: Array, instead: Array | None = None) -> Estimate:
        """The mean of `losses`, less that of `instead`; its standard error is by batch means."""
        batches = min(_BATCHES, len(losses))
        used = len(losses) // batches * batches
        whole, parts = self.mean(losses), self.mean(losses[:used].reshape(batches, -1))
        if instead is not None:
            whole = whole - self.mean(instead)
            parts = parts - self.mean(instead[:used].reshape(batches, -1))
        return Estimate(float(whole), deviation(parts) * (used / len(losses) / batches) ** 0.5)


def averager_for(problem: Problem, drawn: Values) -> Averager:
    """Utilities that are themselves drawn share no scale; their certain equivalents do."""
    if (utility := problem.utility) is None:
        return Averager()
    names = names_of(utility.risk_tolerance, *(n for pair in utility.points for n in pair))
    if problem.parameters.closure(names | (names_of(utility.formula) - {"x"})) & drawn.keys():
        return Averager()
    return Averager(attitude_of(problem, problem.parameters.resolve()))


def deviation(x: Array) -> float:
    """The sample standard deviation: 0 of a constant, and without overflow."""
    x = x - x[0]
    widest = float(max(x.max(), -x.min()))
    if not widest:
        return 0.0
    x /= widest
    x -= x.mean()
    return widest * float(x @ x / (len(x) - 1)) ** 0.5


class _Tally(Chooser):
    """Follows a policy through every chunk of draws, pooling what each option would have given."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy, pooled=True)
        self.totals: dict[Hashable, tuple[Array, Array]] = {}

    def decide(self, decision: Decision) -> Array:
        key = decision.key
        weight, pooled = decision.pooled()
        if key in self.totals:
            pairs = zip(self.totals[key], (weight, pooled), strict=True)
            weights, both = (np.concatenate(pair, axis=-1) for pair in pairs)
            weight, pooled = decision._replace(reach=weights, scores=both).pooled()
        self.totals[key] = weight, pooled
        if key not in self.follows:
            self.follows = {**self.follows, key: first_best(pooled)}
        return super().decide(decision)

    def improved(self) -> Policy:
        return {**self.follows, **{key: first_best(s) for key, (_, s) in self.totals.items()}}


def _shared_grids(evaluator: Evaluator, drawn: Values) -> Policy:
    """What a policy holds beside its choices, made for the draws' means where those are valid.

    A sampling plan made for one of the first draws is taken instead if it is clearly better.
    """
    if not evaluator.grids:
        return {}
    try:
        made = evaluator.optimise({name: float(np.mean(x)) for name, x in drawn.items()})[1]
    except ProblemError:
        return evaluator.grids
    if evaluator.sampling and (count := batch_size(drawn) // _RIVALS) > 1:
        trial = cases(drawn, slice(min(count, _MOST_TRIED)))
        plans = np.column_stack([made, evaluator.optimise(cases(drawn, slice(_RIVALS)))[1]])
        # Sampling is the last option.
        losses = np.array([evaluator.follow(trial, plan[:, None]).losses[-1] for plan in plans.T])
        extra = losses - losses[0]
        made = plans[:, [(extra.mean(1) + 2 * extra.std(1) / extra.shape[1] ** 0.5).argmin()]]
    policy = evaluator.policy(made)
    return {key: policy[key] for key in evaluator.grids}


def best_fixed(evaluator: Evaluator, drawn: Values) -> tuple[Folded, Policy]:
    """Each first option with the later choices that are best on average, and those choices.

    The first chunk of draws proposes a policy, and policy iteration over all of them settles it.
    """
    policy = _shared_grids(evaluator, drawn)
    for _ in range(_MOST_PASSES):
        tally = _Tally(policy)
        folded = evaluator.fold(drawn, lambda _: tally)  # noqa: B023 (called at once)
        policy = tally.improved()
        if all(np.array_equal(choice, tally.follows[key]) for key, choice in policy.items()):
            break
    return folded, tally.follows
