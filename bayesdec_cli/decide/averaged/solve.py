"""`solve`, averaged over the parameters' distributions with one policy for all their values."""

import math
from dataclasses import replace
from typing import cast

from bayesdec_cli.decide import engine
from bayesdec_cli.decide.averaged.base_case import (
    answer_of,
    beside_base_case,
    following,
    numerical_error,
    same_choices,
)
from bayesdec_cli.decide.averaged.multilinear import exact_means
from bayesdec_cli.decide.averaged.result import Averaged, Averaging
from bayesdec_cli.decide.averaged.sampler import JointSampler
from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.result import Result
from bayesdec_cli.decide.solution import Solution
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.problem import Problem


def solve_averaged(problem: Problem, request: Request) -> Averaged:
    """Where the distributions cannot be averaged over, the base case, with the reason."""
    base, sampler = engine.solve(problem, request), JointSampler(problem.parameters)
    try:
        if (means := exact_means(problem, sampler)) is not None:
            return _at_means(problem, request, base, sampler, means)
        from bayesdec_cli.decide.averaged.numerical import from_points

        return from_points(problem, request, base, sampler)
    except ProblemError as error:
        fault = error.faults[0]
        reason = fault.message + (f" ({fault.hint})" if fault.hint else "")
        how = Averaging(
            method="base-case", parameters=[*sampler.wholes], policy_averaged=False, reason=reason
        )
        return beside_base_case(base, base, answer_of(base), how, None)


def _at_means(
    problem: Problem, request: Request, base: Result, sampler: JointSampler, means: dict[str, float]
) -> Averaged:
    values, found, described = problem.parameters.resolve(), base, base
    if not all(math.isclose(mean, values[name], rel_tol=1e-14) for name, mean in means.items()):
        found = engine.solve(replace(problem, parameters=problem.parameters.set(means)), request)
        if isinstance(base, Solution) and not same_choices(cast(Solution, found), base):
            from bayesdec_cli.decide.batches import Evaluator

            evaluator = Evaluator(problem, request.given)
            described = following(base, problem, evaluator.policy(evaluator.optimise(means)[1]))
    how = Averaging(method="means", parameters=[*sampler.wholes])
    answer, error = answer_of(found), numerical_error(found)
    result = beside_base_case(base, described, answer, how, error)
    return replace(result, options_error=dict.fromkeys(answer.options, error))
