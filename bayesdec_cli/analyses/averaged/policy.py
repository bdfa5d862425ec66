"""The best policy for someone who knows the parameters' distribution, but not their values.

At each decision, an option's score is its mean over the cases, each weighted by its probability
and its chance of getting there. That is Bayes' rule, so the policy learns about the parameters
from what it has seen. The cases come in chunks. The first chunk gives a starting policy, which
policy iteration over all of them improves (Howard, 1960), for a limited number of passes. Where a
policy forgets some of its history, a step can make it worse (Singh, Jaakkola and Jordan, 1994), and
is then tried with half its changes. The result may then be only a local optimum.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import CACHED, Evaluator
from bayesdec_cli.analyses.samples import Averager, shared_attitude
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.policy.choice import TIE, Chooser, Decision, Policy, first_best, pick
from bayesdec_cli.policy.model import Evaluation, cases

# Policy iteration needs a pass for each level of decisions that the first chunk got wrong.
_MOST_PASSES = 12
# So many typical cases place the points of a continuous outcome that a decision sees.
_PILOT = 256
# One sampling plan is made for so many cases together. Where that is inexact, plans for so many
# single cases are its rivals, and are compared with it on so many.
_POOLED, _RIVALS, _TRIALS = 1024, 4, 24

FORGETS = (
    "The policy does not use all that its history tells about the parameters: its choices turn "
    "only on the state that is seen. The values are those of this policy; one that learns more "
    "could do better."
)


class FixedPolicy(NamedTuple):
    """`folded` has each first option with the later choices of `policy`.

    One that `forgets` does not tell all its histories apart, and so may not be the best.
    """

    folded: Evaluation
    policy: Policy
    forgets: bool = False


class _PolicyEvaluation(Chooser):
    """Follows a policy through every chunk of cases, pooling what each option would have given."""

    def __init__(self, policy: Policy, weights: Array) -> None:
        super().__init__(policy, pooled=True)
        self._weights = self._chunk = weights
        self.totals: dict[Hashable, tuple[Array, Array]] = {}

    def at(self, part: slice) -> "_PolicyEvaluation":
        self._chunk = self._weights[part]
        return self

    def decide(self, decision: Decision) -> Array:
        key, reach = decision.key, decision.reach
        reach = self._chunk if reach is None else reach * self._chunk
        weight, pooled = decision._replace(reach=reach).pooled()
        if key in self.totals:
            pairs = zip(self.totals[key], (weight, pooled), strict=True)
            weights, both = (np.concatenate(np.broadcast_arrays(*pair), axis=-1) for pair in pairs)
            weight, pooled = decision._replace(reach=weights, scores=both).pooled()
        self.totals[key] = weight, pooled
        if key not in self.follows:
            self.follows = Policy({**self.follows, key: first_best(pooled)})
        return super().decide(decision)

    def improved(self, share: float) -> Policy:
        """With that `share` of the changes that seem to gain, those that gain most."""
        best = {key: first_best(scores) for key, (_, scores) in self.totals.items()}
        if share < 1:
            with np.errstate(invalid="ignore"):
                gains = {
                    key: weight * (pick(self.follows[key], scores) - pick(best[key], scores))
                    for key, (weight, scores) in self.totals.items()
                }
            ranked = np.sort(np.concatenate([[np.inf], *(x[x > 0] for x in gains.values())]))
            least = ranked[int((1 - share) * (len(ranked) - 1))]
            best = {k: np.where(x >= least, best[k], self.follows[k]) for k, x in gains.items()}
        return Policy({**self.follows, **best})


def best_fixed(evaluator: Evaluator, values: Values, weights: Array | None = None) -> FixedPolicy:
    """The one policy that is best on average over the cases of `values`."""
    weights = np.ones(batch_size(values)) if weights is None else weights
    found, loss = _iterated(evaluator, values, weights, _proposal(evaluator, values, weights))
    base = evaluator.model.at_base_case[1]
    if not found.forgets or evaluator.grids or _same(base, found.policy):
        return found
    # A policy that forgets may be only a local optimum, and must not lose to the base case's.
    if (
        _mean_loss(evaluator, values, weights, evaluator.fold(values, lambda _: Chooser(base)))
        < loss
    ):
        return _iterated(evaluator, values, weights, base)[0]._replace(forgets=True)
    return found


def _iterated(
    evaluator: Evaluator, values: Values, weights: Array, policy: Policy
) -> tuple[FixedPolicy, float]:
    """The end of policy iteration, with its mean loss if it forgets."""
    least, share, forgets = np.inf, 1.0, False
    for _ in range(_MOST_PASSES):
        tried = _PolicyEvaluation(policy, weights)
        found = evaluator.fold(values, tried.at)
        forgets |= tried.forgot
        loss = _mean_loss(evaluator, values, weights, found) if forgets else np.inf
        if loss > least + TIE * abs(least):
            share /= 2
        else:
            evaluation, folded, least = tried, found, loss
        if _same(policy := evaluation.improved(share), tried.follows):
            break
    return FixedPolicy(folded, evaluation.follows, forgets), least


def _same(policy: Policy, other: Policy) -> bool:
    return all(np.array_equal(choice, other[key]) for key, choice in policy.items() if key in other)


def _mean_loss(evaluator: Evaluator, values: Values, weights: Array, folded: Evaluation) -> float:
    """Of the best first option."""
    averager = Averager(shared_attitude(evaluator.problem, values), weights)
    return float(averager.mean(folded.losses).min())


def typical(values: Values, weights: Array, count: int) -> Values:
    """So many equally likely cases that stand for the weighted ones."""
    return cases(values, systematic_resample(weights, count))


def systematic_resample(weights: Array, count: int) -> Array:
    """The indices of the cases at `count` evenly spaced quantiles of the cumulative weight."""
    running = weights.cumsum()
    return running.searchsorted((np.arange(count) + 0.5) / count * running[-1])


def _proposal(evaluator: Evaluator, values: Values, weights: Array) -> Policy:
    """What cannot be found one decision at a time: a plan, points, or choices without recall."""
    if evaluator.model.plans_sample:
        return _plan(evaluator, values, weights)
    if not (evaluator.grids or evaluator.limited_recall):
        return Policy()
    chooser = Chooser(pooled=True)
    # Thresholds are part of the answer, so as many cases as fit have a say in them.
    wanted = min(len(weights), CACHED) if evaluator.model.finds_thresholds else _PILOT
    count = min(wanted, evaluator.capacity(values))
    evaluator.fold_at_once(typical(values, weights, count), chooser)
    return chooser.made if evaluator.limited_recall else chooser.made.numbers


def _plan(evaluator: Evaluator, values: Values, weights: Array) -> Policy:
    """The pooled sampling plan; where that is inexact, one for a typical case may do better."""
    chooser = Chooser(pooled=True)
    evaluator.fold_at_once(typical(values, weights, min(len(weights), _POOLED)), chooser)
    if not chooser.forgot:
        return chooser.made.numbers
    trial = typical(values, weights, _TRIALS)

    def losses(plan: Policy) -> Array:
        # Sampling is the last option.
        return evaluator.fold_at_once(trial, Chooser(plan)).losses[-1]

    own = losses(chooser.made.numbers)
    spread = np.argsort(own)[((np.arange(_RIVALS) + 0.5) / _RIVALS * _TRIALS).astype(int)]
    rivals = evaluator.optimise(cases(trial, spread))[1].T
    plans = [chooser.made.numbers, *(evaluator.policy(plan[:, None]).numbers for plan in rivals)]
    extra = np.array([*map(losses, plans)]) - own
    # On few cases, a rival must win by more than noise.
    return plans[int((extra.mean(axis=1) + 2 * extra.std(axis=1) / _TRIALS**0.5).argmin())]
