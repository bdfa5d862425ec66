"""The choice between acting and sampling, for each case of a batch of parameter values.

A plan is too large to keep as an array of choices. A policy holds instead the parameters' values
for which its plan is the best one, from which the plan follows.
"""

from functools import lru_cache
from typing import TypeAlias

import numpy as np

from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import SEED, Folded, Given
from bayesdec_cli.decide.sampling.planning import Best, Planner, worth_it
from bayesdec_cli.decide.sampling.setting import Setting
from bayesdec_cli.decide.sampling.study import Study
from bayesdec_cli.decide.sampling.vague import Vague, is_vague
from bayesdec_cli.decide.statistical import hypotheses
from bayesdec_cli.decide.statistical.fold import act_now
from bayesdec_cli.decide.statistical.kinds import acting_now
from bayesdec_cli.infer.parametric import infer
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.arrays import Values, batch_size
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.parametric import Parametric
from bayesdec_cli.model.progress import track
from bayesdec_cli.model.sampling import SAMPLE

_PLAN = ("points", "plan")


_Case: TypeAlias = tuple[float, ...]


def setting_of(problem: Parametric, values: Values) -> Setting:
    posterior = _posterior(
        problem, tuple((name, float(values[name])) for name in sorted(problem.inputs))
    )
    p_h0 = None
    if problem.test:
        odds = hypotheses.weigh(problem.test, acting_now(problem, posterior, values, SEED))
        p_h0 = hypotheses.chance(odds.posterior).item()
    return Setting(problem, values, posterior, p_h0, SEED)


@lru_cache(maxsize=4)
def _posterior(problem: Parametric, inputs: tuple[tuple[str, float], ...]) -> Posterior:
    return infer(problem, problem.bind(dict(inputs)), None, SEED)


@lru_cache(maxsize=4)
def _risky(problem: Parametric, inputs: tuple[tuple[str, float], ...]) -> Planner:
    values = problem.bind(dict(inputs))
    if is_vague(problem, values):
        engine = Vague(problem, values, SEED)
        return Planner(engine.setting, engine=engine)
    return Planner(setting_of(problem, values))


def _planner(problem: Parametric, case: _Case) -> Planner:
    """Cases that differ only in the sampling block share their risks."""
    numbers: list[object] = [*(problem.actions or {}).values(), *(problem.estimate or ())]
    if test := problem.test:
        numbers += [test.h0, test.h1, test.p, test.wrong_accept, test.wrong_reject]
    named = problem.inputs | names_of(*numbers)
    values = dict(zip(problem.parameters.declared, case, strict=True))
    return _risky(problem, tuple(pair for pair in values.items() if pair[0] in named)).priced_at(
        values
    )


@lru_cache(maxsize=16)
def _best(problem: Parametric, case: _Case) -> tuple[Planner, Best]:
    planner = _planner(problem, case)
    return planner, planner.best(thorough=False)


@lru_cache(maxsize=16)
def _kept(study: Study, maker: Study, n: int) -> float:
    """The risk in one study of the Bayes rule of another."""
    return float(study.price(maker.bayes(n, False, study.learner.marks(n)), False)[1].sum())


def _follow(problem: Parametric, case: _Case, made_for: _Case) -> tuple[float, float, int]:
    """The loss of the plan that was `made_for` some values, that of acting now, and its size."""
    maker, best = _best(problem, made_for)
    if case == made_for:
        return best.loss, float(best.curve.risks[0]), best.n
    planner = _planner(problem, case)
    engine = planner.engine
    if best.sequential:
        return planner.sequential(follow=best.sequential).go_on, engine.risk(0), best.n
    if isinstance(engine, Study) and engine is not maker.engine:
        risk = _kept(engine, maker.engine, best.n)
    else:
        risk = engine.risk(best.n)
    return float(risk + planner.cost(np.array(best.n))), engine.risk(0), best.n


def losses_now(problem: Parametric, fixed: Values) -> Folded:
    """Acting now, where an estimate may have no finite loss."""
    try:
        return act_now(problem, fixed, Chooser())
    except ProblemError:
        if not problem.estimate:
            raise
    endless = np.full((1, batch_size(fixed)), np.inf)
    return Folded(("",), endless, np.zeros(endless.shape[1], dtype=int), endless[0])


def fold(problem: Parametric, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    if given:
        hint = "put what has been seen under 'data'"
        raise ProblemError("only solve takes --given for a problem with sampling", hint=hint)
    count, values = batch_size(fixed), problem.bind(fixed)
    cases = np.array(
        [np.broadcast_to(values[name], count) for name in problem.parameters.declared], dtype=float
    ).reshape(-1, count)
    plans = chooser.made[_PLAN] = chooser.follows.get(_PLAN, cases)
    pairs = list(zip(cases.T.tolist(), np.broadcast_to(plans, cases.shape).T.tolist(), strict=True))
    found = [
        _follow(problem, tuple(case), tuple(plan))
        for case, plan in track(pairs, "Planning samples")
    ]
    sampling, rough, sizes = np.array(found).T
    now = losses_now(problem, fixed)
    acting = np.where(np.isnan(now.losses), np.inf, now.losses)
    assert problem.sampling is not None
    free = problem.sampling.size is None
    if not problem.estimate:
        sampling = sampling + acting.min(axis=0) - rough
    losses = np.vstack([acting, sampling])
    # A size that is fixed is taken; otherwise sampling must gain more than rounding could.
    if free and np.isfinite(acting).any():
        tied = ~worth_it(sampling, acting.min(axis=0), problem.sampling.cost)
        scores = np.vstack(
            [acting, np.where(tied, np.maximum(sampling, acting.min(axis=0)), sampling)]
        )
        options = (*(name or "estimate" for name in now.options), SAMPLE)
    else:
        scores, losses, options = losses[-1:], losses[-1:], (SAMPLE,)
    choice = np.broadcast_to(chooser.choose("action", scores), count)
    quantities = dict(now.quantities or {})
    if free:
        key = "best_fixed.sample_size" if problem.sampling.sequential else "sample_size"
        quantities[key] = np.where(choice == len(options) - 1, sizes, 0)
    return Folded(options, losses, choice, pick(choice, losses), quantities=quantities)
