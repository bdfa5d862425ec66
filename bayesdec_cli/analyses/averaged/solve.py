"""`solve`, averaged over the parameters' distributions with one policy for all their values.

Where the loss is multilinear, the problem is solved at the parameters' means, which is exact.
Otherwise `integration` averages over quasi-random points. Where neither can, the answer is the base
case, with the reason. The base case always stands beside the average: its own answer, and the
recommended policy as it fares there.
"""

import math
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from bayesdec_cli.analyses.averaged.description import (
    averaged_breakdown,
    averaged_frontier,
    averaged_rows,
)
from bayesdec_cli.analyses.averaged.estimate import pooled_estimate
from bayesdec_cli.analyses.averaged.integration import exact_means, integrate_parameters
from bayesdec_cli.analyses.averaged.policy import FORGETS
from bayesdec_cli.analyses.averaged.result import (
    Answer,
    Averaged,
    Averaging,
    Quantity,
    Recommendation,
    answer_of,
    is_a_mean,
    numerical_error,
)
from bayesdec_cli.analyses.batches import Evaluator, apart, by_option
from bayesdec_cli.analyses.draws import JointSampler
from bayesdec_cli.analyses.samples import Samples
from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ConvergenceError, LimitError, ProblemError
from bayesdec_cli.inference.problem import ESTIMATE, Statistical
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.model import Model, Request
from bayesdec_cli.policy.solution import Solution

if TYPE_CHECKING:
    from bayesdec_cli.policy.constrained.model import Constrained

# A mean within this share of the base value is that value, but for rounding.
_ROUNDING = 1e-14


def solve_averaged(model: Model[Problem], request: Request) -> Averaged:
    sampler = JointSampler(model.problem.parameters)
    if model.problem.constraints:
        return _under_constraints(model, request, sampler)
    base = model.solve(request)
    try:
        if (means := exact_means(model, sampler)) is not None:
            return _at_means(model, request, base, sampler, means)
        return _from_points(sampler.covered(model), request, base, sampler)
    except ProblemError as error:
        return _base_case_only(base, sampler, error)


def _base_case_only(base: Result, sampler: JointSampler, error: ProblemError) -> Averaged:
    fault = error.faults[0]
    reason = fault.message + (f" ({fault.hint})" if fault.hint else "")
    how = Averaging(
        method="base-case",
        parameters=[*sampler.parts_by_name],
        policy_averaged=False,
        reason=reason,
    )
    return _beside(base, base, answer_of(base), how, None)


def _under_constraints(model: Model[Problem], request: Request, sampler: JointSampler) -> Averaged:
    """That nothing meets them on average is an error, and no reason to give the base case."""
    from bayesdec_cli.analyses.averaged.constrained import solve_constrained

    try:
        return solve_constrained(cast("Constrained", sampler.covered(model)), request, sampler)
    except (LimitError, ConvergenceError) as error:
        return _base_case_only(model.solve(request), sampler, error)


def recommendation(
    evaluator: Evaluator, sampler: JointSampler, seed: int, solved: Averaged | None
) -> Recommendation | None:
    """What `solve` recommends, for the analyses that must agree with it. It may be `solved`.

    None where the distributions cannot be averaged over.
    """
    if solved and solved.averaging.method != "means":
        return solved.recommendation
    with suppress(ProblemError):
        if (means := exact_means(evaluator.model, sampler)) is None:
            return integrate_parameters(evaluator, sampler, seed).recommendation(evaluator)
        folded, policy = evaluator.optimise(means)
        return Recommendation(folded.choice.item(), [], policy)
    return None


def _at_means(
    model: Model[Problem],
    request: Request,
    base: Result,
    sampler: JointSampler,
    means: dict[str, float],
) -> Averaged:
    problem, found, described = model.problem, base, base
    values = problem.parameters.resolve()
    if not all(math.isclose(mean, values[name], rel_tol=_ROUNDING) for name, mean in means.items()):
        found = model.of(replace(problem, parameters=problem.parameters.set(means))).solve(request)
        if isinstance(base, Solution) and not _same_choices(cast(Solution, found), base):
            evaluator = Evaluator(model)
            described = _following(base, evaluator, evaluator.optimise(means)[1])
    how = Averaging(method="means", parameters=[*sampler.parts_by_name])
    answer, error = answer_of(found), numerical_error(found)
    result = _beside(base, described, answer, how, error)
    return replace(result, options_error=dict.fromkeys(answer.options, error))


def _from_points(
    model: Model[Problem], request: Request, base: Result, sampler: JointSampler
) -> Averaged:
    problem, evaluator = model.problem, Evaluator(model)
    itemised = Evaluator(model.itemised()) if answer_of(base).itemised else None
    found = integrate_parameters(evaluator, sampler, request.seed, itemised)
    samples, best, advice = found.samples, found.best, found.recommendation(evaluator)
    outcomes, names = samples.outcomes, samples.outcomes.options
    values = [problem.sign * option.value + 0.0 for option in found.options]
    answer = Answer(
        value=values[best] if math.isfinite(values[best]) else None,
        decision=names[best] or None,
        ties=[names[at] for at in samples.ties(best)],
        options=by_option(outcomes, values),
    )
    how = Averaging(
        method="points" if sampler.axes else "rows",
        parameters=[*sampler.parts_by_name],
        points=len(samples),
        seed=request.seed if sampler.axes else None,
        left_out=found.left_out,
        quantities=_quantities(evaluator, samples) or None,
        remarks=[FORGETS] * found.forgets + found.unmet + _beside_sample(sampler, len(samples)),
    )
    numerical = _batch_error(evaluator, base, samples)
    errors = [math.hypot(option.error, numerical) for option in found.options]
    described, error, estimate_error = base, errors[best], None
    if isinstance(base, Solution):
        followed = _following(base, evaluator, advice.policy) if evaluator.decisions else base
        described = followed
        rows = averaged_rows(evaluator, found, followed.policy, values[best])
        answer.policy, answer.policy_complete = rows or followed.policy, followed.policy_complete
        how.policy_averaged = rows is not None
        if problem.willingness_to_pay is not None:
            answer.strategies = averaged_frontier(evaluator, samples, request.rows)
        if itemised:
            answer.itemised = averaged_breakdown(itemised, found)
    elif model.plans_sample:
        # Every case follows one plan. A sequential plan has no size, and a stated one keeps it.
        sizes = (outcomes.quantities or {}).get("sample_size")
        answer.sample_size = answer_of(base).sample_size if sizes is None else int(sizes[0])
    elif ESTIMATE in (outcomes.quantities or ()):
        pooled = pooled_estimate(cast(Model[Statistical], model), samples)
        (answer.estimate, estimate_error), (answer.value, error) = pooled
    others, losses = [at for at in range(len(names)) if at != best], outcomes.losses
    return replace(
        _beside(base, described, answer, how, error),
        options_error=by_option(outcomes, errors),
        estimate_error=estimate_error,
        too_close=[names[at] for at in found.too_close],
        leads={names[at]: samples.averager.estimate(losses[at], losses[best]) for at in others},
        recommendation=advice,
    )


def _beside_sample(sampler: JointSampler, points: int) -> list[str]:
    if not (sampler.ready and sampler.axes):
        return []
    return [f"Each row of the ready sample is used at {points // sampler.rows:,} of the points."]


def _beside(
    base: Result, described: Result, answer: Answer, how: Averaging, error: float | None
) -> Averaged:
    return Averaged(
        problem=base.problem,
        answer=answer,
        value_error=None if answer.value is None else error,
        averaging=how,
        base_case=answer_of(base),
        described=described,
    )


def _following(base: Solution, evaluator: Evaluator, policy: Array) -> Solution:
    """`base` with a `policy` [entry, 1]. What information is worth does not depend on that."""
    model = evaluator.model
    own = evaluator.columns(model.at_base_case[1], 1)
    if base.policy_complete and not evaluator.grids and np.array_equal(policy, own):
        return base
    request = base.request._replace(follow=evaluator.policy(policy), brief=False)
    followed = cast(Solution, model.solve(request))
    if _same_choices(followed, base):
        return base
    return replace(followed, evpi_of=base.evpi_of, request=base.request)


def _same_choices(one: Solution, other: Solution) -> bool:
    rows = [[(s.node, s.given, s.ranges, s.choose) for s in own.policy] for own in (one, other)]
    return one.policy_complete and other.policy_complete and rows[0] == rows[1]


def _batch_error(evaluator: Evaluator, base: Result, samples: Samples) -> float:
    """The `numerical_error` of a batch, whose chance nodes may have fewer points than `base`."""
    if error := numerical_error(base):
        value = answer_of(base).value or 0.0
        error += abs(base.problem.sign * evaluator.base.loss.item() - value)
    own = samples.outcomes.error
    return error if own is None else max(error, samples.mean_of(own).value)


def _quantities(evaluator: Evaluator, samples: Samples) -> dict[str, Quantity]:
    """By the law of total expectation: those that are means or probabilities, and that move."""
    quantities = {}
    for path, x in (samples.outcomes.quantities or {}).items():
        if is_a_mean(path) and apart(x.min(), x.max()):
            value, error = samples.mean_of(x)
            at_base = (evaluator.base.quantities or {})[path].item()
            quantities[path] = Quantity(value=value, error=error, base_case=at_base)
    return quantities
