"""Conjugate pairs of one unknown, recognised from how the likelihood uses it.

A likelihood is reduced to a kernel in the unknown x: x^a (1 - x)^b, or h^a exp(-b h) where h is a
power of x, or a normal one with precision a and precision times centre b. A prior of the same form
adds its own a and b. All of it holds for arrays of parameter values too.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.infer.averaged import Single
from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.exact import Exact
from bayesdec_cli.infer.parametric.factor import Factor, improper
from bayesdec_cli.infer.parametric.priors import Prior, is_complement
from bayesdec_cli.infer.parametric.setup import Seen, Setup
from bayesdec_cli.infer.peaks import Impossible
from bayesdec_cli.model.algebra import affine, power_of, term_of
from bayesdec_cli.model.arrays import Value, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.bounded import Beta
from bayesdec_cli.model.distributions.counts import BetaBinomial, NegativeBinomial
from bayesdec_cli.model.distributions.derived import BetaPrime, Lomax, gamma_root
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.positive import Gamma
from bayesdec_cli.model.distributions.real import Normal
from bayesdec_cli.model.expression import Term, names_of
from bayesdec_cli.model.numerics import log_sum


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


def kernel_of(name: str, sample: Seen, values: Values) -> Kernel | None:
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


def gamma_kernel(prior: Prior | None, stated: Any, power: float) -> tuple[Value, Value] | None:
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


def update(stated: Any, kernel: Kernel, prior: Prior | None = None) -> Distribution | None:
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


def conjugate(setup: Setup) -> Factor | None:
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
        return stated and Factor(Single(name, _marginal(stated)), lambda: 0.0)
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
        return Factor(
            Single(name, Exact(after)),
            lambda: evidence(lambda x: prior.log_density({**setup.values, name: x}), after),
        )
    with np.errstate(divide="ignore"):
        logs = np.log(stated.shares) + np.array(
            [*map(evidence, (c.logpdf for c in components), updated)]
        )
    total = float(log_sum(logs))
    return Factor(
        Single(name, _marginal(type(stated)(np.exp(logs - total), updated))), lambda: total
    )


def _marginal(distribution: Any) -> Marginal:
    if distribution.name == "finite":
        from bayesdec_cli.infer.marginals.sample import Atoms

        return Atoms(distribution.values, distribution.shares)
    if distribution.name != "mixture":
        return Exact(distribution)
    from bayesdec_cli.infer.marginals.mixture import Blend

    return Blend(distribution.shares, [Exact(part) for part in distribution.components])
