"""What the posterior of a normal linear model gives: coefficients, sigma, and a new case.

Under each of the priors it is a mixture of multivariate Student t's (see
`inference.student_mixture`), in which every weighted sum of the coefficients has a known marginal.
A subclass finds the mixture's components, here called parts, and the Bayes factors:

    `reference_prior`   flat coefficients: one part, or one for each subset of the predictors
    `hierarchical`      normal priors, stated or a ridge: a part for each sigma, or each penalty
    `boxcox`            a transformed response: a part for each power
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import gamma_root
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.inference.problem import NEXT
from bayesdec_cli.inference.sinh_quadrature import between_nodes
from bayesdec_cli.inference.student_mixture import StudentMixture, tabulated_if_many
from bayesdec_cli.kinds.regression.model import MEAN_RESPONSE, SIGMA, VARIANCE, Regression
from bayesdec_cli.numerics.nested_quadrature import Joint

# Up to this many parts are each integrated over on their own.
_FEW = 16
_BINARY = (
    "{} is only ever 0 or 1, which a normal model describes badly. For logistic regression, write "
    "a 'prior' and a likelihood that names the columns, such as bernoulli(inv_logit(a + b * x))."
)


@dataclass(frozen=True, eq=False)
class Coefficients:
    """In each part, sigma² = df scale² / chi-square(df), and given sigma

        coefficients = centre + sigma root (sds * z),   z standard normal

    for [X y] less `shift`. `root` is [part, coefficient, z], or one for all parts, and `sds` is
    [part, z]. `df` is infinite where sigma is known.
    """

    weights: Array
    df: Array
    scale: Array
    centre: Array
    root: Array
    sds: Array
    shift: Array

    def _shifted(self, rows: Array) -> Array:
        return rows - rows[:, :1] * self.shift[:-1]

    def centres(self, rows: Array) -> Array:
        """[part, row]: of `rows` @ coefficients."""
        return self.centre @ self._shifted(rows).T + rows[:, 0] * self.shift[-1]

    @cached_property
    def means(self) -> Array:
        return self.weights @ self.centres(np.eye(self.centre.shape[1]))

    def sums(self, rows: Array, noise: Value = 0.0) -> StudentMixture:
        """Of `rows` @ coefficients, plus `noise` [row] times the error of one new case."""
        shifted = self._shifted(rows)
        # One coefficient among thousands needs only its own row of the root.
        used = shifted.any(axis=0)
        root = shifted[:, used] @ self.root[:, used] * self.sds[:, None]
        if np.any(noise):
            root = np.dstack([root, np.broadcast_to(noise, root.shape[:2])])
        root *= self.scale[:, None, None]
        return StudentMixture(self.weights, self.df, self.centres(rows), root)


class Hyperparameter(NamedTuple):
    """The unknown, lambda or sigma, whose `values` the parts stand for, and its posterior."""

    name: str
    values: Array
    marginal: Tabulated


class RegressionPosterior(Posterior):
    """`log_marginal` is the log marginal likelihood, but for a constant of the improper priors."""

    def __init__(
        self,
        problem: Regression,
        values: Values,
        coefficients: Coefficients,
        log_marginal: float,
        hyperparameter: Hyperparameter | None = None,
    ) -> None:
        self.problem, self.coefficients = problem, coefficients
        self.log_marginal, self.hyperparameter = log_marginal, hyperparameter
        self.method = "quadrature" if hyperparameter else "exact"
        self.names = tuple(name for name in problem.unknowns if name != NEXT)
        self.predicts = NEXT in problem.unknowns
        if problem.binary:
            self.remarks = [_BINARY.format(problem.response.text)]
        self._index = {name: at for at, name in enumerate(problem.linear_unknowns)}
        self._marginals: dict[str, Distribution] = {}
        if hyperparameter:
            self._marginals[hyperparameter.name] = hyperparameter.marginal
        self._predict_at(values)

    def _predict_at(self, values: Values) -> None:
        """Set the design's rows at the points of prediction, and a new error's sd at each."""
        problem, self.values = self.problem, values
        self._responses: dict[tuple[int, bool], Distribution] = {}
        self._noise = np.ones(1)
        if problem.points:
            self._points = problem.design(problem.point_cells(values), values)
            self._noise = problem.noise(values)

    def at(self, values: Values) -> Self:
        """The same fit, at parameters that differ in none of the problem's `fit_inputs`."""
        found = copy(self)
        found._predict_at(values)
        return found

    @property
    def relative_log_evidence(self) -> float | None:
        """None where a parameter changes the response, and with it what the likelihood is of."""
        return None if self.problem.response.names & self.problem.fit_inputs else self.log_marginal

    def _linear(self, names: Iterable[str]) -> bool:
        """Whether each is a weighted sum of the coefficients and of a new error."""
        return all(name in self._index or name in (MEAN_RESPONSE, NEXT) for name in names)

    def _rows(self, names: Collection[str]) -> Array:
        """[name, coefficient]: the weights of those sums."""
        rows = np.zeros((len(names), len(self._index)))
        for row, name in zip(rows, names, strict=True):
            if name in self._index:
                row[self._index[name]] = 1
            else:
                row[:] = self._points[0]
        return rows

    def _row(self, weights: Mapping[str, float]) -> Array:
        return np.array([*weights.values()]) @ self._rows(weights)

    def _sums(self, names: Sequence[str]) -> StudentMixture:
        noise = np.array([name == NEXT for name in names]) * self._noise[0]
        return self.coefficients.sums(self._rows(names), noise)

    def _sum(self, row: Array, noise: float = 0.0) -> Distribution:
        """Of `row` @ coefficients, plus `noise` times a new error."""
        return self.coefficients.sums(row[None], noise).marginal()

    def _response(self, row: Array, noise: float) -> Distribution:
        return self._sum(row, noise)

    def _untransformed(self, z: Array, part: Array | int) -> Array:
        """The response, from the value `z` of the linear model in that `part`."""
        return z

    def response(self, point: int, new: bool) -> Distribution:
        """Of the mean response at a point of prediction, or of a `new` observation there."""
        if (key := (point, new)) not in self._responses:
            self._responses[key] = self._response(self._points[point], new * self._noise[point])
        return self._responses[key]

    def _sigma_to_power(self, power: int) -> Distribution:
        """Of sigma to that `power`."""
        df, scale = self.coefficients.df, self.coefficients.scale
        parts, centre = gamma_root(df / 2, df * scale**2 / 2, -2 / power), scale**power
        return tabulated_if_many(self.coefficients.weights, parts, centre, centre / np.sqrt(df))

    def marginal(self, name: str) -> Distribution:
        if name in (MEAN_RESPONSE, NEXT):
            return self.response(0, name == NEXT)
        if name not in self._marginals:
            self._marginals[name] = (
                self._sum(self._row({name: 1}))
                if name in self._index
                else self._sigma_to_power(1 if name == SIGMA else 2)
            )
        return self._marginals[name]

    def mean(self, name: str) -> Value:
        if not self._linear([name]) or self.coefficients.df.min() <= 1:
            return super().mean(name)
        return float(self._rows([name])[0] @ self.coefficients.means)

    def combination(self, weights: Mapping[str, float]) -> Distribution | None:
        if not self._linear(weights):
            return None
        return self._sum(self._row(weights), weights.get(NEXT, 0.0) * self._noise[0])

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        few = len(self.coefficients.weights) <= _FEW
        return self._sums(names).pieces(names) if few and self._linear(names) else None

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        sums = [name for name in names if name in self._index or name in (MEAN_RESPONSE, NEXT)]
        part, stretch, drawn = self._sums(sums).draw(count, rng)
        found = {SIGMA: self.coefficients.scale[part] * stretch}
        own = self.hyperparameter
        if own and (own.name in names or (own.name == SIGMA and VARIANCE in names)):
            found[own.name] = between_nodes(own.values[part], own.marginal, rng)
        found[VARIANCE] = found[SIGMA] ** 2
        for name, z in zip(sums, drawn, strict=True):
            found[name] = z if name in self._index else self._untransformed(z, part)
        possible = np.isfinite([found[name] for name in names]).all(axis=0)
        return WeightedDraws({name: found[name][possible] for name in names})

    def bands(self, rows: Array, seed: int, count: int = 20_000) -> tuple[Array, Array]:
        """For a picture, by simulation: the lower end, median and upper end [3, row] of the mean
        response and of a new observation."""
        rng, tail = np.random.default_rng(seed), (1 - self.problem.level) / 2
        part, stretch, means = self.coefficients.sums(rows).draw(count, rng)
        sds = self.coefficients.scale[part] * stretch * self._noise[0]
        mean, new = (
            np.nanquantile(self._untransformed(z, part), [tail, 0.5, 1 - tail], axis=1)
            for z in (means, means + sds * rng.standard_normal(count))
        )
        return mean, new

    def fitted(self) -> tuple[Array, Array]:
        """Each row's response, and the fit to it."""
        return self._fitted_by(self.coefficients.weights @ self.coefficients.centre)

    def _fitted_by(self, centre: Array) -> tuple[Array, Array]:
        shift, width = self.coefficients.shift, len(self.problem.terms)
        blocks = self.problem.plain_blocks(self.values)
        y, z = np.hstack([[b[:, -1], (b[:, :-1] - shift[:width]) @ centre[:width]] for b in blocks])
        return y, z + shift[-1]


def no_bayes_factor(null: Expression, hint: str) -> ProblemError:
    return ProblemError(f"'{null.text}' has no Bayes factor in this model", null.place, hint)
