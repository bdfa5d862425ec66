"""Whether to sample, how much, and what to do then."""

import math
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.sampling import policy
from bayesdec_cli.decide.sampling.appraisal import appraise, judged_at
from bayesdec_cli.decide.sampling.behaviour import Bench
from bayesdec_cli.decide.sampling.fold import setting_of
from bayesdec_cli.decide.sampling.planning import Best, Planner, worth_it
from bayesdec_cli.decide.sampling.plans import Plan
from bayesdec_cli.decide.sampling.result import Fixed, Lazy, Method, Row, Sampled, Sizes
from bayesdec_cli.decide.sampling.sequential import Sequential
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.sampling.vague import Vague, is_vague
from bayesdec_cli.decide.statistical.kinds import refuse_given
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.decide.statistical.solve import conclude
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.parametric import Parametric
from bayesdec_cli.model.sampling import SAMPLE


def solve(problem: Parametric, request: Request) -> Inference:
    values = problem.bind({})
    if problem.sampling and is_vague(problem, values):
        engine = Vague(problem, values, request.seed)
        planner = Planner(engine.setting, math.inf, engine)
        return _planned(_unformed(engine, request), planner, request)
    if problem.sampling and len(problem.model.samples) > 2:
        # Too many joint outcomes are refused before the EVPI of so many unknowns is integrated.
        trial = Planner(setting_of(problem, values))
        trial.engine.risk(trial.most)
    result = _acting_now(problem, request)
    if problem.sampling is None:
        refuse_given(problem, request.given)
        if all(rule.size is None for rule in problem.rules.values()):
            return result
    p_h0 = result.test.p_h0 if result.test else None
    setting = Setting(problem, values, result.beliefs, p_h0, request.seed)
    planner = Planner(setting, _loss_of(result))
    if problem.sampling:
        return _planned(result, planner, request)
    part = _sampled(planner, None, _at_once(result), method_of(planner, True, 0.0), request.rows)
    return replace(result, parts=(*result.parts, part))


def _at_once(result: Inference) -> Row:
    return Row(
        choose=result.decision, estimate=result.estimate, probability=1.0, value=result.value
    )


def _loss_of(result: Inference) -> float:
    return math.inf if result.value is None else result.problem.sign * result.value


def _unformed(engine: Vague, request: Request) -> Inference:
    """The result of acting now, where there are no beliefs to act on."""
    problem = engine.problem
    remarks = ["Until the sample is seen there is none, but no outcome changes the expected loss."]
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
        beliefs=engine.setting.posterior,
        request=request,
    )


def _acting_now(problem: Parametric, request: Request) -> Inference:
    """Beliefs with heavy tails may give no estimate until a sample is seen."""
    try:
        return conclude(problem, request)
    except ProblemError:
        if not (problem.sampling and problem.estimate):
            raise
        result = conclude(replace(problem, estimate=None), request)
        if all(summary.sd is not None for summary in result.posterior.values()):
            raise
        return replace(result, problem=problem)


def _planned(result: Inference, planner: Planner, request: Request) -> Inference:
    """`result` is that of acting now."""
    problem, now = result.problem, _loss_of(result)
    if request.given:
        from bayesdec_cli.decide.sampling.given import after_seeing

        return after_seeing(result, planner, request)
    best = planner.best()
    sampled = planner.samples(best)
    loss = best.loss if sampled else now
    method = method_of(planner, best.curve.proven, _error(planner, best, result))
    first = Row(choose=SAMPLE, probability=1.0, value=problem.sign * loss)
    first = first if sampled else _at_once(result)
    part = _sampled(planner, best if sampled else None, first, method, request.rows)
    if math.isfinite(now):
        part.net = now - loss
        part.evsi = now - loss + (part.sampling_cost or 0.0)
    if best.sequential:
        fixed = float(best.curve.totals[best.n])
        size = best.n if worth_it(fixed, now, planner.sampling.cost) else 0
        part.best_fixed = Fixed(sample_size=size, value=problem.sign * min(fixed, now))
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


def _error(planner: Planner, best: Best, result: Inference) -> float:
    """The numerical error of sampling's value, if that is small enough to go on."""
    sampling, setting = planner.sampling, planner.setting
    error = planner.engine.error(best.n)
    risk, now = float(best.curve.risks[best.curve.best]), _loss_of(result)
    # Draws cannot resolve a gain that is next to nothing, nor need they.
    slight = (result.evpi or 0.0) / 5 if setting.drawn else 0.0
    scale = abs(risk) if setting.problem.estimate else max(abs(now - risk), 1e-4 * abs(now), slight)
    if not math.isfinite(best.loss) or error > (0.25 if setting.drawn else 0.05) * scale + 1e-300:
        message = f"the expected loss after a sample of {best.n:,} is infinite or does not settle"
        hint = "try a narrower prior or one with lighter tails, a bounded loss, or a smaller sample"
        raise ProblemError(message, sampling.place, hint)
    return error


def method_of(planner: Planner, proven: bool, error: float) -> Method:
    setting, sampling = planner.setting, planner.sampling
    return Method(
        plan="sequential" if sampling.sequential else "fixed",
        max=planner.most if setting.problem.sampling and sampling.size is None else None,
        statistic=setting.statistics[0].meaning,
        proven=proven,
        error=error,
    )


def stepwise(planner: Planner, plan: Sequential, method: Method, rows: int | None) -> Sampled:
    sizes, _, p, share, _ = plan.ends
    p = p * share / (p @ share)
    return Sampled(
        sample_size=None,
        mean_sample_size=float(sizes @ p),
        sampling_cost=float(planner.cost(sizes) @ p),
        sampling=method,
        policy=Lazy(lambda: policy.sequential_rows(planner, plan)),
        boundary=Lazy(lambda: policy.boundary(plan)),
        rows=rows,
    )


def _sampled(
    planner: Planner, best: Best | None, first: Row, method: Method, rows: int | None
) -> Sampled:
    """The plan of `best`, or of acting now without one."""
    setting, n = planner.setting, best.n if best else 0
    bench = Bench(planner) if isinstance(planner.engine, Study) else None
    at = judged_at(bench) if bench and not setting.drawn else None
    plan: Plan | Sequential | None
    if best and (plan := best.sequential):
        part = stepwise(planner, plan, method, rows)
    else:
        plan = fixed = bench.bayes(n, at) if bench else None
        part = Sampled(
            sample_size=n,
            mean_sample_size=float(n),
            sampling_cost=float(planner.cost(n)),
            sampling=method,
            policy=Lazy(lambda: chain([first], policy.fixed_rows(planner, n, fixed, rows))),
            rows=rows,
        )
    if bench and plan is not None:
        appraise(part, bench, plan, n, at, setting.problem.sign * (first.value or 0.0))
    return part


def _add_curve(part: Sampled, best: Best, now: float, sign: int, rows: int | None) -> None:
    n, costs = best.curve.sizes, best.curve.costs
    risks = np.append(now, best.curve.risks[1:])
    with np.errstate(invalid="ignore"):
        evsi = now - risks
    # What rounding leaves of no gain at all is not shown as one.
    evsi = np.where(np.abs(evsi) < 1e-12 * np.abs(risks), 0.0, evsi)
    part.sizes = sizes = Sizes(n, sign * (risks + costs) + 0.0, evsi, costs + 0.0, evsi - costs)
    at = np.arange(len(n))
    if rows is not None and len(n) > rows:
        # A cut curve keeps its shape, its ends and its best size.
        spread = np.linspace(0, 1, max(rows - 1, 0)) ** 3 * at[-1]
        at = distinct(np.append(spread.round().astype(int), best.curve.best))[:rows]
    part.curve = Lazy(lambda: sizes.rows(at))
    part.curve_complete = len(at) == (part.sampling.max or 0) + 1
