"""Expected intrinsic factors: training samples are imagined from the fitted model, not listed."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bayesdec_cli.infer.joint import Axis, Joint, constant, nested
from bayesdec_cli.infer.marginals.exact import Exact, at_score
from bayesdec_cli.infer.newton import climb
from bayesdec_cli.infer.parametric import Fitted
from bayesdec_cli.infer.parametric.space import noise_of
from bayesdec_cli.model.arrays import Array, Value, Values
from bayesdec_cli.model.distributions.base import Distribution
from bayesdec_cli.model.distributions.real import Normal

_SCORES = Axis(np.array([-20.0, -7, -3, 0, 3, 7, 20]))
# A smaller mean, in logs, may lie beyond the scores that are integrated.
_LEAST = -150.0
_MOST_POINTS = 1e6


def likeliest(fitted: Fitted) -> Distribution | None:
    """An observation's distribution at the maximum of the likelihood, if that is a smooth peak."""
    setup = fitted.setup.free()
    names = list(setup.priors)
    logged = np.array([[setup.priors[name].low == 0] for name in names])

    def unknowns(t: Array) -> Values:
        return dict(zip(names, np.where(logged, np.exp(t), t), strict=True))

    def log_likelihood(t: Array) -> Array:
        return np.asarray(setup.log_likelihood(unknowns(t)))

    with np.errstate(all="ignore"):
        marks = np.array([fitted.marginal(n).quantile(np.array([0.3, 0.5, 0.7])) for n in names])
        low, start, high = np.where(logged, np.log(marks), marks).T
        noise = noise_of(setup, float(log_likelihood(start[:, None])[0]))
        peak = climb(log_likelihood, start, np.diag(high - low), noise)
        best = {name: float(np.ravel(x)[0]) for name, x in unknowns(peak.centre[:, None]).items()}
    return setup.samples[0].likelihood.unchecked({**setup.values, **best}) if peak.sharp else None


def expected_logs(
    law: Distribution, size: int, log_c: Callable[[Array], Array]
) -> tuple[float, float]:
    """log E[c] and E[log c], over the proper samples of `size` from `law`; NaN if out of reach."""
    piece = _samples(law, size)
    if piece is None:
        return math.nan, math.nan

    def mean(tilted: bool) -> tuple[float, float]:
        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            drawn, logs = piece.at(coordinates, case)
            *x, logs = np.broadcast_arrays(*drawn.values(), logs)
            c = log_c(np.reshape(x, (size, -1))).reshape(logs.shape)
            return {"c": c}, np.where(np.isfinite(c), logs + tilted * c, -np.inf)

        f = constant if tilted else lambda values, _: [1.0, values["c"]]
        top, sums = nested(Joint(piece.axes, at), f, (), [], np.zeros(1, dtype=int))
        return float(top[0] + np.log(sums[0, 0])), float(sums[-1, 0] / sums[0, 0])

    with np.errstate(all="ignore"):
        (proper, geometric), (arithmetic, _) = mean(False), mean(True)
    return arithmetic - proper if arithmetic > _LEAST else math.nan, geometric


def _samples(law: Distribution, size: int) -> Joint | None:
    if size > 2:
        return None
    if law.discrete:
        [first], [second] = Exact(law).pieces("a"), Exact(law).pieces("b")
        piece = first if size == 1 else first.times(second)
        return piece if piece.cost < _MOST_POINTS else None

    def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        larger, logs = at_score(law, coordinates[0])
        if size == 1:
            return {"a": larger}, logs
        # The smaller value is drawn below the larger, so that ties fall at the end of an axis.
        standard = Normal(0, 1)
        u, v = map(standard.cdf, coordinates)
        above = standard.sf(coordinates[0]) + u * standard.sf(coordinates[1])
        smaller = np.where(above < 0.5, law.quantile(above, upper=True), law.quantile(u * v))
        return {"a": larger, "b": smaller}, logs + standard.logpdf(coordinates[1]) + np.log(2 * u)

    return Joint([_SCORES] * size, at)
