"""The best policy for someone who knows the parameters' distribution, but not their values.

At each decision, an option's score is its mean over the cases, each weighted by its probability
and its chance of getting there. That is Bayes' rule, so the policy learns about the parameters
from what it has seen. The cases come in chunks: the first proposes a policy, and policy iteration
over all of them (Howard, 1960) settles it.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.inference.problem import Statistical
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.choice import Chooser, Decision, Policy, first_best
from bayesdec_cli.policy.model import Evaluation, cases

# Policy iteration needs a pass for each level of decisions that the first chunk got wrong.
_MOST_PASSES = 12
# So many typical cases place the points of a continuous outcome that a decision sees.
_PILOT = 256
# Sampling plans are made for so many cases, and compared on so many: where each case needs
# integrals of its own, and where they differ only in the cost of sampling.
_DEAR, _CHEAP = (4, 24), (24, 1024)

FORGETS = (
    "The histories are too many for a policy to learn about the parameters from all of them, so "
    "later choices turn only on the state that is seen. The values are those of this policy; one "
    "that learns more could do better."
)


class FixedPolicy(NamedTuple):
    """`folded` has each first option with the later choices of `policy`.

    One that `forgets` does not tell all its histories apart, and so may not be the best.
    """

    folded: Evaluation
    policy: Policy
    forgets: bool = False


class _Tally(Chooser):
    """Follows a policy through every chunk of cases, pooling what each option would have given."""

    def __init__(self, policy: Policy, weights: Array) -> None:
        super().__init__(policy, pooled=True)
        self._weights = self._chunk = weights
        self.totals: dict[Hashable, tuple[Array, Array]] = {}

    def at(self, part: slice) -> "_Tally":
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

    def improved(self) -> Policy:
        best = {key: first_best(scores) for key, (_, scores) in self.totals.items()}
        return Policy({**self.follows, **best})


def best_fixed(evaluator: Evaluator, values: Values, weights: Array | None = None) -> FixedPolicy:
    """The one policy that is best on average over the cases of `values`."""
    weights = np.ones(batch_size(values)) if weights is None else weights
    policy = _proposal(evaluator, values, weights)
    for _ in range(_MOST_PASSES):
        tally = _Tally(policy, weights)
        folded = evaluator.fold(values, tally.at)
        policy = tally.improved()
        if all(np.array_equal(choice, tally.follows[key]) for key, choice in policy.items()):
            break
    return FixedPolicy(folded, tally.follows, tally.forgot)


def typical(values: Values, weights: Array, count: int) -> Values:
    """So many equally likely cases, by systematic resampling."""
    running = weights.cumsum()
    return cases(values, running.searchsorted((np.arange(count) + 0.5) / count * running[-1]))


def _proposal(evaluator: Evaluator, values: Values, weights: Array) -> Policy:
    """What cannot be found one decision at a time: a plan, points, or choices without recall."""
    if evaluator.model.plans_sample:
        return _plan(evaluator, values, weights)
    if not (evaluator.grids or evaluator.limited_recall):
        return Policy()
    chooser = Chooser(pooled=True)
    count = min(_PILOT, evaluator.capacity(values))
    evaluator.fold_at_once(typical(values, weights, count), chooser)
    return chooser.made if evaluator.limited_recall else chooser.made.numbers


def _plan(evaluator: Evaluator, values: Values, weights: Array) -> Policy:
    """The sampling plan for the parameters' means, unless one for a typical case does better."""
    dear = _moves_risks(evaluator.problem, values)
    rivals, count = _DEAR if dear else _CHEAP
    trial = typical(values, weights, count)

    def losses(plan: Array) -> Array:
        # Sampling is the last option.
        return evaluator.follow(trial, plan[:, None]).losses[-1]

    try:
        means = {name: float(np.average(x, weights=weights)) for name, x in values.items()}
        first = evaluator.optimise(means)[1][:, 0]
    except ProblemError:
        # The mean of a count need not be one.
        first = evaluator.optimise(cases(trial, slice(1)))[1][:, 0]
    own = losses(first)
    spread = np.argsort(own)[((np.arange(rivals) + 0.5) / rivals * count).astype(int)]
    plans = [first, *evaluator.optimise(cases(trial, spread))[1].T]
    extra = np.array([own, *map(losses, plans[1:])]) - own
    # On few cases, a rival must win by more than noise.
    best = (extra.mean(axis=1) + 2 * dear * extra.std(axis=1) / count**0.5).argmin()
    return evaluator.policy(plans[best][:, None]).numbers


def _moves_risks(problem: Problem, values: Values) -> bool:
    """Whether the cases differ in more than the cost of sampling."""
    assert isinstance(problem, Statistical)
    stated = [*(problem.actions or {}).values(), *(problem.estimate or ()), *(problem.test or ())]
    return not problem.parameters.closure(problem.inputs | names_of(*stated)).isdisjoint(values)
