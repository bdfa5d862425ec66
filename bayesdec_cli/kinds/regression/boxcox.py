"""A power of the response that makes the linear model fit (Box and Cox, 1964).

With g the geometric mean of y, the model holds for

    z = g + g ((y / g)^lambda - 1) / lambda

which is y itself at lambda = 1 and keeps y's unit and slope near g at any other, so coefficients
can be averaged over lambda. With the prior 1 / sigma^(k + 1) and S the residual sum of squares of
z, p(lambda | y) ∝ S^(-n / 2). Given lambda the posterior is exact, and lambda is integrated by
`sinh_quadrature`.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.polynomial import chebyshev

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.expression import Expression
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.continuous import StudentT, Uniform
from bayesdec_cli.distributions.mixture import FamilyMixture
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.posterior import Posterior, UnivariatePosterior
from bayesdec_cli.inference.sinh_quadrature import nodes_for
from bayesdec_cli.kinds.regression.least_squares import (
    qr_fit,
    square_r_factor,
)
from bayesdec_cli.kinds.regression.model import LAMBDA, Regression
from bayesdec_cli.kinds.regression.posterior import (
    Coefficients,
    Hyperparameter,
    RegressionPosterior,
    no_bayes_factor,
)
from bayesdec_cli.numerics.roots import find_peak

# Chebyshev points in each band of log y: they give a transform to rounding.
_NODES = 16
# At least this many powers, so that a prediction far from the data is a smooth mixture.
_POWERS = 80
# A residual sum of squares below this share of the total is rounding, at the power found.
_EXACT_FIT = 1e-10
# A tail of this probability is cut, if it starts within that many medians.
_CUT, _FURTHEST = 1e-9, 1e3


def box_cox(logs: Array, power: Value) -> Array:
    """(y^power - 1) / power from log y."""
    with np.errstate(all="ignore"):
        return np.where(power == 0, logs, np.expm1(power * logs) / power)


def _compressed_rows(
    design: Array, logs: Array, steepest: float
) -> tuple[Array, Array, list[Array]]:
    """A few rows with the cross-products of the design and of any transform of the response.

    Within a narrow band of log y, a transform is a polynomial through its values at some nodes.
    Gives the rows of the design, the nodes [band, node], and each band's rows by its nodes.
    """
    bands = int(np.ptp(logs) * steepest / 2) + 1
    half = np.ptp(logs) / bands / 2
    band = np.minimum((logs - logs.min()) // (2 * half), bands - 1)
    nodes, found = chebyshev.chebpts1(_NODES), []
    used, to_series = np.unique(band), np.linalg.inv(chebyshev.chebvander(nodes, _NODES - 1))
    middles = logs.min() + half * (2 * used + 1)
    for at, middle in zip(used, middles, strict=True):
        series = chebyshev.chebvander((logs[band == at] - middle) / half, _NODES - 1)
        found.append(square_r_factor(np.hstack([series, design[band == at]]))[: len(series)])
    rows = np.vstack(found)[:, _NODES:]
    return rows, middles[:, None] + half * nodes, [part[:, :_NODES] @ to_series for part in found]


class BoxCoxPosterior(RegressionPosterior):
    """The prior of the power is uniform between the two `powers`."""

    def __init__(self, problem: Regression, powers: tuple[float, float], values: Values) -> None:
        table = problem.table(values)
        y = table[:, -1]
        problem.source_of(problem.response).require(y > 0, y, "above 0 for a Box-Cox transform")
        self.geometric_mean = middle = float(np.exp(np.log(y).mean()))
        logs = np.log(y / middle)
        # An exact fit of y itself is refused along with collinear predictors.
        fit = qr_fit(problem, values)
        table[:, :-1] -= fit.shift[:-1]
        design, nodes, lifts = _compressed_rows(table[:, :-1], logs, max(map(abs, powers)))
        basis, triangle = np.linalg.qr(design)

        def fitted(power: Array) -> tuple[Array, Array]:
            """Q'z and S, for z / g - 1."""
            pairs = zip(nodes, lifts, strict=True)
            z = np.hstack([box_cox(at, power[:, None]) @ lift.T for at, lift in pairs])
            inside = z @ basis
            return inside, np.square(z - inside @ basis.T).sum(axis=1)

        def log_density(power: Array) -> Array:
            with np.errstate(all="ignore"):
                return -len(y) / 2 * np.log(fitted(power.ravel())[1]).reshape(power.shape)

        peak = find_peak(log_density, *powers, rounds=7).reshape(1)
        if fitted(peak)[1] < _EXACT_FIT * np.square(box_cox(logs, peak)).sum():
            message = f"a power of '{problem.response.text}' follows exactly from the predictors"
            raise ProblemError(
                message, problem.response.place, "without scatter there is no posterior"
            )
        width = min(1 / np.sqrt(logs @ logs), np.ptp(powers) / 8)
        inner = np.clip(peak[0], powers[0] + width / 4, powers[1] - width / 4)
        marginal = Tabulated(log_density, *powers, peaks=[(inner, width)])
        self._powers, weights = nodes_for(marginal, _POWERS)
        inside, squares = fitted(self._powers)
        root = np.linalg.inv(triangle)
        coefficients = Coefficients(
            weights,
            df=np.full(len(weights), float(len(y))),
            scale=middle * np.sqrt(squares / len(y)),
            centre=middle * inside @ root.T,
            root=root[None],
            sds=np.ones((len(weights), 1)),
            shift=np.append(fit.shift[:-1], middle),
        )
        self._prior = UnivariatePosterior(LAMBDA, Uniform(*powers))
        log_marginal = marginal.log_total - len(y) * np.log(middle)
        power = Hyperparameter(LAMBDA, self._powers, marginal)
        super().__init__(problem, values, coefficients, log_marginal, power)

    def _linear(self, names: Iterable[str]) -> bool:
        return all(name in self._index for name in names)

    def _untransformed(self, z: Array, part: Array | int) -> Array:
        """NaN where no response has that z."""
        power, middle = self._powers[part], self.geometric_mean
        with np.errstate(all="ignore"):
            return middle * np.exp(np.log1p(power * (z / middle - 1)) / power)

    def _response(self, row: Array, noise: float) -> Distribution:
        """Of y, given that some y has that z."""
        z, powers, middle = (
            self.coefficients.sums(row[None], noise),
            self._powers,
            self.geometric_mean,
        )
        parts = StudentT(z.df, z.centre[:, 0] / middle - 1, z.scales[:, 0] / middle)

        def log_density(y: Array) -> Array:
            logs = np.log(y / middle)[:, None]
            found = parts.logpdf(box_cox(logs, powers)) + (powers - 1) * logs
            return logsumexp(found + np.log(z.weights), 1)

        marks = FamilyMixture(z.weights, parts).quantile(np.array([0.01, 0.5, 0.99]))
        hints = self._untransformed(middle * (1 + marks), int(z.weights.argmax()))
        uncut = Tabulated(log_density, 0, hints=[middle, *hints[hints > 0]])
        # A power near 0 leaves y no mean, if only through values that are all but impossible.
        median, top = uncut.quantile(np.array([0.5, 1 - _CUT]))
        if np.isfinite(uncut.sd) or top > _FURTHEST * median:
            return uncut
        return Tabulated(log_density, 0, top, hints=[median])

    def fitted(self) -> tuple[Array, Array]:
        """By the likeliest power."""
        best = int(self.marginal(LAMBDA).logpdf(self._powers).argmax())
        y, z = self._fitted_by(self.coefficients.centre[best])
        return y, self._untransformed(z, best)

    def prior(self, names: Sequence[str]) -> Posterior | None:
        return self._prior if list(names) == [LAMBDA] else None

    def log_bayes_factor(self, point: Mapping[str, Expression], values: Values) -> float:
        if list(point) != [LAMBDA]:
            hint = "test lambda, or a region; or write the transform out, as in response: log(y)"
            raise no_bayes_factor(next(iter(point.values())), hint)
        return super().log_bayes_factor(point, values)
