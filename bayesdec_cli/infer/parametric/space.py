"""Several continuous unknowns as points of a space without bounds, and the peaks there."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.parametric.propriety import refuse_level_tails
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.peaks import Impossible, find_peaks
from bayesdec_cli.model.arrays import Array, Value

_STARTS = 4
_MOST_PEAKS = 6
# A peak whose share of the probability is smaller than this, in logs, is left out.
_SLIGHT = 25.0


class Space:
    """Points are [unknown, ...], each coordinate a position on the unknown's line."""

    def __init__(self, setup: Setup, lines: Sequence[Line]) -> None:
        self.setup, self.lines = setup, lines
        self.names = list(setup.priors)
        self._limits = [line.limits() for line in lines]

    def values(self, t: Sequence[Array] | Array) -> dict[str, Array]:
        each = zip(self.names, self.lines, self._limits, t, strict=True)
        return {name: line.value(np.clip(own, *limits)) for name, line, limits, own in each}

    def positions(self, values: dict[str, Array]) -> Array:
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


class Peak(NamedTuple):
    """A maximum, with a lower triangular root of the inverse curvature there.

    It is `sharp` if the search ended on level ground that curves down on every side.
    """

    centre: Array
    root: Array
    height: float
    sharp: bool

    @property
    def log_mass(self) -> float:
        """Laplace's approximation."""
        return self.height + float(np.log(np.sqrt(2 * np.pi) * np.diag(self.root)).sum())


def climb(f: Callable[[Array], Array], start: Array, root: Array, noise: float) -> Peak:
    """Newton's method, by differences in coordinates that it keeps whitening.

    `f` takes [unknown, point], and has rounding errors of about `noise`.
    """
    size = len(start)
    step = float(np.clip(4 * noise**0.25, 2e-3, 0.3))
    eye = np.eye(size)
    first, second = np.triu_indices(size, 1)
    moves = np.hstack([eye, eye[:, first] + eye[:, second]]) * step
    moves = np.hstack([np.zeros((size, 1)), moves, -moves])
    lengths = 2.0 ** np.arange(-12, 9)
    x, sharp = start, False
    with np.errstate(all="ignore"):
        for _ in range(60):
            heights = f(x[:, None] + root @ moves)
            height, (ahead, behind) = heights[0], heights[1:].reshape(2, -1)
            if not np.isfinite(heights).all():
                break
            bends = (2 * height - ahead - behind) / step**2
            curvature = np.diag(bends[:size])
            across = (bends[size:] - bends[first] - bends[second]) / 2
            curvature[first, second] = curvature[second, first] = across
            scales, axes = np.linalg.eigh(curvature)
            turn = axes / np.sqrt(np.clip(np.abs(scales), 1e-2, 1e4))
            slope = turn.T @ (ahead - behind)[:size] / (2 * step)
            root = root @ turn
            if (
                np.abs(slope).max() < max(1e-6, 100 * noise / step)
                and np.abs(scales - 1).max() < 0.3
            ):
                sharp = True
                break
            tried = x[:, None] + (root @ slope)[:, None] * lengths
            gains = np.nan_to_num(f(tried) - height, nan=-np.inf)
            if np.abs(slope).max() < 1e-2 and gains[12] > -100 * noise:
                x = tried[:, 12]
            elif gains.max() > 0:
                x = tried[:, gains.argmax()]
            elif np.abs(slope).max() >= 1e-2:
                break
        return Peak(x, lower_root(root), float(f(x[:, None])[0]), sharp)


def lower_root(root: Array) -> Array:
    """The lower triangular L, with a positive diagonal, for which L L' = root root'."""
    lower = np.asarray(np.linalg.qr(root.T, mode="r")).T
    return lower * np.sign(np.diag(lower))


def noise_of(setup: Setup, height: float) -> float:
    """The rounding error of a log density, whose terms may cancel."""
    counts = sum(float(np.max(data.size or data.n)) for _, data in setup.samples)
    return 3e-16 * (1 + abs(height) + counts)


def explore(setup: Setup) -> tuple[Space, list[Peak]]:
    """The space, centred on the heaviest peak, and the peaks in it, that one first."""
    names = list(setup.priors)
    plain = [Line(prior.low, prior.high) for prior in setup.priors.values()]
    starts = _starts(setup, plain)
    found: list[tuple[Space, Peak]] = []
    for start in starts:
        try:
            values, widths = _sweep(setup, plain, start, starts)
        except Impossible:
            continue
        # The scale is wide, so that a straight ridge stays straight on the way up.
        lines = [line._replace(centre=values[n], scale=1e3 * widths[n])
                 for n, line in zip(names, plain, strict=True)]  # fmt: skip
        space = Space(setup, lines)
        with np.errstate(all="ignore"):
            t = space.positions({name: np.array(values[name]) for name in names})
            steps = [
                widths[n] / np.exp(k.log_stretch(values[n]))
                for n, k in zip(names, lines, strict=True)
            ]
        noise = noise_of(setup, float(space.log_density(t[:, None])[0]))
        found.append((space, climb(space.log_density, t, np.diag(steps), noise)))
    if not found:
        raise Impossible
    found.sort(key=lambda pair: (not pair[1].sharp, -pair[1].log_mass))
    space, top = found[0]
    centres = np.array([*space.values(top.centre).values()])
    space = centred(space, centres, top.root * _stretches(space, top.centre)[:, None])
    peaks: list[Peak] = []
    for peak in (_moved(peak, old, space) for old, peak in found):
        apart = (np.linalg.norm(np.linalg.solve(p.root, peak.centre - p.centre)) > 2 for p in peaks)
        if not peaks or (all(apart) and peak.log_mass > peaks[0].log_mass - _SLIGHT):
            peaks.append(peak)
    # Beside the peak, since at the peak itself a location may sit exactly on an observation.
    refuse_level_tails(setup, space.values(peaks[0].centre + 0.1 * peaks[0].root.sum(axis=1)))
    return space, peaks[:_MOST_PEAKS]


def _stretches(space: Space, t: Array) -> Array:
    return np.exp([*map(Line.log_stretch, space.lines, space.values(t).values())])


def centred(space: Space, centres: Array, root: Array) -> Space:
    """Lines that draw in the far tails, yet leave straight the ridge that `root` describes.

    Both arrays are in terms of the unknowns' values.
    """
    spreads = np.linalg.norm(root, axis=1)
    thinness = np.linalg.norm(np.linalg.pinv(root / spreads[:, None]), axis=0)
    each = zip(space.lines, centres.tolist(), 8 * spreads * np.sqrt(thinness), strict=True)
    return Space(space.setup, [line._replace(centre=x, scale=scale) for line, x, scale in each])


def _moved(peak: Peak, old: Space, new: Space) -> Peak:
    centre = new.positions(old.values(peak.centre))
    ratios = _stretches(old, peak.centre) / _stretches(new, centre)
    height = peak.height - float(np.log(ratios).sum())
    return Peak(centre, peak.root * ratios[:, None], height, peak.sharp)


def _starts(setup: Setup, lines: Sequence[Line]) -> list[dict[str, float]]:
    """The best of many points, drawn from the priors, near the data, and at every scale."""
    rng = np.random.default_rng(0)
    count = int(np.clip(2e6 // setup.cost, 200, 4000))
    values: dict[str, Array] = {}
    with np.errstate(all="ignore"):
        for (name, prior), line in zip(setup.priors.items(), lines, strict=True):
            x = line.value(rng.standard_normal(count) * rng.choice([1, 5], count))
            if prior.formula and not prior.parents:
                x[::2] = prior.formula.unchecked(setup.values).quantile(rng.random(len(x[::2])))
            near = rng.choice([*setup.hints(name), np.nan], count)
            chosen = (rng.random(count) < 0.3) & (near > prior.low) & (near < prior.high)
            values[name] = line.value(
                np.clip(line.position(np.where(chosen, near, x)), *line.limits())
            )
    logs = setup.log_density(values)
    order = np.argsort(-np.where(logs < np.inf, logs, -np.inf))
    possible = max(int(np.isfinite(logs).sum()), 1)
    ranks = [0] if len(lines) == 1 else sorted({k * possible // 40 for k in range(_STARTS)})
    return [{name: float(x[order[rank]]) for name, x in values.items()} for rank in ranks]


def _sweep(
    setup: Setup, lines: Sequence[Line], start: dict[str, float], starts: list[dict[str, float]]
) -> tuple[dict[str, float], dict[str, float]]:
    """Search along each unknown in turn. Other peaks that are met are added to the `starts`."""
    values, widths = dict(start), {}
    settled = values.pop("", None) is not None
    for turn in range(1 if len(lines) == 1 else 2):
        for name, line in zip(setup.priors, lines, strict=True):

            def along(x: Value, name: str = name) -> Array:
                return setup.log_density({**values, name: x})

            with np.errstate(all="ignore"):
                peaks = find_peaks(along, line, [values[name], *setup.hints(name, values)], 121)
            if settled:
                peaks.sort(key=lambda peak, at=values[name]: abs(peak[0] - at))  # type: ignore[misc]
            elif turn or len(lines) == 1:
                room = max(_STARTS + _MOST_PEAKS - max(len(lines) - 3, 0) - len(starts), 0)
                starts += [values | {name: place, "": 0.0} for place, _ in peaks[1 : 1 + room]]
            values[name], widths[name] = peaks[0]
    return values, widths
