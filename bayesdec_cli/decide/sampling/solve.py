"""Whether to sample, how much, and what to do then."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from bayesdec_cli.decide.engine import Request
from bayesdec_cli.decide.sampling import policy
from bayesdec_cli.decide.sampling.behaviour import Bench, values_of
from bayesdec_cli.decide.sampling.planning import Best, Planner
from bayesdec_cli.decide.sampling.plans import Plan
from bayesdec_cli.decide.sampling.result import (
    Fixed,
    Lazy,
    Method,
    Operating,
    Priced,
    Row,
    Sampled,
    Sizes,
)
from bayesdec_cli.decide.sampling.sequential import Sequential
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.stakes import NOISE
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.statistical.result import Inference
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Number, evaluate
from bayesdec_cli.model.parametric import Parametric
from bayesdec_cli.model.sampling import SAMPLE

T = TypeVar("T")


def extend(result: Inference, posterior: Posterior, request: Request) -> Inference:
    """`result` is that of acting now."""
    problem = result.problem
    assert isinstance(problem, Parametric)
    p_h0 = result.test.p_h0 if result.test else None
    now = math.inf if result.value is None else problem.sign * result.value
    planner = Planner(Setting(problem, problem.bind({}), posterior, p_h0, request.seed), now)
    if request.given:
        from bayesdec_cli.decide.sampling.given import after_seeing

        return after_seeing(result, planner, request)
    best = planner.best()
    sampled = worth_it(best.loss, now, planner.sampling.cost) or (
        planner.sampling.size is not None and best.n > 0
    )
    loss = best.loss if sampled else now
    method = method_of(planner, best, now)
    first = Row(
        choose=SAMPLE if sampled else result.decision, probability=1.0, value=problem.sign * loss
    )
    if not sampled:
        first.estimate = result.estimate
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


def worth_it(sampling: Any, now: Any, cost: Number) -> Any:
    """Among ties, acting beats sampling. A free sample must gain more than quadrature may err."""
    return sampling < now - (1e-9 if cost == 0 else NOISE) * np.abs(sampling)


def method_of(planner: Planner, best: Best, now: float) -> Method:
    sampling, setting = planner.sampling, planner.setting
    error = planner.error(best.n)
    risk = float(best.curve.risks[best.curve.best])
    scale = abs(risk) if setting.problem.estimate else max(abs(now - risk), 1e-4 * abs(now))
    if not math.isfinite(best.loss) or error > (0.25 if setting.drawn else 0.05) * scale + 1e-300:
        message = f"the expected loss after a sample of {best.n:,} is infinite or does not settle"
        hint = "try a prior with lighter tails, a bounded loss, or a smaller sample"
        raise ProblemError(message, sampling.place, hint)
    return Method(
        plan="sequential" if sampling.sequential else "fixed",
        max=planner.most if sampling.size is None else None,
        statistic=setting.statistics[0].meaning,
        proven=best.curve.proven,
        error=error,
    )


def cut(items: Iterable[T], rows: int | None) -> tuple[Iterable[T], bool]:
    """The first `rows` of `items`, and whether that is all."""
    if rows is None:
        return items, True
    found = list(islice(items, rows + 1))
    return found[:rows], len(found) <= rows


def stepwise(planner: Planner, plan: Sequential, method: Method, rows: int | None) -> Sampled:
    sizes, p = policy.size_chances(plan)
    whole = Lazy(lambda: policy.sequential_rows(planner, plan))
    listed, complete = cut(whole, rows)
    part = Sampled(
        sample_size=None,
        mean_sample_size=float(sizes @ p),
        sampling_cost=float(planner.cost(sizes) @ p),
        sampling=method,
        policy=listed,
        policy_complete=complete,
        whole_policy=whole,
    )
    part.boundary, part.boundary_complete = cut(Lazy(lambda: policy.boundary(plan)), rows)
    return part


def _sampled(
    planner: Planner, best: Best | None, first: Row, method: Method, rows: int | None
) -> Sampled:
    """The plan of `best`, or of acting now without one."""
    setting = planner.setting
    n = best.n if best else 0
    bench = Bench(planner) if isinstance(planner.engine, Study) else None
    at = _judged_at(bench) if bench and not setting.drawn else None
    plan: Plan | Sequential | None
    if best and (plan := best.sequential):
        part = stepwise(planner, plan, method, rows)
    else:
        plan = fixed = bench.bayes(n, at) if bench else None
        whole = Lazy(
            lambda: chain([first], policy.fixed_rows(planner, n, fixed, rows) if n else ())
        )
        listed, complete = cut(whole, rows)
        part = Sampled(
            sample_size=n,
            mean_sample_size=float(n),
            sampling_cost=float(planner.cost(np.array(n))),
            sampling=method,
            policy=listed,
            policy_complete=complete,
            whole_policy=whole,
        )
    if bench is None or plan is None:
        return part
    part.unknown = bench.name
    part.operating_characteristic = _operating(bench, plan, at)
    part.alpha, part.beta = _errors(bench, plan)
    sign, size = setting.problem.sign, n if planner.sampling.size is not None else None
    if setting.problem.estimate:
        size = n or 1
    for rule in setting.problem.rules.values():
        own = bench.own(rule, size, at)
        operating = _operating(bench, own, at)
        endless = all(math.isinf(point.risk) for point in operating) and bool(operating)
        loss = math.inf if endless else bench.bayes_risk(own)
        alpha, beta = _errors(bench, own)
        shortfall = loss - sign * (first.value or 0.0)
        shortfall *= abs(shortfall) > NOISE * abs(first.value or 0.0)
        priced = Priced(
            name=rule.name,
            sample_size=own.n,
            value=sign * loss,
            shortfall=shortfall + 0.0,
            alpha=alpha,
            beta=beta,
            operating_characteristic=operating,
        )
        part.rules = [*(part.rules or []), priced]
    return part


def _judged_at(bench: Bench) -> Array:
    setting = bench.setting
    if stated := bench.planner.sampling.at:
        at = np.array([evaluate(number, setting.values) for number in stated])
        bench.study.learner.outcome({bench.name: at}, 1)
        return at
    if len(setting.spikes) == 2:
        return np.array(setting.spikes)
    found = values_of(setting.posterior.marginal(bench.name), 50, 0.002)
    return bench.allowed(distinct(np.append(found, setting.spikes)))


def _operating(bench: Bench, plan: Plan | Sequential, at: Array | None) -> list[Operating]:
    if at is None:
        return []
    risk, chances, sizes = bench.behaviour(plan, at)
    names, sign = list(bench.setting.losses), bench.setting.problem.sign
    return [
        Operating(
            at=float(value),
            probability=None
            if chances is None
            else dict(zip(names, chances[:, j].tolist(), strict=True)),
            risk=float(sign * risk[j]) + 0.0,
            mean_sample_size=float(sizes[j]),
        )
        for j, value in enumerate(at)
    ]


def _errors(bench: Bench, plan: Plan | Sequential) -> tuple[float | None, float | None]:
    """A test's chances of each wrong decision, averaged over the hypothesis that is true."""
    setting = bench.setting
    if not setting.problem.test or (setting.drawn and isinstance(plan, Sequential)):
        return None, None
    states = setting.states(0, plan.n if isinstance(plan, Plan) else bench.planner.most)
    if isinstance(plan, Plan):
        chances: Any = bench.chances(plan, states)
    else:
        chances = np.nan_to_num(bench.behaviour(plan, states.values[bench.name]).chances)  # type: ignore[arg-type]
    null, other = (setting.evaluate(h, states.values) * states.weights for h in setting.hypotheses)
    with np.errstate(invalid="ignore"):
        return float(chances[1] @ null / null.sum()), float(chances[0] @ other / other.sum())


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
        at = distinct(
            np.append(np.linspace(0, 1, max(rows - 1, 0)) ** 3 * at[-1], best.curve.best)
            .round()
            .astype(int)
        )[:rows]
    part.curve, part.curve_complete = (
        Lazy(lambda: sizes.rows(at)),
        len(at) == (part.sampling.max or 0) + 1,
    )
