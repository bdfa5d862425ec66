"""The averaged answer from quasi-random points, for every kind of problem."""

import math
from dataclasses import replace

from bayesdec_cli.decide.averaged.base_case import (
    answer_of,
    beside_base_case,
    following,
    numerical_error,
)
from bayesdec_cli.decide.averaged.integration import Integral, integrate
from bayesdec_cli.decide.averaged.policy import FORGETS
from bayesdec_cli.decide.averaged.result import Answer, Averaged, Averaging, Quantity
from bayesdec_cli.decide.averaged.rows import averaged_rows
from bayesdec_cli.decide.averaged.sampler import JointSampler
from bayesdec_cli.decide.averaged.strategies import averaged_frontier
from bayesdec_cli.decide.batches import Evaluator
from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.sensitivity.result import apart, by_option
from bayesdec_cli.decide.solution import Solution
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.statistical import Statistical


def from_points(
    problem: Problem, request: Request, base: Result, sampler: JointSampler
) -> Averaged:
    evaluator = Evaluator(sampler.covered(problem), request.given)
    found = integrate(evaluator, sampler, request.seed)
    samples, best = found.samples, found.best
    outcomes, names = samples.outcomes, samples.outcomes.options
    values = [problem.sign * option.value + 0.0 for option in found.options]
    answer = Answer(
        value=values[best] if math.isfinite(values[best]) else None,
        decision=names[best] or None,
        ties=[names[at] for at in samples.ties(best)],
        options=by_option(outcomes, values),
    )
    how = Averaging(
        method="points",
        parameters=[*sampler.wholes],
        points=len(samples),
        seed=request.seed,
        left_out=found.left_out,
        quantities=_quantities(evaluator, found) or None,
        remarks=[FORGETS] * found.forgets,
    )
    beside = _batch_error(evaluator, base, found)
    errors = [math.hypot(option.error, beside) for option in found.options]
    described, error, estimate_error = base, errors[best], None
    if isinstance(base, Solution):
        if evaluator.decisions:
            described = following(base, evaluator.problem, found.whole_policy(evaluator))
        assert isinstance(described, Solution)
        rows = averaged_rows(evaluator, found, described.policy, values[best])
        answer.policy, answer.policy_complete = rows or described.policy, described.policy_complete
        how.policy_averaged = rows is not None
        if problem.willingness_to_pay is not None:
            answer.strategies = averaged_frontier(evaluator, found, request.rows)
    elif evaluator.sampling:
        answer.sample_size = _sample_size(found, base)
    elif isinstance(problem, Statistical) and problem.estimate:
        from bayesdec_cli.decide.averaged.estimate import pooled_estimate

        (answer.estimate, estimate_error), (answer.value, error) = pooled_estimate(problem, samples)
    others = [at for at in range(len(names)) if at != best]
    losses = outcomes.losses
    return replace(
        beside_base_case(base, described, answer, how, error),
        options_error=by_option(outcomes, errors),
        estimate_error=estimate_error,
        too_close=[names[at] for at in found.too_close],
        leads={names[at]: samples.averager.estimate(losses[at], losses[best]) for at in others},
    )


def _batch_error(evaluator: Evaluator, base: Result, found: Integral) -> float:
    """What points for continuous nodes and bins leave. A batch may take fewer than `base` did."""
    samples, error = found.samples, numerical_error(base)
    if error:
        error += abs(base.problem.sign * evaluator.base.loss.item() - (answer_of(base).value or 0))
    own = samples.outcomes.error
    return error if own is None else max(error, samples.mean_of(own).value)


def _quantities(evaluator: Evaluator, found: Integral) -> dict[str, Quantity]:
    """By the law of total expectation: those that are means or probabilities, and that move."""
    quantities = {}
    for path, x in (found.samples.outcomes.quantities or {}).items():
        averages = path.endswith((".mean", ".p_h0")) or path.startswith("model_probability")
        if averages and apart(x.min(), x.max()):
            value, error = found.samples.mean_of(x)
            at_base = (evaluator.base.quantities or {})[path].item()
            quantities[path] = Quantity(value=value, error=error, base_case=at_base)
    return quantities


def _sample_size(found: Integral, base: Result) -> int | None:
    """Every case follows one plan. A sequential plan has no size, and a stated one keeps it."""
    sizes = (found.samples.outcomes.quantities or {}).get("sample_size")
    return answer_of(base).sample_size if sizes is None else int(sizes[0])
