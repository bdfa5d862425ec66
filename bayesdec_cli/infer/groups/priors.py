"""The priors of the shared unknowns, as densities of mu, tau, sigma and w themselves."""

import numpy as np

from bayesdec_cli.infer.sinh_quadrature import Unknown
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.bounded import Beta, Uniform
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.improper import Flat, Jeffreys, Reciprocal
from bayesdec_cli.model.errors import Place, ProblemError
from bayesdec_cli.model.expression import evaluate
from bayesdec_cli.model.groups import MU, SIGMA, Groups, W


def prior_of(problem: Groups, name: str, values: Values) -> Distribution | float | None:
    """The known value, or the distribution of what the file states; None for w's default."""
    rate = problem.counts and name == MU
    if name not in problem.priors:
        return Uniform(0, 1) if rate else {SIGMA: Reciprocal(), W: None}.get(name, Flat())
    belief, power, place = problem.priors[name]
    if not isinstance(belief, Formula):
        return float(evaluate(belief, values)) ** (1 / power)
    found = belief.bind(values)
    if found.discrete or belief.parts:
        raise ProblemError(f"the prior of {name} must be continuous, and of one number", place)
    if not isinstance(found, Jeffreys):
        return Uniform(0, 1) if rate and isinstance(found, Flat) else found
    if name not in (MU, SIGMA):
        hint = "use flat, or a proper prior such as half_cauchy(10)"
        raise ProblemError(f"{name} has no usable Jeffreys prior", place, hint)
    return Beta(0.5, 0.5) if rate else Flat() if name == MU else Reciprocal()


def unknown_of(problem: Groups, name: str, prior: Distribution | None) -> Unknown:
    """A prior that reaches beyond the unknown's range is cut there: normal becomes half-normal."""
    if prior is None:
        # The correlation of two trials in a group, w / (1 + w), is uniform.
        return Unknown(0, np.inf, lambda w: -2 * np.log1p(w), True, problem.place)
    stated = problem.priors.get(name)
    power: float = stated.power if stated else 1
    place: Place = stated.place if stated else problem.place
    allowed = (0, np.inf) if name != MU else (0, 1) if problem.counts else (-np.inf, np.inf)
    ends = np.clip(np.array(prior.support, dtype=float), *allowed)
    mass = float(prior.sf(ends[0]) - prior.sf(ends[1])) if prior.proper else 1.0
    if not mass > 0:
        raise ProblemError(f"this prior rules out every value that {name} can take", place)

    def log_prior(x: Array) -> Array:
        if power == 1:
            return prior.logpdf(x) - np.log(mass)
        return prior.logpdf(x**power) + np.log(abs(power) / mass) + (power - 1) * np.log(x)

    with np.errstate(divide="ignore"):
        low, high = sorted((ends ** (1 / power)).tolist())
    return Unknown(low, high, log_prior, prior.proper, place, location=name == MU)
