"""Infer, summarise and decide.

The decision for each case of a batch of parameter values.

A kind whose posteriors have formulas may offer `infer_batch(problem, values)`: one posterior
whose marginals hold the whole batch, or None. Otherwise each distinct case has its own, which
the base case's posterior may find quickly as `nearby`.

Finding each kind's own code, by module name.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any, Generic, TypeVar, cast

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.summary import summarise
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.inference import hypotheses
from bayesdec_cli.inference.actions import expected_losses, hindsight
from bayesdec_cli.inference.estimates import best_estimate
from bayesdec_cli.inference.expectation import Beliefs
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.inference.problem import METHODS, NEXT, Statistical, Test
from bayesdec_cli.inference.result import Evidence, Inference, rows_used
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.choice import Chooser, pick, tied_best
from bayesdec_cli.policy.model import (
    SEED,
    CannotHappen,
    Evaluation,
    Given,
    Model,
    Request,
    model_of,
)

StatisticalT = TypeVar("StatisticalT", bound=Statistical, covariant=True)
PosteriorT = TypeVar("PosteriorT", bound=Posterior)


class StatisticalModel(Model[StatisticalT], Generic[StatisticalT, PosteriorT]):
    """A statistical kind gives its posterior. Actions, estimates and tests then follow alike."""

    @abstractmethod
    def infer(self, values: Values, method: str | None, seed: int) -> PosteriorT:
        """At parameter `values` that are plain numbers; by default by the most exact `method`."""

    def infer_batch(self, values: Values) -> PosteriorT | None:
        """One posterior for a whole batch of values, where there is a closed form."""
        return None

    @abstractmethod
    def parts(self, posterior: PosteriorT, request: Request) -> Iterable[Part]:
        """The sections that the kind adds to the result."""

    def beside_test(self, posterior: PosteriorT, values: Values, evidence: Evidence) -> Evidence:
        """The evidence with any classical figures filled in."""
        return evidence

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        return fold(self.problem, fixed, self.given, chooser)

    def solve(self, request: Request) -> Inference:
        return solve(self.problem, request)


def statistical_model(problem: Statistical) -> StatisticalModel[Statistical, Posterior]:
    return cast(StatisticalModel[Statistical, Posterior], model_of(problem))


def acting_now(problem: Statistical, posterior: Posterior, values: Values, seed: int) -> Beliefs:
    """Before any further sample, whose size and outcome a loss may name."""
    unsampled = dict.fromkeys({"n", "x"} - set(problem.unknowns), 0.0)
    return Beliefs(posterior, problem.unknowns, {**unsampled, **values}, seed)


def refuse_given(problem: Statistical, given: Given) -> None:
    if given:
        hint = "put what has been seen under 'data', or use --set for a parameter"
        raise ProblemError(f"--given does not apply to this {problem.kind} problem", hint=hint)


def solve(problem: Statistical, request: Request) -> Inference:
    refuse_given(problem, request.given)
    try:
        return with_rows_used(conclude(problem, request), problem, request)
    except ProblemError as error:
        # A distribution does not know where it was written.
        error.faults = [f._replace(place=f.place or problem.place) for f in error.faults]
        raise


def with_rows_used(result: Inference, problem: Statistical, request: Request) -> Inference:
    """With the section that says which rows of its data files the problem used."""
    if not problem.data_use:
        return result
    return replace(result, parts=(*result.parts, rows_used(problem.data_use, request.rows)))


def conclude(problem: Statistical, request: Request) -> Inference:
    """Without further sampling."""
    values = problem.bind({})
    method = request.method and Names("method", [*METHODS, "gibbs"]).spelling(request.method)
    method = "mcmc" if method == "gibbs" else method
    posterior: Posterior = statistical_model(problem).infer(values, method, request.seed)
    beliefs = acting_now(problem, posterior, values, request.seed)
    decided = _decide(problem, beliefs)
    summaries = {
        name: summarise(posterior.marginal(name), problem.level)
        for name in track(posterior.names, "Summarising")
    }
    predictive = summarise(posterior.marginal(NEXT), problem.level) if posterior.predicts else None
    error, remarks = posterior.error, list(posterior.remarks)
    if beliefs.errors:
        error = {**(error or {}), "seed": request.seed, "standard_error": beliefs.errors}
    return Inference(
        problem=problem,
        parts=tuple(statistical_model(problem).parts(posterior, request)),
        objective=problem.objective,
        method=posterior.method,
        level=problem.level,
        posterior=summaries,
        predictive=predictive,
        log_evidence=posterior.log_evidence,
        error=error,
        remarks=remarks,
        beliefs=posterior,
        request=request,
        **decided,
    )


def _decide(problem: Statistical, beliefs: Beliefs) -> dict[str, Any]:
    if problem.estimate:
        estimate, loss = (found.item() for found in best_estimate(problem.estimate, beliefs))
        value = loss if math.isfinite(loss) else None
        evpi = value if problem.estimate.form else None
        return {"estimate": estimate + 0.0, "value": value, "evpi": evpi}
    if problem.test:
        return _test(problem, problem.test, beliefs)
    if not problem.actions:
        return {}
    names = list(problem.actions)
    chosen = _choice(names, expected_losses(problem, beliefs)[:, 0], problem.sign)
    chances, evpi = hindsight(problem, beliefs, names.index(chosen["decision"]))
    best = dict(zip(names, chances.tolist(), strict=True))
    return chosen | {"probability_best": best, "evpi": evpi}


def _choice(names: list[str], losses: Array, sign: int) -> dict[str, Any]:
    first, *ties = (names[at] for at in np.flatnonzero(tied_best(losses)))
    options = dict(zip(names, (sign * losses + 0.0).tolist(), strict=True))
    return {"value": options[first], "decision": first, "ties": ties, "options": options}


def _test(problem: Statistical, test: Test, beliefs: Beliefs) -> dict[str, Any]:
    odds = hypotheses.weigh(test, beliefs)
    chosen = _choice(list(hypotheses.OPTIONS), hypotheses.losses_of(test, odds, beliefs)[:, 0], 1)
    log_factor, known = odds.factor.item(), not np.isnan(odds.factor).item()
    with np.errstate(over="ignore"):
        evidence = Evidence(
            h0=test.h0.text,
            h1=test.h1.text if test.h1 else None,
            p_h0=hypotheses.chance(odds.posterior).item(),
            prior_p_h0=hypotheses.chance(odds.prior).item() if known else None,
            bayes_factor=float(np.exp(log_factor)) if known else None,
            log_bayes_factor=log_factor if known else None,
            log10_bayes_factor=log_factor / math.log(10) if known else None,
            evidence=hypotheses.jeffreys_words(log_factor),
            point=odds.point,
        )
    evidence = statistical_model(problem).beside_test(beliefs.posterior, beliefs.values, evidence)
    best = {"accept": evidence.p_h0, "reject": hypotheses.chance(-odds.posterior).item()}
    return chosen | {"test": evidence, "probability_best": best, "evpi": chosen["value"]}


def fold(problem: Statistical, fixed: Values, given: Given, chooser: Chooser) -> Evaluation:
    refuse_given(problem, given)
    return act_now(problem, fixed, chooser)


def act_now(problem: Statistical, fixed: Values, chooser: Chooser) -> Evaluation:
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
    return Evaluation(options, losses, choice, loss, quantities=quantities, log_evidence=logs)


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
    return None if _own(problem) else statistical_model(problem).infer_batch(values)


# An analysis folds one problem many times.
@lru_cache(maxsize=1)
def _base_case(problem: Statistical) -> tuple[Values, Posterior]:
    values = problem.bind({})
    return values, statistical_model(problem).infer(values, None, SEED)


def _posterior_at(problem: Statistical, values: Values) -> Posterior:
    known, base = _base_case(problem)
    if all(values[n] == known[n] for n in (problem.inputs | _own(problem)) & known.keys()):
        return base
    return base.nearby(values) or statistical_model(problem).infer(values, None, SEED)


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
