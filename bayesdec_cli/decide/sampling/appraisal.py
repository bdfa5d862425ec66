"""The best plan and the user's own, side by side: their worth and how they behave."""

import math
from typing import Any

import numpy as np

from bayesdec_cli.decide.sampling.behaviour import Bench, values_of
from bayesdec_cli.decide.sampling.plans import Plan
from bayesdec_cli.decide.sampling.result import Operating, Priced, Sampled
from bayesdec_cli.decide.sampling.sequential import Sequential
from bayesdec_cli.decide.sampling.stakes import NOISE
from bayesdec_cli.infer.marginals.base import distinct
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.expression import evaluate


def appraise(
    part: Sampled, bench: Bench, plan: Plan | Sequential, size: int, at: Array | None, loss: float
) -> None:
    """Add to `part` the behaviour of the best `plan`, whose expected loss is `loss`, and the rules.

    `size` is that of the best fixed sample, which an estimator uses unless it has its own.
    """
    planner, problem = bench.planner, bench.setting.problem
    part.unknown = bench.name
    part.operating_characteristic = _operating(bench, plan, at)
    part.alpha, part.beta = _errors(bench, plan)
    common = size if planner.sampling.size is not None else None
    if problem.estimate:
        common = size or 1
    priced = []
    for rule in problem.rules.values():
        if problem.sampling:
            priced.append(_priced(bench, rule.name, bench.own(rule, common, at), at, loss))
        elif rule.size is not None:
            # There is no best size then, only a best use of the rule's own sample.
            own = bench.own(rule, None, at)
            least = bench.study.risk(own.n, fine=True) + planner.offset
            priced.append(_priced(bench, rule.name, own, at, least))
    part.rules = priced or None


def _priced(bench: Bench, name: str, plan: Plan, at: Array | None, least: float) -> Priced:
    operating = _operating(bench, plan, at)
    endless = bool(operating) and all(math.isinf(point.risk) for point in operating)
    loss = math.inf if endless else bench.bayes_risk(plan)
    alpha, beta = _errors(bench, plan)
    return Priced(
        name=name,
        sample_size=plan.n,
        value=bench.setting.problem.sign * loss,
        shortfall=0.0 if abs(loss - least) <= NOISE * abs(least) else loss - least,
        alpha=alpha,
        beta=beta,
        operating_characteristic=operating,
    )


def judged_at(bench: Bench) -> Array:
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
    p = (
        [None] * len(at)
        if chances is None
        else [dict(zip(names, row, strict=True)) for row in chances.T.tolist()]
    )
    rows = zip(at.tolist(), p, (sign * risk + 0.0).tolist(), sizes.tolist(), strict=True)
    return [Operating(*row) for row in rows]


def _errors(bench: Bench, plan: Plan | Sequential) -> tuple[float | None, float | None]:
    """A test's chances of each wrong decision, averaged over the hypothesis that is true."""
    setting = bench.setting
    if not setting.problem.test or (setting.drawn and isinstance(plan, Sequential)):
        return None, None
    states = setting.states(0, plan.n if isinstance(plan, Plan) else bench.planner.most)
    chances: Any = (
        bench.chances(plan, states)
        if isinstance(plan, Plan)
        else bench.behaviour(plan, states.values[bench.name]).chances
    )
    chances = np.nan_to_num(chances)
    null, other = (setting.evaluate(h, states.values) * states.weights for h in setting.hypotheses)
    with np.errstate(invalid="ignore"):
        return float(chances[1] @ null / null.sum()), float(chances[0] @ other / other.sum())
