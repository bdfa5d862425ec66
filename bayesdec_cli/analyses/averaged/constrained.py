"""`solve` under constraints, with one policy for all values of the uncertain parameters.

This is a sample average approximation. The parameters become one more chance node that no decision
sees, whose outcomes are the weighted points of `integration`, thinned to fit the search. A bound
on a measure then holds on average over the points, and a constraint on paths at every one.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

from bayesdec_cli.analyses.averaged.integration import CLEAR_LEAD, integrate_parameters
from bayesdec_cli.analyses.averaged.result import Answer, Averaged, Averaging, answer_of
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.draws import JointSampler
from bayesdec_cli.analyses.samples import Averager, shared_attitude
from bayesdec_cli.core.errors import LimitError, ProblemError
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.constrained import report
from bayesdec_cli.policy.constrained.model import Constrained, ConstrainedAnswer
from bayesdec_cli.policy.measures import WeightedCases
from bayesdec_cli.policy.model import Request
from bayesdec_cli.policy.solution import Solution

# The points are thinned until the search holds about so many rows, and its sequences so many cells.
_MOST_ROWS, _MOST_CELLS = 2**21, 2**22


class PooledOptimum(NamedTuple):
    found: ConstrainedAnswer
    points: WeightedCases


def pooled(model: Constrained, sampler: JointSampler, seed: int) -> PooledOptimum:
    samples = integrate_parameters(Evaluator(model.free), sampler, seed).samples
    base = model.search.base
    most = min(_MOST_ROWS // base.peak, _MOST_CELLS // len(base.form.owner))
    points = WeightedCases.of(samples.inputs, samples.weights, samples.batches).thinned(most)
    assert points.inputs is not None
    return PooledOptimum(model.found(points.inputs, points.weights), points)


def solve_constrained(model: Constrained, request: Request, sampler: JointSampler) -> Averaged:
    """Raises `LimitError` where the paths are too many to average."""
    problem, sign = model.problem, model.problem.sign
    found, points = pooled(model, sampler, request.seed)
    assert points.inputs is not None
    best, policy = found.answer, model.policy_of(found.answer)
    described = cast(Solution, model.solve(request._replace(follow=policy, brief=False)))
    folded = model.evaluate(points.inputs, Chooser(policy))
    losses = dict(zip(folded.options, folded.losses, strict=True))
    averager = Averager(shared_attitude(problem, points.inputs), points.weights, points.copies)
    chosen, *ties = best.best
    feasibility = model.feasibility(found, request, points.inputs, points.weights)
    errors = dict.fromkeys(best.all_losses, 0.0) | {
        name: math.hypot(averager.estimate(losses[name]).error, feasibility.error or 0.0)
        for name in best.losses
    }
    leads = {n: averager.estimate(losses[n], losses[chosen]) for n in best.losses if n != chosen}
    measures = report.plan_measures(model.search, best.plan, points) if problem.measures else None
    answer = Answer(
        value=sign * best.losses[chosen] + 0.0,
        decision=chosen or None,
        ties=ties,
        options={name: sign * loss + 0.0 for name, loss in best.all_losses.items()},
        policy=described.policy,
        policy_complete=described.policy_complete,
        measured=measures,
        feasibility=feasibility,
    )
    remarks = ["The bounds hold on average over the parameters."] * bool(model.search.bounds)
    how = Averaging(
        method="points",
        parameters=[*sampler.parts_by_name],
        points=len(points.weights),
        seed=request.seed,
        policy_averaged=False,
        remarks=remarks + model.remarks(found),
    )
    return Averaged(
        problem=problem,
        answer=answer,
        value_error=errors[chosen],
        options_error={name: error for name, error in errors.items() if name},
        too_close=[n for n, x in leads.items() if n not in ties and x.value < CLEAR_LEAD * x.error],
        averaging=how,
        base_case=_base_case(model, request, answer),
        leads=leads,
        described=described,
    )


def _base_case(model: Constrained, request: Request, like: Answer) -> Answer:
    """Its own best policy. It may have none, though the average has."""
    try:
        own = model.solve(request)
    except LimitError:
        raise
    except ProblemError:
        options = dict.fromkeys(like.options, model.problem.sign * math.inf)
        return Answer(value=None, decision=None, ties=[], options=options)
    return replace(answer_of(own), strategies=None, itemised=None)
