"""The chance and the value of each row of a policy, averaged over the parameters.

What a row has seen is evidence like any other: given it, each case has a likelihood, which
updates the weights for the row's value, and whose mean is in proportion to the row's chance.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayesdec_cli.decide.averaged.integration import Integral
from bayesdec_cli.decide.averaged.policy import best_fixed
from bayesdec_cli.decide.averaged.screening import Screen
from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.engine import Folded, Given
from bayesdec_cli.decide.solution import Step
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.names import folded
from bayesdec_cli.model.table import Table

# Each row costs as much as the answer did, so only a short policy is averaged.
_MOST_ROWS = 24
# A tree's row tells a name's second use on a path by " (2)".
_REPEAT = re.compile(r" \(\d+\)$")


def averaged_rows(
    evaluator: Evaluator, found: Integral, steps: Sequence[Step], value: float
) -> list[Step] | None:
    """`steps` are those of the base case. None where they cannot all be averaged."""
    if len(steps) > _MOST_ROWS or found.forgets or any(s.ranges or s.vague for s in steps):
        return None
    opens = bool(steps) and found.samples.outcomes.options != ("",)
    if evaluator.forgetful and len(steps) > opens:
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
    evaluator = Evaluator(problem, _seen(start.given, step))
    if step.choose not in evaluator.base.options:
        raise ProblemError("the row does not say all that is known at its decision")
    values = {name: x.copy() for name, x in samples.inputs.items()}
    screen = Screen(evaluator, values, samples.weights)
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
    if isinstance(problem, Table):
        from bayesdec_cli.decide.table.fold import normalised
        from bayesdec_cli.decide.table.position import position

        beliefs = normalised(position(problem, problem.bind(values), evaluator.given).log_joint)[0]
        means = (beliefs * weights).sum(axis=1) / weights.sum()
        row.posterior = dict(zip(problem.states, means.tolist(), strict=True))
    return row


def _evidence(outcomes: Folded) -> Array | float:
    return 0.0 if outcomes.log_evidence is None else outcomes.log_evidence


def _seen(given: Given, step: Step) -> Given:
    """All that is known at a row, as `--given` would say it."""
    pairs = []
    for name, seen in step.given.items():
        counts = {seen: 1} if isinstance(seen, str) else seen
        pairs += [(_REPEAT.sub("", name), o) for o, count in counts.items() for _ in range(count)]
    named = {folded(name) for name, _ in pairs}
    return (*(pair for pair in given if folded(pair[0]) not in named), *pairs)
