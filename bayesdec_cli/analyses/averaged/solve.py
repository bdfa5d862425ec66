"""`solve`, averaged over the parameters' distributions with one policy for all their values.

The averaged answer from quasi-random points, for every kind of problem.

The base case beside an average: its own answer, and the recommended policy as it fares there.

The choice that `solve` recommends, for the analyses that must agree with it.

The Bayes estimate when parameters are uncertain: one number for the mixture of posteriors.

Under squared loss it is the mean of the posterior means. Otherwise candidates between the cases'
own estimates are scored as actions, and the bracket closes in on the least mean loss; a parabola
through the last three gives the estimate, and one for each batch of cases gives its error.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from bayesdec_cli.analyses.averaged.description import averaged_frontier, averaged_rows
from bayesdec_cli.analyses.averaged.integration import Integral, integrate
from bayesdec_cli.analyses.averaged.policy import FORGETS
from bayesdec_cli.analyses.averaged.result import Answer, Averaged, Averaging, Quantity
from bayesdec_cli.analyses.batches import Evaluator
from bayesdec_cli.analyses.draws import JointSampler
from bayesdec_cli.analyses.samples import Averager, Estimate, Samples
from bayesdec_cli.analyses.sensitivity.result import apart, by_option
from bayesdec_cli.core.algebra import substitute
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.inference.problem import ESTIMATE, Statistical
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.result import Result
from bayesdec_cli.policy.choice import Policy
from bayesdec_cli.policy.frontier import Frontier
from bayesdec_cli.policy.model import SEED, Model, Request, cases
from bayesdec_cli.policy.multilinear import Degrees
from bayesdec_cli.policy.solution import Solution


def _keys(result: Result) -> dict[str, Any]:
    return {key: item for section in result.sections() for key, item in vars(section).items()}


def answer_of(result: Result) -> Answer:
    keys = _keys(result)
    answer = Answer(
        value=keys["value"],
        decision=keys["decision"],
        ties=keys["ties"],
        options=keys["options"],
        estimate=keys.get("estimate"),
        sample_size=keys.get("sample_size"),
        strategies=next((part for part in result.parts if isinstance(part, Frontier)), None),
    )
    if isinstance(result, Solution):
        return replace(answer, policy=result.policy, policy_complete=result.policy_complete)
    return answer


def numerical_error(result: Result) -> float:
    """What points for continuous nodes, or bins for a running total, leave in the value."""
    keys = _keys(result)
    points = keys["discretisation"]["error"] if "discretisation" in keys else None
    return float((points or 0.0) + (keys["binning"].error if "binning" in keys else 0.0))


def same_choices(one: Solution, other: Solution) -> bool:
    rows = [[(s.node, s.given, s.ranges, s.choose) for s in own.policy] for own in (one, other)]
    return one.policy_complete and other.policy_complete and rows[0] == rows[1]


def following(base: Solution, model: Model[Problem], policy: Policy) -> Solution:
    """`base` with another policy. What information is worth does not depend on that."""
    followed = model.solve(base.request._replace(follow=policy, brief=False))
    assert isinstance(followed, Solution)
    if same_choices(followed, base):
        return base
    return replace(followed, evpi_of=base.evpi_of, request=base.request)


def beside_base_case(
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


def exact_means(model: Model[Problem], sampler: JointSampler) -> dict[str, float] | None:
    """The means, if solving at them gives the average over the distributions."""
    marginals = sampler.marginals()
    if marginals is None or not all(math.isfinite(mean) for mean, _ in marginals.values()):
        return None
    wholes = {name: whole for whole, names in sampler.wholes.items() for name in names}
    degrees = Degrees(model.problem, wholes)
    if not degrees.multilinear(model.loss_form(degrees)) or degrees.local:
        return None
    try:
        if degrees.rows:
            values = sampler.parameters.resolve(sampler.draw(4096, [SEED]))
            for row in degrees.rows.values():
                row.bind(values)
    except ProblemError:
        return None
    return {name: mean for name, (mean, _) in marginals.items()}


def solve_averaged(model: Model[Problem], request: Request) -> Averaged:
    """Where the distributions cannot be averaged over, the base case, with the reason."""
    base, sampler = model.solve(request), JointSampler(model.problem.parameters)
    try:
        if (means := exact_means(model, sampler)) is not None:
            return _at_means(model, request, base, sampler, means)
        return from_points(model, request, base, sampler)
    except ProblemError as error:
        fault = error.faults[0]
        reason = fault.message + (f" ({fault.hint})" if fault.hint else "")
        how = Averaging(
            method="base-case", parameters=[*sampler.wholes], policy_averaged=False, reason=reason
        )
        return beside_base_case(base, base, answer_of(base), how, None)


def _at_means(
    model: Model[Problem],
    request: Request,
    base: Result,
    sampler: JointSampler,
    means: dict[str, float],
) -> Averaged:
    problem = model.problem
    values, found, described = problem.parameters.resolve(), base, base
    if not all(math.isclose(mean, values[name], rel_tol=1e-14) for name, mean in means.items()):
        found = model.of(replace(problem, parameters=problem.parameters.set(means))).solve(request)
        if isinstance(base, Solution) and not same_choices(cast(Solution, found), base):
            evaluator = Evaluator(model)
            described = following(base, model, evaluator.policy(evaluator.optimise(means)[1]))
    how = Averaging(method="means", parameters=[*sampler.wholes])
    answer, error = answer_of(found), numerical_error(found)
    result = beside_base_case(base, described, answer, how, error)
    return replace(result, options_error=dict.fromkeys(answer.options, error))


def from_points(
    model: Model[Problem], request: Request, base: Result, sampler: JointSampler
) -> Averaged:
    problem, evaluator = model.problem, Evaluator(sampler.covered(model))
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
            described = following(base, evaluator.model, found.whole_policy(evaluator))
        assert isinstance(described, Solution)
        rows = averaged_rows(evaluator, found, described.policy, values[best])
        answer.policy, answer.policy_complete = rows or described.policy, described.policy_complete
        how.policy_averaged = rows is not None
        if problem.willingness_to_pay is not None:
            answer.strategies = averaged_frontier(evaluator, found, request.rows)
    elif evaluator.model.plans_sample:
        answer.sample_size = _sample_size(found, base)
    elif isinstance(problem, Statistical) and problem.estimate:
        (answer.estimate, estimate_error), (answer.value, error) = pooled_estimate(model, samples)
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


class Recommended(NamedTuple):
    best: int
    too_close: list[int]
    policy: Policy


def recommended(evaluator: Evaluator, sampler: JointSampler, seed: int) -> Recommended | None:
    """None where the distributions cannot be averaged over."""
    try:
        if (means := exact_means(evaluator.model, sampler)) is not None:
            folded, policy = evaluator.optimise(means)
            return Recommended(folded.choice.item(), [], evaluator.policy(policy))
        found = integrate(evaluator, sampler, seed)
    except ProblemError:
        return None
    return Recommended(found.best, found.too_close, found.whole_policy(evaluator))


# Each round narrows the bracket threefold.
_CANDIDATES, _ROUNDS = 7, 2
# Each candidate costs an integral in each case, so they are scored on so many batches of cases.
_BATCHES, _BATCH = 4, 32


def pooled_estimate(model: Model[Problem], samples: Samples) -> tuple[Estimate, Estimate]:
    """The estimate, and its expected loss."""
    problem = cast(Statistical, model.problem)
    assert problem.estimate is not None
    assert samples.weights is not None
    loss, own = problem.estimate.loss, (samples.outcomes.quantities or {})[ESTIMATE]
    if loss is None or not np.isfinite(samples.outcomes.loss).all():
        hint = "make the parameter an unknown, under 'prior'"
        raise ProblemError("an estimate with no finite expected loss has no average", hint=hint)
    mean = samples.mean_of(own)
    if problem.estimate.form == "squared" or not np.ptp(own):
        return mean, samples.mean_of(samples.outcomes.loss + (own - mean.value) ** 2)
    some = _stratified(own, samples.weights)
    values, averager = cases(samples.inputs, some), Averager(batches=_BATCHES)
    low, high = own[some].min(), own[some].max()
    for _ in range(_ROUNDS):
        tried, step = np.linspace(low, high, _CANDIDATES, retstep=True)
        regrets = _losses(model, loss, tried, values) - samples.outcomes.loss[some]
        at = int(regrets.mean(axis=1).argmin().clip(1, _CANDIDATES - 2))
        low, high = tried[at - 1], tried[at + 1]
    below, middle, above = regrets[at - 1 : at + 2]
    slope, bend = (above - below) / 2, above - 2 * middle + below
    shift, doubt = 0.0, 1.0
    if bend.mean() > 0:
        shift = float(np.clip(-slope.mean() / bend.mean(), -1, 1))
        # A parabola misses by about the step squared, over the width of the first bracket.
        misfit = step / np.ptp(own[some])
        doubt = np.hypot(averager.estimate(slope + shift * bend).error / bend.mean(), misfit)
    regret = averager.estimate(middle + shift * slope + shift**2 * bend / 2)
    least = samples.mean_of(samples.outcomes.loss)
    return (
        Estimate(float(tried[at] + shift * step), float(step * doubt)),
        Estimate(least.value + regret.value, float(np.hypot(least.error, regret.error))),
    )


def _stratified(own: Array, weights: Array) -> Array:
    """Equally likely cases, batch after batch; each batch spans the range of `own` evenly."""
    order = np.argsort(own)
    ranks = (np.arange(_BATCHES * _BATCH).reshape(_BATCH, _BATCHES).T + 0.5) / (_BATCHES * _BATCH)
    return order[weights[order].cumsum().searchsorted(ranks.ravel())]


def _losses(model: Model[Problem], loss: Expression, tried: Array, values: Values) -> Array:
    """[candidate, case]."""
    actions = {
        str(at): Expression(substitute(loss.term, {ESTIMATE: x}), loss.text, loss.place)
        for at, x in enumerate(tried.tolist())
    }
    choosing = replace(cast(Statistical, model.problem), estimate=None, actions=actions, sign=1)
    return Evaluator(model.of(choosing)).fold(values).losses
