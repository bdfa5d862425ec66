"""Two approximations by the curvature at a mode, which are used only when they are asked for.

`laplace` gives the evidence by Laplace's method, with the moments of Tierney and Kadane (1986).
About a mode m with curvature H, the integral of p is near p(m) |H / 2 pi|^-1/2, with a relative
error of order 1 / n. A mean is a ratio of two such integrals, whose errors cancel to order 1 / n^2.
Each unknown is then taken as normal in its unconstrained coordinate (see `space`), placed so that
it has those moments. Several modes make a mixture. A short importance sample measures the error.

`normal_approximation` is the textbook's (the Bernstein-von Mises theorem; Berger, 1985, 4.7.8):

    theta | data ~ normal(the maximum-likelihood estimate, the inverse of the observed information)

It ignores the prior, takes the unknowns as they are written, and is not cut to their ranges. With
few data it may be far out, and no error is stated.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, logsumexp, softmax
from bayesdec_cli.core.errors import ProblemError, listing
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity
from bayesdec_cli.inference.parametric.importance import (
    SampledPosterior,
    adapted_proposal,
    importance_sample,
)
from bayesdec_cli.inference.parametric.modes import find_modes
from bayesdec_cli.inference.parametric.space import Modes, Space
from bayesdec_cli.inference.posterior import MixturePosterior, Posterior, WeightedDraws, transformed
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.numerics.nested_quadrature import Joint
from bayesdec_cli.numerics.newton import Peak, climb
from bayesdec_cli.numerics.transforms import Unconstrain

# The step of the differences of the moment generating function, in standard deviations.
_TILT = 0.2
# A positive unknown whose sd is a greater share of its mode than this goes by its plain moments.
_WIDE = 0.03
# The draws that fit the proposal of the check, and those of the check itself.
_PILOT_DRAWS, _CHECK_DRAWS = 2000, 20_000

# The likelihood must be defined this many standard errors to each side, for its curvature to
# mean anything; a smaller step than Newton's differences would pass a maximum on a bound.
_INSIDE = 0.01
# A likelihood that is higher this many standard errors away has only levelled off.
_BEYOND = 3.0


def laplace(modes: Modes, seed: int) -> BayesUpdate:
    space, peaks, density = modes.space, modes.peaks, modes.space.density
    normals = [_about(space, peak) for peak in [p for p in peaks if p.smooth] or peaks[:1]]
    logs = np.array([normal.log_mass for normal in normals])
    rng = np.random.default_rng(seed)
    proposal = adapted_proposal(space, peaks, _PILOT_DRAWS, rng)
    check = importance_sample(space, proposal, _CHECK_DRAWS, rng)
    sampled = SampledPosterior(density, check.draws, "importance", {})
    tails = {name: sampled.marginal(name).tails for name in space.names}
    parts = [LaplacePosterior(normal, tails) for normal in normals]
    posterior = MixturePosterior(softmax(logs), parts) if len(parts) > 1 else parts[0]
    gaps = {name: abs(float(posterior.mean(name) - sampled.mean(name))) for name in space.names}
    total = float(logsumexp(logs))
    posterior.error = {
        "seed": seed,
        "mean": {name: gap for name, gap in gaps.items() if math.isfinite(gap)},
        "log_evidence": abs(total - check.log_total),
    }
    return BayesUpdate.of(posterior, total)


class _NormalOnLines(NamedTuple):
    """The approximation about one mode: `root` is a square root of the positions' covariance."""

    lines: dict[str, Unconstrain]
    centre: Array
    root: Array
    log_mass: float


class LaplacePosterior(Posterior):
    """Unknowns whose positions on their `lines` are jointly normal.

    They have every moment, so the true posterior's `tails` say which of those to believe.
    """

    method = "laplace"

    def __init__(self, normal: _NormalOnLines, tails: Mapping[str, Tails]) -> None:
        self.names, self.lines = list(normal.lines), normal.lines
        self._positions = StudentPosterior(self.names, normal.centre, normal.root @ normal.root.T)
        self._marginals = {name: self._marginal(name).known(tails=tails[name]) for name in tails}

    def _marginal(self, name: str) -> Distribution:
        line, normal = self.lines[name], self._positions.marginal(name)
        log_density = partial(_log_density_of_value, normal, line)
        return Tabulated(log_density, line.low, line.high, [float(line.value(normal.mean))])

    def marginal(self, name: str) -> Distribution:
        return self._marginals[name]

    def _values(self, positions: Values) -> dict[str, Array]:
        return {name: self.lines[name].value(t) for name, t in positions.items()}

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return WeightedDraws(self._values(self._positions.draws(names, count, rng).values))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        return [transformed(piece, self._values) for piece in self._positions.joint(names) or ()]


def _log_density_of_value(position: Distribution, line: Unconstrain, x: Array) -> Array:
    return position.logpdf(line.position(x)) - line.log_jacobian(x)


def _about(space: Space, peak: Peak) -> _NormalOnLines:
    """In the unknowns as they are written; on their lines, where a mode lies at a bound."""
    density, names = space.density, space.names
    noise = density.noise(peak.height)

    def written(x: Array) -> Array:
        return density.log_density(dict(zip(names, x, strict=True)))

    def on_lines(t: Array) -> Array:
        return np.array([*space.values(t).values()])

    ways: list[tuple[Callable[[Array], Array], Callable[[Array], Array], Array, Array]] = [
        (written, np.asarray, *space.as_written(peak)),
        (space.log_density, on_lines, peak.centre, peak.root),
    ]
    for f, value, centre, root in ways:
        top = climb(f, centre, root, noise)
        moments = [_moments(f, value, top, at, k, noise) for at, k in enumerate(space.lines)]
        if top.smooth and np.isfinite(moments).all():
            break
    else:
        if not top.smooth:
            message = "Laplace's approximation needs a smooth peak, and this posterior has none"
            raise ProblemError(message, density.place, "use --method quadrature or mcmc")
        plain = dict(zip(names, space.lines, strict=True))
        return _NormalOnLines(plain, top.centre, top.root, top.log_mass)
    lines = [
        k._replace(centre=m, scale=1e4 * s) for k, (m, s) in zip(space.lines, moments, strict=True)
    ]
    centre, spreads = np.array(
        [_matched(k, *pair) for k, pair in zip(lines, moments, strict=True)]
    ).T
    root = top.root * (spreads / np.linalg.norm(top.root, axis=1))[:, None]
    return _NormalOnLines(dict(zip(names, lines, strict=True)), centre, root, top.log_mass)


def _moments(
    f: Callable[[Array], Array],
    value: Callable[[Array], Array],
    top: Peak,
    at: int,
    line: Unconstrain,
    noise: float,
) -> tuple[float, float]:
    """The mean and sd of one unknown, from ratios of Laplace integrals; NaN where one fails."""
    if not top.smooth:
        return math.nan, math.nan
    mode = float(value(top.centre)[at])
    nearby = top.centre[:, None] + 1e-2 * top.root
    width = 1e2 * float(np.linalg.norm(value(nearby)[at] - mode))

    def log_mean(log_g: Callable[[Array], Array]) -> float:
        tilted = climb(lambda t: f(t) + log_g(value(t)[at]), top.centre, top.root, noise)
        return tilted.log_mass - top.log_mass if tilted.smooth else math.nan

    if line.low == 0 and width > _WIDE * mode:
        first, second = log_mean(np.log), log_mean(lambda x: 2 * np.log(x))
        spread = math.expm1(second - 2 * first)
        return math.exp(first), math.exp(first) * math.sqrt(spread) if spread > 0 else math.nan
    # An unknown of either sign, or a narrow one, goes by its moment generating function.
    up, down = (log_mean(lambda x, s=s: s * (x - mode) / width) for s in (_TILT, -_TILT))  # type: ignore[misc]
    spread = width * math.sqrt(up + down) / _TILT if up + down > 0 else math.nan
    return mode + width * (up - down) / (2 * _TILT), spread


def _matched(line: Unconstrain, mean: float, sd: float) -> tuple[float, float]:
    """The normal distribution of the position that gives the value this mean and sd.

    By a damped fixed-point iteration, with the moments summed on an even grid of normal scores.
    """
    z = np.linspace(-9, 9, 145)
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    centre = float(line.position(mean))
    spread = min(sd / math.exp(line.log_jacobian(mean)), 1.0)
    for _ in range(100):
        x = line.value(centre + spread * z)
        found = x @ weights
        centre += float(line.position(mean) - line.position(found))
        spread = min(spread * (sd / math.sqrt((x - found) ** 2 @ weights)) ** 0.3, 5.0)
    return centre, spread


class NormalApproximation(StudentPosterior):
    method = "normal"


def normal_approximation(density: JointDensity, seed: int) -> BayesUpdate:
    """The likelihood is climbed from each mode of the posterior, and the highest top is taken."""
    names, hint = list(density.priors), "leave --method out"
    named = {name for sample in density.samples for name in sample.likelihood.names}
    if unseen := [name for name in names if name not in named]:
        message = f"--method normal ignores the prior, and no data speak of {listing(unseen)}"
        raise ProblemError(message, density.place, hint)

    def log_likelihood(x: Array) -> Array:
        logs = density.log_likelihood(dict(zip(names, x, strict=True)))
        return np.where(np.isnan(logs), -np.inf, logs)

    space, peaks, *_ = find_modes(density, seed)
    tops = [climb(log_likelihood, *space.as_written(p), density.noise(p.height)) for p in peaks]
    top = max(tops, key=lambda top: top.height)
    steps = np.hstack([top.root, -top.root])
    near, far = (log_likelihood(top.centre[:, None] + k * steps) for k in (_INSIDE, _BEYOND))
    if not (top.smooth and np.isfinite(near).all() and far.max() < top.height):
        message = f"the likelihood of {listing(names)} has no smooth maximum inside their range"
        message = message.replace("their", "its") if len(names) == 1 else message
        raise ProblemError(message, density.place, hint)
    # The evidence is Laplace's, with the prior taken as level about the maximum.
    joint = float(density.log_density(dict(zip(names, top.centre, strict=True))))
    posterior = NormalApproximation(names, top.centre, top.root @ top.root.T)
    return BayesUpdate.of(posterior, joint + top.log_mass - top.height)
