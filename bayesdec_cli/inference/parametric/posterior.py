"""The posterior of a parametric model, with its predictions and Bayes factors.

Each independent part of a model is inferred by the most exact method that applies.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, repeat

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ConvergenceError, Limit, ProblemError, listing
from bayesdec_cli.core.expression import Expression, degree, names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Normal
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.distributions.tails import diverges, diverges_on_ridge, diverges_together
from bayesdec_cli.inference.combined import ProductPosterior
from bayesdec_cli.inference.parametric.conjugate import conjugate, linear_normal
from bayesdec_cli.inference.parametric.density import (
    BayesUpdate,
    JointDensity,
    improper,
    joint_density,
)
from bayesdec_cli.inference.parametric.model import Parametric, ProbabilityModel
from bayesdec_cli.inference.parametric.observations import require_within_reach
from bayesdec_cli.inference.parametric.predictive import Predictive, future_of
from bayesdec_cli.inference.parametric.priors import allowed, uses_of
from bayesdec_cli.inference.parametric.space import refuse_loose_spread
from bayesdec_cli.inference.parametric.sums import mixed, summed
from bayesdec_cli.inference.posterior import (
    Posterior,
    WeightedDraws,
    arbitrary_factor,
    check_method,
)
from bayesdec_cli.inference.problem import METHODS, NEXT
from bayesdec_cli.model.data import Column
from bayesdec_cli.numerics.nested_quadrature import Joint
from bayesdec_cli.numerics.transforms import Unconstrain

UNKNOWNS = Limit("unknowns tied together without a conjugate form", 60)
# By default, three unknowns go to quadrature only while each value takes fewer terms than this.
_MOST_TERMS = 150
# Mixture priors are taken apart while their parts combine in no more ways than the first, or than
# the second if each way has an exact posterior.
_MOST_WAYS, _MOST_EXACT_WAYS = 16, 256


def infer_parts(
    setup: JointDensity, method: str | None, seed: int, near: Sequence[BayesUpdate] = ()
) -> BayesUpdate:
    """`near` are the parts at other values of the parameters."""
    # Searches and chains try wild values, whose overflows only mean a density of 0.
    with np.errstate(all="ignore"):
        factors = [
            (known and known.nearby(part)) or _factor(part, method, seed)
            for part, known in zip(setup.parts(), chain(near, repeat(None)), strict=False)
        ]
    return BayesUpdate(
        ProductPosterior([factor.posterior for factor in factors if factor.posterior.names]),
        lambda: sum(factor.log_marginal() for factor in factors),
        partial(infer_parts, method=method, seed=seed, near=factors),
    )


def _factor(setup: JointDensity, method: str | None, seed: int) -> BayesUpdate:
    names = list(setup.priors)
    if not names:
        if (log_marginal := float(setup.log_density({}))) == -np.inf:
            raise Impossible
        return BayesUpdate(ProductPosterior([]), lambda: log_marginal)
    for name, prior in setup.priors.items():
        if prior.formula and prior.formula.family.name == "dirichlet":
            check_method(method, ["exact", "mcmc"], "a dirichlet", prior.place or setup.place)
            from bayesdec_cli.inference.parametric.conjugate import dirichlet

            return dirichlet(setup, name, method, seed)
    loose = [name for name, prior in setup.priors.items() if not prior.proper]
    if loose and not setup.samples and not setup.conditions:
        raise improper(loose, setup)
    discrete = {name: p.high - p.low for name, p in setup.priors.items() if p.discrete}
    if method in (None, "exact") or discrete:
        found = conjugate(setup) if len(names) == 1 else linear_normal(setup)
        if found:
            return found
    rest = partial(infer_parts, method=method, seed=seed)
    if discrete:
        return summed(setup, min(discrete, key=discrete.__getitem__), rest)
    mixtures = {n: p.formula for n, p in setup.priors.items() if p.formula and p.formula.components}
    mixtures = {
        n: f for n, f in mixtures.items() if names_of(*f.arguments.values()) <= {*setup.values}
    }
    ways = math.prod(len(formula.components) for formula in mixtures.values())
    if len(names) > 1 and ways > 1 and method in (None, "exact", "quadrature"):
        if ways <= _MOST_WAYS:
            return mixed(setup, next(iter(mixtures)), rest)
        if ways <= _MOST_EXACT_WAYS and method != "quadrature":
            with suppress(ProblemError):
                return mixed(setup, next(iter(mixtures)), partial(rest, method="exact"))
    return _approximate(setup, method, seed)


def _approximate(setup: JointDensity, method: str | None, seed: int) -> BayesUpdate:
    from bayesdec_cli.inference.parametric import laplace, quadrature
    from bayesdec_cli.inference.parametric import modes as survey
    from bayesdec_cli.inference.parametric import monte_carlo as importance
    from bayesdec_cli.inference.parametric import monte_carlo as smc

    size = len(setup.priors)
    refuse_loose_spread(setup)
    UNKNOWNS.check(size, setup.place, "for many groups, use the 'groups' block")
    few = size <= quadrature.MOST_UNKNOWNS
    uncovered = f"{listing(setup.priors)}, which no conjugate form covers"
    what = uncovered if method == "exact" else "so many unknowns"
    check_method(method, METHODS[1 if few else 2 :], what, setup.place)
    if method in ("laplace", "importance"):
        return (laplace.laplace if method == "laplace" else importance.importance)(setup, seed)
    found = None
    if method == "quadrature" or (not method and few and (size < 3 or setup.cost < _MOST_TERMS)):
        found = survey.find_modes(setup, seed) if size > 1 else None
        try:
            if found is None:
                return quadrature.of_one(setup)
            return quadrature.of_several(found, seed, patient=bool(method) or size < 3)
        except ConvergenceError:
            if method:
                raise
    return smc.smc(setup, seed, found)


def infer(
    problem: Parametric, values: Values, method: str | None, seed: int
) -> "ParametricPosterior":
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
    used = [*(problem.actions or {}).values(), *([test.h0, test.h1] if test else [])]
    used += [estimate.of, estimate.loss] if estimate else []
    for expression in filter(None, used):
        names = expression.names & {*problem.unknowns}
        if NEXT in names or (len(names) > 1 and degree(expression.term, names) > 1):
            return None
    if estimate and not isinstance(estimate.of.term, str):
        return None
    setup = joint_density(model, values)
    if not all(len(part.priors) == 1 and conjugate(part) for part in setup.parts()):
        return None
    found = ParametricPosterior(setup, None, 0, model, problem.predict)
    return None if found.future and found.future.short_mean() is None else found


class ParametricPosterior(ProductPosterior):
    """The posterior of a whole model. Without a `model`, it predicts nothing.

    `base` is that of the same model at other values of the parameters.
    """

    def __init__(
        self,
        setup: JointDensity,
        method: str | None,
        seed: int,
        model: ProbabilityModel | None = None,
        predict: float = 1.0,
        base: "ParametricPosterior | None" = None,
    ) -> None:
        try:
            self._whole: BayesUpdate = (base and base._whole.nearby(setup)) or infer_parts(
                setup, method, seed
            )
        except Impossible as fault:
            raise _located(fault, setup, model) from None
        assert isinstance(self._whole.posterior, ProductPosterior)
        super().__init__(self._whole.posterior.factors)
        self._predict, self.swept = predict, base is not None
        self.density, self.model, self._asked, self._seed = setup, model, method, seed
        self.setup = setup
        self.names = tuple(setup.owners())
        self.learned = bool(setup.samples)
        self._intrinsic: str | None = None
        formula = future_of(model, setup, predict) if model else None
        self.future = Predictive(formula, self, setup.values, seed) if formula else None
        self.predicts = bool(self.future)

    @cached_property
    def log_marginal(self) -> float:
        """The log probability of the data, with each improper prior at height 1."""
        return float(self._whole.log_marginal())

    @property
    def log_evidence(self) -> float | None:  # type: ignore[override]
        return self.log_marginal if self.learned and not self.density.arbitrary else None

    @property
    def relative_log_evidence(self) -> Value | None:
        return self._whole.log_marginal() if self.learned else None

    @property
    def remarks(self) -> Sequence[str]:  # type: ignore[override]
        found = []
        priors = self.model.prior if self.model else {}
        if len(own := [n for n, prior in priors.items() if prior.family.name == "jeffreys"]) > 1:
            found.append(f"Jeffreys' rule is applied to each of {listing(own)} separately.")
        if self._intrinsic:
            found.append(
                f"The prior of {self._intrinsic} is improper, so the test uses its intrinsic prior."
            )
        if self.future and self.future.simulated and self.method not in ("mcmc", "importance"):
            found.append(
                "The figures for next come from draws, and are good to two or three digits."
            )
        return found

    def marginal(self, name: str) -> Distribution:
        return self.future.marginal if self.future and name == NEXT else super().marginal(name)

    def nearby(self, values: Values) -> "ParametricPosterior":
        assert self.model is not None
        before = self.density.values
        if all(values[name] == before[name] for name in values.keys() & before.keys()):
            return self
        setup = joint_density(self.model, values, self.density)
        return ParametricPosterior(setup, self._asked, self._seed, self.model, self._predict, self)

    def mean(self, name: str) -> Value:
        return self._next_mean if name == NEXT else super().mean(name)

    @cached_property
    def _next_mean(self) -> Value:
        assert self.future is not None
        short = self.future.short_mean()
        return self.future.mean if short is None else short

    def has_mean(self, names: Sequence[str], f: Callable[[Values], Value]) -> bool:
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
        tied = not self.independent(names)
        return not (
            diverges(tails, middle, f, tied) or (tied and diverges_on_ridge(tails, middle, f))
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
        parts = [own for name in weights if isinstance(own := self.marginal(name).exact, Normal)]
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
        setup = self.density.before({*names, *(future.names if future else ())} - {NEXT})
        if not all(prior.proper for prior in setup.priors.values()):
            return None
        before = ParametricPosterior(setup, None, self._seed)
        before.future = future and Predictive(future.formula, before, setup.values, self._seed)
        return before

    def priors_given_scale(self, names: Sequence[str]) -> Sequence[Posterior]:
        if NEXT in names:
            return []
        setup = self.density.before(names)
        loose = {name: prior for name, prior in setup.priors.items() if not prior.proper}
        if loose.keys() & {*names}:
            return []
        found = []
        # Each takes other values than the rest, so that no difference between two stays fixed.
        for t in (0.0, -3.0, 3.0):
            point = {
                name: Expression(float(Unconstrain(prior.low, prior.high).value(t / at)), name)
                for at, (name, prior) in enumerate(loose.items(), 1)
            }
            found.append(ParametricPosterior(setup.under(point), None, self._seed))
        return found

    def log_evidence_at(self, point: Mapping[str, Expression], values: Values) -> float:
        if not point.keys() <= self.density.priors.keys():
            return super().log_bayes_factor(point, values)
        for name, value in point.items():
            low, high, _ = allowed(
                name, [*uses_of(name, [s.likelihood for s in self.density.samples])]
            )
            if value.names <= values.keys() and not low <= value(values) <= high:
                hint = f"its range is {low:g} to {high:g}"
                raise ProblemError(f"{name} cannot be {value(values):g}", value.place, hint)
        try:
            method = None if self._asked == "exact" else self._asked
            return infer_parts(self.density.under(point), method, self._seed).log_marginal()
        except Impossible:
            return -np.inf

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        if not point.keys() <= self.density.priors.keys():
            return super().log_bayes_factor(point, values)
        null = self.log_evidence_at(point, values)
        loose = [name for name in point if self.density.priors[name].arbitrary]
        if not loose:
            return null - self.log_marginal
        name, value = loose[0], point[loose[0]]
        if len(point) > 1 or not value.names <= values.keys():
            raise arbitrary_factor(loose, value.place)
        from bayesdec_cli.inference.parametric.intrinsic import intrinsic_prior

        assert self.model is not None
        intrinsic = self.density.priors[name]._replace(
            log_density=intrinsic_prior(self.model, name, float(value(values)), values),
            parents=frozenset(self.density.priors) - {name},
            powers=None,
        )
        alternative = self.density._replace(priors={**self.density.priors, name: intrinsic})
        self._intrinsic = name
        return null - infer_parts(alternative, None, self._seed).log_marginal()


def _located(fault: Impossible, setup: JointDensity, model: ProbabilityModel | None) -> Impossible:
    """At the first observation that is out of the likelihood's reach, if there is one."""
    ranges = {name: (prior.low, prior.high) for name, prior in setup.priors.items()}
    hint = "check the data, and the ranges that the prior and the likelihood allow"
    for _, likelihood, data, whole in model.samples if model else ():
        if isinstance(data, Column) and not whole:
            try:
                require_within_reach(likelihood, data, setup.values, ranges)
            except ProblemError as error:
                return Impossible(error.faults[0].message, error.faults[0].place, hint)
    places = [sample.likelihood.place for sample in setup.samples]
    return Impossible(fault.faults[0].message, [*places, setup.place][0], hint)


# Former names, until their importers have moved.
Fitted = ParametricPosterior
