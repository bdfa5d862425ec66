"""The posterior of a parametric model, with its predictions and Bayes factors.

It is the product of the posteriors of the model's independent parts, which `methods` finds. The
Bayes factor of a point null is the evidence of the null model over that of the full one, in which
an improper prior on the tested unknown gives way to its intrinsic prior (Berger and Pericchi,
1996).
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from bayesdec_cli.core.algebra import call
from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp, softmax
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.core.expression import Expression, degree, names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.distributions.tails import diverges, diverges_on_ridge, diverges_together
from bayesdec_cli.inference.expectation import Beliefs
from bayesdec_cli.inference.hypotheses import on_boundary
from bayesdec_cli.inference.parametric.conjugate import one_unknown
from bayesdec_cli.inference.parametric.density import (
    BayesUpdate,
    JointDensity,
    joint_density,
)
from bayesdec_cli.inference.parametric.importance import SampledPosterior
from bayesdec_cli.inference.parametric.intrinsic import intrinsic_prior, two_sample_prior
from bayesdec_cli.inference.parametric.methods import InferenceEngine
from bayesdec_cli.inference.parametric.model import Parametric, ProbabilityModel
from bayesdec_cli.inference.parametric.observations import require_within_reach
from bayesdec_cli.inference.parametric.predictive import Predictive, likelihood_of_next
from bayesdec_cli.inference.parametric.priors import allowed_range, uses_of
from bayesdec_cli.inference.parametric.quadrature import MOST_UNKNOWNS
from bayesdec_cli.inference.posterior import (
    Posterior,
    ProductPosterior,
    WeightedDraws,
    arbitrary_factor,
)
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.model.data import DataColumn, DataRows
from bayesdec_cli.numerics.nested_quadrature import Joint
from bayesdec_cli.numerics.transforms import Unconstrain

# The positions at which an unknown with an improper prior is held, to see whether it matters.
_PROBES = (0.0, -3.0, 3.0)
_SYMMETRIC = {"normal", "lognormal", "cauchy"}
_DRAWS = 100_000


def infer(
    problem: Parametric, values: Values, method: str | None, seed: int
) -> "ParametricPosterior":
    """The posterior at the parameters' `values`. A `method` of None is the most exact that
    applies."""
    return posterior_of(problem.model, values, method, seed, problem.predict)


def posterior_of(
    model: ProbabilityModel,
    values: Values,
    method: str | None = None,
    seed: int = 0,
    predict: float = 1.0,
) -> "ParametricPosterior":
    return ParametricPosterior(joint_density(model, values), method, seed, model, predict)


def infer_batch(problem: Parametric, values: Values) -> "ParametricPosterior | None":
    """One posterior for a whole batch, where every unknown has a conjugate pair of its own."""
    model, estimate, test = problem.model, problem.estimate, problem.test
    priors = model.prior.values()
    if any(f.components or f.parts or f.discrete or f.names & {*model.prior} for f in priors):
        return None
    if any(isinstance(sample.data, DataRows) for sample in model.samples):
        return None
    used = [*(problem.actions or {}).values(), *([test.h0, test.h1] if test else [])]
    used += [estimate.of, estimate.loss] if estimate else []
    for expression in filter(None, used):
        names = expression.names & {*problem.unknowns}
        if NEXT in names or (len(names) > 1 and degree(expression.term, names) > 1):
            return None
    if estimate and not isinstance(estimate.of.term, str):
        return None
    density = joint_density(model, values)
    if not all(len(part.priors) == 1 and one_unknown(part) for part in density.parts()):
        return None
    found = ParametricPosterior(density, None, 0, model, problem.predict)
    return None if found.future and found.future.mean_by_formula() is None else found


class ParametricPosterior(ProductPosterior):
    """The product of the parts' posteriors. Without a `model`, it predicts nothing.

    An `engine` that has served the same model may spare some work.
    """

    def __init__(
        self,
        density: JointDensity,
        method: str | None,
        seed: int,
        model: ProbabilityModel | None = None,
        predict: float = 1.0,
        engine: InferenceEngine | None = None,
    ) -> None:
        self._engine = engine or InferenceEngine(method, seed)
        try:
            self._update = self._engine.update(density)
        except Impossible as fault:
            raise _located(fault, density, model) from None
        assert isinstance(self._update.posterior, ProductPosterior)
        super().__init__(self._update.posterior.factors)
        self._predict = predict
        self.density, self.model, self._asked, self._seed = density, model, method, seed
        self.names = tuple(density.owners())
        self.learned = bool(density.samples)
        self._intrinsic: str | None = None
        formula = likelihood_of_next(model, density, predict) if model else None
        # The normal approximation allows values that a likelihood does not, such as an sd below 0.
        if formula and method == "normal" and not _defined_everywhere(formula, self.names):
            formula = None
        self.future = Predictive(formula, self, density.values, seed) if formula else None
        self.predicts = bool(self.future)

    @cached_property
    def log_marginal(self) -> float:
        """The log probability of the data, with each improper prior at height 1."""
        return float(self._update.log_marginal())

    @property
    def log_evidence(self) -> float | None:  # type: ignore[override]
        return self.log_marginal if self.learned and not self.density.arbitrary else None

    @property
    def relative_log_evidence(self) -> Value | None:
        return self._update.log_marginal() if self.learned else None

    @property
    def remarks(self) -> Sequence[str]:  # type: ignore[override]
        found = []
        priors = self.model.prior if self.model else {}
        if len(own := [n for n, prior in priors.items() if prior.family.name == "jeffreys"]) > 1:
            found.append(f"Jeffreys' rule is applied to each of {listing(own)} separately.")
        if self.method == "normal":
            found.append("It ignores the prior, and its error is not known.")
        if self._intrinsic:
            found.append(
                f"The prior of {self._intrinsic} is improper, so the test uses its intrinsic prior."
            )
        if self.future and self.future.simulated and not self.by_draws:
            found.append(
                "The figures for next come from draws, and are good to two or three digits."
            )
        return found

    def marginal(self, name: str) -> Distribution:
        return self._future().marginal if name == NEXT else super().marginal(name)

    def _future(self) -> Predictive:
        if self.future is None:
            message = "--method normal predicts nothing here: it allows values that cannot occur"
            raise ProblemError(message, self.density.place, "use --method laplace")
        return self.future

    def is_at(self, values: Values) -> bool:
        before = self.density.values
        return all(values[name] == before[name] for name in values.keys() & before.keys())

    def nearby(self, values: Values) -> "ParametricPosterior":
        assert self.model is not None
        if self.is_at(values):
            return self
        found = self._updated(joint_density(self.model, values, self.density), self._engine)
        found.swept = True
        return found

    def by(self, method: str | None) -> "ParametricPosterior":
        """The same posterior by another method."""
        return self._updated(self.density, self._engine.by(method))

    def _updated(self, density: JointDensity, engine: InferenceEngine) -> "ParametricPosterior":
        method, seed = engine.method, engine.seed
        return ParametricPosterior(density, method, seed, self.model, self._predict, engine)

    def mean(self, name: str) -> Value:
        return self._next_mean if name == NEXT else super().mean(name)

    @cached_property
    def _next_mean(self) -> Value:
        short = self._future().mean_by_formula()
        return self._future().mean if short is None else short

    def has_mean(self, names: Sequence[str], f: Callable[[Values], Value]) -> bool:
        if self.method == "normal":
            return super().has_mean(names, f)
        future = self.future if NEXT in names else None
        behind = dict.fromkeys([*names, *(future.names if future else ())])
        parts = [part for part in self.density.parts() if behind.keys() & part.priors.keys()]
        linked = dict.fromkeys([*names, *(name for part in parts for name in part.priors)])
        # The shares of a Dirichlet have no priors of their own.
        if len(names) > 1 and {*linked} <= {*self.density.priors, NEXT} & {*self.names, NEXT}:

            def log_density(at: Values) -> Array:
                logs = sum(part.log_density(at) for part in parts)
                return np.asarray(logs + (future.given(at).logpdf(at[NEXT]) if future else 0))

            if diverges_together(*self._tails([*linked]), f, log_density):
                return False
        # The tails of `next` are known only in closed form; else, by those of the unknowns.
        if future and not self.marginal(NEXT).closed_form:
            names, f = [name for name in behind if name != NEXT], partial(future.typical, f)
        tails, middle = self._tails(names)
        dependent = not self.independent(names)
        return not (
            diverges(tails, middle, f, dependent)
            or (dependent and diverges_on_ridge(tails, middle, f))
        )

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        if NEXT in names and self.future:
            return self.future.draws([name for name in names if name != NEXT], count, rng)
        return super().draws(names, count, rng)

    def independent(self, names: Sequence[str]) -> bool:
        return NEXT not in names and super().independent(names)

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        return (
            None if NEXT in weights else super().combination(weights) or self._normal_sum(weights)
        )

    def _normal_sum(self, weights: Mapping[str, float]) -> Distribution | None:
        parts = [own for name in weights if isinstance(own := self.marginal(name), Normal)]
        if len(parts) < len(weights) or not self.independent(list(weights)):
            return None
        pairs = list(zip(weights.values(), parts, strict=True))
        variance = sum((weight * part.scale) ** 2 for weight, part in pairs)
        return Normal(sum(w * part.location for w, part in pairs), np.sqrt(variance))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        if NEXT in names and self.future:
            return self.future.joint([name for name in names if name != NEXT])
        return super().joint(names)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        future = self.future if NEXT in names else None
        density = self.density.before({*names, *(future.names if future else ())} - {NEXT})
        if not all(prior.proper for prior in density.priors.values()):
            return None
        before = ParametricPosterior(density, None, self._seed)
        before.future = future and Predictive(future.formula, before, density.values, self._seed)
        return before

    def priors_given_scale(self, names: Sequence[str]) -> Sequence[Posterior]:
        if NEXT in names:
            return []
        density = self.density.before(names)
        loose = {name: prior for name, prior in density.priors.items() if not prior.proper}
        if loose.keys() & {*names}:
            return []
        found = []
        # Each takes other values than the rest, so that no difference between two stays fixed.
        for t in _PROBES:
            point = {
                name: Expression(float(Unconstrain(prior.low, prior.high).value(t / at)), name)
                for at, (name, prior) in enumerate(loose.items(), 1)
            }
            found.append(ParametricPosterior(density.under(point), None, self._seed))
        return found

    def log_evidence_at(self, point: Mapping[str, Expression], values: Values) -> float:
        if not point.keys() <= self.density.priors.keys():
            return super().log_bayes_factor(point, values)
        for name, value in point.items():
            low, high, _ = allowed_range(
                name, [*uses_of(name, [s.likelihood for s in self.density.samples])]
            )
            if value.names <= values.keys() and not low <= value(values) <= high:
                hint = f"its range is {low:g} to {high:g}"
                raise ProblemError(f"{name} cannot be {value(values):g}", value.place, hint)
        # The point may name parameters that have moved without changing this posterior.
        moved = {name: values[name] for name in names_of(*point.values()) & values.keys()}
        null = self.density._replace(values={**self.density.values, **moved}).under(point)
        try:
            method = None if self._asked == "exact" else self._asked
            return InferenceEngine(method, self._seed).update(null).log_marginal()
        except Impossible:
            return -np.inf

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        if not point.keys() <= self.density.priors.keys():
            return super().log_bayes_factor(point, values)
        null = self.log_evidence_at(point, values)
        if not any(self.density.priors[name].arbitrary for name in point):
            return null - self.log_marginal
        return null - self._under_intrinsic(point, values).log_marginal()

    def log_one_sided_factor(
        self, point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float
    ) -> float | None:
        """The intrinsic prior of a symmetric family's location gives each side the chance 1/2."""
        density = self.density
        flat = all(name in density.priors and density.priors[name].flat_on_line for name in point)
        symmetric = {s.likelihood.family.name for s in density.samples} <= _SYMMETRIC
        if not (flat and symmetric and all(density.priors[name].arbitrary for name in point)):
            return None
        if not on_boundary(point, slopes, constant, density.values):
            return None
        side = reduce(partial(call, "+"), (call("*", *pair) for pair in slopes.items()))
        after = self._under_intrinsic(point, density.values).posterior
        chance = Beliefs(after, self.names, {}, self._seed).expect(call(">", side, -constant))
        return float(np.log(2 * chance).item())

    def _under_intrinsic(self, point: Mapping[str, Expression], values: Values) -> BayesUpdate:
        """The alternative to a point null, whose unknown then has its intrinsic prior."""
        assert self.model is not None
        (name, value), *others = point.items()
        if others:
            log_density = None
        elif value.names <= values.keys():
            log_density = intrinsic_prior(self.model, name, float(value(values)), values)
        else:
            known = {n: x for n, x in values.items() if n not in self.density.priors}
            log_density = two_sample_prior(self.model, name, value, known)
        priors = self.density.priors
        if log_density is None:
            raise arbitrary_factor([n for n in point if priors[n].arbitrary], value.place)
        self._intrinsic = name
        intrinsic = priors[name]._replace(
            log_density=log_density, parents=frozenset(priors) - {name}, powers=None
        )
        alternative = self.density._replace(priors={**priors, name: intrinsic})
        if len(priors) <= MOST_UNKNOWNS:
            return InferenceEngine(None, self._seed).update(alternative)
        # Too many for quadrature, so this posterior's own draws are weighted by the new prior.
        drawn = self.draws(self.names, _DRAWS, np.random.default_rng(self._seed))
        logs = log_density(drawn.values) - priors[name].log_density(drawn.values)
        logs = logs + (-np.log(len(logs)) if drawn.weights is None else np.log(drawn.weights))
        weights = softmax(logs)
        error = float(np.sqrt(max(weights @ weights - 1 / len(logs), 0)))
        self.error = {**(self.error or {}), "seed": self._seed, "log_bayes_factor": error}
        draws = WeightedDraws(drawn.values, weights, 1 / float(weights @ weights))
        after = SampledPosterior(alternative, draws, "importance", {"mean": {}})
        return BayesUpdate.of(after, self.log_marginal + float(logsumexp(logs)))


def _defined_everywhere(likelihood: Formula, unknowns: Sequence[str]) -> bool:
    ranges = (allowed_range(name, [*uses_of(name, [likelihood])]) for name in unknowns)
    return all(low == -np.inf and high == np.inf for low, high, _ in ranges)


def _located(
    fault: Impossible, density: JointDensity, model: ProbabilityModel | None
) -> Impossible:
    """At the first observation that is out of the likelihood's reach, if there is one."""
    ranges = {name: (prior.low, prior.high) for name, prior in density.priors.items()}
    hint = "check the data, and the ranges that the prior and the likelihood allow"
    for _, likelihood, data, aggregate in model.samples if model else ():
        if isinstance(data, DataColumn) and not aggregate:
            try:
                require_within_reach(likelihood, data, density.values, ranges)
            except ProblemError as error:
                return Impossible(error.faults[0].message, error.faults[0].place, hint)
    places = [sample.likelihood.place for sample in density.samples]
    return Impossible(fault.faults[0].message, [*places, density.place][0], hint)
