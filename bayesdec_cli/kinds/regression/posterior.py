"""The posterior of a normal linear model: its coefficients, its errors and a new case.

Plain, averaged over subsets, shrunk, transformed or under stated priors, it is a mixture of
multivariate Student t's (see `student_mixture`), in which every weighted sum has a known marginal.

A one-sided alternative is the whole model held to one side. Its Bayes factor over the whole model
is the posterior probability of that side over its prior probability (Klugkist and Hoijtink, 2007).
The default prior of the alternative is taken as symmetric about the null, so the latter is 1/2.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import Uniform
from bayesdec_cli.distributions.empirical import Atoms
from bayesdec_cli.inference.combined import UnivariatePosterior
from bayesdec_cli.inference.hypotheses import on_boundary
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws, check_method
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.sinh_quadrature import between_nodes
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.kinds.regression.boxcox import box_cox_fit, response_marginal
from bayesdec_cli.kinds.regression.hierarchical import (
    HierarchicalPrior,
    hierarchical_factor,
    hierarchical_fit,
)
from bayesdec_cli.kinds.regression.intrinsic import standard_error
from bayesdec_cli.kinds.regression.least_squares import squares_of
from bayesdec_cli.kinds.regression.model import LAMBDA, MEAN_RESPONSE, SIGMA, Regression
from bayesdec_cli.kinds.regression.point_nulls import (
    null_factor,
    ridge_factor,
    selection_error,
    selection_factor,
)
from bayesdec_cli.kinds.regression.ridge import RidgeModel
from bayesdec_cli.kinds.regression.selection import averaged_fit
from bayesdec_cli.kinds.regression.student_mixture import (
    StudentMixture,
    linear_marginal,
    spread_marginal,
    subset_fits,
)
from bayesdec_cli.numerics.nested_quadrature import Joint, listed

# Up to this many parts are each integrated over on their own.
_FEW = 16
_BINARY = (
    "{} is only ever 0 or 1, which a normal model describes badly. For logistic regression, write "
    "a 'prior' and a likelihood that names the columns, such as bernoulli(inv_logit(a + b * x))."
)


def infer(
    problem: Regression,
    values: Values,
    method: str | None,
    seed: int,
    fits: StudentMixture | None = None,
) -> "RegressionPosterior":
    """`fits` are those of an earlier posterior with the same seed and `problem.fit_inputs`."""
    integrates = problem.finds_lambda or (problem.hierarchical and problem.known_sigma is None)
    found = "quadrature" if integrates else "exact"
    check_method(method, [found], "this regression", problem.block)
    return RegressionPosterior(problem, values, fits or _fit(problem, values, seed), found, seed)


def _fit(problem: Regression, values: Values, seed: int) -> StudentMixture:
    if problem.ridge:
        return RidgeModel(problem, problem.ridge, values).fit()
    if problem.hierarchical:
        return hierarchical_fit(problem, values)
    if problem.box_cox:
        return box_cox_fit(problem, problem.box_cox, values)
    if problem.optional is not None:
        return averaged_fit(problem, problem.optional, values, seed)
    whole = np.ones((1, len(problem.terms)), bool)
    return subset_fits(squares_of(problem, values), np.ones(1), whole)


class RegressionPosterior(Posterior):
    def __init__(
        self, problem: Regression, values: Values, fits: StudentMixture, method: str, seed: int
    ) -> None:
        self.problem, self.values, self.fits = problem, values, fits
        self.method, self.seed = method, seed
        self.names = tuple(name for name in problem.unknowns if name != NEXT)
        self.predicts = NEXT in problem.unknowns
        self._index = {name: at for at, name in enumerate(problem.linear_unknowns)}
        self._responses: dict[tuple[int, bool], Distribution] = {}
        if problem.binary:
            self.remarks = [_BINARY.format(problem.response.text)]
        if problem.known_sigma is not None and len(problem.priors) == len(self._index):
            self.log_evidence = self.relative_log_evidence
        if fits.jackknife is not None:
            self.method, self.error = "averaged", self._weighting_errors(fits.jackknife)

    def _weighting_errors(self, jackknife: Array) -> dict[str, object]:
        """The standard errors that drawn training samples leave in the means, and in a test."""
        problem, fits = self.problem, self.fits
        names = [*self._index, *([MEAN_RESPONSE, NEXT] if self.predicts else [])]
        means = fits.centres(np.array([self._row(name) for name in names])).T @ jackknife
        errors = dict(zip(names, standard_error(means).tolist(), strict=True))
        found: dict[str, object] = {"seed": self.seed, "mean": errors}
        if problem.test and problem.test.point and fits.selection:
            found["log_bayes_factor"] = selection_error(problem, fits.selection, problem.test.point)
        return found

    def replicates(self) -> Iterator["RegressionPosterior"]:
        """The posterior without each block of drawn training samples, for a jackknife."""
        for weights in () if self.fits.jackknife is None else self.fits.jackknife.T:
            fits = replace(self.fits, weights=weights, jackknife=None, marginals={})
            yield RegressionPosterior(self.problem, self.values, fits, self.method, self.seed)

    @property
    def relative_log_evidence(self) -> float | None:
        """None where a parameter changes the response, and with it what the likelihood is of."""
        changed = self.problem.response.names & self.problem.fit_inputs
        if changed or self.problem.hierarchical:
            return None if changed else self.fits.log_marginal
        if self.problem.weights is None or self.problem.weights.names.isdisjoint(self.values):
            return self.fits.log_marginal
        # The weights move the volume of the coefficients, which is otherwise a constant.
        assert self.fits.squares is not None
        volume = np.log(np.abs(self.fits.squares.triangle.diagonal()[:-1])).sum()
        return self.fits.log_marginal + self.problem.log_whitening(self.values) - float(volume)

    @cached_property
    def points(self) -> Array:
        """The design's rows at the points of prediction."""
        return self.problem.design(self.problem.point_cells(self.values), self.values)

    @cached_property
    def _noise(self) -> Array:
        return self.problem.noise(self.values) if self.problem.points else np.ones(1)

    def _row(self, name: str) -> Array:
        """The weights that make `name` from the coefficients."""
        if name in self._index:
            return (np.arange(len(self._index)) == self._index[name]).astype(float)
        return self.points[0]

    def _linear(self, names: Sequence[str]) -> bool:
        responses = () if self.problem.box_cox else (MEAN_RESPONSE, NEXT)
        return all(name in self._index or name in responses for name in names)

    def response(self, point: int, new: bool) -> Distribution:
        """Of the mean response at a point of prediction, or of a `new` observation there."""
        if (point, new) not in self._responses:
            make = response_marginal if self.problem.box_cox else linear_marginal
            found = make(self.fits, *self.fits.along(self.points[point], new * self._noise[point]))
            self._responses[point, new] = self._with_tails(found, self.points[point], new)
        return self._responses[point, new]

    def _with_tails(self, found: Distribution, row: Array, noisy: bool) -> Distribution:
        """A mixture over values of sigma has every moment, but a sum whose spread grows with sigma
        has only those that sigma has."""
        sigma = self.fits.sigma_marginal
        if sigma is None or np.isfinite(sigma.sd):
            return found
        if not noisy and HierarchicalPrior(self.problem, self.values).of(row[None], [""]):
            return found
        return found.known((found.mean if np.isfinite(sigma.mean) else np.nan, np.nan))

    def marginal(self, name: str) -> Distribution:
        fits = self.fits
        if name in (MEAN_RESPONSE, NEXT):
            return self.response(0, name == NEXT)
        if name not in fits.marginals:
            if name in self._index:
                found = linear_marginal(fits, *fits.along(self._row(name)))
                fits.marginals[name] = self._with_tails(found, self._row(name), False)
            elif name == LAMBDA:
                assert fits.lambda_marginal is not None
                fits.marginals[name] = fits.lambda_marginal
            else:
                fits.marginals[name] = spread_marginal(fits, squared=name != SIGMA)
        return fits.marginals[name]

    def mean(self, name: str) -> Value:
        fits = self.fits
        if not self._linear([name]) or fits.df.min() <= 1 or fits.sigma_marginal:
            return super().mean(name)
        if name in self._index:
            return fits.means[self._index[name]]
        return float(self.points[0] @ fits.means)

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        if not self._linear(list(weights)):
            return None
        row = np.array(list(weights.values())) @ [self._row(name) for name in weights]
        noise = weights.get(NEXT, 0.0) * self._noise[0]
        found = linear_marginal(self.fits, *self.fits.along(row, noise))
        return self._with_tails(found, row, bool(noise))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        fits = self.fits
        if not self._linear(names) or len(fits.weights) > _FEW:
            return None
        centres, factors = fits.loadings(np.array([self._row(name) for name in names]))
        noise = np.diag([(name == NEXT) * self._noise[0] ** 2 for name in names])
        pieces: list[Joint] = []
        for at, weight in enumerate(fits.weights):
            scale = fits.scale[at] ** 2 * (factors[at] @ factors[at].T + noise)
            own = StudentPosterior(names, centres[at], scale, fits.df[at]).joint(names)
            if own is None:
                own = [listed(dict(zip(names, centres[at, :, None], strict=True)), np.ones(1))]
            pieces += [piece.weighted(np.log(weight)) for piece in own]
        return pieces

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        fits = self.fits
        sums = [name for name in names if name in self._index or name in (MEAN_RESPONSE, NEXT)]
        rows = np.array([self._row(name) for name in sums]).reshape(-1, len(self._index))
        part, sigma, drawn = fits.draw(rows, count, rng)
        spread = (
            sigma if fits.sigma_marginal is None else between_nodes(sigma, fits.sigma_marginal, rng)
        )
        found = {name: spread if name == SIGMA else spread**2 for name in names}
        if fits.lambdas is not None and LAMBDA in found:
            found[LAMBDA] = between_nodes(fits.lambdas[part], self.marginal(LAMBDA), rng)
        found |= dict(zip(sums, drawn, strict=True))
        if NEXT in found:
            found[NEXT] = found[NEXT] + sigma * self._noise[0] * rng.standard_normal(count)
        for name in {MEAN_RESPONSE, NEXT} & found.keys():
            found[name] = fits.restored(found[name], part)
        possible = np.isfinite(list(found.values())).all(axis=0)
        return WeightedDraws({name: column[possible] for name, column in found.items()})

    def bands(self, rows: Array, count: int = 20_000) -> tuple[Array, Array]:
        """For a picture, by simulation: the lower end, median and upper end [3, row] of the mean
        response and of a new observation."""
        rng = np.random.default_rng(self.seed)
        part, sigma, means = self.fits.draw(rows, count, rng)
        tail = (1 - self.problem.level) / 2
        mean, new = (
            np.nanquantile(self.fits.restored(z, part), [tail, 0.5, 1 - tail], axis=1)
            for z in (means, means + sigma * self._noise[0] * rng.standard_normal(count))
        )
        return mean, new

    def fitted(self) -> tuple[Array, Array]:
        """Each row's response, and the fit to it: under a transform, by the likeliest power."""
        fits, best = self.fits, 0
        centre = fits.weights @ fits.centre
        if fits.lambda_marginal and fits.lambdas is not None and fits.middle:
            best = int(fits.lambda_marginal.logpdf(fits.lambdas).argmax())
            centre = fits.centre[best]
        blocks, width = self.problem.plain_blocks(self.values), len(self.problem.terms)
        shift, centre = fits.shift[:width], centre[:width]
        y, z = np.hstack([[b[:, -1], (b[:, :-1] - shift) @ centre] for b in blocks])
        return y, fits.restored(z + fits.shift[-1], best)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        """As stated; of the power; or, for a test against 0, the even chance that a predictor is
        left out."""
        problem, test = self.problem, self.problem.test
        if problem.hierarchical and NEXT not in names and self._linear(names):
            rows = np.array([self._row(name) for name in names])
            return HierarchicalPrior(problem, self.values).of(rows, list(names))
        if problem.box_cox and list(names) == [LAMBDA]:
            return UnivariatePosterior(LAMBDA, Uniform(*problem.box_cox))
        if not problem.optional or test is None or test.h1 or len(names) != 1:
            return None
        value = test.point.get(names[0])
        if value is None or not value.names <= self.values.keys() or value(self.values):
            return None
        if not self.marginal(names[0]).spikes():
            return None
        return UnivariatePosterior(names[0], Atoms(np.array([0.0, 1.0])))

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        if self.problem.box_cox and list(point) == [LAMBDA]:
            return super().log_bayes_factor(point, values)
        if self.problem.hierarchical:
            return hierarchical_factor(self.problem, self.fits, point, values)
        if self.problem.ridge:
            return ridge_factor(self.problem, self.problem.ridge, self.fits, point, values)
        if self.fits.selection:
            return selection_factor(self.problem, self.fits.selection, point, values)
        factors = null_factor(self.problem, point, values, self.seed)
        remark = (
            "As the priors are improper, the Bayes factor is the arithmetic intrinsic one, over "
            f"{factors.training_samples:,} training samples"
        )
        if factors.drawn:
            error = float(standard_error(factors.logs.jackknife[0]))
            self.error = {"seed": self.seed, "log_bayes_factor": error}
            remark += " drawn at random"
        self.remarks = [*self.remarks, f"{remark}."]
        return -float(factors.logs.arithmetic[0])

    def log_one_sided_factor(
        self, point: Mapping[str, Expression], slopes: Mapping[str, float], constant: float
    ) -> float | None:
        problem = self.problem
        if problem.box_cox or problem.hierarchical or not self._index.keys() >= slopes.keys():
            return None
        row = np.array(list(slopes.values())) @ [self._row(name) for name in slopes]
        if ridge := problem.ridge:
            centred = not ridge.toward_mean and not (problem.intercept and row[0])
            return (
                RidgeModel(problem, ridge, self.values).log_side(row, constant) if centred else None
            )
        # Under selection, a side of several coefficients has no even chance: some may be 0.
        several = self.fits.selection and len({*point, *slopes}) > 1
        if several or not on_boundary(point, slopes, constant, self.values):
            return None
        return self.fits.log_positive(row, constant) + math.log(2)
