"""Several continuous unknowns as points of a space without bounds, and a first peak there."""

from collections.abc import Sequence

import numpy as np

from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.newton import Peak, climb
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.peaks import Scan, find_peaks
from bayesdec_cli.model.arrays import Array, Values

# The terms of the density that a thorough scan of one unknown may evaluate.
_SCAN_WORK = 1e7


class Space:
    """Points are [unknown, ...], each coordinate a position on the unknown's line."""

    def __init__(self, setup: Setup, lines: Sequence[Line]) -> None:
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
        return np.exp([*map(Line.log_stretch, self.lines, self.values(t).values())])

    def positions(self, values: Values) -> Array:
        return np.array(
            [line.position(values[n]) for n, line in zip(self.names, self.lines, strict=True)]
        )

    def _inside(self, values: dict[str, Array]) -> Array:
        stretch = sum(map(Line.log_stretch, self.lines, values.values()))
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


def noise_of(setup: Setup, height: float) -> float:
    """The rounding error of a log density, whose terms may cancel."""
    counts = sum(float(np.max(data.size or data.n)) for _, data in setup.samples)
    return 3e-16 * (1 + abs(height) + counts)


def locate(setup: Setup) -> tuple[Space, Peak]:
    """Some peak, in a space that is centred near it.

    A search along each unknown in turn, which needs no smoothness and no sense of scale, prepares
    the way for Newton's method.
    """
    plain = [Line(prior.low, prior.high) for prior in setup.priors.values()]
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


def scan_size(setup: Setup) -> int:
    """The most points at which to look along one unknown."""
    return int(np.clip(_SCAN_WORK / setup.cost, 5_000, 500_000))


def peaks_along(setup: Setup, values: Values, name: str, thorough: bool = False) -> Scan:
    """Those of one unknown, with the others at their `values`."""
    prior = setup.priors[name]
    return find_peaks(
        lambda x: setup.log_density({**values, name: x}),
        Line(prior.low, prior.high),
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


def _start(setup: Setup, lines: Sequence[Line]) -> dict[str, float]:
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
