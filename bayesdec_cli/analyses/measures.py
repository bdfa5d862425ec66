"""Risk measures of the recommended policy, for `solve`: at the base case, and on average.

A file's `measures` are statistics of the paths under the best policy, which `policy.measures`
computes. Where parameters have distributions, they are those of the mixture over the points of
`averaged.integration`, under one policy for all the points.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.model.measures import TOTAL, Variables
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Chooser, Policy
from bayesdec_cli.policy.continuous.accuracy import Accuracy
from bayesdec_cli.policy.measures import Walker, WeightedCases, measures_of
from bayesdec_cli.policy.model import Model
from bayesdec_cli.policy.paths import Process, Walk
from bayesdec_cli.policy.profile import Totals
from bayesdec_cli.policy.sections import Measures
from bayesdec_cli.policy.solution import Solution

if TYPE_CHECKING:
    from bayesdec_cli.analyses.averaged.result import Averaged
    from bayesdec_cli.analyses.batches import Evaluator
    from bayesdec_cli.analyses.samples import Samples
    from bayesdec_cli.policy.continuous.discretise import Mesh


def with_measures_found(model: Model[Problem], process: Process[Problem], result: Result) -> Result:
    """The `result` of `solve`, with the measures."""
    if isinstance(result, Solution):
        return replace(result, parts=(_at_base_case(process, result), *result.parts))
    if model.states and model.states.prior({}) is None:
        hint = "add 'prior', or see each rule's risks with 'risk-set'"
        message = "'measures' describe the best policy, and without a prior there is none"
        raise ProblemError(message, model.problem.place, hint)
    averaged = cast("Averaged", result)
    described = cast(Solution, averaged.described)
    same = averaged.base_case.policy == described.policy
    same = same and averaged.base_case.value == described.value
    base = _at_base_case(process, described, same)
    return with_averaged_measures(model, averaged, base, partial(_over_points, process, averaged))


def with_averaged_measures(
    model: Model[Problem],
    result: "Averaged",
    base: Measures,
    measure: Callable[["Evaluator", "Samples", Policy], Measures],
) -> Result:
    """With the `base` case's measures, and what `measure` finds of the one policy at the points."""
    from bayesdec_cli.analyses.averaged.integration import integrate_parameters
    from bayesdec_cli.analyses.averaged.solve import recommendation
    from bayesdec_cli.analyses.batches import Evaluator
    from bayesdec_cli.analyses.draws import JointSampler

    found = base
    if result.averaging.method != "base-case":
        sampler = JointSampler(model.problem.parameters)
        seed = cast(Solution, result.described).request.seed
        evaluator = Evaluator(sampler.covered(model))
        samples = integrate_parameters(evaluator, sampler, seed).samples
        advice = recommendation(evaluator, sampler, seed, result)
        assert advice is not None
        policy = evaluator.policy(advice.policy) if evaluator.entries else Policy()
        found = measure(evaluator, samples, policy)
    return replace(
        result,
        answer=replace(result.answer, measured=found),
        base_case=replace(result.base_case, measured=base),
    )


def _at_base_case(process: Process[Problem], solution: Solution, is_best: bool = True) -> Measures:
    """Of the base case's own best policy. If `solution` `is_best`, its risk profile serves."""
    known = {}
    if is_best and solution.profile_exact:
        x, p = np.array([(mass["value"], mass["probability"]) for mass in solution.profile]).T
        known = {TOTAL: Totals(np.zeros(len(p), dtype=int), x, p)}
    solved = next((part.mesh for part in solution.parts if isinstance(part, Accuracy)), None)
    return measures_of(process.problem, _own(process, None), process.meshes(solved, None), known)


def _over_points(
    process: Process[Problem],
    result: "Averaged",
    evaluator: "Evaluator",
    samples: "Samples",
    policy: Policy,
) -> Measures:
    problem, process = process.problem, type(process)(evaluator.problem, process.given)
    points = WeightedCases.of(samples.inputs, samples.weights, samples.batches)
    found = measures_of(problem, _own(process, policy), process.meshes(None, policy), {}, points)
    if problem.utility is None and problem.criterion == "mean":
        # The mean total is the value, which must not be given two figures.
        for name, (formula, statistics) in problem.measures.items():
            one = statistics.get(str(formula.term))
            if one and one.form == "mean" and one.argument.term == TOTAL and found.measures_error:
                found.measures[name] = result.answer.value
                found.measures_error[name] = result.value_error or 0.0
    return found


def _own(process: Process[Problem], policy: Policy | None) -> Walker:
    """Under the kind's own policy: `policy`, or the best."""

    def walker(
        variables: Variables,
        summed: frozenset[str],
        room: int,
        fixed: Values | None,
        mesh: "Mesh | None",
    ) -> Walk:
        process.run(
            walk := Walk(process.problem, variables, summed, room), fixed, mesh, Chooser(policy)
        )
        return walk

    return walker
