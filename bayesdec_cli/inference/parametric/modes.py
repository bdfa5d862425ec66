"""The modes of a posterior, by a multistart search whose starts come from tempering.

Particles that are led from the prior to the posterior pass through every basin that is wide at some
temperature, and Newton's method takes them to the modes. Each unknown is also scanned along its
whole range. Where there are several modes, the search is made again with more particles, for up to
six rounds, until one adds no probability: what a round newly finds estimates what is still unseen
(Good, 1953). No search can prove that it has met every mode.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, logsumexp
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.distributions.tabulated import Impossible
from bayesdec_cli.inference.parametric.density import JointDensity
from bayesdec_cli.inference.parametric.propriety import refuse_level_tails
from bayesdec_cli.inference.parametric.smc import Particles, from_prior, prior_draws
from bayesdec_cli.inference.parametric.space import (
    Modes,
    Space,
    centred,
    local_mode,
    moved_peak,
    peaks_along,
)
from bayesdec_cli.numerics.newton import Peak, climb, climbs, lower_root
from bayesdec_cli.numerics.transforms import Unconstrain

# A peak whose share of the probability is smaller than this, in logs, is left out.
_NEGLIGIBLE_LOG = 18.0
# Separate populations keep a peak alive that would die out in a single one.
_POPULATIONS = 8
# Newton's method finishes the way where the prior is further from the data than so many steps.
_MOST_STEPS = 60
# The terms of the density that a round may evaluate, how much larger each is than the last, and
# how many there are at most.
_WORK, _GROWTH, _MOST_ROUNDS = 6e7, 8, 6
# The rounds go on while they add this much to the log evidence.
_LEAST_GAIN = 1e-3
# The particles of each population in the first round, and its starts: so many terms of the density
# buy them, within these bounds.
_PARTICLE_WORK, _PARTICLES = 2e4, (16, 128)
_CLIMB_WORK, _STARTS = 3e6, (4, 48)
# The most climbs that are kept of those that did not end on a smooth top.
_MOST_ROUGH = 12
# A dip in the log density that is deeper than the first parts two modes. The second is a share of
# the way along which it is sought.
_VALLEY, _LAST_STEP = 0.1, 0.005
# More different rows than the first are searched through one in every so many.
_FEW_ROWS, _THINNING = 2500, 8


def find_modes(density: JointDensity, seed: int) -> Modes:
    """Refuses a posterior that is seen to be improper on the way."""
    if density.rows > _FEW_ROWS and (found := _from_fewer_rows(density, seed)):
        return found
    rng = np.random.default_rng(seed)
    space, first = local_mode(density)
    refuse_level_tails(density, _beside(space, first))
    size, cost = len(space.names), density.cost
    # A climb takes some 15 steps, each with differences and a search along a line.
    climb = 15 * (size**2 + size + 22) * cost
    each, starts = (
        np.clip(_PARTICLE_WORK / cost, *_PARTICLES),
        np.clip(_CLIMB_WORK / climb, *_STARTS),
    )
    peaks, through = [first], first.centre[:, None]
    for again in range(_MOST_ROUNDS):
        visited, spent, drawn = _tempered(space, first, int(each), int(starts), rng)
        before = [peak for peak in peaks if peak.smooth]
        scanned = _scanned(space, through, first) if size <= 3 or len(peaks) > 1 else []
        peaks = _distinct(space, [*peaks, *_climbed(space, [*visited, *scanned], first)])
        growth = min(_WORK / (spent * cost + starts * climb), _GROWTH)
        after = [peak for peak in peaks if peak.smooth]
        gained = _log_total(after) > _log_total(before) + _LEAST_GAIN
        if len(peaks) == 1 or not (gained or (not again and growth >= 2)):
            break
        each, starts = each * max(growth, 1), starts * max(growth, 1)
        through = np.array([centre for centre, _ in visited[-_POPULATIONS:]] or [first.centre]).T
    return _centred(space, peaks, drawn)


def _from_fewer_rows(density: JointDensity, seed: int) -> Modes | None:
    """Where a part of the rows shows one smooth mode, Newton's method takes it to that of all."""
    try:
        rough = find_modes(density.thinned(_THINNING), seed)
    except ProblemError:
        return None
    space, [peak, *_] = Space(density, rough.space.lines), rough.peaks
    if not (rough.single and peak.smooth):
        return None
    noise = density.noise(_THINNING * peak.height)
    top = climb(space.log_density, peak.centre, peak.root / np.sqrt(_THINNING), noise)
    return _centred(space, [top], None) if top.smooth else None


def _log_total(peaks: Sequence[Peak]) -> float:
    return float(logsumexp(np.array([-np.inf, *(peak.log_mass for peak in peaks)])))


def _beside(space: Space, peak: Peak) -> Values:
    """At the peak itself, a location may sit exactly on an observation."""
    return space.values(peak.centre + 0.1 * peak.root.sum(axis=1))


def _reference_lines(space: Space, peak: Peak) -> list[Unconstrain]:
    """Those on which a prior that cannot be drawn from is spread about the peak."""
    centre, root = space.as_written(peak)
    each = zip(space.lines, centre, np.linalg.norm(root, axis=1), strict=True)
    return [line._replace(centre=float(x), scale=float(width)) for line, x, width in each]


def _tempered(
    space: Space, peak: Peak, each: int, count: int, rng: np.random.Generator
) -> tuple[list[tuple[Array, Array]], float, Values | None]:
    """`count` starts with their widths, the values of the density taken, and the final draws.

    Half of the starts are any particles, at any temperature, and half the best of a population.
    """
    path = from_prior(space.density, _reference_lines(space, peak), rng)
    particles = Particles(path, _POPULATIONS, each, rng)
    anywhere, best, half = [], [], max(count // 2, _POPULATIONS)
    with suppress(ConvergenceError):
        for _ in particles.temper(_MOST_STEPS, 1):
            anywhere.append(particles.points[:, rng.integers(_POPULATIONS * each, size=half)])
            tops = particles.log_posterior.reshape(_POPULATIONS, -1).argmax(axis=1)
            best.append(particles.points[:, tops + each * np.arange(_POPULATIONS)])
    if not best:
        return [], particles.evaluations, None
    for _ in range(0 if peak.smooth else 10):
        particles.sweep()
    pools = [np.hstack(anywhere), np.hstack(best[:-1] or best)]
    chosen = [rng.permutation(pool, axis=1)[:, : count // 2] for pool in pools]
    starts = space.positions(path.space.values(np.hstack([*chosen, best[-1][:, :count]])))
    widths = np.linalg.norm(peak.root, axis=1)
    drawn = path.space.values(particles.points) if particles.beta == 1 else None
    return [(start, widths) for start in starts.T], particles.evaluations, drawn


def _scanned(space: Space, points: Array, peak: Peak) -> list[tuple[Array, Array]]:
    """The highest other peaks along each unknown, through each of the `points`, as starts."""
    found, usual = [], np.linalg.norm(peak.root, axis=1)
    for point in points.T:
        values = {name: float(x) for name, x in space.values(point).items()}
        for at, name in enumerate(space.names):
            line, own = space.lines[at], np.arange(len(point)) == at
            with suppress(Impossible):
                scan = peaks_along(space.density, values, name, thorough=True)
                for place, width in scan.peaks[: None if len(point) == 1 else 8]:
                    step = width / np.exp(line.log_jacobian(place))
                    found.append(
                        (np.where(own, line.position(place), point), np.where(own, step, usual))
                    )
    return found


def _climbed(space: Space, starts: Sequence[tuple[Array, Array]], first: Peak) -> list[Peak]:
    """Newton's method from each start, which is a position with a width along each unknown."""
    if not starts:
        return []
    centres, widths = np.swapaxes(starts, 0, 1)
    roots = widths[:, None] * np.eye(centres.shape[1])
    found = climbs(space.log_density, centres, roots, space.density.noise(first.height))
    return [peak for peak in found if np.isfinite(peak.log_mass)]


def _distinct(space: Space, found: Sequence[Peak]) -> list[Peak]:
    """One of each, the heaviest first. A climb that did not end on a smooth top counts only if it
    is high, and a valley parts it from the others."""
    left = sorted((peak for peak in found if peak.smooth), key=lambda peak: -peak.log_mass)
    centres = np.array([peak.centre for peak in left])
    widths = np.log([np.diag(peak.root) for peak in left])
    peaks, open_ = [], np.ones(len(left), dtype=bool)
    while open_.any():
        at = int(open_.argmax())
        peaks.append(left[at])
        gaps = np.linalg.solve(left[at].root, (centres - centres[at]).T)
        # A narrow peak may stand on top of a wide one.
        open_ &= (np.linalg.norm(gaps, axis=0) > 2) | (np.abs(widths - widths[at]).max(axis=1) > 1)
    floor = max(peak.height for peak in found) - _NEGLIGIBLE_LOG
    rough = [peak for peak in found if not peak.smooth and peak.height > floor]
    for peak in sorted(rough, key=lambda peak: -peak.height)[:_MOST_ROUGH]:
        others = np.array([other.centre for other in peaks]).T
        if not peaks or valley_between(space, peak.centre, others).all():
            peaks.append(peak._replace(root=np.diag(_widths(space, peak))))
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def valley_between(space: Space, start: Array, ends: Array, steps: int = 12) -> Array:
    """For each of the `ends` [unknown, end], whether the straight way to it crosses a valley.

    The last step is short, so as to show whether the density is rising away from the start there.
    """
    shares = np.insert(np.linspace(0, 1, steps), -1, 1 - _LAST_STEP)[:, None]
    way = start[:, None, None] + (ends - start[:, None])[:, None] * shares
    logs = space.log_density(way.reshape(len(start), -1)).reshape(len(shares), -1)
    rims = np.minimum(np.maximum.accumulate(logs), np.maximum.accumulate(logs[::-1])[::-1])
    return np.any(logs < rims - _VALLEY, axis=0)


def _widths(space: Space, peak: Peak) -> Array:
    """How far along each unknown the log density stays within 1 of the top, on its wider side."""
    steps, size = 2.0 ** np.arange(-50, 2), len(peak.centre)
    moves = np.eye(size)[:, :, None, None] * np.array([-steps, steps])
    logs = space.log_density(peak.centre[:, None] + moves.reshape(size, -1))
    near = logs.reshape(size, 2, -1) > peak.height - 1
    return steps[np.maximum(np.logical_and.accumulate(near, 2).sum(axis=2).max(axis=1) - 1, 0)]


def _centred(wide: Space, found: Sequence[Peak], drawn: Values | None) -> Modes:
    """The modes that matter, moved to a space that is fitted to the heaviest."""
    top = found[0]
    peaks = [peak for peak in found if peak.log_mass > top.log_mass - _NEGLIGIBLE_LOG]
    if drawn and len(peaks) == 1 and not top.smooth:
        # Without a smooth top, the particles show the place and the shape.
        first, middle, last = np.quantile([*drawn.values()], [0.16, 0.5, 0.84], axis=1)
        if (np.isfinite(last - first) & (last > first)).all():
            space = centred(wide, middle, np.diag(last - first) / 2)
            t = space.positions(drawn)
            centre = np.median(t, axis=1)
            root = lower_root((t - centre[:, None]) / np.sqrt(t.shape[1]))
            height = float(np.median(space.log_density(t))) + len(t) / 2
            return Modes(space, [Peak(centre, root, height, False)], len(found) == 1, t)
    space = centred(wide, *wide.as_written(top))
    points = space.positions(drawn) if drawn else None
    return Modes(space, [moved_peak(peak, wide, space) for peak in peaks], len(found) == 1, points)


def prior_points(space: Space) -> Array:
    """The positions [unknown, point] of a few draws from the prior."""
    count = int(np.clip(_PARTICLE_WORK / 2 / space.density.cost, *_PARTICLES))
    values, _ = prior_draws(space.density, space.lines, count, np.random.default_rng(0))
    return space.clipped(space.positions(values))
