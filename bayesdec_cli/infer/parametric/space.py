"""Several continuous unknowns as points of a space without bounds, and the peaks there."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import product

import numpy as np

from bayesdec_cli.infer.line import Line
from bayesdec_cli.infer.newton import Peak, climbs
from bayesdec_cli.infer.parametric.propriety import refuse_level_tails
from bayesdec_cli.infer.parametric.setup import Setup
from bayesdec_cli.infer.peaks import Impossible, find_peaks
from bayesdec_cli.model.arrays import Array, Values

# How many starts are first improved along each unknown in turn, and how many other peaks met on
# the way are followed up.
_SWEPT, _MET = 3, 6
# A peak whose share of the probability is smaller than this, in logs, is left out.
_SLIGHT = 18.0


class Space:
    """Points are [unknown, ...], each coordinate a position on the unknown's line."""

    def __init__(self, setup: Setup, lines: Sequence[Line]) -> None:
        self.setup, self.lines = setup, lines
        self.names = list(setup.priors)
        self._limits = [line.limits() for line in lines]

    def values(self, t: Sequence[Array] | Array) -> dict[str, Array]:
        each = zip(self.names, self.lines, self._limits, t, strict=True)
        return {name: line.value(np.clip(own, *limits)) for name, line, limits, own in each}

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


def explore(setup: Setup) -> tuple[Space, list[Peak]]:
    """The space, centred on the heaviest peak, and the peaks in it, that one first."""
    plain = [Line(prior.low, prior.high) for prior in setup.priors.values()]
    with np.errstate(all="ignore"):
        starts = _starts(setup, plain)
        swept, widths = _swept(setup, plain, starts)
        # The scale is wide, so that a straight ridge stays straight on the way up.
        each = zip(plain, swept[0], 1e3 * widths[0], strict=True)
        wide = Space(setup, [line._replace(centre=x, scale=scale) for line, x, scale in each])
        # Peaks that lie along no axis from those are climbed from all over the priors.
        size = len(plain)
        count = int(np.clip(2e5 // (setup.cost * (size**2 + 24)), 12 * (size < 9), 64)) * (size > 1)
        others = starts[np.linspace(0, len(starts) // 2, count).astype(int)]
        t = wide.positions(dict(zip(wide.names, np.vstack([swept, others]).T, strict=True)))
        steps = widths / _stretches(wide, t[:, : len(swept)]).T
        steps = np.vstack([steps, np.tile(steps[0], (count, 1))])
        noise = noise_of(setup, float(wide.log_density(t[:, :1])[0]))
        found = climbs(wide.log_density, t.T, steps[:, None] * np.eye(size), noise)
    found = [peak for at, peak in enumerate(found) if peak.sharp or at < len(swept)]
    found.sort(key=lambda peak: (not peak.sharp, -peak.log_mass))
    top = found[0]
    centres = np.array([*wide.values(top.centre).values()])
    space = centred(wide, centres, top.root * _stretches(wide, top.centre)[:, None])
    peaks = [top]
    for peak in found[1:]:
        if peak.log_mass > top.log_mass - _SLIGHT and all(map(peak.differs, peaks)):
            peaks.append(peak)
    peaks = [_moved(peak, wide, space) for peak in peaks]
    # Beside the peak, since at the peak itself a location may sit exactly on an observation.
    refuse_level_tails(setup, space.values(peaks[0].centre + 0.1 * peaks[0].root.sum(axis=1)))
    return space, peaks


def _stretches(space: Space, t: Array) -> Array:
    pairs = zip(space.lines, space.values(t).values(), strict=True)
    return np.exp([line.log_stretch(x) for line, x in pairs])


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


def _starts(setup: Setup, lines: Sequence[Line]) -> Array:
    """Points [point, unknown] from the priors, near the data and at every scale, the best first."""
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
    order = np.argsort(-np.where(logs < np.inf, logs, -np.inf))
    return np.column_stack([*values.values()])[order[: max(int(np.isfinite(logs).sum()), 1)]]


def _swept(setup: Setup, lines: Sequence[Line], starts: Array) -> tuple[Array, Array]:
    """Where searches along each unknown in turn end, and the widths there: [end, unknown].

    Such a search needs no smoothness and no sense of scale. Other peaks that it meets are ends too.
    """
    names, found, met = list(setup.priors), [], []
    for rank in {k * len(starts) // 30 for k in range(_SWEPT if len(lines) > 1 else 1)}:
        x, widths = starts[rank].copy(), np.ones(len(lines))
        with suppress(Impossible):
            for last, at in product([False, True][len(lines) == 1 :], range(len(lines))):
                values = dict(zip(names, x.tolist(), strict=True))
                hints = [x[at], *setup.hints(names[at], values)]
                along = partial(_along, setup, values, names[at])
                (x[at], widths[at]), *lower = find_peaks(along, lines[at], hints, 121)
                own = np.arange(len(lines)) == at
                for place, width in lower if last else ():
                    met.append((np.where(own, place, x), np.where(own, width, widths)))
            found.append((x, widths))
    if not found:
        raise Impossible
    places, spans = np.swapaxes(found + met[: max(_MET + 3 - len(lines), 0)], 0, 1)
    return places, spans


def _along(setup: Setup, values: Values, name: str, x: Array) -> Array:
    return setup.log_density({**values, name: x})
