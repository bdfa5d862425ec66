"""Conjugate pairs of one unknown, recognised from how the likelihood uses it.

A likelihood is reduced to a kernel in the unknown x: x^a (1 - x)^b, or h^a exp(-b h) where h is a
power of x, or a normal one with precision a and precision times centre b. A prior of the same form
adds its own a and b. All of it holds for arrays of parameter values too.

Shares of a whole, learned from counts.

Normal observations whose means are affine in normal unknowns, with at most one unknown scale.

Each sample and each normal prior is a row of a weighted least-squares problem. This covers the
normal-gamma model, samples that share a variance, and hierarchies with known variances.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, call, power_of, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Term, names_in, names_of
from bayesdec_cli.distributions.base import SCORES, Distribution
from bayesdec_cli.distributions.continuous import Beta, BetaPrime, Gamma, Lomax, Normal, gamma_root
from bayesdec_cli.distributions.discrete import BetaBinomial, NegativeBinomial
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.parts import Dirichlet
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.inference.combined import UnivariatePosterior
from bayesdec_cli.inference.parametric.density import (
    BayesUpdate,
    JointDensity,
    ObservedSample,
    improper,
)
from bayesdec_cli.inference.parametric.observations import BY_PARTS
from bayesdec_cli.inference.parametric.priors import PriorDensity, is_complement
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws, diagnose
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.numerics.nested_quadrature import Joint


class Kernel(NamedTuple):
    """`form` is `beta`, `normal`, or the power of the unknown that has a gamma kernel."""

    form: str | float
    a: Value
    b: Value


def _link(name: str, likelihood: Formula, values: Values) -> tuple[str, Term, Any]:
    """The one argument that names the unknown (else ""), its term, and the likelihood at 1."""
    used = [key for key, number in likelihood.arguments.items() if name in names_of(number)]
    if len(used) != 1 or likelihood.components or likelihood.parts:
        return "", 0.0, None
    term = term_of(likelihood.arguments[used[0]])
    return used[0], term, likelihood.unchecked({**values, name: 1.0})


def kernel_of(name: str, sample: ObservedSample, values: Values) -> Kernel | None:
    likelihood, data = sample
    key, term, at_one = _link(name, likelihood, values)
    family, power, n, total = likelihood.family.name, power_of(term, name), data.n, data.total
    match family, key:
        case _, "p" if term == name or is_complement(term, name):
            fixed = family in ("bernoulli", "binomial")
            seen = (total, n * at_one.n - total) if fixed else (n * at_one.r, total)
            return Kernel("beta", *(seen if term == name else seen[::-1]))
        case "poisson", "rate" if power and np.all(at_one.rate > 0):
            return Kernel(power, total, n * at_one.rate)
        case "exponential" | "gamma", "rate" if power and np.all(at_one.rate > 0):
            shape = at_one.shape if family == "gamma" else 1.0
            return Kernel(power, n * shape, total * at_one.rate)
        case "normal" | "lognormal", _ if key:
            data = data.logs if family == "lognormal" else data
            centre, sd = at_one.arguments
            if key in ("sd", "sigma") and power and np.all(sd > 0) and data.squares is not None:
                squares = data.squares + n * (data.mean - centre) ** 2
                return Kernel(-2 * power, n / 2, squares / (2 * sd**2))
            if key in ("mean", "mu") and (line := affine(term, [name], values)) and line.slopes:
                slope = line.slopes[name]
                weight = n * slope / sd**2
                return Kernel("normal", weight * slope, weight * (data.mean - line.constant))
    return None


def predictive_of(
    name: str, belief: Any, likelihood: Formula, values: Values
) -> Distribution | None:
    """The `likelihood` averaged over the distribution `belief`, where that has a formula."""
    key, term, at_one = _link(name, likelihood, values)
    match likelihood.family.name, key, belief.name, power_of(term, name):
        case "bernoulli" | "binomial", "p", "beta", _ if term == name or is_complement(term, name):
            return BetaBinomial(at_one.n, *belief.arguments[:: 1 if term == name else -1])
        case "poisson", "rate", "gamma", 1:
            return NegativeBinomial(belief.shape, belief.rate / (belief.rate + at_one.rate))
        case "exponential", "rate", "gamma", 1:
            return Lomax(belief.shape, belief.rate / at_one.rate)
        case "gamma", "rate", "inv_gamma", -1:
            return BetaPrime(at_one.shape, belief.shape, belief.scale / at_one.rate)
        case "normal", "mean", "normal", _ if line := affine(term, [name], values):
            slope = line.slopes.get(name, 0.0)
            spread = np.hypot(slope * belief.scale, at_one.scale)
            return Normal(line.constant + slope * belief.location, spread)
    return None


def gamma_kernel(
    prior: PriorDensity | None, stated: Any, power: float
) -> tuple[Value, Value] | None:
    """The shape and rate that a prior gives the unknown's `power`, where it is gamma or a limit."""
    if stated is None:
        assert prior is not None
        a, b = prior.powers or (0.0, 1.0)
        return ((a + 1) / power, 0.0) if not b and (prior.low, prior.high) == (0, np.inf) else None
    if (stated.name, power) in (("gamma", 1), ("inv_gamma", -1)):
        return stated.arguments
    if (stated.name, power) == ("half_normal", 2):
        return 0.5, 0.5 / stated.scale**2
    return (1.0, stated.rate) if (stated.name, power) == ("exponential", 1) else None


def update(stated: Any, kernel: Kernel, prior: PriorDensity | None = None) -> Distribution | None:
    """`stated` is a distribution or, where the `prior` is improper, None."""
    form, a, b = kernel
    family = stated and stated.name
    if form == "beta":
        if family == "beta":
            return Beta(stated.a + a, stated.b + b)
        if family == "uniform" and np.all(stated.low == 0) and np.all(stated.high == 1):
            return Beta(1 + a, 1 + b)
        powers = prior and prior.powers
        return Beta(powers[0] + 1 + a, powers[1] + 1 + b) if powers else None
    if form == "normal":
        if family == "normal":
            a, b = a + stated.scale**-2, b + stated.location / stated.scale**2
        elif not prior or (prior.powers, prior.low, prior.high) != ((0, 0), -np.inf, np.inf):
            return None
        with np.errstate(all="ignore"):
            return Normal(np.divide(b, a), np.power(a, -0.5))
    assert not isinstance(form, str)
    before = gamma_kernel(prior, stated, form)
    if before is not None and not (np.all(before[0] + a > 0) and np.all(before[1] + b > 0)):
        return Gamma(0, 0)
    return before and gamma_root(before[0] + a, before[1] + b, form)


def conjugate(setup: JointDensity) -> BayesUpdate | None:
    [(name, prior)] = setup.priors.items()
    if (
        setup.conditions
        or not (prior.formula or prior.powers)
        or (prior.discrete and setup.samples)
    ):
        return None
    stated: Any = prior.formula and prior.formula.unchecked(setup.values)
    components = getattr(stated, "components", [stated])
    if not setup.samples:
        return stated and BayesUpdate(UnivariatePosterior(name, _marginal(stated)), lambda: 0.0)
    kernels = [k for sample in setup.samples if (k := kernel_of(name, sample, setup.values))]
    if len(kernels) < len(setup.samples) or len({kernel.form for kernel in kernels}) > 1:
        return None
    kernel = Kernel(kernels[0].form, sum(k.a for k in kernels), sum(k.b for k in kernels))
    updated = [
        after for part in components if (after := update(part, kernel, None if stated else prior))
    ]
    if len(updated) < len(components):
        return None
    if not all(after.valid.all() for after in updated):
        raise Impossible if prior.proper else improper([name], setup)

    def evidence(before: Callable[[Value], Value], after: Distribution) -> Any:
        """Chib's identity: the prior times the likelihood over the posterior, at any one value."""
        x = after.mean if np.isfinite(after.mean).all() else after.mode
        with np.errstate(all="ignore"):
            return (before(x) + setup.log_likelihood({name: x}) - after.logpdf(x))[()]

    if len(components) == 1:
        after = updated[0]
        return BayesUpdate(
            UnivariatePosterior(name, after),
            lambda: evidence(lambda x: prior.log_density({**setup.values, name: x}), after),
        )
    with np.errstate(divide="ignore"):
        logs = np.log(stated.shares) + np.array(
            [*map(evidence, (c.logpdf for c in components), updated)]
        )
    total = float(logsumexp(logs))
    return BayesUpdate(
        UnivariatePosterior(name, _marginal(type(stated)(np.exp(logs - total), updated))),
        lambda: total,
    )


def _marginal(distribution: Any) -> Distribution:
    if distribution.name == "finite":
        from bayesdec_cli.distributions.empirical import Atoms

        return Atoms(distribution.values, distribution.shares)
    if distribution.name != "mixture":
        return distribution
    from bayesdec_cli.distributions.mixture import Mixture

    return Mixture(distribution.shares, distribution.components)


_DRAWS = 64_000


class DirichletPosterior(Posterior):
    def __init__(self, weights: Mapping[str, float]) -> None:
        self.names, self.weights = tuple(weights), weights

    def _share(self, names: Sequence[str], without: Sequence[str] = ()) -> Beta:
        """Of `names` together, in what the parts `without` leave."""
        others = sum(w for name, w in self.weights.items() if name not in (*names, *without))
        return Beta(sum(self.weights[name] for name in names), others)

    def marginal(self, name: str) -> Distribution:
        return self._share([name])

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        plain = set(weights.values()) == {1} and len(weights) < len(self.names)
        return self._share(list(weights)) if plain else None

    def log_density(self, point: Mapping[str, float]) -> float | None:
        """The parts that are not named count as one; the last of all follows from the rest."""
        shares = [*point.values()]
        weights = [self.weights[name] for name in point]
        if rest := sum(weight for name, weight in self.weights.items() if name not in point):
            shares, weights = [*shares, 1 - sum(shares)], [*weights, rest]
        return float(Dirichlet(*weights).logpdf(np.array(shares)))

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        found = Dirichlet(*self.weights.values()).draw(rng, count)
        return WeightedDraws(dict(zip(self.names, found, strict=True)))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        """Each part breaks its share off what those before it left."""
        free = names[: len(self.names) - 1]

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            found: dict[str, Value] = {}
            left: Value = 1.0
            logs: Value = 0.0
            for name, score in zip(free, coordinates, strict=True):
                share, more = self._share([name], list(found)).at_score(score)
                found[name], left, logs = left * share, left * (1 - share), logs + more
            return found | dict.fromkeys(names[len(free) :], left), logs

        return [Joint([SCORES] * len(free), at)]


class Drawn(DirichletPosterior):
    """By Gibbs sampling. All parts are drawn in one block, so no step depends on the last."""

    method = "mcmc"

    def __init__(self, weights: Mapping[str, float], seed: int) -> None:
        super().__init__(weights)
        self._draws = super().draws(self.names, _DRAWS, np.random.default_rng(seed))
        values = self._draws.values
        self._marginals = {name: Empirical(x) for name, x in values.items()}
        mixed = diagnose({name: x.reshape(-1, 4) for name, x in values.items()})
        means = {name: float(x.std() / _DRAWS**0.5) for name, x in values.items()}
        self.error = {"seed": seed, "draws": _DRAWS, **mixed, "mean": means}

    def marginal(self, name: str) -> Distribution:
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return self._draws


def dirichlet(setup: JointDensity, name: str, method: str | None, seed: int) -> BayesUpdate:
    formula = setup.priors[name].formula
    assert formula is not None
    parts = list(setup.owners())
    before = (
        Dirichlet(*formula.unchecked(setup.values).arguments) if len(setup.priors) == 1 else None
    )
    counts = dict.fromkeys(parts, 0.0)
    for likelihood, data in setup.samples:
        terms = [term_of(likelihood.arguments[part]) for part in likelihood.parts]
        if likelihood.family.name not in BY_PARTS or sorted(map(str, terms)) != sorted(parts):
            before = None
            break
        for term, count in zip(terms, np.asarray(data.total), strict=True):
            counts[str(term)] += count
    if before is None or setup.conditions:
        hint = (
            f"use it as categorical({name}) or multinomial(n, {name}), with numbers for its weights"
        )
        raise ProblemError(
            "a dirichlet is learned only from counts of its parts", formula.place, hint
        )
    after = Dirichlet(*(before.weights + np.array([*counts.values()])))
    likelihood_at_mean = setup.log_likelihood(dict(zip(parts, after.mean, strict=True)))
    evidence = float(likelihood_at_mean + before.logpdf(after.mean) - after.logpdf(after.mean))
    weights = dict(zip(parts, after.weights.tolist(), strict=True))
    return BayesUpdate(
        Drawn(weights, seed) if method == "mcmc" else DirichletPosterior(weights), lambda: evidence
    )


class NormalGamma(StudentPosterior):
    """The `spread` to the `power` is gamma, and given it the others are normal.

    Their covariance is `unit` over that power of the spread.
    """

    def __init__(
        self, names: Sequence[str], centre: Array, unit: Array, spread: str, gamma: Sequence[float]
    ) -> None:
        shape, rate, self.power = gamma
        super().__init__(names, centre, unit * rate / shape, 2 * shape)
        self.names, self.spread = (*names, spread), spread
        self.typical = (shape / rate) ** (1 / self.power)
        self._spread = gamma_root(shape, rate, self.power)
        self._standard = StudentPosterior(names, 0 * centre, unit)

    def marginal(self, name: str) -> Distribution:
        return self._spread if name == self.spread else super().marginal(name)

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:  # type: ignore[override]
        return None if self.spread in weights else super().combination(weights)

    def _placed(self, spread: Value, standard: Values) -> dict[str, Array]:
        sd = np.power(spread, -self.power / 2)
        found = {name: self.centre[self._index[name]] + sd * z for name, z in standard.items()}
        return found | {self.spread: np.asarray(spread)}

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        standard = self._standard.draws(self._standard.names, count, rng).values
        return WeightedDraws(self._placed(self._spread.draw(rng, count), standard))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        if self.spread not in names:
            return super().joint(names)
        inner = self._standard.joint([name for name in names if name != self.spread])
        assert inner is not None
        both = self._spread.pieces(self.spread)[0].times(inner[0])

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            values, logs = both.at(coordinates, case)
            standard = dict(values)
            return self._placed(standard.pop(self.spread), standard), logs

        return [Joint(both.axes, at)]


def linear_normal(setup: JointDensity) -> BayesUpdate | None:
    # Each row is a gap that is normal about 0, its sd, and its count with the squares within it.
    rows: list[tuple[Term, Term, float, float]] = []
    for likelihood, data in setup.samples:
        if likelihood.family.name not in ("normal", "lognormal"):
            return None
        data = data.logs if likelihood.family.name == "lognormal" else data
        mean, sd = map(term_of, likelihood.arguments.values())
        gap = call("*", math.sqrt(data.n), call("-", mean, float(data.mean)))
        rows.append((gap, sd, float(data.n), float(data.squares or 0)))
    names, spreads = [], []
    for name, prior in setup.priors.items():
        if prior.formula and prior.formula.family.name == "normal":
            mean, sd = map(term_of, prior.formula.arguments.values())
            rows.append((call("-", name, mean), sd, 1, 0))
        elif prior.powers != (0, 0) or prior.low > -np.inf or prior.high < np.inf or prior.discrete:
            spreads.append(name)
            continue
        names.append(name)
    if setup.conditions or not names or len(spreads) > 1 or not rows:
        return None
    if any(names_in(gap) & {*spreads} or names_in(sd) & {*names} for gap, sd, _, _ in rows):
        return None
    at_one = {**setup.values, **dict.fromkeys(spreads, 1.0)}
    forms = [form for gap, *_ in rows if (form := affine(gap, names, at_one))]
    sds = np.array([value_of(sd, at_one) for _, sd, _, _ in rows])
    if len(forms) < len(rows) or not (sds > 0).all():
        return None
    gamma = None
    for spread in spreads:
        prior, powers = setup.priors[spread], {power_of(sd, spread) for _, sd, _, _ in rows}
        if len(powers) > 1 or not (power := powers.pop()) or prior.parents or prior.discrete:
            return None
        stated = prior.formula and prior.formula.unchecked(setup.values)
        if (gamma := gamma_kernel(prior, stated, -2 * power)) is None:
            return None
    design = np.array([[form.slopes.get(n, 0.0) for n in names] for form in forms]) / sds[:, None]
    targets = -np.array([form.constant for form in forms]) / sds
    sizes = np.linalg.norm(design, axis=0)
    left, singular, right = np.linalg.svd(design / np.where(sizes, sizes, 1), full_matrices=False)
    if len(singular) < len(names) or singular[-1] < 1e-13:
        raise improper(names, setup)
    root = right.T / singular / sizes[:, None]
    centre, unit = root @ (left.T @ targets), root @ root.T
    log_peak = np.log(singular * sizes).sum() - len(names) * math.log(2 * math.pi) / 2
    point = dict(zip(names, centre, strict=True))
    if gamma is None or not power:
        return BayesUpdate(
            StudentPosterior(names, centre, unit),
            lambda: float(setup.log_density(point) - log_peak),
        )
    misfit = np.square(design @ centre - targets).sum() if len(rows) > len(names) else 0.0
    shape = float(gamma[0] + (sum(row[2] for row in rows) - len(names)) / 2)
    rate = float(gamma[1] + (misfit + np.array([row[3] for row in rows]) @ sds**-2) / 2)
    if shape <= 0 or rate <= 0:
        raise improper(spreads, setup)
    posterior = NormalGamma(names, centre, unit, spread, (shape, rate, -2 * power))
    typical = posterior.typical
    log_peak += posterior.marginal(spread).logpdf(np.array(typical))
    log_peak -= len(names) * power * math.log(typical)
    return BayesUpdate(
        posterior, lambda: float(setup.log_density(point | {spread: typical}) - log_peak)
    )
