"""Conjugate pairs of one unknown: a likelihood, and the family of priors that it leaves closed.

As a function of the unknown x, each of these likelihoods is a kernel with two numbers, a and b.
A prior of the same form has its own a and b, and Bayes' rule adds them (Raiffa and Schlaifer, 1961,
chapter 3). With h a power of x, such as a precision where x is a standard deviation:

    family   kernel                    likelihoods
    beta     x^a (1 - x)^b             Bernoulli, binomial, geometric, negative binomial
    gamma    h^a exp(-b h)             Poisson, exponential, gamma, the sd of a normal or lognormal
    normal   exp(-a x^2 / 2 + b x)     the mean of a normal or lognormal

The results are exact, and every number may be an array: a sweep is then one update.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bayesdec_cli.core.algebra import affine, power_of, term_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.expression import names_of
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import (
    Beta,
    BetaPrime,
    Exponential,
    Gamma,
    HalfNormal,
    InverseGamma,
    Lognormal,
    Lomax,
    Normal,
    StudentT,
    Uniform,
    gamma_root,
)
from bayesdec_cli.distributions.discrete import BetaBinomial, Binomial, NegativeBinomial
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.observations import Observations
from bayesdec_cli.inference.parametric.priors import PriorDensity, is_complement

Kernel: TypeAlias = tuple[Value, Value]
# A distribution, or else an improper prior, which may be the limit of a family.
Belief: TypeAlias = Distribution | PriorDensity


class ConjugateFamily(ABC):
    """The priors that have one form of kernel."""

    @abstractmethod
    def kernel(self, belief: Belief) -> Kernel | None:
        """The a and b of a belief, or None if it is not of this family."""

    @abstractmethod
    def member(self, a: Value, b: Value) -> Distribution:
        """The distribution with this kernel, which is not `valid` where that is improper."""

    def updated(self, belief: Belief, a: Value, b: Value) -> Distribution | None:
        before = self.kernel(belief)
        return before and self.member(before[0] + a, before[1] + b)


@dataclass(frozen=True)
class BetaFamily(ConjugateFamily):
    def kernel(self, belief: Belief) -> Kernel | None:
        match belief:
            case Beta(arguments=(a, b)):
                return a, b
            case Uniform(arguments=(low, high)) if np.all(low == 0) and np.all(high == 1):
                return 1.0, 1.0
            case PriorDensity(powers=(a, b)):
                return a + 1, b + 1
        return None

    def member(self, a: Value, b: Value) -> Distribution:
        return Beta(a, b)


@dataclass(frozen=True)
class GammaFamily(ConjugateFamily):
    """The unknown to this `power` has a gamma distribution, of shape a and rate b."""

    power: float

    def kernel(self, belief: Belief) -> Kernel | None:
        match belief, self.power:
            case (Gamma(arguments=(a, b)), 1) | (InverseGamma(arguments=(a, b)), -1):
                return a, b
            case Exponential(arguments=(rate,)), 1:
                return 1.0, rate
            case HalfNormal(arguments=(scale,)), 2:
                return 0.5, 0.5 / scale**2
            case PriorDensity(powers=(exponent, 0), low=0, high=np.inf), _:
                return (exponent + 1) / self.power, 0.0
        return None

    def member(self, a: Value, b: Value) -> Distribution:
        return gamma_root(a, b, self.power) if np.all(a > 0) and np.all(b > 0) else Gamma(0, 0)


@dataclass(frozen=True)
class NormalFamily(ConjugateFamily):
    """a is the precision, and b the precision times the mean."""

    def kernel(self, belief: Belief) -> Kernel | None:
        if isinstance(belief, Normal):
            return belief.scale**-2, belief.location / belief.scale**2
        return (0.0, 0.0) if isinstance(belief, PriorDensity) and belief.flat_on_line else None

    def member(self, a: Value, b: Value) -> Distribution:
        with np.errstate(all="ignore"):
            return Normal(np.divide(b, a), np.power(a, -0.5))


class ConjugatePair(ABC):
    """A likelihood in which one argument names the unknown, with its conjugate `family`.

    `at_one` is the likelihood where the unknown is 1, and so holds all that is known of it.
    """

    def __init__(self, family: ConjugateFamily, at_one: Any) -> None:
        self.family, self.at_one = family, at_one

    @abstractmethod
    def kernel(self, data: Observations) -> Kernel | None:
        """What the data add to a and b, or None where they are not of that form."""

    def predictive(self, belief: Distribution) -> Distribution | None:
        """The likelihood averaged over a belief, where that has a formula."""
        return None

    def posterior(self, belief: Belief, data: Observations) -> Distribution | None:
        added = self.kernel(data)
        return added and self.family.updated(belief, *added)

    def conjugate_form(self, belief: Distribution) -> Distribution | None:
        """The same belief as a member of the family: a uniform is a beta."""
        return self.family.updated(belief, 0.0, 0.0)


class _SuccessProbability(ConjugatePair):
    """The unknown is the probability of success, or of failure if it is `flipped`."""

    def __init__(self, at_one: Distribution, flipped: bool) -> None:
        super().__init__(BetaFamily(), at_one)
        self._order = -1 if flipped else 1
        self._fixed_trials = isinstance(at_one, Binomial)

    def kernel(self, data: Observations) -> Kernel:
        if self._fixed_trials:
            counts = data.total, data.n * self.at_one.n - data.total
        else:
            counts = data.n * self.at_one.r, data.total
        return counts[:: self._order]  # type: ignore[return-value]

    def predictive(self, belief: Distribution) -> Distribution | None:
        if self._fixed_trials and isinstance(belief, Beta):
            return BetaBinomial(self.at_one.n, *belief.arguments[:: self._order])
        return None


class _PoissonRate(ConjugatePair):
    def kernel(self, data: Observations) -> Kernel | None:
        return (data.total, data.n * self.at_one.rate) if np.all(self.at_one.rate > 0) else None

    def predictive(self, belief: Distribution) -> Distribution | None:
        if isinstance(belief, Gamma) and self.family == GammaFamily(1):
            return NegativeBinomial(belief.shape, belief.rate / (belief.rate + self.at_one.rate))
        return None


class _GammaRate(ConjugatePair):
    """Of a gamma with a known shape, or of an exponential."""

    def kernel(self, data: Observations) -> Kernel | None:
        shape, rate = self.at_one.shape if isinstance(self.at_one, Gamma) else 1.0, self.at_one.rate
        return (data.n * shape, data.total * rate) if np.all(rate > 0) else None

    def predictive(self, belief: Distribution) -> Distribution | None:
        match self.at_one, belief, self.family:
            case Exponential(arguments=(rate,)), Gamma(arguments=(a, b)), GammaFamily(1):
                return Lomax(a, b / rate)
            case Gamma(arguments=(shape, rate)), InverseGamma(arguments=(a, b)), GammaFamily(-1):
                return BetaPrime(shape, a, b / rate)
        return None


class _NormalSpread(ConjugatePair):
    def kernel(self, data: Observations) -> Kernel | None:
        data = data.logs if isinstance(self.at_one, Lognormal) else data
        centre, sd = self.at_one.arguments
        if data.squares is None or not np.all(sd > 0):
            return None
        return data.n / 2, (data.squares + data.n * (data.mean - centre) ** 2) / (2 * sd**2)


class _NormalMean(ConjugatePair):
    """The mean is `intercept` plus `slope` times the unknown."""

    def __init__(self, at_one: Distribution, intercept: Value, slope: Value) -> None:
        super().__init__(NormalFamily(), at_one)
        self._intercept, self._slope, self._sd = intercept, slope, at_one.arguments[1]

    def kernel(self, data: Observations) -> Kernel:
        data = data.logs if isinstance(self.at_one, Lognormal) else data
        weight = data.n * self._slope / self._sd**2
        return weight * self._slope, weight * (data.mean - self._intercept)

    def predictive(self, belief: Distribution) -> Distribution | None:
        if isinstance(belief, Normal) and isinstance(self.at_one, Normal):
            spread = np.hypot(self._slope * belief.scale, self._sd)
            return Normal(self._intercept + self._slope * belief.location, spread)
        return None


def conjugate_pair(name: str, likelihood: Formula, values: Values) -> ConjugatePair | None:
    """The pair that a likelihood makes with the unknown `name`, given all its other names."""
    used = [key for key, number in likelihood.arguments.items() if name in names_of(number)]
    if len(used) != 1 or likelihood.components or likelihood.parts:
        return None
    term = term_of(likelihood.arguments[used[0]])
    at_one, power = likelihood.unchecked({**values, name: 1.0}), power_of(term, name)
    match likelihood.family.name, used[0]:
        case _, "p" if term == name or is_complement(term, name):
            return _SuccessProbability(at_one, flipped=term != name)
        case "poisson", "rate" if power:
            return _PoissonRate(GammaFamily(power), at_one)
        case "exponential" | "gamma", "rate" if power:
            return _GammaRate(GammaFamily(power), at_one)
        case ("normal", "sd") | ("lognormal", "sigma") if power:
            return _NormalSpread(GammaFamily(-2 * power), at_one)
        case ("normal", "mean") | ("lognormal", "mu"):
            if (line := affine(term, [name], values)) and line.slopes:
                return _NormalMean(at_one, line.constant, line.slopes[name])
    return None


def log_evidence(posterior: Distribution, log_joint: Callable[[Value], Value]) -> Value:
    """The log probability of the data, by Bayes' rule turned round (Chib, 1995).

    It is the prior times the likelihood, `log_joint`, over the posterior, at any one value.
    """
    with np.errstate(all="ignore"):
        x = np.where(np.isfinite(posterior.mean), posterior.mean, posterior.mode)
        return (log_joint(x) - posterior.logpdf(x))[()]


# In Pearson's and Ord's families, the partial expectation is the density times these.
_PEARSON: dict[type[Distribution], Callable[[Any, Array], Array]] = {
    Normal: lambda x, c: x.scale**2,
    StudentT: lambda x, c: (x.df * x.scale**2 + (c - x.location) ** 2) / (x.df - 1),
    Beta: lambda x, c: c * (1 - c) / (x.a + x.b),
    Gamma: lambda x, c: c / x.rate,
    InverseGamma: lambda x, c: c**2 / (x.shape - 1),
    BetaPrime: lambda x, c: c * (c + x.scale) / (x.b - 1),
    BetaBinomial: lambda x, c: (x.n - c) * (x.a + c) / (x.a + x.b),
    NegativeBinomial: lambda x, c: (c + x.r) * (1 - x.p) / x.p,
}


def partial_expectation(x: Distribution, cut: Array) -> Array:
    """E[(mean - x) 1(x <= cut)], for a pair's prior or predictive (Diaconis and Zabell, 1991).

    The `cut` of a discrete distribution must be a whole number.
    """
    density = x.pdf(cut)
    return np.where(density < np.inf, density, 0) * _PEARSON[type(x)](x, cut)
