"""A file's `measures` over its uncertain parameters: each simulated path has its own values."""

from dataclasses import replace
from typing import cast

import numpy as np

from bayesdec_cli.analyses.averaged.integration import integrate
from bayesdec_cli.analyses.averaged.policy import typical
from bayesdec_cli.analyses.averaged.result import Averaged
from bayesdec_cli.analyses.averaged.solve import recommendation
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.draws import JointSampler
from bayesdec_cli.kinds.diagram.repeated.measures import measures_of
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.solve import follower_of
from bayesdec_cli.kinds.diagram.repeated.solver import Solver
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.model import Model, cases
from bayesdec_cli.policy.sections import Measures
from bayesdec_cli.policy.solution import Solution

# Paths share so many values of the parameters, or as many as fit in so many numbers.
_CASES, _CELLS = (40, 1000), 10_000_000


def with_averaged_measures(model: Model[RepeatedDiagram], result: Result) -> Result:
    averaged = cast(Averaged, result)
    seed = (request := cast(Solution, averaged.described).request).seed
    base = found = next(part for part in model.solve(request).parts if isinstance(part, Measures))
    if averaged.averaging.method != "base-case":
        sampler = JointSampler(model.problem.parameters)
        evaluator = Evaluator(sampler.covered(model))
        samples = integrate(evaluator, sampler, seed).samples
        advice = recommendation(evaluator, sampler, seed, averaged)
        assert advice is not None
        assert samples.weights is not None
        count = int(np.clip(_CELLS // evaluator.base.cells, *_CASES))
        # In random order, the cases of each batch of paths are a sample of their own.
        order = np.random.default_rng(seed).permutation(count)
        drawn = cases(typical(samples.inputs, samples.weights, count), order)
        problem = replace(cast(RepeatedDiagram, evaluator.problem), itemised=True)
        policy = evaluator.policy(advice.policy) if evaluator.entries else {}
        follower = follower_of(Solver(problem, model.given), drawn, policy)
        found = measures_of(problem, follower, None, None, seed, count)
    return replace(
        averaged,
        answer=replace(averaged.answer, measured=found),
        base_case=replace(averaged.base_case, measured=base),
    )
