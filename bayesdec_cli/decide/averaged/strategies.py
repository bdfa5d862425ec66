"""The cost-effectiveness frontier of whole policies, by their mean cost and mean effect."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from bayesdec_cli.decide.averaged.integration import Integral
from bayesdec_cli.decide.averaged.policy import best_fixed
from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.choice import Chooser, Decision, pick
from bayesdec_cli.decide.engine import Folded
from bayesdec_cli.decide.frontier import (
    Choice,
    Frontier,
    Plan,
    frontier_of,
    range_names,
    trace_frontier,
)
from bayesdec_cli.decide.samples import Samples
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.expression import evaluate

# With more ways than this to fill in every decision, only the frontier's corners are sought.
_MOST_LISTED = 256
# A strategy's name needs no more rows than this.
_NAMING_ROWS = 20
# The work of one corner, as `trace_frontier` counts it: enough for 16 of them.
_CORNER_CELLS = 2**21


class _OptionCounter(Chooser):
    def __init__(self) -> None:
        super().__init__()
        self.counts: dict[Hashable, int] = {}

    def decide(self, decision: Decision) -> Array:
        self.counts[decision.key] = len(decision.scores)
        return super().decide(decision)


def averaged_frontier(evaluator: Evaluator, found: Integral, rows: int | None) -> Frontier:
    samples, problem = found.samples, evaluator.problem
    outcomes = samples.outcomes
    price = evaluate(problem.willingness_to_pay or 0.0, problem.parameters.resolve(samples.inputs))
    worth = samples.mean_of(np.broadcast_to(price, len(samples))).value
    if not evaluator.later:
        plans = [
            _plan(samples, outcomes, at).making([((), option)] if option else [])
            for at, option in enumerate(outcomes.options)
        ]
        return frontier_of(plans, worth, rows)
    if (policies := _all_policies(evaluator)) is not None:
        named = {tuple(_choices(evaluator, policy)): policy for policy in policies}
        plans = [
            _plan(samples, evaluator.follow(samples.inputs, policy[:, None])).making(choices)
            for choices, policy in named.items()
        ]
        return frontier_of(plans, worth, rows)

    def best(price: float) -> Plan:
        priced = Evaluator(
            replace(problem, willingness_to_pay=price, utility=None), evaluator.given
        )
        fixed = best_fixed(priced, samples.inputs, samples.weights)
        choices = _choices(priced, priced.columns(fixed.policy, 1)[:, 0])
        return _plan(samples, fixed.folded).making(choices)

    return frontier_of(trace_frontier(best, worth, _CORNER_CELLS), worth, rows, complete=False)


def _plan(samples: Samples, outcomes: Folded, option: int | None = None) -> Plan:
    """Of one first option, by default the one that was taken."""
    assert outcomes.cost is not None
    assert outcomes.effect is not None
    taken = outcomes.choice if option is None else np.array([option])
    cost, effect = (samples.mean_of(pick(taken, x)).value for x in (outcomes.cost, outcomes.effect))
    return Plan(cost, effect)


def _all_policies(evaluator: Evaluator) -> Iterator[Array] | None:
    if evaluator.grids or evaluator.given:
        return None
    evaluator.fold_at_once({}, counter := _OptionCounter())
    entries = evaluator.entries.items()
    counts = [counter.counts[key] for key, (_, shape) in entries for _ in range(math.prod(shape))]
    return (
        map(np.array, product(*map(range, counts))) if math.prod(counts) <= _MOST_LISTED else None
    )


def _choices(evaluator: Evaluator, policy: Array) -> Iterator[Choice]:
    steps: Sequence[Step] = evaluator.steps(policy, {}, _NAMING_ROWS)[0]
    settled = {step.node for step in steps} | {name for name, _ in evaluator.given}
    for step in steps:
        seen = [str(outcome) for name, outcome in step.given.items() if name not in settled]
        yield (*seen, *range_names(step.ranges)), step.choose
