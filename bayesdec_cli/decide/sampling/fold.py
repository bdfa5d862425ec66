"""The choice between acting and sampling, for each case of a batch of parameter values.

Each case is planned as `solve` would plan it there, on a grid or draws of its own, so the two agree
within the error that `solve` states. Cases that differ only in the cost share their Bayes risks.

A plan is too large to keep as an array of choices. A policy holds instead the parameters' values
for which its plan is the best one, from which the plan follows.
"""

from collections import defaultdict
from functools import lru_cache

import numpy as np

from bayesdec_cli.decide.choice import Chooser, Numbers, pick
from bayesdec_cli.decide.engine import SEED, Folded, Given
from bayesdec_cli.decide.sampling.experiment import (
    Case,
    case_of,
    estimates_without_prior,
    experiment_at,
)
from bayesdec_cli.decide.sampling.preposterior import ImproperPrior, OneSample
from bayesdec_cli.decide.sampling.sample_size import BestPlan, Planner, worth_it
from bayesdec_cli.decide.sampling.terminal_loss import best_of
from bayesdec_cli.decide.statistical.fold import act_now
from bayesdec_cli.model.arrays import Array, Value, Values, batch_size
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.parametric import Parametric
from bayesdec_cli.model.progress import track
from bayesdec_cli.model.sampling import SAMPLE

_PLAN = Numbers("plan")
# Cases that follow one plan, or share one lattice of totals, in a single pass.
_AT_ONCE = 128


@lru_cache(maxsize=4)
def _planner(problem: Parametric, case: Case) -> Planner:
    values = problem.bind(dict(case))
    if estimates_without_prior(problem, values):
        preposterior = ImproperPrior(problem, values, SEED)
        return Planner(preposterior.experiment, preposterior=preposterior)
    return Planner(experiment_at(problem, values))


@lru_cache(maxsize=4)
def _names(problem: Parametric) -> tuple[frozenset[str], frozenset[str]]:
    """The parameters on which the risks depend, and those that cases of one batch must share."""
    planner, test = _planner(problem, ()), problem.test
    beliefs = problem.inputs | names_of(*(problem.estimate or ()))
    beliefs |= names_of(test.h0, test.h1, test.p) if test else frozenset()
    risky = beliefs | planner.experiment.named
    apart = isinstance(planner.preposterior, OneSample) and not problem.estimate
    shared = beliefs | names_of(*planner.experiment.actions.terms) if apart else risky
    return risky, shared | names_of(planner.sampling.most, planner.sampling.size)


@lru_cache(maxsize=32)
def _best(problem: Parametric, case: Case) -> tuple[Planner, BestPlan]:
    """Cases that differ only in the sampling block share their risks."""
    planner = _planner(problem, case_of(_names(problem)[0], dict(case))).priced_at(dict(case))
    return planner, planner.best(thorough=False)


def _plan(problem: Parametric, shared: Case, batch: Values) -> tuple[Value, ...]:
    """For each case: the loss of its best plan, that of acting now, and the best fixed size."""
    if not (problem.sampling and problem.sampling.sequential and batch):
        best = _best(problem, shared)[1]
        return best.loss, best.curve.risks[0], best.n
    plan = _planner(problem, shared).priced_at(batch).sequential()
    return plan.go_on, plan.fixed[:, 0], 1 + best_of(plan.fixed.T[1:])


def _follow(problem: Parametric, made_for: Case, shared: Case, batch: Values) -> tuple[Value, ...]:
    """The same, where each case keeps to the plan that was `made_for` some values."""
    (maker, best), risky = _best(problem, made_for), _names(problem)[0]
    # The states are finest where the maker's choice turns.
    typical = dict(made_for) | dict(shared)
    planner = _planner(problem, case_of(risky, typical)).priced_at({**typical, **batch})
    preposterior, values = planner.preposterior, planner.values
    cost = planner.cost(np.array([best.n]))[..., 0]
    alike = all(np.all(values[name] == value) for name, value in case_of(risky, dict(made_for)))
    if not isinstance(preposterior, OneSample) or (alike and not best.sequential):
        return preposterior.risk(best.n, preposterior.noisy) + cost, preposterior.risk(0), best.n
    now = preposterior.terminal(0).least(
        preposterior.means(0, np.zeros(1))[1], preposterior.known(0, 0.0, values)
    )
    if best.sequential:
        n, x, _, share, choice = best.sequential.ends
        logs, means = preposterior.means(n, x)
        losses = preposterior.terminal(int(n[-1])).expected(
            choice, means, preposterior.known(n, x, values)
        )
        p = share * np.exp(logs - logs.max())
        return (losses + planner.cost(n)) @ p / p.sum(), now[..., 0], best.n
    assert isinstance(maker.preposterior, OneSample)
    plan = maker.preposterior.bayes(best.n, False, preposterior.updater.landmarks(best.n))
    return preposterior.price(plan, False, values)[1].sum(axis=-1) + cost, now[..., 0], best.n


def _planned(problem: Parametric, cases: Array, plans: Array) -> Array:
    """What `_plan` gives, [3, case], where `cases` keep to the `plans`, both [parameter, case]."""
    names, shared = list(problem.parameters.declared), _names(problem)[1]
    sequential = problem.sampling and problem.sampling.sequential
    groups: defaultdict[tuple[Case, Case], list[int]] = defaultdict(list)
    for at, (case, plan) in enumerate(zip(cases.T.tolist(), plans.T.tolist(), strict=True)):
        made_for = () if case == plan else tuple(zip(names, plan, strict=True))
        # The best fixed size takes a search of its own.
        common = shared if made_for or sequential else names
        groups[made_for, case_of(common, dict(zip(names, case, strict=True)))].append(at)
    found = np.empty((3, cases.shape[1]))
    for (made_for, held), members in track(groups.items(), "Planning samples"):
        free = [at for at, name in enumerate(names) if name not in dict(held)]
        for first in range(0, len(members), _AT_ONCE):
            rows = members[first : first + _AT_ONCE]
            batch = {names[at]: cases[at, rows, None] for at in free}
            figures = (
                _follow(problem, made_for, held, batch) if made_for else _plan(problem, held, batch)
            )
            for row, figure in zip(found, figures, strict=True):
                row[rows] = figure
    return found


def losses_now(problem: Parametric, fixed: Values) -> Folded:
    """Acting now, where an estimate may have no finite loss."""
    try:
        return act_now(problem, fixed, Chooser())
    except ProblemError as error:
        if error.cases or not problem.estimate:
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
    # Acting now comes first, as it can tell which cases the data rule out.
    now = losses_now(problem, fixed)
    sampling, rough, sizes = _planned(problem, cases, np.broadcast_to(plans, cases.shape))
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
    return Folded(
        options,
        losses,
        choice,
        pick(choice, losses),
        quantities=quantities,
        log_evidence=now.log_evidence,
    )
