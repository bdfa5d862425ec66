"""Exact posteriors under conjugate priors (Gelman and others, 2013, chapters 2, 3 and 14).

- `one_unknown`: a pair from `pairs`, under one prior of its family or a mixture of them.
- `dirichlet`: the shares of a whole, learned from a count of each.
- `linear_normal`: normal observations whose means are affine in normal or flat unknowns, with at
  most one unknown scale. Each sample and each normal prior is a row of a weighted least-squares
  problem. This covers the normal-gamma model, samples that share a variance, and hierarchies whose
  variances are known.

Each evidence is the joint density over the posterior density, at one point.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import affine, call, power_of, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp, softmax
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Term, names_in
from bayesdec_cli.distributions.base import SCORES, Distribution
from bayesdec_cli.distributions.continuous import (
    Beta,
    Lognormal,
    Normal,
    gamma_root,
)
from bayesdec_cli.distributions.empirical import Empirical
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.distributions.mixture import Mixture
from bayesdec_cli.distributions.parts import Dirichlet
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.inference.parametric.density import (
    BayesUpdate,
    JointDensity,
    improper,
)
from bayesdec_cli.inference.parametric.observations import BY_PARTS, Observations, RowObservations
from bayesdec_cli.inference.parametric.pairs import (
    ConjugateFamily,
    GammaFamily,
    conjugate_pair,
    log_evidence,
)
from bayesdec_cli.inference.posterior import (
    Posterior,
    UnivariatePosterior,
    WeightedDraws,
    diagnose,
    transformed,
)
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.numerics.nested_quadrature import Joint

# The draws that `--method mcmc` makes of a Dirichlet, and the chains into which they are dealt.
_GIBBS_DRAWS, _GIBBS_CHAINS = 64_000, 4
# With its columns scaled to length 1, a design with a smaller singular value lacks full rank.
_SINGULAR = 1e-13


def one_unknown(density: JointDensity) -> BayesUpdate | None:
    """None unless every sample is conjugate to the prior. Without data, any proper prior is."""
    [(name, prior)] = density.priors.items()
    stated = prior.formula.unchecked(density.values) if prior.formula else None
    if density.conditions or (prior.discrete and density.samples):
        return None
    if not density.samples:
        return BayesUpdate.of(UnivariatePosterior(name, stated), 0.0) if stated else None
    families = set()
    a: Value = 0.0
    b: Value = 0.0
    for likelihood, data in density.samples:
        if (found := _kernel(name, likelihood, data, density.values)) is None:
            return None
        families.add(found[0])
        a, b = a + found[1], b + found[2]
    family, *others = families
    mixture = stated if isinstance(stated, Mixture) else None
    beliefs = mixture.components if mixture else [stated or prior]
    updated = [after for belief in beliefs if (after := family.updated(belief, a, b))]
    if others or len(updated) < len(beliefs):
        return None
    if not all(after.valid.all() for after in updated):
        raise Impossible if prior.proper else improper([name], density)
    if mixture is None:
        # A sweep seldom asks for the evidence, which takes log-gamma functions.
        evidence = partial(log_evidence, updated[0], partial(density.along, name))
        return BayesUpdate(UnivariatePosterior(name, updated[0]), evidence)

    def log_joint(before: Distribution, x: Value) -> Value:
        return before.logpdf(x) + density.log_likelihood({name: x})

    pairs = zip(mixture.components, updated, strict=True)
    logs = [log_evidence(after, partial(log_joint, before)) for before, after in pairs]
    logs = np.log(mixture.shares) + logs
    posterior = Mixture(softmax(logs), updated)
    return BayesUpdate.of(UnivariatePosterior(name, posterior), float(logsumexp(logs)))


def _kernel(
    name: str, likelihood: Formula, data: Observations, values: Values
) -> tuple[ConjugateFamily, Value, Value] | None:
    """A sample's conjugate family, and what the sample adds to its two numbers."""
    if not isinstance(data, RowObservations):
        pair = conjugate_pair(name, likelihood, values)
        return (pair.family, *added) if pair and (added := pair.kernel(data)) else None
    # The rows are a batch of samples, each of one observation.
    each = Observations.of(data.observed[None])
    if data.censored or not (found := _kernel(name, likelihood, each, {**values, **data.columns})):
        return None
    return found[0], (data.counts * found[1]).sum(), (data.counts * found[2]).sum()


class DirichletPosterior(Posterior):
    """`weights` are its parameters, by the names of the parts. Any sum of parts is beta."""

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
        return [Joint([SCORES] * min(len(names), len(self.names) - 1), partial(self._at, names))]

    def _at(self, names: Sequence[str], scores: Sequence[Array], _: Array) -> tuple[Values, Value]:
        """Stick breaking: each part takes its share of what those before it left."""
        found: dict[str, Value] = {}
        left: Value = 1.0
        logs: Value = 0.0
        for name, score in zip(names, scores, strict=False):
            share, more = self._share([name], list(found)).at_score(score)
            found[name], left, logs = left * share, left * (1 - share), logs + more
        return found | dict.fromkeys(names[len(scores) :], left), logs


class _GibbsDirichlet(DirichletPosterior):
    """By Gibbs sampling. All parts are drawn in one block, so no step depends on the last."""

    method = "mcmc"

    def __init__(self, weights: Mapping[str, float], seed: int) -> None:
        super().__init__(weights)
        self._draws = super().draws(self.names, _GIBBS_DRAWS, np.random.default_rng(seed))
        values = self._draws.values
        self._marginals = {name: Empirical(x) for name, x in values.items()}
        mixed = diagnose({name: x.reshape(-1, _GIBBS_CHAINS) for name, x in values.items()})
        means = {name: float(x.std() / _GIBBS_DRAWS**0.5) for name, x in values.items()}
        self.error = {"seed": seed, "draws": _GIBBS_DRAWS, **mixed, "mean": means}

    def marginal(self, name: str) -> Distribution:
        return self._marginals[name]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return self._draws


def dirichlet(density: JointDensity, name: str, method: str | None, seed: int) -> BayesUpdate:
    """Each weight of the prior `name` gains the count of its part."""
    formula, parts = density.priors[name].formula, list(density.owners())
    assert formula is not None
    counts = np.zeros(len(parts))
    conjugate = len(density.priors) == 1 and not density.conditions
    for likelihood, data in density.samples:
        named = [str(term_of(likelihood.arguments[part])) for part in likelihood.parts]
        conjugate &= likelihood.family.name in BY_PARTS and sorted(named) == sorted(parts)
        if conjugate:
            counts += np.asarray(data.total)[[*map(named.index, parts)]]
    if not conjugate:
        raise ProblemError(
            "a dirichlet is learned only from counts of its parts",
            formula.place,
            f"use it as categorical({name}) or multinomial(n, {name}), "
            "with numbers for its weights",
        )
    before = Dirichlet(*formula.unchecked(density.values).arguments)
    after = Dirichlet(*(before.weights + counts))
    log_joint = density.log_likelihood(dict(zip(parts, after.mean, strict=True)))
    log_joint += before.logpdf(after.mean)
    weights = dict(zip(parts, after.weights.tolist(), strict=True))
    posterior = _GibbsDirichlet(weights, seed) if method == "mcmc" else DirichletPosterior(weights)
    return BayesUpdate.of(posterior, float(log_joint - after.logpdf(after.mean)))


class NormalGammaPosterior(StudentPosterior):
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

    def _placed(self, standard: Values) -> dict[str, Array]:
        """The unknowns, from the spread and the others' standardised values."""
        sd = np.power(standard[self.spread], -self.power / 2)
        return {
            name: np.asarray(z if name == self.spread else self.centre[self._index[name]] + sd * z)
            for name, z in standard.items()
        }

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        standard = self._standard.draws(self._standard.names, count, rng).values
        return WeightedDraws(self._placed({**standard, self.spread: self._spread.draw(rng, count)}))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        if self.spread not in names:
            return super().joint(names)
        [spread] = self._spread.pieces(self.spread)
        [standard] = self._standard.joint([name for name in names if name != self.spread]) or ()
        return [transformed(spread.times(standard), self._placed)]


class _Equation(NamedTuple):
    """A `residual` that is normal about 0 with this `sd`, and stands for `size` observations
    with these `squares` about their own mean."""

    residual: Term
    sd: Term
    size: float = 1.0
    squares: float = 0.0


def _equations(density: JointDensity) -> tuple[list[_Equation], list[str], list[str]] | None:
    """Those of the samples and priors; the unknowns that are normal or flat; and the others."""
    rows, names, spreads = [], list[str](), list[str]()
    for likelihood, data in density.samples:
        if likelihood.family not in (Normal, Lognormal) or not data.identical:
            return None
        data = data.logs if likelihood.family is Lognormal else data
        mean, sd = map(term_of, likelihood.arguments.values())
        residual = call("*", math.sqrt(data.n), call("-", mean, float(data.mean)))
        rows.append(_Equation(residual, sd, float(data.n), float(data.squares or 0)))
    for name, prior in density.priors.items():
        if prior.formula and prior.formula.family is Normal:
            mean, sd = map(term_of, prior.formula.arguments.values())
            rows.append(_Equation(call("-", name, mean), sd))
            names.append(name)
        else:
            (names if prior.flat_on_line else spreads).append(name)
    tangled = any(names_in(r.residual) & {*spreads} or names_in(r.sd) & {*names} for r in rows)
    usable = rows and names and len(spreads) < 2 and not (tangled or density.conditions)
    return (rows, names, spreads) if usable else None


def _precision_prior(
    density: JointDensity, spread: str, rows: Sequence[_Equation]
) -> tuple[Value, Value, float] | None:
    """If every precision is in proportion to one power of `spread`, which has a gamma prior: the
    shape and rate of that prior, and the power."""
    prior, powers = density.priors[spread], {power_of(row.sd, spread) for row in rows}
    if len(powers) > 1 or not (power := powers.pop()) or prior.parents or prior.discrete:
        return None
    belief = prior.formula.unchecked(density.values) if prior.formula else prior
    kernel = GammaFamily(-2 * power).kernel(belief)
    return kernel and (*kernel, -2 * power)


def linear_normal(density: JointDensity) -> BayesUpdate | None:
    """A normal or normal-gamma posterior, or None if the model is not of that form."""
    if (found := _equations(density)) is None:
        return None
    rows, names, spreads = found
    at_one = {**density.values, **dict.fromkeys(spreads, 1.0)}
    forms = [form for row in rows if (form := affine(row.residual, names, at_one))]
    sds = np.array([value_of(row.sd, at_one) for row in rows])
    gamma = _precision_prior(density, spreads[0], rows) if spreads else None
    if len(forms) < len(rows) or not (sds > 0).all() or (spreads and gamma is None):
        return None

    design = np.array([[form.slopes.get(n, 0.0) for n in names] for form in forms]) / sds[:, None]
    targets = -np.array([form.constant for form in forms]) / sds
    sizes = np.linalg.norm(design, axis=0)
    left, singular, right = np.linalg.svd(design / np.where(sizes, sizes, 1), full_matrices=False)
    if len(singular) < len(names) or singular[-1] < _SINGULAR:
        raise improper(names, density)
    root = right.T / singular / sizes[:, None]
    centre, covariance = root @ (left.T @ targets), root @ root.T
    point = dict(zip(names, centre, strict=True))
    log_peak = np.log(singular * sizes).sum() - len(names) * math.log(2 * math.pi) / 2
    if gamma is None:
        normal = StudentPosterior(names, centre, covariance)
        return BayesUpdate(normal, partial(_log_ratio, density, point, log_peak))

    [spread], (shape, rate, power) = spreads, gamma
    misfit = np.square(design @ centre - targets).sum() if len(rows) > len(names) else 0.0
    shape = float(shape + (sum(row.size for row in rows) - len(names)) / 2)
    rate = float(rate + (misfit + np.array([row.squares for row in rows]) @ sds**-2) / 2)
    if shape <= 0 or rate <= 0:
        raise improper(spreads, density)
    posterior = NormalGammaPosterior(names, centre, covariance, spread, (shape, rate, power))
    point[spread] = posterior.typical
    log_peak += posterior.marginal(spread).logpdf(np.array(posterior.typical))
    log_peak += len(names) * power / 2 * math.log(posterior.typical)
    return BayesUpdate(posterior, partial(_log_ratio, density, point, log_peak))


def _log_ratio(density: JointDensity, point: Values, log_posterior: float) -> float:
    return float(density.log_density(point) - log_posterior)
