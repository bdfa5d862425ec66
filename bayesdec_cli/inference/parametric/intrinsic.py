"""Intrinsic priors, which give a point null a Bayes factor under an improper prior.

The arithmetic intrinsic prior (Berger and Pericchi, 1996) is the improper one times
E[m0(t) / m1(t) | unknowns], over minimal training samples t. For a point null it is proper, and
centred on the null at the scale of one such sample.

The formulas are for a model in `LocationScale` form, however the file wrote it: (y - location) /
exp(log scale) has a fixed distribution, where y is the observation or its log. In those two
coordinates `flat`, `reciprocal` and `jeffreys` are all exponentials, whether they were put on a
rate, a mean or a variance. A comparison of models reads its own in the same form, to average over
the training samples that were seen.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.algebra import Affine, affine, call, power_of, substitute, term_of, value_of
from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression, Term, names_in, names_of
from bayesdec_cli.distributions.base import Distribution, special
from bayesdec_cli.distributions.continuous import Cauchy, Exponential, Gumbel, Normal, Uniform
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.inference.parametric.model import ProbabilityModel
from bayesdec_cli.inference.parametric.priors import PriorDensity, prior_densities
from bayesdec_cli.model.data import DataRows

# The families whose last two arguments are a location and a scale.
_ON_THE_LINE = ("normal", "student_t", "cauchy", "laplace", "logistic", "gumbel")
# Beyond this a Bessel function is not computed, and is as good as its limit.
_BESSEL_LIMIT = 1e8
# So many Gauss-Legendre nodes, out to so many sds, average over a half-normal to about 1e-5.
_NODES, _REACH = 14, 5.5


class NoStandardForm(Exception):
    """The model is none of those that are known here."""


class Coordinate(NamedTuple):
    """u = `constant` + `slope` times the unknown `name`, or its log; or just `constant`.

    The prior's log density in u is `height` + `tilt` u.
    """

    constant: Value
    name: str | None = None
    slope: Value = 0.0
    logged: bool = False
    height: Value = 0.0
    tilt: float = 0.0

    def at(self, x: Value) -> Value:
        return self.constant + self.slope * (np.log(x) if self.logged else x)

    def log_jacobian(self, x: Value) -> Value:
        """log |du/dx|."""
        return np.log(np.abs(self.slope / x if self.logged else self.slope))


class LocationScale(NamedTuple):
    """y is the observation, or `logs` times its log. `standard` is that of y at (0, 0).

    A Gumbel with a `shape` stands for minus the log of a gamma variable of that shape.
    """

    standard: Distribution
    location: Coordinate
    log_scale: Coordinate
    logs: int = 0
    shape: Value = 1.0


class _CoordinateReader(NamedTuple):
    """Reads terms against the unknowns' `priors` and the other names' `values`."""

    priors: Mapping[str, PriorDensity]
    values: Values

    def known(self, term: Term) -> Value:
        if self._unknown(term):
            raise NoStandardForm
        return value_of(term, self.values)

    def _unknown(self, term: Term) -> str | None:
        names = names_in(term) & self.priors.keys()
        if len(names) > 1:
            raise NoStandardForm
        return next(iter(names), None)

    def _power(self, name: str) -> tuple[float, float]:
        """The prior's power of the unknown, and the log of its height at 1."""
        prior = self.priors[name]
        if prior.powers is None or prior.powers[1] or prior.high < np.inf or prior.discrete:
            raise NoStandardForm
        with np.errstate(all="ignore"):
            return prior.powers[0], float(prior.log_density({name: 1.0}))

    def linear(self, term: Term) -> Coordinate:
        if (name := self._unknown(term)) is None:
            return Coordinate(self.known(term))
        power, height = self._power(name)
        line = affine(term, [name], self.values)
        if power or self.priors[name].low > -np.inf or line is None or not line.slopes:
            raise NoStandardForm
        slope = line.slopes[name]
        return Coordinate(line.constant, name, slope, False, height - np.log(np.abs(slope)))

    def log(self, term: Term, sign: int = 1) -> Coordinate:
        """Of `sign` times the log of a term that is c x^k."""
        if (name := self._unknown(term)) is None:
            return Coordinate(sign * np.log(self.known(term)))
        power, height = self._power(name)
        k = power_of(term, name)
        at_one = value_of(term, {**self.values, name: 1.0})
        low = self.priors[name].low
        if not k or low > 0 or (low < 0 and k != 1) or np.all(np.less_equal(at_one, 0)):
            raise NoStandardForm
        constant, tilt = sign * np.log(at_one), (power + 1) / (sign * k)
        height = height - np.log(abs(k)) - tilt * constant
        return Coordinate(constant, name, sign * k, True, height, tilt)


def location_scale(
    likelihood: Formula, priors: Mapping[str, PriorDensity], values: Values
) -> LocationScale:
    """Raises NoStandardForm unless each unknown in `priors` is one of the two coordinates."""
    read, family = _CoordinateReader(priors, values), likelihood.family
    terms = [*map(term_of, likelihood.arguments.values())]
    fixed, extreme = Coordinate(0.0), Gumbel(0, 1)
    match family.name, terms:
        case name, [*others, location, scale] if name in _ON_THE_LINE:
            standard = family(*map(read.known, others), 0, 1)
            form = LocationScale(standard, read.linear(location), read.log(scale))
        case "half_normal" | "half_cauchy", [scale]:
            form = LocationScale(family(1), fixed, read.log(scale))
        case "lognormal", [mu, sigma]:
            form = LocationScale(Normal(0, 1), read.linear(mu), read.log(sigma), 1)
        case "pareto", [minimum, shape]:
            form = LocationScale(Exponential(1), read.log(minimum), read.log(shape, -1), 1)
        case "weibull", [shape, scale]:
            form = LocationScale(extreme, read.log(scale, -1), read.log(shape, -1), -1)
        case "exponential", [rate]:
            form = LocationScale(extreme, read.log(rate), fixed, -1)
        case "gamma" | "inv_gamma" as name, [shape, last]:
            form = LocationScale(
                extreme, read.log(last), fixed, -1 if name == "gamma" else 1, read.known(shape)
            )
        case "uniform", [low, high]:
            return _uniform(low, high, read)
        case _:
            raise NoStandardForm
    names = [c.name for c in (form.location, form.log_scale) if c.name]
    if sorted(names) != sorted(priors):
        raise NoStandardForm
    return form


def _uniform(low: Term, high: Term, read: _CoordinateReader) -> LocationScale:
    """The scale is the width, and the location any point at a fixed share of it."""
    start, end = (affine(term, read.priors, read.values) for term in (low, high))
    if start is None or end is None or {*start.slopes, *end.slopes} != {*read.priors}:
        raise NoStandardForm
    slopes = {name: end.slopes.get(name, 0.0) - start.slopes.get(name, 0.0) for name in read.priors}
    width = Affine(end.constant - start.constant, {n: s for n, s in slopes.items() if np.any(s)})
    if not width.slopes:
        return LocationScale(Uniform(0, 1), read.linear(low), Coordinate(np.log(width.constant)))
    name, *others = width.slopes
    if others:
        if sorted([low, high], key=str) != sorted(read.priors):
            raise NoStandardForm
        first, second = read.linear(low), read.linear(high)
        return LocationScale(Uniform(0, 1), first, second._replace(logged=True, tilt=1.0))
    share = float(start.slopes.get(name, 0.0) / width.slopes[name])
    location = read.linear(substitute(low, {name: 0.0}))
    if np.any(width.constant) or not (location.name or -1 <= share <= 0):
        raise NoStandardForm
    scale = read.log(call("*", float(width.slopes[name]), name))
    return LocationScale(Uniform(share, share + 1), location, scale)


def intrinsic_prior(
    model: ProbabilityModel, name: str, null: float, values: Values
) -> Callable[[Values], Array]:
    """The log density of `name`, given the other unknowns, against the null that it is `null`."""
    priors = prior_densities(model, values)
    samples = [sample for sample in model.samples if name in sample.likelihood.names]

    def log_density(known: Values) -> Array:
        # A likelihood for the whole sample is that of one observation at n = 1.
        known = {**values, **known, **({"n": 1.0} if samples[0].aggregate else {})}
        with np.errstate(all="ignore"):
            logs = _log_density(samples[0].likelihood, priors, name, null, known)
            return np.where(np.isnan(logs), -np.inf, logs)

    place = model.prior[name].place
    try:
        if len(samples) != 1 or any(name in prior.parents for prior in priors.values()):
            raise NoStandardForm
        if isinstance(samples[0].data, DataRows) and samples[0].data.columns:
            raise NoStandardForm
        at_null = log_density(dict.fromkeys(model.unknowns, 1.0) | {name: null})
    except NoStandardForm:
        raise ProblemError(
            f"the prior of {name} is improper, and no intrinsic prior is known for it here, "
            "so the Bayes factor would be arbitrary",
            place,
            "give it a proper prior, such as cauchy(0, 1), or test a region, such as an interval",
        ) from None
    if not np.isfinite(at_null).all():
        message = f"{name} = {null:g} is at the end of its range, where it has no intrinsic prior"
        raise ProblemError(message, place, "give it a proper prior")
    return log_density


def two_sample_prior(
    model: ProbabilityModel, name: str, null: Expression, values: Values
) -> Callable[[Values], Array] | None:
    """The log density of one normal sample's mean `name`, against the null that it is the other
    sample's mean, perhaps plus a number. None unless the model is of that form."""
    priors = prior_densities(model, values)
    line = affine(null.term, priors, values)
    if line is None or [*line.slopes.values()] != [1]:
        return None
    means, sds = [name, *line.slopes], []
    for mean in means:
        own = [
            s.likelihood for s in model.samples if mean in s.likelihood.names and not s.aggregate
        ]
        if len(own) != 1 or own[0].family.name not in ("normal", "lognormal"):
            return None
        centre, sd = map(term_of, own[0].arguments.values())
        usable = names_in(sd) <= {*priors, *values} - {*means} and priors[mean].flat_on_line
        if centre != mean or not usable or any(mean in p.parents for p in priors.values()):
            return None
        sds.append(sd)
    improper = [{n for n in names_in(sd) if n in priors and priors[n].arbitrary} for sd in sds]
    if improper[0] & improper[1] and sds[0] != sds[1]:
        return None

    def log_density(known: Values) -> Array:
        known = {**values, **known}
        gap, (first, second) = (
            known[name] - null.unchecked(known),
            (value_of(s, known) for s in sds),
        )
        logs: Value
        with np.errstate(all="ignore"):
            if improper[0] & improper[1]:
                # Three observations train it, and their contrast has 3 times the variance of one.
                logs = _with_unknown_sd(gap / (math.sqrt(3) * first)) - np.log(math.sqrt(3) * first)
            else:
                logs = _behrens_fisher(gap, first, second, [*map(bool, improper)])
            return np.where(np.isnan(logs), -np.inf, logs)

    return log_density


def _behrens_fisher(gap: Value, first: Value, second: Value, improper: list[bool]) -> Value:
    """Of the `gap` between two means, each of whose sds is known, or has an `improper` prior.

    A known sd is trained by one observation, which leaves a normal about it. Any other takes two,
    which leave a Cauchy of half their distance. So the prior is a Voigt profile, averaged over the
    sum of those half-distances: two half-normals with the scales a and b.
    """
    pairs = list(zip((first, second), improper, strict=True))
    normal = np.sqrt(sum(np.square(sd) * (0.5 if unknown else 2) for sd, unknown in pairs))
    if not any(improper):
        return Normal(0, normal).logpdf(gap)
    a, b = (sd / math.sqrt(2) * unknown for sd, unknown in pairs)
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    total: Value = 0.0
    mass: Value = 0.0
    for s, weight in zip((nodes + 1) * _REACH / 2, weights, strict=True):
        shape = sum(special().erf(s * np.divide(x, y) / math.sqrt(2)) for x, y in ((a, b), (b, a)))
        share = weight * math.exp(-s * s / 2) * shape
        total = total + share * special().voigt_profile(gap, normal, s * np.hypot(a, b))
        mass = mass + share
    return np.log(total / mass)


def _with_unknown_sd(z: Value) -> Value:
    """Of a normal mean's distance from the null, in sds. Two observations train both."""
    return np.log(2 * np.where(z == 0, 1.0, special().dawsn(z) / z)) - 1.5 * math.log(math.pi)


def _log_density(
    likelihood: Formula, priors: Mapping[str, PriorDensity], name: str, null: float, known: Values
) -> Value:
    own, x = {name: priors[name]}, known[name]
    if likelihood.family.name == "poisson":
        rate = _CoordinateReader(own, known).log(term_of(likelihood.arguments["rate"]))
        return _poisson(rate.at(x), rate.at(null), rate.tilt) + rate.log_jacobian(x)
    form = location_scale(likelihood, own, known)
    tested = form.location if form.location.name else form.log_scale
    gap = tested.at(x) - tested.at(null)
    if tested is form.log_scale:
        return _of_log_scale(form, gap) + tested.log_jacobian(x)
    spread = list(likelihood.arguments.values())[-1]
    improper = any(priors[n].arbitrary for n in names_of(spread) if n in priors)
    log_scale = form.log_scale.constant
    logs = _of_location(form, gap / np.exp(log_scale), improper)
    return logs - log_scale + tested.log_jacobian(x)


def _of_location(form: LocationScale, z: Value, improper_scale: bool) -> Value:
    """Of the distance `z` from the null, in scales."""
    match form.standard.name:
        case "normal" if improper_scale:
            return _with_unknown_sd(z)
        case "normal":
            return Normal(0, math.sqrt(2)).logpdf(z)
        case "cauchy":
            return Cauchy(0, 2).logpdf(z)
        case "gumbel":
            return _of_log_rate(z, form.shape, form.location.tilt * np.exp(form.log_scale.constant))
    raise NoStandardForm


def _of_log_scale(form: LocationScale, gap: Value) -> Value:
    """Of the `gap` from the null in the log of the scale."""
    scale: Coordinate = form.log_scale
    if form.standard.name in ("normal", "half_normal"):
        return _of_log_rate(-2 * gap, 0.5, -scale.tilt / 2) + math.log(2)
    if form.standard.name == "exponential":
        return _of_log_rate(-gap, 1.0, -scale.tilt)
    if form.standard.name == "uniform" and not scale.tilt:
        return -np.abs(gap) - math.log(2)
    raise NoStandardForm


def _of_log_rate(gap: Value, shape: Value, tilt: Value) -> Value:
    """Where each observation gives a gamma of that shape, the rates' ratio is beta prime."""
    shape = shape * np.maximum(np.floor(-tilt / shape) + 1, 1)
    constant = special().betaln(shape + tilt, shape)
    return (shape + tilt) * gap - (2 * shape + tilt) * np.logaddexp(0, gap) - constant


def _poisson(log_rate: Value, log_null: Value, tilt: float) -> Value:
    """A mixture of gammas, over the counts that the null gives and that train the prior."""
    if tilt < 0:
        raise NoStandardForm
    root, null = np.exp(log_rate / 2), np.exp(log_null / 2)
    logs = (1 + tilt) / 2 * log_rate + (1 - tilt) / 2 * log_null - (root - null) ** 2
    argument = 2 * root * null
    held = np.minimum(argument, _BESSEL_LIMIT)
    logs = logs + np.log(special().ive(tilt - 1, held)) - np.log(argument / held) / 2
    return logs if tilt else logs - np.log(-np.expm1(-(null**2)))
