"""Intrinsic Bayes factors between parametric models with improper priors.

Berger and Pericchi (1996) correct the ratio of two marginal likelihoods by an average of their
inverse ratio over minimal training samples (see `inference.training`). That needs each model's
marginal likelihood m(t) of a few observations t, which this module gives: by a conjugate pair, by
a formula for a family of location and scale, or by quadrature. Where a sample leaves the posterior
improper, as two equal values do under an unknown scale, m(t) is not finite and t is left out.

The expected intrinsic factor averages over training samples from the larger model at its
maximum likelihood estimate, in place of those in the data.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.distributions.base import Distribution, special, xlogy
from bayesdec_cli.distributions.continuous import Normal, StudentT
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.intrinsic import (
    LocationScale,
    NoStandardForm,
    location_scale,
)
from bayesdec_cli.inference.parametric.observations import Observations
from bayesdec_cli.inference.parametric.pairs import ConjugatePair, conjugate_pair, log_evidence
from bayesdec_cli.inference.parametric.posterior import ParametricPosterior
from bayesdec_cli.inference.posterior import joint_of
from bayesdec_cli.inference.training import Averages, averages, drawn_samples, every_sample
from bayesdec_cli.kinds.comparison.model import Comparison
from bayesdec_cli.model.data import DataColumn, DataRows
from bayesdec_cli.numerics.nested_quadrature import (
    Axis,
    Joint,
    inner_integrals,
    log_expectation,
    unit_function,
)
from bayesdec_cli.numerics.newton import climb
from bayesdec_cli.numerics.quadrature import integrate

# How many values of the density one marginal by quadrature takes.
_QUADRATURE = 500.0
# Training samples are all listed up to the first number, and else drawn, between the other two.
_MOST_LISTED, _MOST_DRAWN, _FEWEST_DRAWN = 1_000_000, 200_000, 500
# The drawn ones that must be proper.
_FEWEST_PROPER = 100
# Values of a density that all the marginals may take together.
_BUDGET = 10_000_000
# The normal scores over which the expected factor integrates an observation. A mean whose log is
# below `_LEAST_LOG_MEAN` may lie beyond them.
_SCORES = Axis(np.array([-20.0, -7, -3, 0, 3, 7, 20]))
_LEAST_LOG_MEAN = -150.0
# Edges of the panels beyond the observations, in the arcsinh of a location.
_OUTER_EDGES = np.array([[2.0], [6], [40]])
# An integral over a log scale ends where it has fallen by this, in logs. A tail that is lighter
# than any power counts as the second one.
_DROP, _LIGHT_TAIL = 30.0, 50.0
# The most pairs of counts over which the expected factor sums.
_MOST_POINTS = 1e6


class TrainingMarginal(NamedTuple):
    """`log_marginal` takes [observation, sample], of `least` to `most` observations each.

    A sample of more than `by_formula` observations takes `work` values of the density.
    """

    log_marginal: Callable[[Array], Array]
    least: int = 0
    most: float = math.inf
    by_formula: float = math.inf
    work: float = _QUADRATURE

    def cost(self, size: int) -> float:
        return 1.0 if size <= self.by_formula else self.work


class Training:
    """The models' `marginals` on the training samples of `size` observations that all share.

    `logs` holds each model's for each of the proper `samples`, which were `drawn` or else all
    listed. `of_all_data` holds their log marginal likelihoods, where those have a formula.
    """

    def __init__(
        self, problem: Comparison, densities: Mapping[str, JointDensity], seed: int
    ) -> None:
        self.marginals = marginals = training_marginals(problem, densities)
        self.size = size = _training_size(problem, marginals)
        cells = next(iter(densities.values())).samples[0].data.cells
        assert cells is not None
        cost = sum(one.cost(size) for one in marginals.values())
        affordable = max(int(_BUDGET / cost), _FEWEST_DRAWN)
        self.drawn = math.comb(len(cells), size) > min(_MOST_LISTED, affordable)
        if self.drawn:
            random = np.random.default_rng(seed)
            rows = drawn_samples(len(cells), size, min(_MOST_DRAWN, affordable), random)
        else:
            rows = every_sample(len(cells), size)
        samples = np.sort(cells)[rows.T]
        with np.errstate(all="ignore"):
            logs = np.array([one.log_marginal(samples) for one in marginals.values()])
            self.of_all_data = {
                name: float(one.log_marginal(cells[:, None])[0])
                for name, one in marginals.items()
                if len(cells) <= min(one.most, one.by_formula)
            }
        logs = logs[:, np.isfinite(logs).all(axis=0)]
        if logs.shape[1] < (_FEWEST_PROPER if self.drawn else 1):
            raise ProblemError(
                f"too few sets of {size} observations make the posterior of every model proper",
                problem.place,
                "use proper priors, or give more varied data",
            )
        self.logs, self.samples = dict(zip(marginals, logs, strict=True)), logs.shape[1]
        self._corrections: dict[tuple[str, str], Averages] = {}

    def correction(self, of: str, against: str) -> Averages:
        """The averages that make the Bayes factor of one model over another intrinsic."""
        if (of, against) not in self._corrections:
            self._corrections[of, against] = averages(self.logs[against] - self.logs[of])
        return self._corrections[of, against]


def _training_size(problem: Comparison, marginals: Mapping[str, TrainingMarginal]) -> int:
    """The fewest observations that can make every posterior proper."""
    size = max(one.least for one in marginals.values())
    for name, one in marginals.items():
        if size > one.most:
            needy = listing(other for other in marginals if marginals[other].least == size)
            raise ProblemError(
                f"{name} cannot be trained on the {size} observations that {needy} needs",
                problem.models[name].place,
                "give every scale the prior 'reciprocal'",
            )
    return size


def training_marginals(
    problem: Comparison, densities: Mapping[str, JointDensity]
) -> dict[str, TrainingMarginal]:
    found, faults = {}, Faults()
    for name, own in densities.items():
        model = problem.models[name]
        improper = listing(n for n, prior in own.priors.items() if not prior.proper)
        if improper and isinstance(problem.data, DataRows):
            message = f"{name} has an improper prior, so its Bayes factors need rows that are alike"
            raise ProblemError(message, model.place, "use proper priors")
        if improper and (model.samples[0].aggregate or not isinstance(problem.data, DataColumn)):
            raise ProblemError(
                f"{name} has an improper prior, so its Bayes factors need each observation",
                model.place,
                "list the data and describe one observation, or use proper priors, or a 'test'",
            )
        try:
            found[name] = training_marginal(own)
        except NoStandardForm:
            if not improper:
                message = f"{name} has too many unknowns to be compared with an improper model"
                faults.add(message, model.place, "give every model proper priors")
                continue
            faults.add(
                f"no intrinsic Bayes factor is known for {name}: "
                f"{model.samples[0].likelihood.text} with an improper prior on {improper}",
                model.place,
                "use proper priors, or only improper ones on a location, a scale or a rate",
            )
    faults.check()
    return found


def training_marginal(density: JointDensity) -> TrainingMarginal:
    """Raises NoStandardForm for an improper model that is not known here."""
    density = density.free()
    priors, values, likelihood = density.priors, density.values, density.samples[0].likelihood
    if all(prior.proper for prior in priors.values()):
        return _proper_marginal(density)
    if not likelihood.discrete:
        return _location_scale_marginal(location_scale(likelihood, priors, values))
    (name, prior), *others = priors.items()
    pair = None if others else conjugate_pair(name, likelihood, values)
    if pair is None or pair.posterior(prior, Observations(1.0, 1.0)) is None:
        raise NoStandardForm
    return TrainingMarginal(partial(_conjugate, density, pair), 1)


def _conjugate(density: JointDensity, pair: ConjugatePair, x: Array) -> Array:
    """Of counts; infinite where they leave the posterior improper."""
    [(name, prior)] = density.priors.items()
    totals = x.sum(axis=0)
    kernel, before = pair.kernel(Observations(float(len(x)), totals)), pair.family.kernel(prior)
    assert kernel is not None
    assert before is not None
    a, b = (own + added + 0 * totals for own, added in zip(before, kernel, strict=True))
    proper = (a > 0) & (b > 0)

    def log_joint(unknown: Value) -> Value:
        known = {**density.values, name: unknown}
        likelihood = density.samples[0].likelihood.unchecked(known)
        return prior.log_density(known) + likelihood.logpdf(x).sum(axis=0)

    posterior = pair.family.member(np.where(proper, a, 1), np.where(proper, b, 1))
    return np.where(proper, log_evidence(posterior, log_joint), np.inf)


def _proper_marginal(density: JointDensity) -> TrainingMarginal:
    """The likelihood averaged over the prior, by quadrature."""
    if not (names := list(density.owners())):
        return TrainingMarginal(partial(_log_likelihood, density))
    prior = ParametricPosterior(density.before(names)._replace(conditions=()), None, 0)
    pieces = joint_of(prior, names)
    if not pieces or any(len(piece.axes) > 2 for piece in pieces):
        raise NoStandardForm
    work = 2 * sum(piece.cost for piece in pieces)
    return TrainingMarginal(partial(_averaged, density, pieces), by_formula=0, work=work)


def _log_likelihood(density: JointDensity, x: Array) -> Array:
    return density.samples[0].likelihood.unchecked(density.values).logpdf(x).sum(axis=0)


def _averaged(density: JointDensity, prior: Sequence[Joint], x: Array) -> Array:
    def log_likelihood(unknowns: Values, case: Array) -> Array:
        observation = density.samples[0].likelihood.unchecked({**density.values, **unknowns})
        return np.where(observation.valid, sum(observation.logpdf(row[case]) for row in x), -np.inf)

    return log_expectation(prior, log_likelihood, x.shape[1])


def _log_gamma(x: Value) -> Array:
    return np.where(np.greater(x, 0), special().gammaln(x), np.inf)


def _location_scale_marginal(form: LocationScale) -> TrainingMarginal:
    """A location needs one observation, and a scale another, or more if its prior is not 1 / s."""
    location, scale, family = form.location, form.log_scale, form.standard.name
    if family == "gumbel" and not scale.name:
        least = math.floor(-location.tilt * np.exp(scale.constant) / form.shape) + 1
        return TrainingMarginal(partial(_gumbel_location, form), max(least, 1))
    if location.tilt:
        raise NoStandardForm
    least = bool(location.name) + (max(math.floor(scale.tilt) + 1, 1) if scale.name else 0)
    if family in ("normal", "uniform"):
        formula = _normal if family == "normal" else _uniform
        return TrainingMarginal(partial(_transformed, form, formula), least)
    if not (location.name and scale.name):
        integral = partial(_transformed, form, _location_only if location.name else _scale_only)
        return TrainingMarginal(integral, least, by_formula=0 if scale.tilt else 1)
    if scale.tilt:
        raise NoStandardForm
    return TrainingMarginal(partial(_transformed, form, _two_observations), least=2, most=2)


def _transformed(
    form: LocationScale, of_y: Callable[[LocationScale, Array], Array], x: Array
) -> Array:
    """From the marginal of y, under priors of height 1 in the form's own coordinates."""
    height = form.location.height + form.log_scale.height
    if not form.logs:
        return height + of_y(form, x)
    return height + of_y(form, form.logs * np.log(x)) - np.log(x).sum(axis=0)


def _two_observations(form: LocationScale, y: Array) -> Array:
    """Whatever the family, it is 1 / (2 |y1 - y2|) (Berger, Pericchi and Varshavsky, 1998)."""
    return -np.log(2 * np.abs(y[0] - y[1]))


def _gumbel_location(form: LocationScale, x: Array) -> Array:
    """exp(-y / scale) is a gamma variable, whose rate is the unknown."""
    size, scale = len(x), np.exp(form.log_scale.constant)
    shape = size * form.shape + form.location.tilt * scale
    if form.logs:
        y = form.logs * np.log(x)
        own = xlogy(-form.logs * form.shape / scale - 1, x).sum(axis=0)
    else:
        y, own = x, -form.shape * x.sum(axis=0) / scale
    fixed = _log_gamma(shape) - size * _log_gamma(form.shape) + (1 - size) * np.log(scale)
    return (
        form.location.height + form.log_scale.height + fixed + own - shape * logsumexp(-y / scale)
    )


def _normal(form: LocationScale, y: Array) -> Array:
    """A flat mean uses up one observation, and an unknown sd leaves a gamma integral."""
    free, scale = len(y) - bool(form.location.name), form.log_scale
    y = y - (y[0] if form.location.name else form.location.constant)
    squares = np.square(y - y.mean(axis=0) if form.location.name else y).sum(axis=0)
    fixed = -(free * math.log(2 * math.pi) + (len(y) - free) * math.log(len(y))) / 2
    if not scale.name:
        return fixed - free * scale.constant - squares / 2 / np.exp(2 * scale.constant)
    half = (free - scale.tilt) / 2
    return fixed + _log_gamma(half) - math.log(2) - half * np.log(squares / 2)


def _uniform(form: LocationScale, y: Array) -> Array:
    """The integral of a power of the width, over the intervals that hold every observation."""
    power, scale = len(y) - form.log_scale.tilt, form.log_scale
    if not scale.name:
        return np.log(np.exp(scale.constant) - np.ptp(y, axis=0)) - len(y) * scale.constant
    if form.location.name:
        return (1 - power) * np.log(np.ptp(y, axis=0)) - math.log(power * (power - 1))
    y = y - form.location.constant
    low, high = form.standard.support
    narrowest = np.where(y == 0, 0, np.abs(y / np.where(y < 0, low, high))).max(axis=0)
    return -power * np.log(narrowest) - math.log(power)


def _integral(log_density: Callable[[Array, Array], Value], edges: Array) -> Array:
    top, sums = integrate(lambda t, case: (log_density(t, case), np.ones((1, 1, 1))), edges)
    return top + np.log(sums[0])


def _location_only(form: LocationScale, y: Array) -> Array:
    """By quadrature in the arcsinh of the location, with a panel's edge at each observation."""
    if len(y) == 1:
        return np.zeros(y.shape[1])
    z = (y - y.mean(axis=0)) / np.exp(form.log_scale.constant)

    def log_density(t: Array, case: Array) -> Value:
        return sum(form.standard.logpdf(row[case] - np.sinh(t)) for row in z) + np.log(np.cosh(t))

    marks = np.sort(np.arcsinh(z), axis=0)
    edges = np.vstack([marks[0] - _OUTER_EDGES[::-1], marks, marks[-1] + _OUTER_EDGES])
    return _integral(log_density, edges) + (1 - len(y)) * form.log_scale.constant


def _scale_only(form: LocationScale, y: Array) -> Array:
    """By quadrature in the log of the scale, with a panel's edge at each observation."""
    y, tilt = y - form.location.constant, form.log_scale.tilt
    if len(y) == 1 and not tilt:
        side = np.where(y[0] > 0, form.standard.sf(0), form.standard.cdf(0))
        return np.log(side / np.abs(y[0]))
    # Towards a scale of 0, values at the location push the density up, and the others' tails down.
    zeros = (y == 0).sum(axis=0)
    tail = 1.0 if "cauchy" in form.standard.name else _LIGHT_TAIL
    tail = form.standard.df.item() if isinstance(form.standard, StudentT) else tail
    falls = tail * (len(y) - zeros) - zeros + tilt
    proper = (falls > 0) & (zeros < len(y))
    largest = np.abs(y).max(axis=0)
    marks = np.sort(np.log(np.where(proper, np.where(y == 0, largest, np.abs(y)), 1)), axis=0)

    def log_density(t: Array, case: Array) -> Value:
        return sum(form.standard.logpdf(row[case] / np.exp(t)) - t for row in y) + tilt * t

    first, last = marks[0] - 3, marks[-1] + 3
    ends = first - _DROP / np.where(proper, falls, 1), last + _DROP / (len(y) - tilt)
    found = _integral(log_density, np.vstack([ends[0], first, marks, last, ends[1]]))
    return np.where(proper, found, np.inf)


def maximum_likelihood_fit(fitted: ParametricPosterior) -> Distribution | None:
    """An observation's distribution at the maximum of the likelihood, if that is a smooth peak."""
    density = fitted.density.free()
    names = list(density.priors)
    logged = np.array([[density.priors[name].low == 0] for name in names])

    def unknowns(t: Array) -> Values:
        return dict(zip(names, np.where(logged, np.exp(t), t), strict=True))

    def log_likelihood(t: Array) -> Array:
        return np.asarray(density.log_likelihood(unknowns(t)))

    with np.errstate(all="ignore"):
        marks = np.array([fitted.marginal(n).quantile(np.array([0.3, 0.5, 0.7])) for n in names])
        low, start, high = np.where(logged, np.log(marks), marks).T
        noise = density.noise(float(log_likelihood(start[:, None])[0]))
        peak = climb(log_likelihood, start, np.diag(high - low), noise)
        best = {name: float(np.ravel(x)[0]) for name, x in unknowns(peak.centre[:, None]).items()}
    return (
        density.samples[0].likelihood.unchecked({**density.values, **best}) if peak.smooth else None
    )


def expected_logs(
    observation: Distribution, size: int, log_c: Callable[[Array], Array]
) -> tuple[float, float]:
    """log E[c] and E[log c], over the proper samples of `size`; NaN if out of reach."""
    piece = _samples(observation, size)
    if piece is None:
        return math.nan, math.nan

    def mean(tilted: bool) -> tuple[float, float]:
        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            drawn, logs = piece.at(coordinates, case)
            *x, logs = np.broadcast_arrays(*drawn.values(), logs)
            c = log_c(np.reshape(x, (size, -1))).reshape(logs.shape)
            return {"c": c}, np.where(np.isfinite(c), logs + tilted * c, -np.inf)

        f = unit_function if tilted else lambda values, _: [1.0, values["c"]]
        top, sums = inner_integrals(Joint(piece.axes, at), f, (), [], np.zeros(1, dtype=int))
        return float(top[0] + np.log(sums[0, 0])), float(sums[-1, 0] / sums[0, 0])

    with np.errstate(all="ignore"):
        (proper, geometric), (arithmetic, _) = mean(False), mean(True)
    return arithmetic - proper if arithmetic > _LEAST_LOG_MEAN else math.nan, geometric


def _samples(observation: Distribution, size: int) -> Joint | None:
    """The distribution of one such `observation`, or of two; None for more."""
    if size > 2:
        return None
    if observation.discrete:
        [first], [second] = observation.pieces("a"), observation.pieces("b")
        piece = first if size == 1 else first.times(second)
        return piece if piece.cost < _MOST_POINTS else None

    def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        larger, logs = observation.at_score(coordinates[0])
        if size == 1:
            return {"a": larger}, logs
        # The smaller value is drawn below the larger, so that ties fall at the end of an axis.
        standard = Normal(0, 1)
        u, v = map(standard.cdf, coordinates)
        above = standard.sf(coordinates[0]) + u * standard.sf(coordinates[1])
        smaller = np.where(
            above < 0.5, observation.quantile(above, upper=True), observation.quantile(u * v)
        )
        return {"a": larger, "b": smaller}, logs + standard.logpdf(coordinates[1]) + np.log(2 * u)

    return Joint([_SCORES] * size, at)
