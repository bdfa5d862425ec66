"""A joint density in unconstrained coordinates, and a first mode of it.

Each continuous unknown x has a transform onto the real line (an `Unconstrain`, called its `line`),
which gives it a position t. The density of the positions is p(x(t)) |dx/dt|. Optimisers, quadrature
and samplers work on positions, and so meet no bound.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.distributions.tabulated import Scan, find_peaks
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.numerics.newton import Peak, climb
from bayesdec_cli.numerics.transforms import Unconstrain

# The terms of the density that a thorough scan of one unknown may evaluate, and the same for the
# choice of a start. Each comes with the fewest and the most points that it may buy.
_SCAN_WORK, _SCAN_POINTS = 1e7, (5_000, 500_000)
_START_WORK, _START_POINTS = 2e6, (200, 4000)
# The first grid of a quick scan, and of a thorough one.
_QUICK_GRID, _THOROUGH_GRID = 121, 601
# The share of the starts that lie at an observation, or at a quantile of the prior.
_HINTED = 0.3
# A transform is nearly linear for this many widths of the first mode, to keep linear dependence.
_STRAIGHT = 1e3


class Space:
    """A density with a line for each unknown. Positions `t` are [unknown, ...]."""

    def __init__(self, density: JointDensity, lines: Sequence[Unconstrain]) -> None:
        self.density, self.lines = density, lines
        self.names = list(density.priors)
        self._limits = [line.limits() for line in lines]

    def value(self, at: int, t: Array) -> Array:
        return self.lines[at].value(np.clip(t, *self._limits[at]))

    def values(self, t: Sequence[Array] | Array) -> dict[str, Array]:
        return {name: self.value(at, t[at]) for at, name in enumerate(self.names)}

    def clipped(self, t: Array) -> Array:
        """The nearest positions [unknown, point] whose values floats can tell from the bounds."""
        return np.clip(t, *np.transpose(self._limits)[:, :, None])

    def jacobians(self, t: Array) -> Array:
        """d value / d position."""
        return np.exp([*map(Unconstrain.log_jacobian, self.lines, self.values(t).values())])

    def as_written(self, peak: Peak) -> tuple[Array, Array]:
        """The centre and the root of a peak, in the unknowns' own units."""
        centre = np.array([*self.values(peak.centre).values()])
        return centre, peak.root * self.jacobians(peak.centre)[:, None]

    def positions(self, values: Values) -> Array:
        return np.array(
            [line.position(values[n]) for n, line in zip(self.names, self.lines, strict=True)]
        )

    def _inside(self, values: dict[str, Array]) -> Array:
        stretch = sum(map(Unconstrain.log_jacobian, self.lines, values.values()))
        logs = self.density.log_density(values) + stretch
        return np.where(logs < np.inf, logs, -np.inf)

    def at(self, t: Sequence[Array] | Array) -> tuple[dict[str, Array], Array]:
        """The values, and the log density of the positions."""
        with np.errstate(all="ignore"):
            values = self.values(t)
            logs = self._inside(values)
            # Nearer to a bound than floats can tell, the density goes on as a power of the gap.
            for at, (own, limits) in enumerate(zip(t, self._limits, strict=True)):
                beyond = own - np.clip(own, *limits)
                if beyond.any() and np.where(logs > -np.inf, beyond, 0).any():
                    back = self.lines[at].value(own - beyond - 2 * np.sign(beyond))
                    fall = np.maximum((self._inside(values | {self.names[at]: back}) - logs) / 2, 0)
                    logs = logs - np.nan_to_num(fall * np.abs(beyond))
        return values, logs

    def log_density(self, t: Array) -> Array:
        return self.at(t)[1]


class Modes(NamedTuple):
    """The `peaks` that matter, the heaviest first and at the centre of the `space`.

    `single` says that no other was met, however slight. `points` [unknown, point] are rough draws
    from the posterior, if the tempering reached it.
    """

    space: Space
    peaks: list[Peak]
    single: bool
    points: Array | None


def moved_peak(peak: Peak, old: Space, new: Space) -> Peak:
    """The same peak on other lines."""
    centre = new.positions(old.values(peak.centre))
    ratios = old.jacobians(peak.centre) / new.jacobians(centre)
    height = peak.height - float(np.log(ratios).sum())
    return Peak(centre, peak.root * ratios[:, None], height, peak.smooth)


def local_mode(density: JointDensity, near: tuple[Space, Peak] | None = None) -> tuple[Space, Peak]:
    """Some mode, in a space that is centred near it.

    Coordinate ascent, which needs no smoothness and no sense of scale, prepares the way for
    Newton's method, unless that succeeds from the mode of a density that is `near` this one.
    """
    if near:
        space, (centre, root, height, _) = Space(density, near[0].lines), near[1]
        if (peak := climb(space.log_density, centre, root, density.noise(height))).smooth:
            return space, peak
    plain = density.lines()
    with np.errstate(all="ignore"):
        values, widths = _start(density, plain), {}
        for name in [*values] * min(len(values), 2):
            values[name], widths[name] = peaks_along(density, values, name).peaks[0]
        each = zip(plain, values.values(), widths.values(), strict=True)
        space = Space(
            density, [line._replace(centre=x, scale=_STRAIGHT * w) for line, x, w in each]
        )
        t = space.positions(values)
        root = np.diag([*widths.values()] / space.jacobians(t))
        noise = density.noise(float(space.log_density(t[:, None])[0]))
        return space, climb(space.log_density, t, root, noise)


def scan_size(density: JointDensity) -> int:
    """The most points at which to look along one unknown."""
    return int(np.clip(_SCAN_WORK / density.cost, *_SCAN_POINTS))


def peaks_along(density: JointDensity, values: Values, name: str, thorough: bool = False) -> Scan:
    """Those of one unknown, with the others at their `values`."""
    prior = density.priors[name]
    return find_peaks(
        partial(density.along, name, others=values),
        Unconstrain(prior.low, prior.high),
        [float(values[name]), *density.hints(name, values)],
        *((_THOROUGH_GRID, scan_size(density)) if thorough else (_QUICK_GRID, 0)),
    )


def centred(space: Space, centres: Array, root: Array) -> Space:
    """Transforms that compress the far tails, yet are nearly linear where `root` puts the mass.

    Both arrays are in terms of the unknowns' values.
    """
    spreads = np.linalg.norm(root, axis=1)
    thinness = np.linalg.norm(np.linalg.pinv(root / spreads[:, None]), axis=0)
    each = zip(space.lines, centres.tolist(), 8 * spreads * np.sqrt(thinness), strict=True)
    return Space(space.density, [line._replace(centre=x, scale=scale) for line, x, scale in each])


def _start(density: JointDensity, lines: Sequence[Unconstrain]) -> dict[str, float]:
    """The best of some points from the priors, near the data and at every scale."""
    rng = np.random.default_rng(0)
    count = int(np.clip(_START_WORK // density.cost, *_START_POINTS))
    values: dict[str, Array] = {}
    for (name, prior), line in zip(density.priors.items(), lines, strict=True):
        x = line.value(rng.standard_normal(count) * rng.choice([1, 5], count))
        if prior.formula and not prior.parents:
            x[::2] = prior.formula.unchecked(density.values).draw(rng, len(x[::2]))
        near = rng.choice([*density.hints(name), np.nan], count)
        chosen = (rng.random(count) < _HINTED) & (near > prior.low) & (near < prior.high)
        values[name] = line.value(np.clip(line.position(np.where(chosen, near, x)), *line.limits()))
    logs = density.log_density(values)
    best = np.where(logs < np.inf, logs, -np.inf).argmax()
    return {name: float(x[best]) for name, x in values.items()}
