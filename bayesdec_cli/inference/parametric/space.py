"""Several continuous unknowns as points of a space without bounds, and a first peak there.

Improper posteriors whose infinite mass lies too far from the peak for any method to meet it.

The tails of an unknown that is known by draws or a table, from the joint density.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bayesdec_cli.core.algebra import power_of, term_of
from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.continuous import Symmetric
from bayesdec_cli.distributions.tabulated import Impossible, Scan, find_peaks
from bayesdec_cli.distributions.tails import FAR, SLOW, OfUnknowns, Tails, lacks
from bayesdec_cli.inference.parametric.density import JointDensity, improper
from bayesdec_cli.inference.parametric.priors import Use, uses_of
from bayesdec_cli.numerics.newton import Peak, climb
from bayesdec_cli.numerics.transforms import Unconstrain

# The terms of the density that a thorough scan of one unknown may evaluate.
_SCAN_WORK = 1e7


class Space:
    """Points are [unknown, ...], each coordinate a position on the unknown's line."""

    def __init__(self, setup: JointDensity, lines: Sequence[Unconstrain]) -> None:
        self.setup, self.lines = setup, lines
        self.names = list(setup.priors)
        self._limits = [line.limits() for line in lines]

    def value(self, at: int, t: Array) -> Array:
        return self.lines[at].value(np.clip(t, *self._limits[at]))

    def values(self, t: Sequence[Array] | Array) -> dict[str, Array]:
        return {name: self.value(at, t[at]) for at, name in enumerate(self.names)}

    def clipped(self, t: Array) -> Array:
        """The nearest positions [unknown, point] whose values floats can tell from the bounds."""
        return np.clip(t, *np.transpose(self._limits)[:, :, None])

    def stretches(self, t: Array) -> Array:
        """d value / d position."""
        return np.exp([*map(Unconstrain.log_jacobian, self.lines, self.values(t).values())])

    def positions(self, values: Values) -> Array:
        return np.array(
            [line.position(values[n]) for n, line in zip(self.names, self.lines, strict=True)]
        )

    def _inside(self, values: dict[str, Array]) -> Array:
        stretch = sum(map(Unconstrain.log_jacobian, self.lines, values.values()))
        logs = self.setup.log_density(values) + stretch
        return np.where(logs < np.inf, logs, -np.inf)

    def at(self, t: Sequence[Array] | Array) -> tuple[dict[str, Array], Array]:
        """The values, and the log density of the positions."""
        with np.errstate(all="ignore"):
            values = self.values(t)
            logs = self._inside(values)
            # Nearer to a bound than floats can tell, the density goes on as a power of the gap.
            for at, (own, limits) in enumerate(zip(t, self._limits, strict=True)):
                beyond = own - np.clip(own, *limits)
                if (np.where(logs > -np.inf, beyond, 0) != 0).any():
                    back = self.lines[at].value(own - beyond - 2 * np.sign(beyond))
                    fall = np.maximum((self._inside(values | {self.names[at]: back}) - logs) / 2, 0)
                    logs = logs - np.nan_to_num(fall * np.abs(beyond))
        return values, logs

    def log_density(self, t: Array) -> Array:
        return self.at(t)[1]


def noise_of(setup: JointDensity, height: float) -> float:
    """The rounding error of a log density, whose terms may cancel."""
    counts = sum(float(np.max(data.size or data.n)) for _, data in setup.samples)
    return 3e-16 * (1 + abs(height) + counts)


def locate(setup: JointDensity) -> tuple[Space, Peak]:
    """Some peak, in a space that is centred near it.

    A search along each unknown in turn, which needs no smoothness and no sense of scale, prepares
    the way for Newton's method.
    """
    plain = [Unconstrain(prior.low, prior.high) for prior in setup.priors.values()]
    with np.errstate(all="ignore"):
        values, widths = _start(setup, plain), {}
        for name in [*values] * min(len(values), 2):
            values[name], widths[name] = peaks_along(setup, values, name).peaks[0]
        # The scale is wide, so that a straight ridge stays straight on the way up.
        each = zip(plain, values.values(), widths.values(), strict=True)
        space = Space(setup, [line._replace(centre=x, scale=1e3 * w) for line, x, w in each])
        t = space.positions(values)
        root = np.diag([*widths.values()] / space.stretches(t))
        noise = noise_of(setup, float(space.log_density(t[:, None])[0]))
        return space, climb(space.log_density, t, root, noise)


def scan_size(setup: JointDensity) -> int:
    """The most points at which to look along one unknown."""
    return int(np.clip(_SCAN_WORK / setup.cost, 5_000, 500_000))


def peaks_along(setup: JointDensity, values: Values, name: str, thorough: bool = False) -> Scan:
    """Those of one unknown, with the others at their `values`."""
    prior = setup.priors[name]
    return find_peaks(
        lambda x: setup.log_density({**values, name: x}),
        Unconstrain(prior.low, prior.high),
        [float(values[name]), *setup.hints(name, values)],
        *((601, scan_size(setup)) if thorough else (121, 0)),
    )


def centred(space: Space, centres: Array, root: Array) -> Space:
    """Lines that draw in the far tails, yet leave straight the ridge that `root` describes.

    Both arrays are in terms of the unknowns' values.
    """
    spreads = np.linalg.norm(root, axis=1)
    thinness = np.linalg.norm(np.linalg.pinv(root / spreads[:, None]), axis=0)
    each = zip(space.lines, centres.tolist(), 8 * spreads * np.sqrt(thinness), strict=True)
    return Space(space.setup, [line._replace(centre=x, scale=scale) for line, x, scale in each])


def _start(setup: JointDensity, lines: Sequence[Unconstrain]) -> dict[str, float]:
    """The best of some points from the priors, near the data and at every scale."""
    rng = np.random.default_rng(0)
    count = int(np.clip(2e6 // setup.cost, 200, 4000))
    values: dict[str, Array] = {}
    for (name, prior), line in zip(setup.priors.items(), lines, strict=True):
        x = line.value(rng.standard_normal(count) * rng.choice([1, 5], count))
        if prior.formula and not prior.parents:
            x[::2] = prior.formula.unchecked(setup.values).draw(rng, len(x[::2]))
        near = rng.choice([*setup.hints(name), np.nan], count)
        chosen = (rng.random(count) < 0.3) & (near > prior.low) & (near < prior.high)
        values[name] = line.value(np.clip(line.position(np.where(chosen, near, x)), *line.limits()))
    logs = setup.log_density(values)
    best = np.where(logs < np.inf, logs, -np.inf).argmax()
    return {name: float(x[best]) for name, x in values.items()}


# In these, both arguments growing together leave the mean as it is.
_CONCENTRATED = ("beta", "gamma")
# Positions on an unknown's line, measured from the peak. Further out, log-gammas lose their digits.
_FAR = np.array([16.0, 18.0, 20.0])


def refuse_loose_spread(setup: JointDensity) -> None:
    """The spread among groups needs a prior that is integrable at 0, as data never rule out that
    they are all alike, and enough groups to rule out a huge one (Hobert and Casella, 1996)."""
    formulas = [prior.formula for prior in setup.priors.values() if prior.formula]
    observed = {name for sample in setup.samples for name in sample.likelihood.names}
    level = {n for n, p in setup.priors.items() if p.powers == (0, 0) and p.low == -np.inf}
    for name, prior in setup.priors.items():
        if prior.proper or not prior.powers or name in observed:
            continue
        uses = list(uses_of(name, formulas))
        powers = {_power_in_spread(use, name) for use in uses}
        if len(powers) != 1 or not (k := powers.pop()):
            continue
        # The prior is spread^(rise - 1). Each group, less a flat mean, divides it once.
        rise = (prior.powers[0] + 1) / k
        means = {term_of([*use.formula.arguments.values()][-2]) for use in uses}
        scaled = all(use.formula.family.name not in _CONCENTRATED for use in uses)
        if rise <= 0 or (scaled and rise >= len(uses) - len(means & level - observed)):
            raise improper([name], setup, "0" if (k > 0) == (rise <= 0) else "infinity")


def _power_in_spread(use: Use, name: str) -> float | None:
    """k, where the distribution keeps its centre and has a spread in proportion to name^k."""
    family = use.formula.family
    powers = [power_of(term_of(number), name) for number in use.formula.arguments.values()]
    if family.name in _CONCENTRATED:
        return -powers[0] / 2 if powers[0] and powers[0] == powers[1] else None
    located = issubclass(family, Symmetric) or family.name == "lognormal"
    return powers[-1] if located and set(powers[:-1]) == {0} else None


def refuse_level_tails(setup: JointDensity, point: Values) -> None:
    """Follow each unknown with an improper prior outwards from `point`, then all together."""
    lines = {n: Unconstrain(p.low, p.high) for n, p in setup.priors.items() if not p.proper}
    scales = [name for name, line in lines.items() if (line.low, line.high) == (0, np.inf)]
    for names in [*([name] for name in lines), *([scales] if len(scales) > 1 else [])]:
        first = lines[names[0]]
        own = float(first.position(point[names[0]]))
        for side, end in ((-1, first.low), (1, first.high)):
            t = side * (_FAR + (abs(own) if first.whole else max(side * own, 0)))
            with np.errstate(all="ignore"):
                x = first.value(t)
                far = {n: x * (point[n] / point[names[0]]) for n in names[1:]} | {names[0]: x}
                logs = setup.log_density({**point, **far})
                rises = np.diff(logs + sum(lines[n].log_jacobian(far[n]) for n in names))
                # Steps that are alike show a true power of the unknown, and not rounding.
                if rises.min() > -1e-3 and np.ptp(rises) < 1e-2:
                    raise improper(names, setup, f"{end:g}".replace("inf", "infinity"))


_OUTER = np.array([0.01, 0.007, 0.005, 0.003, 0.002, 0.001])
# A tail that seems this light in the bulk has a variance, unless it hides a heavier one.
_SAFE = 4.5


class Traced(Tails):
    """A tail is as heavy as it is with the other unknowns at their `middle`, or heavier."""

    def __init__(
        self, setup: JointDensity, name: str, marginal: Distribution, middle: Values
    ) -> None:
        prior = setup.priors[name]
        quartiles = marginal.quantile(QUARTILES)
        super().__init__(
            prior.low, prior.high, quartiles, lambda x: setup.log_density({**middle, name: x})
        )
        self._setup, self._name, self._marginal = setup, name, marginal
        self._ridge, self._seeming = cache(self._conditional), cache(self._apparent_order)

    def outgrown(self, side: int, growth: float) -> bool:
        if lacks(self.fall(side, self.log_density), growth):
            return True
        harmless = len(self._setup.priors) == 1 or self._seeming(side) > _SAFE * growth / 2
        return not harmless and super().outgrown(side, growth)

    def _apparent_order(self, side: int) -> float:
        """The power that the outer quantiles suggest."""
        t = self.line.position(self._marginal.quantile(0.5 + side * (0.5 - _OUTER)))
        with np.errstate(all="ignore"):
            return float(np.log(_OUTER[0] / _OUTER).sum() / np.abs(t - t[0]).sum())

    def outgrown_on_ridge(self, f: OfUnknowns, most: float) -> bool:
        """Whether `f`, which grows at `most` as that power, has no mean because the other unknowns
        go far out with this one: as a * b has none where b stays near a, which has no variance."""
        for side in (-1, 1):
            if not self.open(side) or self._seeming(side) > _SAFE * most / 2:
                continue
            ridge = [self._ridge(x) for x in self.out(side, FAR).tolist()]
            if len(ridge) == 2 and all(values for _, values in ridge):
                near, far = (np.log(np.mean(np.abs(f(values)))) for _, values in ridge)
                growth = float(far - near) / np.ptp(FAR)
                if growth > SLOW and lacks(self.order(side), growth):
                    return True
        return False

    def _order(self, side: int) -> float:
        return self.fall(side, lambda far: np.array([self._ridge(x)[0] for x in far.tolist()]))

    def _conditional(self, x: float) -> tuple[float, Values]:
        """The log marginal density at `x`, and some typical values of all the unknowns there.

        By Laplace's approximation, whose error is the same all along a power tail.
        """
        try:
            space, peak = locate(self._setup.given(self._name, x))
        except Impossible:
            return -np.inf, {}
        around = peak.centre[:, None] + np.hstack([peak.root, -peak.root])
        return peak.log_mass, {**space.values(around), self._name: x}
