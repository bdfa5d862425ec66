"""The Bayes action of a statistical problem: find the posterior, then minimise the expected loss.

    a* = argmin over a of E[L(theta, a) | data]          (Berger, 1985, section 4.4)

A kind supplies the posterior by subclassing `StatisticalModel`. The choice among actions
(`actions`), a point estimate (`estimates`) and a test (`hypotheses`) then follow alike for all.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Number, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.progress import track
from bayesdec_cli.distributions.summary import summarise
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.inference import hypotheses
from bayesdec_cli.inference.actions import expected_losses, expected_regret
from bayesdec_cli.inference.estimates import best_under_utility, equal_tail
from bayesdec_cli.inference.expectation import Beliefs, inside_joint_integrals
from bayesdec_cli.inference.posterior import Posterior
from bayesdec_cli.inference.problem import METHODS, NEXT, Statistical, Test
from bayesdec_cli.inference.result import BayesTest, Inference, rows_used
from bayesdec_cli.inference.utility import PosteriorUtility
from bayesdec_cli.model.result import Part
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.choice import Chooser, pick, tied_best
from bayesdec_cli.policy.model import (
    SEED,
    CannotHappen,
    Evaluation,
    Given,
    Model,
    Request,
)
from bayesdec_cli.policy.multilinear import Degrees, LossForm, sum_of

StatisticalT = TypeVar("StatisticalT", bound=Statistical, covariant=True)
PosteriorT = TypeVar("PosteriorT", bound=Posterior)

# The largest log of a Bayes factor whose exponential is a float.
_LARGEST_LOG = 700


class StatisticalModel(Model[StatisticalT], Generic[StatisticalT, PosteriorT]):
    """A statistical problem, with the posterior of its base case once that has been needed."""

    infers = True

    @abstractmethod
    def infer(self, values: Values, method: str | None, seed: int) -> PosteriorT:
        """At parameter `values` that are plain numbers; by default by the most exact `method`."""

    def infer_batch(self, values: Values) -> PosteriorT | None:
        """One posterior for a whole batch of values, where there is a closed form."""
        return None

    @abstractmethod
    def parts(self, posterior: PosteriorT, request: Request) -> Iterable[Part]:
        """The sections that the kind adds to the result."""

    def beside_test(self, posterior: PosteriorT, values: Values, evidence: BayesTest) -> BayesTest:
        """The evidence with any classical figures filled in."""
        return evidence

    def solve(self, request: Request) -> Inference:
        refuse_given(self.problem, request.given)
        try:
            return with_rows_used(self.conclude(request))
        except ProblemError as error:
            # A distribution does not know where it was written.
            error.faults = [f._replace(place=f.place or self.problem.place) for f in error.faults]
            raise

    def conclude(self, request: Request) -> Inference:
        """The posterior's summaries and the Bayes action, without further sampling."""
        problem, values = self.problem, self.problem.bind({})
        method = request.method and Names("method", [*METHODS, "gibbs"]).spelling(request.method)
        if method or request.seed != SEED:
            posterior = self.infer(values, "mcmc" if method == "gibbs" else method, request.seed)
        else:
            posterior = self._base_case[1]
        beliefs = acting_now(problem, posterior, values, request.seed)
        decided = _decide(problem, beliefs)
        if problem.test:
            decided["test"] = self.beside_test(posterior, beliefs.values, decided["test"])
        summaries = {
            name: summarise(posterior.marginal(name), problem.level)
            for name in track(posterior.names, "Summarising")
        }
        predictive = (
            summarise(posterior.marginal(NEXT), problem.level) if posterior.predicts else None
        )
        error, remarks = posterior.error, list(posterior.remarks)
        if beliefs.errors:
            error = {**(error or {}), "seed": request.seed, "standard_error": beliefs.errors}
        return Inference(
            problem=problem,
            parts=tuple(self.parts(posterior, request)),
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

    def evaluate(self, fixed: Values, chooser: Chooser) -> Evaluation:
        refuse_given(self.problem, self.given)
        return self.act_now(fixed, chooser)

    def act_now(self, fixed: Values, chooser: Chooser) -> Evaluation:
        """Each case without further sampling. With nothing to decide, the one loss is NaN."""
        problem = self.problem
        cases = batch_size(fixed)
        options = tuple(problem.actions or (hypotheses.OPTIONS if problem.test else [""]))
        losses = np.empty((len(options), cases))
        quantities: dict[str, Array] = {}
        logs, weighed = None, _bears_on_uncertain(problem)
        for where, beliefs in self._posteriors(problem.bind(fixed), cases):
            losses[:, where], found = _losses_and_figures(problem, beliefs)
            if weighed and (evidence := _log_evidence(problem, beliefs)) is not None:
                logs = np.zeros(cases) if logs is None else logs
                logs[where] = evidence
            for key, column in found.items():
                quantities.setdefault(key, np.full(cases, np.nan))[where] = column
        choice = chooser.choose("action", losses) if options != ("",) else np.zeros(1, dtype=int)
        choice = np.broadcast_to(choice, cases)
        loss = pick(choice, losses)
        return Evaluation(options, losses, choice, loss, quantities=quantities, log_evidence=logs)

    @property
    def plans_sample(self) -> bool:
        return self.problem.sampling is not None

    def loss_form(self, degrees: Degrees) -> LossForm:
        """Multilinear only where the inputs move the amounts, and leave the posterior as it is."""
        problem = self.problem
        amounts: list[Number | None] = [*(problem.actions or {}).values()]
        inferred = problem.inputs
        if estimate := problem.estimate:
            amounts.append(estimate.loss)
            inferred |= estimate.of.names
        if test := problem.test:
            amounts += [test.wrong_reject, test.wrong_accept]
            inferred |= names_of(test.h0, test.h1, test.p)
        if sampling := problem.sampling:
            amounts.append(sampling.cost)
            inferred |= names_of(sampling.most, sampling.size)
        own = degrees.of(amounts)
        loss = sum_of([own, degrees.function_of(inferred)])
        return LossForm(loss, own, at_corners=bool(problem.actions) and not sampling)

    def one_by_one(self, values: Values) -> bool:
        problem = self.problem
        if problem.sampling or (
            problem.estimate and (problem.utility or not problem.estimate.form)
        ):
            return True
        values = problem.bind(values)
        return bool(self._varied(values)) and self._batched(values) is None

    @cached_property
    def costly_inputs(self) -> frozenset[str]:
        """The parameters of the posterior, and of any search or integral that each case needs."""
        problem = self.problem
        if problem.sampling:
            return frozenset()
        names = problem.inputs | _unbatched(problem)
        if (estimate := problem.estimate) and (problem.utility or not estimate.form):
            names |= names_of(estimate.of, estimate.loss)
        for amount in (problem.actions or {}).values():
            names |= inside_joint_integrals(amount.term, problem.unknowns)
        return problem.parameters.closure(names)

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """Of each costly input, the range over which cases were last interpolated."""
        return {}

    def keep(self, fixed: Mapping[str, float]) -> None:
        """Keep the posterior at these values, which will come again."""
        values = self.problem.bind(fixed)
        self._kept[self._inputs_in(values)] = self.posterior_at(values)

    def simulates(self, names: Collection[str]) -> bool:
        problem = self.problem
        moved = not problem.parameters.closure(problem.inputs).isdisjoint(names)
        return moved and self.posterior_at(problem.bind({})).by_draws

    def posterior_at(self, values: Values) -> Posterior:
        """For one case. That of the base case is found once, and may speed those near it."""
        if (kept := self._kept.get(self._inputs_in(values))) is not None:
            return kept
        return self._base_case[1].nearby(values) or self.infer(values, None, SEED)

    @cached_property
    def _kept(self) -> dict[tuple[Value, ...], Posterior]:
        values, base = self._base_case
        return {self._inputs_in(values): base}

    def _inputs_in(self, values: Values) -> tuple[Value, ...]:
        names = sorted(self.problem.inputs & self._base_case[0].keys())
        return tuple(np.asarray(values[name]).item() for name in names)

    @cached_property
    def _base_case(self) -> tuple[Values, PosteriorT]:
        values = self.problem.bind({})
        return values, self.infer(values, None, SEED)

    def _varied(self, values: Values) -> list[str]:
        names = sorted(self.problem.inputs | _unbatched(self.problem))
        return [name for name in names if np.size(values.get(name, 0)) > 1]

    def _batched(self, values: Values) -> Posterior | None:
        return None if _unbatched(self.problem) else self.infer_batch(values)

    def _posteriors(self, values: Values, cases: int) -> Iterator[tuple[Array | slice, Beliefs]]:
        """Groups of cases that share a posterior, each with its beliefs."""
        problem = self.problem
        groups = [np.arange(cases)]
        if varied := self._varied(values):
            if (posterior := self._batched(values)) is not None:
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
                posterior = self.posterior_at(first)
            except Impossible as error:
                ruled_out[group], fault = True, fault or error.faults[0]
            else:
                beliefs = acting_now(problem, posterior, first | rest, SEED)
                beliefs.shared = True
                yield group, beliefs
        if fault:
            raise CannotHappen(fault.message, fault.place, fault.hint, cases=ruled_out)


def acting_now(problem: Statistical, posterior: Posterior, values: Values, seed: int) -> Beliefs:
    """Before any further sample, whose size and outcome a loss may name."""
    unsampled = dict.fromkeys({"n", "x"} - set(problem.unknowns), 0.0)
    return Beliefs(posterior, problem.unknowns, {**unsampled, **values}, seed)


def refuse_given(problem: Statistical, given: Given) -> None:
    if given:
        hint = "put what has been seen under 'data', or use --set for a parameter"
        raise ProblemError(f"--given does not apply to this {problem.kind} problem", hint=hint)


def with_rows_used(result: Inference) -> Inference:
    """With the section that says which rows of its data files the problem used."""
    if not (uses := result.problem.data_use):
        return result
    return replace(result, parts=(*result.parts, rows_used(uses, result.request.rows)))


def _decide(problem: Statistical, beliefs: Beliefs) -> dict[str, Any]:
    if problem.estimate:
        estimate, loss = (found.item() for found in best_under_utility(problem, beliefs))
        value = loss if math.isfinite(loss) else None
        evpi = value if problem.estimate.form else None
        interval = equal_tail(problem.estimate.of, beliefs, problem.level)
        return {"estimate": estimate + 0.0, "equal_tail": interval, "value": value, "evpi": evpi}
    if problem.test:
        return _test(problem, problem.test, beliefs)
    if not problem.actions:
        return {}
    names = list(problem.actions)
    chosen = _choice(names, expected_losses(problem, beliefs)[:, 0], problem.sign)
    chances, evpi = expected_regret(problem, beliefs, names.index(chosen["decision"]))
    best = dict(zip(names, chances.tolist(), strict=True))
    chosen |= {"probability_best": best, "evpi": evpi}
    return chosen | _by_utility(problem, beliefs, chosen) if problem.utility else chosen


def _by_utility(problem: Statistical, beliefs: Beliefs, chosen: dict[str, Any]) -> dict[str, Any]:
    """What a utility adds to a choice among actions. The EVPI becomes a buying price."""
    assert problem.actions is not None
    losses = {name: call("*", float(problem.sign), a.term) for name, a in problem.actions.items()}
    loss = np.array([problem.sign * chosen["value"]])
    premium = (loss - beliefs.mean(losses[chosen["decision"]])).item()
    utility = np.asarray(attitude_of(problem, beliefs.values).utility(loss)).item()
    beliefs.errors.pop("evpi", None)
    price = 0.0
    if chosen["evpi"] > 0:
        price = PosteriorUtility(problem, beliefs).buying_price(call("min", *losses.values()), loss)
    return {
        "evpi": max(price, 0.0),
        "expected_utility": utility if math.isfinite(utility) else None,
        "risk_premium": premium if math.isfinite(premium) else None,
    }


def _choice(names: list[str], losses: Array, sign: int) -> dict[str, Any]:
    first, *ties = (names[at] for at in np.flatnonzero(tied_best(losses)))
    options = dict(zip(names, (sign * losses + 0.0).tolist(), strict=True))
    return {"value": options[first], "decision": first, "ties": ties, "options": options}


def _test(problem: Statistical, test: Test, beliefs: Beliefs) -> dict[str, Any]:
    odds = hypotheses.odds_of(test, beliefs)
    losses = hypotheses.losses_of(test, odds, beliefs, attitude_of(problem, beliefs.values))
    chosen = _choice(list(hypotheses.OPTIONS), losses[:, 0], 1)
    log_factor, known = odds.factor.item(), not np.isnan(odds.factor).item()
    with np.errstate(over="ignore"):
        evidence = BayesTest(
            h0=test.h0.text,
            h1=test.h1.text if test.h1 else None,
            p_h0=hypotheses.from_log_odds(odds.posterior).item(),
            prior_p_h0=hypotheses.from_log_odds(odds.prior).item() if known else None,
            bayes_factor=float(np.exp(log_factor)) if known else None,
            log_bayes_factor=log_factor if known else None,
            log10_bayes_factor=log_factor / math.log(10) if known else None,
            evidence=hypotheses.jeffreys_words(log_factor),
            point=odds.point,
        )
    best = {"accept": evidence.p_h0, "reject": hypotheses.from_log_odds(-odds.posterior).item()}
    return chosen | {"test": evidence, "probability_best": best, "evpi": chosen["value"]}


def _losses_and_figures(problem: Statistical, beliefs: Beliefs) -> tuple[Array, dict[str, Array]]:
    """Each option's expected loss, and the other answers by their JSON paths."""
    found: dict[str, Array] = {}
    losses = np.full((1, 1), np.nan)
    if problem.actions:
        losses = expected_losses(problem, beliefs)
    elif problem.estimate:
        found["estimate"], loss = best_under_utility(problem, beliefs)
        losses = np.where(np.isfinite(loss), loss, np.nan)[None]
    elif problem.test:
        odds = hypotheses.odds_of(problem.test, beliefs)
        attitude = attitude_of(problem, beliefs.values)
        losses = hypotheses.losses_of(problem.test, odds, beliefs, attitude)
        found["test.p_h0"] = hypotheses.from_log_odds(odds.posterior)
        if not np.isnan(odds.factor).all():
            found["test.bayes_factor"] = np.exp(np.minimum(odds.factor, _LARGEST_LOG))
    posterior = beliefs.posterior
    found |= {path: np.asarray(figure) for path, figure in posterior.figures().items()}
    paths = {f"posterior.{name}.mean": name for name in posterior.names}
    for path, name in (paths | ({"predictive.mean": NEXT} if posterior.predicts else {})).items():
        mean = np.asarray(posterior.mean(name))
        if np.isfinite(mean).any():
            found[path] = np.where(np.isfinite(mean), mean, np.nan)
    return losses, found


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
    evidence, test = beliefs.posterior.relative_log_evidence, problem.test
    if evidence is None or test is None or not (test.point or test.h1 or test.p is not None):
        return evidence
    odds = hypotheses.odds_of(test, beliefs)
    if np.isnan(odds.prior).any():
        return evidence
    if test.other_point:
        evidence = beliefs.posterior.log_evidence_at(test.other_point, beliefs.values)
    elif test.h1 or not odds.point:
        region = test._replace(h0=test.h1 or test.h0, h1=None, p=None, point={})
        side, own = (1 if test.h1 else -1), hypotheses.odds_of(region, beliefs)
        evidence = (
            evidence + np.logaddexp(0, -side * own.prior) - np.logaddexp(0, -side * own.posterior)
        )
    return np.asarray(evidence + np.logaddexp(0, odds.posterior) - np.logaddexp(0, odds.prior))


def _unbatched(problem: Statistical) -> frozenset[str]:
    """A point null's factor and a mode are found for one case at a time."""
    test, estimate = problem.test, problem.estimate
    names = names_of(test.h0, test.h1) if test and test.point else frozenset()
    return names | (names_of(estimate.of) if estimate and estimate.loss is None else frozenset())
