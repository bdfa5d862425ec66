"""Intrinsic priors, which give a point null a Bayes factor under an improper prior.

The arithmetic intrinsic prior (Berger and Pericchi, 1996) is the improper one times
E[m0(t) / m1(t) | unknowns], over minimal training samples t. For a point null it is proper, and
centred on the null at the scale of one such sample.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from bayesdec_cli.infer.forms import Coordinate, Form, NoForm, Reader, form_of
from bayesdec_cli.infer.parametric.priors import Prior, resolve
from bayesdec_cli.model.algebra import term_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import special
from bayesdec_cli.model.distributions.formula import Formula
from bayesdec_cli.model.distributions.real import Cauchy, Normal
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import names_of
from bayesdec_cli.model.parametric import Model


def intrinsic_prior(
    model: Model, name: str, null: float, values: Values
) -> Callable[[Values], Array]:
    """The log density of `name`, given the other unknowns, against the null that it is `null`."""
    priors = resolve(model, values)
    samples = [sample for sample in model.samples if name in sample.likelihood.names]

    def log_density(known: Values) -> Array:
        # A likelihood for the whole sample is that of one observation at n = 1.
        known = {**values, **known, **({"n": 1.0} if samples[0].whole else {})}
        with np.errstate(all="ignore"):
            logs = _log_density(samples[0].likelihood, priors, name, null, known)
            return np.where(np.isnan(logs), -np.inf, logs)

    place = model.prior[name].place
    try:
        if len(samples) != 1 or any(name in prior.parents for prior in priors.values()):
            raise NoForm
        at_null = log_density(dict.fromkeys(model.unknowns, 1.0) | {name: null})
    except NoForm:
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


def _log_density(
    likelihood: Formula, priors: Mapping[str, Prior], name: str, null: float, known: Values
) -> Value:
    own, x = {name: priors[name]}, known[name]
    if likelihood.family.name == "poisson":
        rate = Reader(own, known).log(term_of(likelihood.arguments["rate"]))
        return _poisson(rate.at(x), rate.at(null), rate.tilt) + rate.log_stretch(x)
    form = form_of(likelihood, own, known)
    tested = form.location if form.location.name else form.log_scale
    gap = tested.at(x) - tested.at(null)
    if tested is form.log_scale:
        return _of_log_scale(form, gap) + tested.log_stretch(x)
    spread = list(likelihood.arguments.values())[-1]
    loose = any(priors[n].arbitrary for n in names_of(spread) if n in priors)
    log_scale = form.log_scale.constant
    logs = _of_location(form, gap / np.exp(log_scale), loose)
    return logs - log_scale + tested.log_stretch(x)


def _of_location(form: Form, z: Value, loose_scale: bool) -> Value:
    """Of the distance `z` from the null, in scales."""
    match form.standard.name:
        case "normal" if loose_scale:
            # It takes two observations to train a mean and an sd.
            ratio = np.where(z == 0, 1.0, special().dawsn(z) / z)
            return np.log(2 * ratio) - 1.5 * math.log(math.pi)
        case "normal":
            return Normal(0, math.sqrt(2)).logpdf(z)
        case "cauchy":
            return Cauchy(0, 2).logpdf(z)
        case "gumbel":
            return _of_log_rate(z, form.shape, form.location.tilt * np.exp(form.log_scale.constant))
    raise NoForm


def _of_log_scale(form: Form, gap: Value) -> Value:
    scale: Coordinate = form.log_scale
    if form.standard.name in ("normal", "half_normal"):
        return _of_log_rate(-2 * gap, 0.5, -scale.tilt / 2) + math.log(2)
    if form.standard.name == "exponential":
        return _of_log_rate(-gap, 1.0, -scale.tilt)
    if form.standard.name == "uniform" and not scale.tilt:
        return -np.abs(gap) - math.log(2)
    raise NoForm


def _of_log_rate(gap: Value, shape: Value, tilt: Value) -> Value:
    """Where each observation gives a gamma of that shape, the rates' ratio is beta prime."""
    shape = shape * np.maximum(np.floor(-tilt / shape) + 1, 1)
    constant = special().betaln(shape + tilt, shape)
    return (shape + tilt) * gap - (2 * shape + tilt) * np.logaddexp(0, gap) - constant


def _poisson(log_rate: Value, log_null: Value, tilt: float) -> Value:
    """A mixture of gammas, over the counts that the null gives and that train the prior."""
    if tilt < 0:
        raise NoForm
    root, null = np.exp(log_rate / 2), np.exp(log_null / 2)
    logs = (1 + tilt) / 2 * log_rate + (1 - tilt) / 2 * log_null - (root - null) ** 2
    # Beyond this the Bessel function is not computed, and is as good as its limit.
    argument = 2 * root * null
    held = np.minimum(argument, 1e8)
    logs = logs + np.log(special().ive(tilt - 1, held)) - np.log(argument / held) / 2
    return logs if tilt else logs - np.log(-np.expm1(-(null**2)))
