"""Laplace's approximation of the evidence, with the moments of Tierney and Kadane (1986).

Each unknown is then taken as normal on its line, placed so that it has those moments.
"""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, logsumexp
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.distributions.base import Distribution
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.combined import MixturePosterior
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity
from bayesdec_cli.inference.parametric.modes import find_modes
from bayesdec_cli.inference.parametric.monte_carlo import SampledPosterior, adapted, weighed
from bayesdec_cli.inference.parametric.space import Space, noise_of
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.inference.student import StudentPosterior
from bayesdec_cli.numerics.nested_quadrature import Joint
from bayesdec_cli.numerics.newton import Peak, climb
from bayesdec_cli.numerics.transforms import Unconstrain

_TILT = 0.2


class LaplacePosterior(Posterior):
    """Unknowns whose positions on their `lines` are jointly normal."""

    method = "laplace"

    def __init__(self, lines: dict[str, Unconstrain], centre: Array, covariance: Array) -> None:
        self.names, self.lines = list(lines), lines
        self._positions = StudentPosterior(self.names, centre, covariance)
        self._marginals = {name: self._marginal(name) for name in lines}

    def _marginal(self, name: str) -> Distribution:
        line, normal = self.lines[name], self._positions.marginal(name)

        def log_density(x: Array) -> Array:
            return normal.logpdf(line.position(x)) - line.log_jacobian(x)

        return Tabulated(log_density, line.low, line.high, [float(line.value(normal.mean))])

    def marginal(self, name: str) -> Distribution:
        return self._marginals[name]

    def _values(self, positions: Values) -> dict[str, Array]:
        return {name: self.lines[name].value(t) for name, t in positions.items()}

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        return WeightedDraws(self._values(self._positions.draws(names, count, rng).values))

    def joint(self, names: Sequence[str]) -> Sequence[Joint] | None:
        [piece] = self._positions.joint(names) or ()

        def at(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
            positions, logs = piece.at(coordinates, case)
            return self._values(positions), logs

        return [Joint(piece.axes, at)]


def laplace(setup: JointDensity, seed: int) -> BayesUpdate:
    space, peaks, *_ = find_modes(setup, seed)
    found = [_about(space, peak) for peak in [p for p in peaks if p.sharp] or peaks[:1]]
    logs = np.array([log_mass for _, log_mass in found])
    total = float(logsumexp(logs))
    bells = [bell for bell, _ in found]
    posterior = MixturePosterior(np.exp(logs - total), bells) if len(bells) > 1 else bells[0]
    # An approximation cannot see its own error; a short run of importance sampling can.
    rng = np.random.default_rng(seed)
    _, draws, check = weighed(space, adapted(space, peaks, 2000, rng), 20_000, rng)
    sampled = SampledPosterior(space, draws, "importance", {})
    for name, bell in product(space.names, bells):
        sampled.marginal(name).tails.impose_on(bell.marginal(name))
    gaps = {name: abs(float(posterior.mean(name) - sampled.mean(name))) for name in space.names}
    means = {name: gap for name, gap in gaps.items() if math.isfinite(gap)}
    posterior.error = {"seed": seed, "mean": means, "log_evidence": abs(total - check)}
    return BayesUpdate(posterior, lambda: total)


def _about(space: Space, peak: Peak) -> tuple[Posterior, float]:
    """In the unknowns as they are written; on their lines, where a mode lies at a bound."""
    setup, names = space.setup, space.names
    start = np.array([*space.values(peak.centre).values()])
    stretches = np.exp([*map(Unconstrain.log_jacobian, space.lines, start)])
    noise = noise_of(setup, peak.height)

    def written(x: Array) -> Array:
        return setup.log_density(dict(zip(names, x, strict=True)))

    def on_lines(t: Array) -> Array:
        return np.array([*space.values(t).values()])

    ways: list[tuple[Callable[[Array], Array], Callable[[Array], Array], Array, Array]] = [
        (written, np.asarray, start, peak.root * stretches[:, None]),
        (space.log_density, on_lines, peak.centre, peak.root),
    ]
    for f, value, centre, root in ways:
        top = climb(f, centre, root, noise)
        moments = [_moments(f, value, top, at, k, noise) for at, k in enumerate(space.lines)]
        if top.sharp and np.isfinite(moments).all():
            break
    else:
        if not top.sharp:
            message = "Laplace's approximation needs a smooth peak, and this posterior has none"
            raise ProblemError(message, setup.place, "use --method quadrature or mcmc")
        plain = dict(zip(names, space.lines, strict=True))
        return LaplacePosterior(plain, top.centre, top.root @ top.root.T), top.log_mass
    lines = [
        k._replace(centre=m, scale=1e4 * s) for k, (m, s) in zip(space.lines, moments, strict=True)
    ]
    centre, spreads = np.array(
        [_matched(k, *pair) for k, pair in zip(lines, moments, strict=True)]
    ).T
    root = top.root * (spreads / np.linalg.norm(top.root, axis=1))[:, None]
    return LaplacePosterior(
        dict(zip(names, lines, strict=True)), centre, root @ root.T
    ), top.log_mass


def _moments(
    f: Callable[[Array], Array],
    value: Callable[[Array], Array],
    top: Peak,
    at: int,
    line: Unconstrain,
    noise: float,
) -> tuple[float, float]:
    """The mean and sd of one unknown, from ratios of Laplace integrals; NaN where one fails."""
    if not top.sharp:
        return math.nan, math.nan
    mode = float(value(top.centre)[at])
    nearby = top.centre[:, None] + 1e-2 * top.root
    width = 1e2 * float(np.linalg.norm(value(nearby)[at] - mode))

    def log_mean(log_g: Callable[[Array], Array]) -> float:
        tilted = climb(lambda t: f(t) + log_g(value(t)[at]), top.centre, top.root, noise)
        return tilted.log_mass - top.log_mass if tilted.sharp else math.nan

    if line.low == 0 and width > 0.03 * mode:
        first, second = log_mean(np.log), log_mean(lambda x: 2 * np.log(x))
        spread = math.expm1(second - 2 * first)
        return math.exp(first), math.exp(first) * math.sqrt(spread) if spread > 0 else math.nan
    # An unknown of either sign, or a narrow one, goes by its moment generating function.
    up, down = (log_mean(lambda x, s=s: s * (x - mode) / width) for s in (_TILT, -_TILT))  # type: ignore[misc]
    spread = width * math.sqrt(up + down) / _TILT if up + down > 0 else math.nan
    return mode + width * (up - down) / (2 * _TILT), spread


def _matched(line: Unconstrain, mean: float, sd: float) -> tuple[float, float]:
    """The normal distribution of the position that gives the value this mean and sd."""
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
