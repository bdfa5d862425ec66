"""A plan as rows that say what to do for each outcome."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bayesdec_cli.decide.sampling.behaviour import round_steps
from bayesdec_cli.decide.sampling.learner import shares
from bayesdec_cli.decide.sampling.planning import Planner
from bayesdec_cli.decide.sampling.plans import Plan, Runs
from bayesdec_cli.decide.sampling.result import Boundary, Row
from bayesdec_cli.decide.sampling.samples import Samples, Simulation
from bayesdec_cli.decide.sampling.sequential import NEGLIGIBLE, Sequential, Stage
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.sampling.vague import OUTCOMES, Vague
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.sampling import OUTCOME, SAMPLE, SIZE

_LISTED = 200_000


def fixed_rows(planner: Planner, n: int, plan: Plan | None, most: int | None) -> Iterator[Row]:
    """Of more than `most` outcomes to estimate from, an even choice of the likely is given."""
    engine, setting = planner.engine, planner.setting
    sign, names = setting.problem.sign, list(setting.losses)
    extra = float(planner.cost(n)) + planner.offset
    if not n:
        return
    if isinstance(engine, Vague):
        for seen in OUTCOMES:
            estimate, loss = engine.decide(n, seen)
            yield Row(ranges={OUTCOME: [seen, seen]}, estimate=estimate, value=loss + extra)
        return
    if isinstance(engine, Samples | Simulation):
        chances, risks = engine.price(n)
        for name, p, risk in zip(names, chances.tolist(), risks.tolist(), strict=True):
            if name and p > NEGLIGIBLE:
                yield Row(choose=name, probability=p, value=sign * (risk / p + extra))
        return
    assert plan is not None
    assert isinstance(engine, Study)
    support = engine.learner.outcome(engine.learner.states(n).values, n).support
    if isinstance(runs := plan.choose, Runs):
        ends = runs.spans(support, engine.discrete)
        for action, span, p, risk in zip(runs.actions, ends, *engine.price(plan), strict=True):
            value = float(sign * (risk / p + extra)) if p > NEGLIGIBLE else None
            yield Row(
                ranges={OUTCOME: span}, choose=names[action], probability=float(p), value=value
            )
        return
    x = _shown(engine, n, np.min(support[0]), np.max(support[1]), most)
    logs, estimates, losses = engine.decide(n, x)
    for at, estimate, p, loss in np.column_stack(
        [x, estimates, np.exp(logs), losses + extra]
    ).tolist():
        seen, chance = (int(at), p) if engine.discrete else (at, None)
        yield Row(ranges={OUTCOME: [seen, seen]}, estimate=estimate, probability=chance, value=loss)


def _shown(study: Study, n: int, low: float, high: float, most: int | None) -> Array:
    """Of the outcomes from `low` to `high`: all, or all that are likely, or an even choice."""
    outcomes, count = study.learner.outcomes(n, study.most(n, fine=True)), most or _LISTED
    if study.discrete and high - low < count:
        return np.arange(low, high + 1)
    if outcomes.complete and most is None:
        return outcomes.x
    below = np.cumsum(shares(study.learner.logs(n, outcomes.x), outcomes))
    low, high = outcomes.x[np.searchsorted(below, [0.005, 0.995])]
    if not study.discrete:
        return round_steps(low, high, 16, False)
    low, high = outcomes.x[[0, -1]] if most and high - low < most else (low, high)
    return np.round(np.linspace(low, high, int(min(high - low + 1, count))))


def _runs(labels: Array) -> Iterator[slice]:
    """The stretches of equal `labels`, but for those that are NaN."""
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    for first, last in pairwise(starts):
        if last > first and not np.isnan(labels[first]):
            yield slice(first, last)


def _totals(stage: Stage, run: slice) -> list[int]:
    return [stage.first + run.start, stage.first + run.stop - 1]


def sequential_rows(planner: Planner, plan: Sequential) -> Iterator[Row]:
    setting = planner.setting
    sign, names, start = setting.problem.sign, list(setting.losses), plan.stages[0].p[0]
    for stage in plan.stages:
        p = stage.share * stage.p / start
        labels = np.where(p > NEGLIGIBLE, np.where(stage.goes_on, np.inf, stage.choice), np.nan)
        for run in _runs(labels):
            label, chance = float(labels[run.start]), float(p[run].sum())
            value = float(stage.value[run] @ p[run]) / chance + planner.offset
            estimating = label < np.inf and setting.problem.estimate
            yield Row(
                ranges={SIZE: [stage.n] * 2, OUTCOME: [*_totals(stage, run)]},
                choose=SAMPLE if label == np.inf else None if estimating else names[int(label)],
                estimate=label if estimating else None,
                probability=chance,
                value=sign * value,
            )


def boundary(plan: Sequential) -> Iterator[Boundary]:
    for stage in plan.stages:
        going = np.where(stage.goes_on & (stage.share > 0), 1.0, np.nan)
        totals = [_totals(stage, run) for run in _runs(going)]
        yield Boundary(n=stage.n, continue_=totals)
