"""Increments over a sample of the parameters: their means, with errors.

The probabilistic ICER is the ratio of the mean increments, and not the mean of the ratios, which
need not exist (Stinnett and Paltiel, 1997). Its error is by the delta method.
"""

from typing import NamedTuple

from bayesdec_cli.analyses.samples import Samples
from bayesdec_cli.core.arrays import Value, Values
from bayesdec_cli.core.expression import evaluate, names_of
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.attitude import NEUTRAL
from bayesdec_cli.policy.increments import Differences, Increment, comparator_of, differences


class SampledIncrements(NamedTuple):
    """How each of the `cases` differs from the `comparator`, and the `means` of that by option."""

    comparator: int
    cases: Differences
    means: dict[str, Increment]


def willingness_to_pay_at(problem: Problem, values: Values) -> Value:
    """The willingness to pay in each case of `values`, for it may be a parameter."""
    worth = problem.willingness_to_pay or 0.0
    return evaluate(worth, problem.parameters.resolve(values) if names_of(worth) else {})


def mean_increments(problem: Problem, samples: Samples, given: bool) -> SampledIncrements | None:
    """None without effects, or without a choice."""
    folded, mean = samples.outcomes, samples.averager._replace(attitude=NEUTRAL).mean
    if folded.effect is None:
        return None
    means = {key: mean(folded.outcomes[key])[:, None] for key in ("cost", "effect")}
    if (comparator := comparator_of(problem, folded.options, means, given)) is None:
        return None
    cases = differences(folded.outcomes, comparator, willingness_to_pay_at(problem, samples.inputs))
    [found] = Differences(*(mean(x)[:, None] for x in cases)).increments(folded.options, comparator)
    for name, one in found.items():
        cost, effect, benefit = (x[folded.options.index(name)] for x in cases)
        one.cost_error, one.effect_error, one.net_benefit_error = (
            samples.mean_of(x).error for x in (cost, effect, benefit)
        )
        if one.icer is not None:
            one.icer_error = samples.mean_of(cost - one.icer * effect).error / abs(one.effect)
    return SampledIncrements(comparator, cases, found)
