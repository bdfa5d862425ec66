"""A plan as rows that say what to do for each outcome."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bayesdec_cli.decide.sampling.arms import Arms
from bayesdec_cli.decide.sampling.behaviour import round_steps
from bayesdec_cli.decide.sampling.learner import shares
from bayesdec_cli.decide.sampling.planning import Planner
from bayesdec_cli.decide.sampling.plans import Plan, Runs
from bayesdec_cli.decide.sampling.result import Boundary, Row
from bayesdec_cli.decide.sampling.sequential import NEGLIGIBLE, Sequential
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.sampling.vague import OUTCOMES, Vague
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.sampling import OUTCOME, SAMPLE, SIZE

_LISTED = 200_000


def spans(runs: Runs, low: float, high: float, discrete: bool) -> list[list[float | None]]:
    """Each run's ends, for outcomes from `low` to `high`."""
    ends = zip([low, *(runs.cuts + discrete)], [*runs.cuts, high], strict=True)
    kind = int if discrete else float
    return [[kind(end) if np.isfinite(end) else None for end in pair] for pair in ends]


def support(study: Study, n: int) -> tuple[float, float]:
    low, high = study.learner.outcome(study.learner.states(n).values, n).support
    return float(np.min(low)), float(np.max(high))


def fixed_rows(planner: Planner, n: int, plan: Plan | None, most: int | None) -> Iterator[Row]:
    """Of more than `most` outcomes to estimate from, an even choice of the likely is given."""
    engine, setting = planner.engine, planner.setting
    sign, names = setting.problem.sign, list(setting.losses)
    extra = float(planner.cost(np.array(n))) + planner.offset
    if isinstance(engine, Vague):
        for seen in OUTCOMES:
            estimate, loss = engine.decide(n, seen)
            yield Row(ranges={OUTCOME: [seen, seen]}, estimate=estimate, value=loss + extra)
        return
    if isinstance(engine, Arms):
        chances, risks = engine.price(n)
        for name, p, risk in zip(names, chances.tolist(), risks.tolist(), strict=True):
            if name and p > NEGLIGIBLE:
                yield Row(choose=name, probability=p, value=sign * (risk / p + extra))
        return
    assert plan is not None
    assert isinstance(engine, Study)
    if isinstance(runs := plan.choose, Runs):
        ends = spans(runs, *support(engine, n), engine.discrete)
        for action, span, p, risk in zip(runs.actions, ends, *engine.price(plan), strict=True):
            value = float(sign * (risk / p + extra)) if p > NEGLIGIBLE else None
            yield Row(
                ranges={OUTCOME: span}, choose=names[action], probability=float(p), value=value
            )
        return
    x = _shown(engine, n, most)
    logs, estimates, losses = engine.decide(n, x)
    for at, estimate, p, loss in zip(
        x.tolist(), estimates.tolist(), np.exp(logs).tolist(), losses.tolist(), strict=True
    ):
        seen = int(at) if engine.discrete else at
        chance = p if engine.discrete else None
        yield Row(
            ranges={OUTCOME: [seen, seen]},
            estimate=estimate,
            probability=chance,
            value=loss + extra,
        )


def _shown(study: Study, n: int, most: int | None) -> Array:
    outcomes = study.learner.outcomes(n, study.most(n, fine=True))
    low, high = support(study, n)
    if study.discrete and high - low < (most or _LISTED):
        return np.arange(low, high + 1)
    if outcomes.complete and most is None:
        return outcomes.x
    below = np.cumsum(shares(study.means(n, outcomes.x)[0], outcomes))
    low, high = outcomes.x[np.searchsorted(below, [0.005, 0.995])]
    if study.discrete:
        low, high = outcomes.x[[0, -1]] if most and high - low < most else (low, high)
        return (
            np.arange(low, high + 1)
            if high - low < (most or _LISTED)
            else np.round(np.linspace(low, high, most or _LISTED))
        )
    return round_steps(low, high, 16, False)


def _runs(labels: Array) -> Iterator[slice]:
    """The stretches of equal `labels`, but for those that are NaN."""
    starts = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1).tolist(), len(labels)]
    for first, last in pairwise(starts):
        if last > first and not np.isnan(labels[first]):
            yield slice(first, last)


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
                ranges={
                    SIZE: [stage.n] * 2,
                    OUTCOME: [stage.first + run.start, stage.first + run.stop - 1],
                },
                choose=SAMPLE if label == np.inf else None if estimating else names[int(label)],
                estimate=label if estimating else None,
                probability=chance,
                value=sign * value,
            )


def boundary(plan: Sequential) -> Iterator[Boundary]:
    for stage in plan.stages:
        going = np.where(stage.goes_on & (stage.share > 0), 1.0, np.nan)
        totals = [[stage.first + run.start, stage.first + run.stop - 1] for run in _runs(going)]
        yield Boundary(n=stage.n, continue_=totals)
