"""The marginals of a mixture of linear fits."""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.infer.marginals.base import Marginal
from bayesdec_cli.infer.marginals.density import Density
from bayesdec_cli.infer.marginals.exact import Exact, Point
from bayesdec_cli.infer.marginals.mixture import Blend, Mixture
from bayesdec_cli.infer.regression.fits import Fits
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.derived import gamma_root
from bayesdec_cli.model.distributions.real import Normal, StudentT

# Beyond this many parts, a table of the density is quicker than a sum for every point.
_MANY = 200


class _Tabulated(Density):
    """A mixture with its density interpolated. Its moments stay exact."""

    def __init__(self, mixture: Mixture, peaks: Sequence[tuple[float, float]]) -> None:
        low, high = float(mixture.low), float(mixture.high)
        super().__init__(mixture.log_density, low, high, peaks=peaks, rtol=1e-8)
        self.mean, self.sd = mixture.mean, mixture.sd


def _mixed(weights: Array, parts: Distribution, centre: Array, scale: Array) -> Marginal:
    if len(weights) == 1:
        return Exact(type(parts)(*(argument.item() for argument in parts.arguments)))
    mixture = Mixture(weights, parts)
    if len(weights) <= _MANY:
        return mixture
    # The heaviest part, the tallest, and those furthest out show where the density has detail.
    likely = np.flatnonzero(weights > 1e-4 * weights.max())
    ends = likely[[centre[likely].argmin(), centre[likely].argmax()]]
    marks = dict.fromkeys([weights.argmax(), (weights / scale).argmax(), *ends])
    return _Tabulated(mixture, [(centre[at], scale[at]) for at in marks])


def linear_marginal(fits: Fits, centre: Array, scale: Array) -> Marginal:
    """Of a sum with that `centre` and `scale` in each part. Without its terms, a part gives 0."""
    free = scale > 0
    if not free.any():
        return Point(0.0)
    df, centre, scale = fits.df[free], centre[free], scale[free]
    parts = Normal(centre, scale) if np.isinf(df[0]) else StudentT(df, centre, scale)
    rest = _mixed(fits.weights[free], parts, centre, scale)
    if free.all():
        return rest
    return Blend([fits.weights[~free].sum(), fits.weights[free].sum()], [Point(0.0), rest])


def spread_marginal(fits: Fits, squared: bool) -> Marginal:
    """Of sigma, or of its square."""
    parts = gamma_root(fits.df / 2, fits.df * fits.scale**2 / 2, -1 if squared else -2)
    centre = fits.scale**2 if squared else fits.scale
    return _mixed(fits.weights, parts, centre, centre / np.sqrt(fits.df))
