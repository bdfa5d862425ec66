"""A regression's posterior as a finite mixture of multivariate Student t's, and its marginals.

Under the prior 1/sigma, with least-squares coefficients b and residual variance s² on n - k degrees
of freedom, sigma² is (n - k) s² / chi-square and, given it, the coefficients are
N(b, sigma² (X'X)⁻¹) (Box and Tiao, 1973, chapter 2). So any weighted sum of them is exactly
Student t. Averaging over subsets, a ridge penalty or a Box-Cox power adds one such part for each
subset, or for each node of a quadrature.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from bayesdec_cli.core.arrays import Array, logsumexp
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.continuous import Normal, StudentT, gamma_root
from bayesdec_cli.distributions.empirical import Point
from bayesdec_cli.distributions.mixture import Mixture, mixture_of
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.kinds.regression.intrinsic import Selection
from bayesdec_cli.kinds.regression.least_squares import QRFit, factor_of

# A part lighter than this share of the heaviest leaves no feature in the density.
_SLIGHT = 1e-4
# The error of a table of the density.
_TABLE_ERROR = 1e-8
# Beyond this many parts, a table of the density is quicker than a sum for every point.
_MANY = 200


@dataclass(frozen=True, eq=False)
class StudentMixture:
    """In each part, sigma^2 = df scale^2 / chi-square(df), and given sigma

        coefficients = centre + sigma root (stretch * z),   z standard normal

    for columns lessened by `shift`. `root` is [part, coefficient, z], or one for all parts.
    `df` is infinite where sigma is known. Where the parts are values of an unknown lambda,
    `lambdas` lists them and `lambda_marginal` is its posterior; where they are values of sigma,
    that is `sigma_marginal`. `squares` is the least-squares
    fit of the whole model, and `middle` the geometric mean of a transformed response.
    `log_marginal` is the log marginal likelihood, but for a constant that improper priors bring.
    `jackknife` [part, block] holds the weights without each block of drawn training samples.
    `marginals` keeps those that are the same at every point of prediction.
    """

    weights: Array
    df: Array
    scale: Array
    centre: Array
    root: Array
    stretch: Array
    shift: Array
    squares: QRFit | None = None
    selection: Selection | None = None
    lambdas: Array | None = None
    lambda_marginal: Distribution | None = None
    sigma_marginal: Distribution | None = None
    middle: float | None = None
    log_marginal: float = np.nan
    jackknife: Array | None = None
    marginals: dict[str, Distribution] = field(default_factory=dict)

    def centres(self, rows: Array) -> Array:
        """[part, row]: of `rows` @ coefficients."""
        return self.centre @ self._moved(rows).T + rows[:, 0] * self.shift[-1]

    def loadings(self, rows: Array) -> tuple[Array, Array]:
        """Those centres, and their factors [part, row, z] on sigma z."""
        moved = self._moved(rows)
        # One coefficient among thousands needs only its own row of the root.
        used = moved.any(axis=0)
        return self.centres(rows), moved[:, used] @ self.root[:, used] * self.stretch[:, None]

    def _moved(self, rows: Array) -> Array:
        return rows - rows[:, :1] * self.shift[:-1]

    @cached_property
    def means(self) -> Array:
        return self.weights @ self.centres(np.eye(self.centre.shape[1]))

    def along(self, row: Array, noise: float = 0) -> tuple[Array, Array]:
        """Each part's centre and scale for `row` @ coefficients + `noise` times a new error."""
        centre, factors = self.loadings(row[None])
        return centre[:, 0], self.scale * np.hypot(np.linalg.norm(factors[:, 0], axis=1), noise)

    def log_positive(self, row: Array, constant: float) -> float:
        """log P(`row` @ coefficients + `constant` > 0), among the parts in which that can vary."""
        centre, scale = self.along(row)
        free = scale > 0
        logs = _log_tail(self.df[free], -(centre[free] + constant) / scale[free])
        return float(logsumexp(logs + np.log(self.weights[free] / self.weights[free].sum())))

    def draw(self, rows: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Draws of the part, of sigma, and of `rows` @ coefficients [row, draw]."""
        part = np.sort(rng.choice(len(self.weights), count, p=self.weights))
        sigma = self.scale[part]
        if np.isfinite(self.df[0]):
            sigma = sigma * np.sqrt(self.df[part] / rng.chisquare(self.df[part]))
        centres, factors = self.loadings(rows)
        # No more normal draws are needed than there are rows.
        factors = factor_of(factors.transpose(0, 2, 1))
        z = rng.standard_normal((count, factors.shape[1]))
        starts = np.flatnonzero(np.diff(part, prepend=-1))
        blocks = zip(np.split(z, starts[1:]), part[starts], strict=True)
        sums = centres[part].T + sigma * np.vstack([block @ factors[at] for block, at in blocks]).T
        order = rng.permutation(count)
        return part[order], sigma[order], sums[:, order]

    def restored(self, z: Array, part: Array | np.intp | int) -> Array:
        """The response from its transform, if it has one; NaN where no response has that z."""
        if self.lambdas is None or self.middle is None:
            return z
        power = self.lambdas[part]
        with np.errstate(all="ignore"):
            return self.middle * np.exp(np.log1p(power * (z / self.middle - 1)) / power)


def _log_tail(df: Array, t: Array) -> Array:
    """log P(T > t) for Student's T, also where that is too small for a float.

    There t is above 37, and the first two terms of the tail's expansion are good to 1e-5.
    """
    with np.errstate(all="ignore"):
        logs = np.log(StudentT(df, 0, 1).sf(t))
        ratio = (df + t * t) / (df * t) * (1 - df / ((df + 2) * t * t))
        remote = StudentT(df, 0, 1).logpdf(t) + np.log(ratio)
    return np.where(logs > math.log(np.finfo(float).tiny), logs, remote)


def subset_fits(fit: QRFit, weights: Array, holds: Array) -> StudentMixture:
    """A part for each subset of the columns, which `holds` [part, column] marks."""
    count, width = holds.shape
    sizes = holds.sum(axis=1)
    scale, centre, root = np.empty(count), np.zeros((count, width)), np.zeros((count, width, width))
    for size in set(sizes.tolist()):
        parts = np.flatnonzero(sizes == size)[:, None]
        held = np.nonzero(holds[parts[:, 0]])[1].reshape(len(parts), size)
        columns = np.column_stack([held, np.full(len(parts), width)])
        triangles = factor_of(fit.triangle.T[columns].transpose(0, 2, 1))
        inverse = np.linalg.inv(triangles[:, :size, :size])
        root[parts, held, :size] = inverse
        centre[parts, held] = (inverse @ triangles[:, :size, size:])[..., 0]
        scale[parts[:, 0]] = np.abs(triangles[:, size, size]) / np.sqrt(fit.rows - size)
    df = (fit.rows - sizes).astype(float)
    # That of the whole model, under a prior that does not depend on the predictors' units.
    log_marginal = (width - fit.rows) * math.log(abs(fit.triangle[-1, -1]))
    stretch = np.ones((count, 1))
    return StudentMixture(
        weights, df, scale, centre, root, stretch, fit.shift, fit, log_marginal=log_marginal
    )


def _mixed(weights: Array, parts: Distribution, centre: Array, scale: Array) -> Distribution:
    mixture = mixture_of(weights, parts)
    if len(weights) <= _MANY:
        return mixture
    # The heaviest part, the tallest, and those furthest out show where the density has detail.
    likely = np.flatnonzero(weights > _SLIGHT * weights.max())
    ends = likely[[centre[likely].argmin(), centre[likely].argmax()]]
    marks = dict.fromkeys([weights.argmax(), (weights / scale).argmax(), *ends])
    peaks, (low, high) = [(centre[at], scale[at]) for at in marks], map(float, mixture.support)
    table = Tabulated(mixture.logpdf, low, high, peaks=peaks, rtol=_TABLE_ERROR)
    return table.known((mixture.mean, mixture.sd))


def linear_marginal(fits: StudentMixture, centre: Array, scale: Array) -> Distribution:
    """Of a sum with that `centre` and `scale` in each part. Without its terms, a part gives 0."""
    free = scale > 0
    if not free.any():
        return Point(float(centre[0]))
    df, centre, scale = fits.df[free], centre[free], scale[free]
    parts = Normal(centre, scale) if np.isinf(df[0]) else StudentT(df, centre, scale)
    rest = _mixed(fits.weights[free], parts, centre, scale)
    if free.all():
        return rest
    return Mixture([fits.weights[~free].sum(), fits.weights[free].sum()], [Point(0.0), rest])


def spread_marginal(fits: StudentMixture, squared: bool) -> Distribution:
    """Of sigma, or of its square."""
    if (sigma := fits.sigma_marginal) is not None:
        hints = sigma.quantile(QUARTILES) ** 2
        return Tabulated(partial(_log_of_square, sigma), 0, hints=hints) if squared else sigma
    parts = gamma_root(fits.df / 2, fits.df * fits.scale**2 / 2, -1 if squared else -2)
    centre = fits.scale**2 if squared else fits.scale
    return _mixed(fits.weights, parts, centre, centre / np.sqrt(fits.df))


def _log_of_square(root: Distribution, x: Array) -> Array:
    return root.logpdf(np.sqrt(x)) - np.log(4 * x) / 2
