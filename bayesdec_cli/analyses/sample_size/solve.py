"""Preposterior analysis for `solve`: whether to sample, how much, and what to do then.

With r(n) the Bayes risk after n observations and c(n) their cost, the expected value of sample
information and the expected net gain of sampling are

    EVSI(n) = r(0) - r(n),    ENGS(n) = EVSI(n) - c(n)

(Raiffa and Schlaifer, 1961, chapter 4). Acting now, which gives r(0), is solved as any statistical
problem is. The best plan from `optimal_size` is compared with it, and put into rows that say what
to do for each outcome. A plan whose numerical error is too large is refused. With `--given`, the
answer is what to do now that the sample, or a part of it, has been seen.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bayesdec_cli.analyses.sample_size.arms import IndependentArms
from bayesdec_cli.analyses.sample_size.experiment import (
    ParametricSolver,
    SamplingProblem,
    experiment_at,
    posterior_after,
)
from bayesdec_cli.analyses.sample_size.grid import TINY
from bayesdec_cli.analyses.sample_size.improper import (
    EXAMPLE_OUTCOMES,
    InvariantRisk,
    estimates_without_prior,
)
from bayesdec_cli.analyses.sample_size.operating_characteristic import (
    OperatingCharacteristic,
    add_characteristics,
    round_steps,
    shown_states,
)
from bayesdec_cli.analyses.sample_size.optimal_size import BestPlan, Planner, sampling_pays
from bayesdec_cli.analyses.sample_size.preposterior import DecisionRegions, FixedPlan, OneSample
from bayesdec_cli.analyses.sample_size.result import (
    ContinuationRegion,
    FixedSize,
    Lazy,
    Method,
    PlanRow,
    Ranges,
    SamplingPlan,
    Sizes,
)
from bayesdec_cli.analyses.sample_size.sequential import NEGLIGIBLE, SequentialPlan
from bayesdec_cli.analyses.sample_size.simulation import SimulatedRisk
from bayesdec_cli.analyses.sample_size.terminal_loss import LOSS_NOISE, bayes_action
from bayesdec_cli.analyses.sample_size.unknown_sd import UnknownSd
from bayesdec_cli.core.arrays import Array, distinct
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.core.names import Names
from bayesdec_cli.distributions.summary import summarise
from bayesdec_cli.inference.actions import expected_losses
from bayesdec_cli.inference.estimates import best_estimate, equal_tail
from bayesdec_cli.inference.parametric.model import OUTCOME, SAMPLE, SCATTER, SIZE
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.inference.problem import ESTIMATE, NEXT
from bayesdec_cli.inference.result import Inference
from bayesdec_cli.inference.solve import acting_now, refuse_given, with_rows_used
from bayesdec_cli.policy.model import Given, Request, reading

_IN_DATA = "put what has been seen under 'data'"

# The most outcomes to list, each with its estimate.
_LISTED = 200_000
# Where they cannot all be listed, outcomes are shown between these quantiles; and an sd at these.
_SHOWN_OUTCOMES, _SHOWN_SCATTERS = (0.005, 0.995), np.array([0.1, 0.5, 0.9])
# An answer is refused whose error is over this share of the gain: on a grid, and from draws.
_GRID_ERROR, _DRAWN_ERROR = 0.05, 0.25
# A negligible gain need not be resolved. So in that test the gain counts as at least the first
# share of the loss, and under simulation as at least the second share of the EVPI.
_OF_LOSS, _OF_EVPI = 1e-4, 0.2
# An outcome whose log probability is this far below the likeliest is beyond the grid's reach.
_BEYOND_GRID = 23
# An EVSI below this share of the risk is rounding error, and is reported as 0.
_ROUNDING = 1e-12


def solve(model: ParametricSolver, request: Request) -> Inference:
    return with_rows_used(_solve(model, request))


def _solve(model: ParametricSolver, request: Request) -> Inference:
    problem = model.problem
    values = problem.bind({})
    if problem.sampling and estimates_without_prior(problem, values):
        preposterior = InvariantRisk(problem, values, request.seed)
        planner = Planner(preposterior.experiment, math.inf, preposterior)
        return _planned(_without_beliefs(preposterior, request), planner, request)
    if problem.sampling and len(problem.model.samples) > 2:
        # Too many joint outcomes are refused before the EVPI of so many unknowns is integrated.
        early = Planner(experiment_at(model, values))
        early.preposterior.risk(early.most)
    result = _acting_now(model, request)
    if problem.sampling is None:
        refuse_given(problem, request.given)
        if all(rule.size is None for rule in problem.rules.values()):
            return result
    p_h0 = result.test.p_h0 if result.test else None
    assert isinstance(result.beliefs, ParametricPosterior)
    experiment = SamplingProblem(problem, values, result.beliefs, p_h0, request.seed)
    planner = Planner(experiment, _loss_of(result))
    if problem.sampling:
        return _planned(result, planner, request)
    part = _sampled(planner, None, _at_once(result), _method_of(planner, True, 0.0), request.rows)
    return replace(result, parts=(*result.parts, part))


def _at_once(result: Inference) -> PlanRow:
    return PlanRow(
        choose=result.decision, estimate=result.estimate, probability=1.0, value=result.value
    )


def _loss_of(result: Inference) -> float:
    return math.inf if result.value is None else result.problem.sign * result.value


def _without_beliefs(preposterior: InvariantRisk, request: Request) -> Inference:
    """The result of acting now, where an improper prior gives no expected loss."""
    problem = preposterior.problem
    remarks = ["Until the sample is seen there is none, but no outcome changes the expected loss."]
    if preposterior.experiment.sampling.sequential:
        remarks.append("So the best sequential plan has a fixed size.")
    return Inference(
        problem=problem,
        objective=problem.objective,
        method="exact",
        level=problem.level,
        posterior={},
        predictive=None,
        log_evidence=None,
        error=None,
        remarks=remarks + ["'risk-set' compares your rules."] * bool(problem.rules),
        beliefs=preposterior.experiment.posterior,
        request=request,
    )


def _acting_now(model: ParametricSolver, request: Request) -> Inference:
    """Beliefs with heavy tails may give no estimate until a sample is seen."""
    problem = model.problem
    try:
        return model.conclude(request)
    except ProblemError:
        if not (problem.sampling and problem.estimate):
            raise
        result = model.of(replace(problem, estimate=None)).conclude(request)
        if all(summary.sd is not None for summary in result.posterior.values()):
            raise
        return replace(result, problem=problem)


def _planned(result: Inference, planner: Planner, request: Request) -> Inference:
    """`result` is that of acting now."""
    problem, now = result.problem, _loss_of(result)
    if request.given:
        return _after_seeing(result, planner, request)
    best = planner.best()
    sampled = planner.samples(best)
    loss = best.loss if sampled else now
    method = _method_of(planner, best.curve.proven, _error(planner, best, result))
    first = PlanRow(choose=SAMPLE, probability=1.0, value=problem.sign * loss)
    first = first if sampled else _at_once(result)
    part = _sampled(planner, best if sampled else None, first, method, request.rows)
    if math.isfinite(now):
        part.net = now - loss
        part.evsi = now - loss + (part.sampling_cost or 0.0)
    if best.sequential:
        fixed = float(best.curve.totals[best.n])
        size = best.n if sampling_pays(fixed, now, planner.sampling.cost) else 0
        part.best_fixed = FixedSize(sample_size=size, value=problem.sign * min(fixed, now))
    if planner.sampling.size is None:
        _add_curve(part, best, now, problem.sign, request.rows)
    options = dict(result.options)
    if problem.estimate and result.value is not None:
        options["estimate"] = result.value
    options[SAMPLE] = problem.sign * best.loss + 0.0
    decided: dict[str, Any] = {"decision": result.decision or "estimate"}
    if sampled:
        decided = {"decision": SAMPLE, "value": options[SAMPLE], "ties": []}
    return replace(result, options=options, parts=(*result.parts, part), **decided)


def _error(planner: Planner, best: BestPlan, result: Inference) -> float:
    """The numerical error of sampling's value, if that is small enough to go on."""
    sampling, experiment = planner.sampling, planner.experiment
    error = planner.preposterior.error(best.n) + planner.induction_error(best.sequential, best.n)
    risk, now = float(best.curve.risks[best.curve.best]), _loss_of(result)
    drawn = experiment.dependent or planner.preposterior.noisy
    gain = max(abs(now - risk), _OF_LOSS * abs(now), _OF_EVPI * (result.evpi or 0.0) * drawn)
    allowed = (_DRAWN_ERROR if drawn else _GRID_ERROR) * (
        abs(risk) if experiment.estimating else gain
    )
    if not math.isfinite(best.loss) or error > allowed + TINY:
        message = f"the expected loss after a sample of {best.n:,} is infinite or does not settle"
        hint = "try a narrower prior or one with lighter tails, a bounded loss, or a smaller sample"
        raise ConvergenceError(message, sampling.place, hint)
    return error


def _method_of(planner: Planner, proven: bool, error: float) -> Method:
    experiment, sampling = planner.experiment, planner.sampling
    return Method(
        plan="sequential" if sampling.sequential else "fixed",
        max=planner.most if experiment.problem.sampling and sampling.size is None else None,
        statistic=experiment.statistics[0].meaning,
        proven=proven,
        error=error,
    )


def _sequential(
    planner: Planner, plan: SequentialPlan, method: Method, rows: int | None
) -> SamplingPlan:
    """The report of a sequential plan, with its expected size and cost."""
    sizes, _, p, share, _ = plan.ends()
    p = p * share / (p @ share)
    return SamplingPlan(
        sample_size=None,
        mean_sample_size=float(sizes @ p),
        sampling_cost=float(planner.cost(sizes) @ p),
        sampling=method,
        policy=Lazy(lambda: _sequential_rows(planner, plan)),
        boundary=Lazy(
            lambda: (ContinuationRegion(n=n, continue_=x) for n, x in plan.continuation())
        ),
        rows=rows,
    )


def _sampled(
    planner: Planner, best: BestPlan | None, first: PlanRow, method: Method, rows: int | None
) -> SamplingPlan:
    """The plan of `best`, or of acting now without one."""
    experiment, n = planner.experiment, best.n if best else 0
    operating = (
        OperatingCharacteristic(planner) if isinstance(planner.preposterior, OneSample) else None
    )
    at = shown_states(operating) if operating and not experiment.dependent else None
    plan: FixedPlan | SequentialPlan | None
    if best and (plan := best.sequential):
        part = _sequential(planner, plan, method, rows)
    else:
        plan = fixed = operating.bayes(n, at) if operating else None
        part = SamplingPlan(
            sample_size=n,
            mean_sample_size=float(n),
            sampling_cost=float(planner.cost(n)),
            sampling=method,
            policy=Lazy(lambda: chain([first], _fixed_rows(planner, n, fixed, rows))),
            rows=rows,
        )
    if operating and plan is not None:
        add_characteristics(
            part, operating, plan, n, at, experiment.problem.sign * (first.value or 0.0)
        )
    return part


def _add_curve(part: SamplingPlan, best: BestPlan, now: float, sign: int, rows: int | None) -> None:
    """Add the expected loss, the EVSI, the cost and the net gain at each size that was tried."""
    n, costs = best.curve.sizes, best.curve.costs
    risks = np.append(now, best.curve.risks[1:])
    with np.errstate(invalid="ignore"):
        evsi = now - risks
    evsi = np.where(np.abs(evsi) < _ROUNDING * np.abs(risks), 0.0, evsi)
    part.sizes = sizes = Sizes(n, sign * (risks + costs) + 0.0, evsi, costs + 0.0, evsi - costs)
    at = np.arange(len(n))
    if rows is not None and len(n) > rows:
        # A cut curve keeps its shape, its ends and its best size.
        spread = np.linspace(0, 1, max(rows - 1, 0)) ** 3 * at[-1]
        at = distinct(np.append(spread.round().astype(int), best.curve.best))[:rows]
    part.curve = Lazy(lambda: sizes.rows(at))
    part.curve_complete = len(at) == (part.sampling.max or 0) + 1


def _seen(given: Given, planner: Planner) -> tuple[int, float, float | None]:
    """The size, the outcome and the sd that `--given` states; by default the size is the best."""
    experiment = planner.experiment
    names = Names(
        "name", [SIZE, OUTCOME] + [SCATTER] * (experiment.student or experiment.scattered)
    )
    found = {names.spelling(name): reading(name, text) for name, text in given}
    sampling = planner.sampling
    due = {OUTCOME, SIZE} if sampling.sequential else {OUTCOME}
    if len(found) < len(given) or not due <= found.keys():
        hint = "give the size and the outcome so far, once each: --given n=4 --given x=3"
        raise ProblemError("--given does not say what the sample has shown", hint=hint)
    if SIZE not in found:
        best = planner.best()
        if not planner.samples(best):
            hint = "say how large it was, as in --given n=50"
            raise ProblemError("the best plan takes no sample, so x has no size", hint=hint)
        found[SIZE] = float(best.n)
    n = found[SIZE]
    most = planner.most if sampling.sequential else planner.experiment.largest
    if not (n.is_integer() and 0 <= n <= most):
        limit = f"from 0 to {most:,.0f}" if most < np.inf else "0 or more"
        raise ProblemError(f"--given n must be a whole number, {limit}, not {n:g}")
    s = found.get(SCATTER)
    if s is None and n > 1 and experiment.scattered:
        hint = "give its standard deviation too, as in --given s=2.5"
        raise ProblemError("the choice depends on the sample's scatter", hint=hint)
    if s is not None and not (n > 1 and s > 0):
        raise ProblemError("--given s must be above 0, and needs a sample of 2 or more")
    return planner.size(n, sampling.place), found[OUTCOME], s


def _after_seeing(result: Inference, planner: Planner, request: Request) -> Inference:
    """The best decision given the sample so far, which may be to sample further."""
    preposterior, experiment, sampling = planner.preposterior, planner.experiment, planner.sampling
    if not isinstance(preposterior, OneSample):
        raise ProblemError("--given needs one sample and a proper prior", hint=_IN_DATA)
    n, x, s = _seen(request.given, planner)
    marks, seen = preposterior.updater.landmarks(n), np.array([x])
    logs = preposterior.updater.logs(n, seen)
    if not logs[0] > -np.inf or (not n and x):
        raise ProblemError(f"x = {x:g} cannot happen in a sample of {n:,}")
    beyond_grid = logs[0] < preposterior.updater.logs(n, marks).max() - _BEYOND_GRID
    listed = sampling.sequential and preposterior.discrete
    if beyond_grid and (listed or not preposterior.updater.conjugate):
        raise ProblemError(f"x = {x:g} is too unlikely to have been planned for", hint=_IN_DATA)
    sign = experiment.problem.sign
    posterior = posterior_after(experiment.problem, experiment, n, x, s) if n else None
    sample = preposterior.given(n, s) if s and isinstance(preposterior, UnknownSd) else preposterior
    estimate, losses = _stopping(planner, sample, posterior, n, x)
    plan = planner.sequential((n, x)) if sampling.sequential and n < planner.most else None
    method = _method_of(planner, True, preposterior.error(n) + planner.induction_error(plan))
    if plan:
        losses[SAMPLE] = plan.go_on.item() + planner.offset
    decision = list(losses)[int(bayes_action(np.array([*losses.values()])))]
    options = {name: sign * loss + 0.0 for name, loss in losses.items()}
    value = options[decision]
    if plan and decision == SAMPLE:
        part = _sequential(planner, plan, method, request.rows)
    else:
        row = PlanRow(ranges={SIZE: [n, n], OUTCOME: [x, x]}, probability=1.0, value=value)
        row.choose, row.estimate = None if preposterior.estimating else decision, estimate
        part = SamplingPlan(sample_size=n, mean_sample_size=float(n), sampling=method, policy=[row])
    part.seen, part.scatter = (n, x), s
    interval = None if n else result.equal_tail
    # With the new sample among the data, `next` no longer has one likelihood.
    if posterior and (due := experiment.problem.estimate) and NEXT not in due.of.names:
        beliefs = acting_now(experiment.problem, posterior, sample.known(n, x), experiment.seed)
        interval = equal_tail(due.of, beliefs, experiment.problem.level)
    ties = [
        name
        for name in options
        if name != decision and np.isclose(options[name], value, LOSS_NOISE, 0)
    ]
    return replace(
        result,
        value=value,
        decision=decision,
        ties=ties,
        options=options,
        estimate=estimate,
        equal_tail=interval,
        probability_best=None,
        evpi=None,
        test=None,
        parts=(part,),
        **(_described(posterior, experiment.problem.level) if posterior else {}),
    )


def _stopping(
    planner: Planner, sample: OneSample, posterior: Posterior | None, n: int, x: float
) -> tuple[float | None, dict[str, float]]:
    """The best estimate, if one is due, and each option's loss after `x`, cost included."""
    experiment, cost = planner.experiment, float(planner.cost(n))
    problem, seen = experiment.problem, np.array([x])
    # Draws are for many outcomes at once. For one, its own posterior is the more exact.
    weighed = problem.test is not None and problem.test.p is not None
    plain = not (planner.sampling.sequential or weighed or NEXT in experiment.named)
    if posterior and (experiment.dependent or experiment.student) and plain:
        if problem.test:
            problem = replace(problem, actions=experiment.losses)
        beliefs = acting_now(problem, posterior, sample.known(n, x), experiment.seed)
        if problem.estimate:
            estimate, loss = best_estimate(problem.estimate, beliefs)
            return estimate.item(), {"estimate": loss.item() + cost}
        each = expected_losses(problem, beliefs)[:, 0]
    elif problem.estimate:
        _, estimate, loss = sample.decide(n, seen)
        return estimate.item(), {"estimate": loss.item() + cost}
    else:
        means = sample.means(n, seen)[1]
        each = experiment.actions.losses(means, sample.known(n, seen))[:, 0] + planner.offset
    return None, dict(zip(experiment.losses, (each + cost).tolist(), strict=True))


def _described(posterior: Posterior, level: float) -> dict[str, Any]:
    """The fields of the result that describe the posterior."""
    return {
        "posterior": {name: summarise(posterior.marginal(name), level) for name in posterior.names},
        "predictive": None,
        "beliefs": posterior,
        "method": posterior.method,
        "error": posterior.error,
        "log_evidence": None,
    }


def _fixed_rows(
    planner: Planner, n: int, plan: FixedPlan | None, most: int | None
) -> Iterator[PlanRow]:
    """The terminal decision for each outcome of a sample of size `n`.

    Where estimates are due for more than `most` outcomes, evenly spaced likely ones are given.
    """
    preposterior, experiment = planner.preposterior, planner.experiment
    sign, names = experiment.problem.sign, list(experiment.losses)
    extra = float(planner.cost(n)) + planner.offset
    if not n:
        return
    if isinstance(preposterior, InvariantRisk):
        for seen in EXAMPLE_OUTCOMES:
            estimate, loss = preposterior.decide(n, seen)
            yield PlanRow(ranges={OUTCOME: [seen, seen]}, estimate=estimate, value=loss + extra)
        return

    def action_row(name: str, p: float, risk: float, ranges: Ranges | None = None) -> PlanRow:
        value = float(sign * (risk / p + extra)) if p > NEGLIGIBLE else None
        return PlanRow(ranges=ranges, choose=name, probability=float(p), value=value)

    if isinstance(preposterior, IndependentArms | SimulatedRisk):
        for name, p, risk in zip(names, *preposterior.price(n), strict=True):
            if name and p > NEGLIGIBLE:
                yield action_row(name, p, risk)
        return
    assert plan is not None
    assert isinstance(preposterior, OneSample)
    lows, highs = preposterior.updater.outcome(preposterior.updater.states(n).values, n).support
    if isinstance(regions := plan.choose, DecisionRegions):
        spans = regions.ranges((lows, highs), preposterior.discrete)
        chances, risks = preposterior.price(plan)
        for action, p, risk, ranges in zip(regions.actions, chances, risks, spans, strict=True):
            yield action_row(names[action], p, risk, ranges)
    elif isinstance(preposterior, UnknownSd) and n > 1:
        x = _shown(preposterior, n, -np.inf, np.inf, None)[::2]
        for s in preposterior.round_scatters(n, _SHOWN_SCATTERS).tolist():
            yield from _estimate_rows(preposterior.given(n, s), n, x, extra, {SCATTER: [s, s]})
    else:
        x = _shown(preposterior, n, np.min(lows), np.max(highs), most)
        yield from _estimate_rows(preposterior, n, x, extra, {})


def _estimate_rows(
    sample: OneSample, n: int, x: Array, extra: float, given: Ranges
) -> Iterator[PlanRow]:
    """One for each of `x`. Every loss has an `extra`, which includes the cost."""
    logs, estimates, losses = sample.decide(n, x)
    table = np.column_stack([x, estimates, np.exp(logs), losses + extra])
    for at, estimate, p, loss in table.tolist():
        seen, chance = (int(at), p) if sample.discrete else (at, None)
        ranges = {**given, OUTCOME: [seen, seen]}
        yield PlanRow(ranges=ranges, estimate=estimate, probability=chance, value=loss)


def _shown(preposterior: OneSample, n: int, low: float, high: float, most: int | None) -> Array:
    """Of the outcomes from `low` to `high`: all, or all that are likely, or an even choice."""
    outcomes = preposterior.updater.outcomes(n, preposterior.outcome_count(n, fine=True))
    count = most or _LISTED
    if preposterior.discrete and high - low < count:
        return np.arange(low, high + 1)
    if outcomes.complete and most is None:
        return outcomes.x
    below = np.cumsum(outcomes.probabilities(preposterior.updater.logs(n, outcomes.x)))
    low, high = outcomes.x[np.searchsorted(below, _SHOWN_OUTCOMES)]
    if not preposterior.discrete:
        return round_steps(low, high, 16, False)
    low, high = outcomes.x[[0, -1]] if most and high - low < most else (low, high)
    return np.round(np.linspace(low, high, int(min(high - low + 1, count))))


def _sequential_rows(planner: Planner, plan: SequentialPlan) -> Iterator[PlanRow]:
    experiment = planner.experiment
    sign, names = experiment.problem.sign, list(experiment.losses)
    for n, low, high, goes_on, choice, chance, loss in plan.outcome_ranges():
        row = PlanRow(ranges={SIZE: [n, n], OUTCOME: [low, high]}, probability=chance)
        row.value = sign * (loss + planner.offset)
        if choice is None:
            row.choose = SAMPLE if goes_on else ESTIMATE
        elif experiment.estimating:
            row.estimate = choice
        else:
            row.choose = names[int(choice)]
        yield row
