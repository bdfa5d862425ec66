"""The decision for each case of a batch of parameter values.

A kind whose posteriors have formulas may offer `infer_batch(problem, values)`: one posterior
whose marginals hold the whole batch, or None. Otherwise each distinct case has its own, which
the base case's posterior may find quickly as `nearby`.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from bayesdec_cli.decide.choice import Chooser, pick
from bayesdec_cli.decide.engine import SEED, Folded, Given
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.decide.statistical import hypotheses
from bayesdec_cli.decide.statistical.actions import expected_losses
from bayesdec_cli.decide.statistical.beliefs import Beliefs
from bayesdec_cli.decide.statistical.estimates import best_estimate
from bayesdec_cli.decide.statistical.kinds import acting_now, hook, refuse_given
from bayesdec_cli.infer.peaks import Impossible
from bayesdec_cli.infer.posterior import Posterior
from bayesdec_cli.model.arrays import Array, Value, Values, batch_size
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.progress import track
from bayesdec_cli.model.statistical import NEXT, Statistical


def fold(problem: Statistical, fixed: Values, given: Given, chooser: Chooser) -> Folded:
    refuse_given(problem, given)
    return act_now(problem, fixed, chooser)


def act_now(problem: Statistical, fixed: Values, chooser: Chooser) -> Folded:
    """Without further sampling. With nothing to decide, the one option's loss is NaN."""
    cases = batch_size(fixed)
    options = tuple(problem.actions or (hypotheses.OPTIONS if problem.test else [""]))
    losses = np.empty((len(options), cases))
    quantities: dict[str, Array] = {}
    logs, weighed = None, _bears_on_uncertain(problem)
    for where, beliefs in _posteriors(problem, problem.bind(fixed), cases):
        losses[:, where], found = _judge(problem, beliefs)
        if weighed and (evidence := _log_evidence(problem, beliefs)) is not None:
            logs = np.zeros(cases) if logs is None else logs
            logs[where] = evidence
        for key, column in found.items():
            quantities.setdefault(key, np.full(cases, np.nan))[where] = column
    choice = chooser.choose("action", losses) if options != ("",) else np.zeros(1, dtype=int)
    choice = np.broadcast_to(choice, cases)
    loss = pick(choice, losses)
    return Folded(options, losses, choice, loss, quantities=quantities, log_evidence=logs)


def _bears_on_uncertain(problem: Statistical) -> bool:
    """Whether the probability of the data may depend on a parameter that has a distribution."""
    test, parameters = problem.test, problem.parameters
    names = problem.inputs | (names_of(test.h0, test.h1, test.p) if test else frozenset())
    named = parameters.closure(names) & parameters.declared.keys()
    return any(parameters.declared[name].distribution for name in named)


def _log_evidence(problem: Statistical, beliefs: Beliefs) -> Value | None:
    """The log probability of the data, up to a constant; None without data.

    A test that gives h0 a probability p of its own makes the prior a mixture, whose evidence is
    that of h1 times p B + 1 - p, for the Bayes factor B.
    """
    whole, test = beliefs.posterior.relative_log_evidence, problem.test
    if whole is None or test is None or not (test.point or test.h1 or test.p is not None):
        return whole
    odds = hypotheses.weigh(test, beliefs)
    if np.isnan(odds.prior).any():
        return whole
    if test.other_point:
        whole = beliefs.posterior.log_evidence_at(test.other_point, beliefs.values)
    elif test.h1 or not odds.point:
        region = test._replace(h0=test.h1 or test.h0, h1=None, p=None, point={})
        side, own = (1 if test.h1 else -1), hypotheses.weigh(region, beliefs)
        whole = whole + np.logaddexp(0, -side * own.prior) - np.logaddexp(0, -side * own.posterior)
    return np.asarray(whole + np.logaddexp(0, odds.posterior) - np.logaddexp(0, odds.prior))


def one_by_one(problem: Statistical, values: Values) -> bool:
    """Whether cases that differ as `values` do need a posterior each."""
    values = problem.bind(values)
    return bool(_varied(problem, values)) and _batched(problem, values) is None


def _own(problem: Statistical) -> frozenset[str]:
    """A point null's factor and a mode are found for one case at a time."""
    test, estimate = problem.test, problem.estimate
    names = names_of(test.h0, test.h1) if test and test.point else frozenset()
    return names | (names_of(estimate.of) if estimate and estimate.loss is None else frozenset())


def _varied(problem: Statistical, values: Values) -> list[str]:
    return [n for n in sorted(problem.inputs | _own(problem)) if np.size(values.get(n, 0)) > 1]


def _batched(problem: Statistical, values: Values) -> Posterior | None:
    batched = not _own(problem) and hook("infer", problem, "infer_batch")
    return batched(problem, values) if batched else None


# An analysis folds one problem many times.
@lru_cache(maxsize=1)
def _base_case(problem: Statistical) -> tuple[Values, Posterior]:
    values = problem.bind({})
    return values, hook("infer", problem, "infer")(problem, values, None, SEED)


def _posterior_at(problem: Statistical, values: Values) -> Posterior:
    known, base = _base_case(problem)
    if all(values[n] == known[n] for n in (problem.inputs | _own(problem)) & known.keys()):
        return base
    return base.nearby(values) or hook("infer", problem, "infer")(problem, values, None, SEED)


def _posteriors(
    problem: Statistical, values: Values, cases: int
) -> Iterator[tuple[Array | slice, Beliefs]]:
    """Groups of cases, each with its beliefs."""
    groups = [np.arange(cases)]
    if varied := _varied(problem, values):
        if (posterior := _batched(problem, values)) is not None:
            yield slice(None), acting_now(problem, posterior, values, SEED)
            return
        _, codes = np.unique([values[name] for name in varied], axis=1, return_inverse=True)
        groups = np.split(np.argsort(codes.ravel()), np.cumsum(np.bincount(codes.ravel()))[:-1])
    ruled_out, fault = np.zeros(cases, dtype=bool), None
    for group in track(groups, "Finding posteriors"):
        own = {n: np.ravel(v)[group % np.size(v)] for n, v in values.items()}
        first = {name: float(column[0]) for name, column in own.items()}
        rest = {name: column for name, column in own.items() if (column != column[0]).any()}
        try:
            posterior = _posterior_at(problem, first)
        except Impossible as error:
            ruled_out[group], fault = True, fault or error.faults[0]
        else:
            yield group, acting_now(problem, posterior, first | rest, SEED)
    if fault:
        raise CannotHappen(fault.message, fault.place, fault.hint, cases=ruled_out)


def _judge(problem: Statistical, beliefs: Beliefs) -> tuple[Array, dict[str, Array]]:
    """Each option's expected loss, and the other answers by their JSON paths."""
    found: dict[str, Array] = {}
    losses = np.full((1, 1), np.nan)
    if problem.actions:
        losses = expected_losses(problem, beliefs)
    elif problem.estimate:
        found["estimate"], loss = best_estimate(problem.estimate, beliefs)
        losses = np.where(np.isfinite(loss), loss, np.nan)[None]
    elif problem.test:
        odds = hypotheses.weigh(problem.test, beliefs)
        losses = hypotheses.losses_of(problem.test, odds, beliefs)
        found["test.p_h0"] = hypotheses.chance(odds.posterior)
        if not np.isnan(odds.factor).all():
            found["test.bayes_factor"] = np.exp(np.minimum(odds.factor, 700))
    posterior = beliefs.posterior
    found |= {path: np.asarray(figure) for path, figure in posterior.figures().items()}
    paths = {f"posterior.{name}.mean": name for name in posterior.names}
    for path, name in (paths | ({"predictive.mean": NEXT} if posterior.predicts else {})).items():
        mean = np.asarray(posterior.mean(name))
        if np.isfinite(mean).any():
            found[path] = np.where(np.isfinite(mean), mean, np.nan)
    return losses, found
