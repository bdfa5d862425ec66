"""The policy table, efficient frontier and breakdown of an answer, averaged over the parameters.

A row of the policy conditions on a history h. With weights w on the cases theta, Bayes' rule gives

    P(h) = sum of w P(h | theta),    E[L | h] = sum of w P(h | theta) E[L | h, theta] / P(h).

The cost-effectiveness frontier is that of complete policies, by their mean cost and mean effect.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from bayesdec_cli.analyses.averaged.integration import Integral
from bayesdec_cli.analyses.averaged.policy import best_fixed
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.draws import ValidityScreen
from bayesdec_cli.analyses.increments import mean_increments, willingness_to_pay_at
from bayesdec_cli.analyses.samples import Samples
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.names import caseless
from bayesdec_cli.policy.breakdown import Breakdown, breakdown_of
from bayesdec_cli.policy.choice import Chooser, pick
from bayesdec_cli.policy.frontier import (
    Choice,
    Frontier,
    Plan,
    frontier_of,
    range_conditions,
    trace_frontier,
)
from bayesdec_cli.policy.model import Evaluation, Given, cases, taken
from bayesdec_cli.policy.solution import Step

# Each row costs as much as the answer did, so only a short policy is averaged.
_MOST_ROWS = 24
# With more ways than this to fill in every decision, only the frontier's corners are sought.
_MOST_LISTED = 256
# A strategy's name needs no more rows than this.
_NAMING_ROWS = 20
# The work of one corner, as `trace_frontier` counts it: enough for 16 of them.
_CORNER_CELLS = 2**21
# A tree's row tells a name's second use on a path by " (2)".
_REPEAT = re.compile(r" \(\d+\)$")


def averaged_rows(
    evaluator: Evaluator, found: Integral, steps: Sequence[Step], value: float
) -> list[Step] | None:
    """`steps` are those of the base case. None where they cannot all be averaged."""
    if len(steps) > _MOST_ROWS or found.forgets or any(s.ranges or s.vague for s in steps):
        return None
    counted = any(not isinstance(seen, str) for step in steps for seen in step.given.values())
    if counted and evaluator.model.order_matters:
        return None
    opens = bool(steps) and found.samples.outcomes.options != ("",)
    if evaluator.limited_recall and len(steps) > opens:
        return None
    rows = []
    try:
        for at, step in enumerate(steps):
            if opens and not at and step.posterior is None:
                rows.append(replace(step, value=value))
            else:
                rows.append(_averaged(evaluator, found, step))
    except ProblemError:
        return None
    return rows


def _averaged(start: Evaluator, found: Integral, step: Step) -> Step:
    samples, problem = found.samples, start.problem
    assert samples.weights is not None
    evaluator = Evaluator(start.model.of(problem, _seen(start.model.given, step)))
    if step.choose not in evaluator.base.options:
        raise ProblemError("the row does not say all that is known at its decision")
    values = {name: x.copy() for name, x in samples.inputs.items()}
    screen = ValidityScreen(evaluator, values, samples.weights)
    outcomes = screen.fold()
    # Against the base case's, the count of the orders in which results can come cancels.
    logs = screen.log_likelihood(outcomes) - _evidence(evaluator.base) + _evidence(start.base)
    with np.errstate(all="ignore"):
        logs = logs - _evidence(samples.outcomes) + np.log(samples.weights)
    weights = np.exp(np.where(samples.weights > 0, logs, -np.inf))
    if evaluator.later:
        outcomes = best_fixed(evaluator, values, weights).folded
    averager = samples.averager._replace(weights=weights)
    loss = averager.mean(outcomes.losses[outcomes.options.index(step.choose)]).item()
    chance = min(step.probability * weights.sum().item(), 1.0)
    row = replace(step, probability=chance, value=problem.sign * loss + 0.0)
    if states := evaluator.model.states:
        beliefs = states.posterior(values)
        means = (beliefs * weights).sum(axis=1) / weights.sum()
        row.posterior = dict(zip(states.names, means.tolist(), strict=True))
    return row


def _evidence(outcomes: Evaluation) -> Array | float:
    return 0.0 if outcomes.log_evidence is None else outcomes.log_evidence


def _seen(given: Given, step: Step) -> Given:
    """All that is known at a row, as `--given` would say it."""
    pairs = []
    for name, seen in step.given.items():
        counts = {seen: 1} if isinstance(seen, str) else seen
        pairs += [(_REPEAT.sub("", name), o) for o, count in counts.items() for _ in range(count)]
    named = {caseless(name) for name, _ in pairs}
    return (*(pair for pair in given if caseless(pair[0]) not in named), *pairs)


def averaged_frontier(evaluator: Evaluator, samples: Samples, rows: int | None) -> Frontier:
    frontier = _strategies(evaluator, samples, rows)
    frontier.first_options = {
        option: _plan(samples, samples.outcomes, at)[:2]
        for at, option in enumerate(samples.outcomes.options)
    }
    cost, effect = (samples.outcomes.outcomes[key] for key in ("cost", "effect"))
    benefit = willingness_to_pay_at(evaluator.problem, samples.inputs) * effect - cost
    frontier.frontier_error = {
        key: max(samples.mean_of(x).error for x in rows)
        for key, rows in (("cost", cost), ("effect", effect), ("net_benefit", benefit))
    }
    if found := mean_increments(evaluator.problem, samples, bool(evaluator.model.given)):
        frontier.comparator = samples.outcomes.options[found.comparator]
        frontier.increments = found.means
    return frontier


def _strategies(evaluator: Evaluator, samples: Samples, rows: int | None) -> Frontier:
    problem, outcomes = evaluator.problem, samples.outcomes
    price = willingness_to_pay_at(problem, samples.inputs)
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
            evaluator.model.of(replace(problem, willingness_to_pay=price, utility=None))
        )
        fixed = best_fixed(priced, samples.inputs, samples.weights)
        choices = _choices(priced, priced.columns(fixed.policy, 1)[:, 0])
        return _plan(samples, fixed.folded).making(choices)

    return frontier_of(trace_frontier(best, worth, _CORNER_CELLS), worth, rows, complete=False)


def _plan(samples: Samples, outcomes: Evaluation, option: int | None = None) -> Plan:
    """Of one first option, by default the one that was taken."""
    assert outcomes.cost is not None
    assert outcomes.effect is not None
    taken = outcomes.choice if option is None else np.array([option])
    cost, effect = (samples.mean_of(pick(taken, x)).value for x in (outcomes.cost, outcomes.effect))
    return Plan(cost, effect)


def _all_policies(evaluator: Evaluator) -> Iterator[Array] | None:
    if evaluator.grids or evaluator.model.given:
        return None
    counts = evaluator.option_counts({}).tolist()
    return (
        map(np.array, product(*map(range, counts))) if math.prod(counts) <= _MOST_LISTED else None
    )


def _choices(evaluator: Evaluator, policy: Array) -> Iterator[Choice]:
    steps: Sequence[Step] = evaluator.steps(policy, {}, _NAMING_ROWS)[0]
    settled = {step.node for step in steps} | {name for name, _ in evaluator.model.given}
    for step in (step for step in steps if step.probability):
        seen = [str(outcome) for name, outcome in step.given.items() if name not in settled]
        yield (*seen, *range_conditions(step.ranges)), step.choose


def averaged_breakdown(evaluator: Evaluator, found: Integral) -> Breakdown:
    """Each option's parts, from the `evaluator` of the itemised model. Errors are by batch means.

    The parts are many, so unless the points are few, they are not kept for each: one more
    fold-back adds them up as it goes.
    """
    samples = found.samples
    at_hand = samples.outcomes.outcomes.keys() >= evaluator.base.outcomes.keys()
    assert samples.weights is not None
    batch_of = np.arange(len(samples)) * samples.batches // len(samples)
    shares = np.bincount(batch_of, samples.weights)
    sums: dict[str, Array] = {}
    for part in evaluator.chunks(samples.inputs):
        if at_hand:
            folded = taken(samples.outcomes, part)
        else:
            folded = evaluator.fold_at_once(cases(samples.inputs, part), Chooser(found.policy))
        weights = np.equal.outer(batch_of[part], range(len(shares))) * samples.weights[part, None]
        for channel, x in folded.outcomes.items():
            # Measured from the base case, a sure amount stays exact.
            change = x - np.nan_to_num(evaluator.base.outcomes[channel])
            sums[channel] = sums.get(channel, 0.0) + change @ weights
    means, errors = {}, {}
    for channel, by_batch in sums.items():
        change = by_batch.sum(axis=1, keepdims=True)
        means[channel] = np.nan_to_num(evaluator.base.outcomes[channel]) + change
        # A ready sample is one batch, and its mean is exact.
        if len(shares) > 1:
            spread = (by_batch - change * shares).std(axis=1, ddof=1)
            errors[channel] = spread * len(shares) ** 0.5
    return breakdown_of(samples.outcomes.options, means, errors)
