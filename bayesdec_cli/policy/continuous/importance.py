"""Importance sampling on a lattice: where, in normal scores z, its points should go.

Three things draw them away from the middle. Skewed amounts give a mean shift. A rare event has a
design point, the likeliest z on its boundary g(z) = 0, as in first-order reliability analysis
(Hasofer and Lind, 1974; Rackwitz and Fiessler, 1978). And an exponential utility with risk
tolerance r has most of its integral where loss(z) / r - |z|^2 / 2 is greatest (Glasserman,
Heidelberger and Shahabuddin, 1999). Points are weighted back, so a poor place adds error, not bias.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesdec_cli.core.arrays import Array, Values
from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.distributions.base import special
from bayesdec_cli.policy.attitude import NEUTRAL, Exponential
from bayesdec_cli.policy.continuous.discretise import REACHES, Mesh
from bayesdec_cli.policy.continuous.integration import Integrand, Trial

# Finding a mean shift takes two lattices of the first size for each node, up to the second many.
_PILOT, _MOST_SHIFTED = 2048, 30
# Other options need the middle, so a mean shift stops at this score.
_LARGEST_SHIFT = 1.8
# Slopes are taken over this distance either way, which is wide enough for a count to move.
_DIFFERENCE = 0.5
# A search moves at most the first distance a step, and has arrived when it moves under the second.
_LONGEST_STEP, _ARRIVED, _MOST_STEPS = 2.0, 0.1, 24
# Plain points cover what is nearer than this; and so near to a design point, a second adds nothing.
_COMMON, _ALIKE = 2.0, 0.7
_MOST_SOUGHT, _MOST_DESIGN_POINTS = 32, 16
# The score at which a tail is tested, where a Cauchy's values still fit in a float.
_FAR_OUT = REACHES[2]


def importance_mesh(integrand: Integrand, values: Values) -> Mesh:
    """The integrand's lattice, with the mean shift and the design points of one case."""
    found = sorted(
        [*_utility_peaks(integrand, values), *_rare_events(integrand, values)], key=_norm
    )
    kept: list[Array] = []
    for point in found:
        if _norm(point) > _COMMON and all(_norm(point - other) > _ALIKE for other in kept):
            kept.append(point)
    return replace(
        integrand.lattice,
        mean_shift=tuple(_mean_shift(integrand, values).tolist()),
        design_points=_tuples(np.array(kept[:_MOST_DESIGN_POINTS])),
    )


def outgrows_tails(integrand: Integrand, values: Values, found: Trial, share: float) -> bool:
    """Whether a far tail of one node alone would add this `share` to what a lattice `found`."""
    axes = np.eye(len(integrand.lattice.mean_shift))
    log_chance, attitude = special().log_ndtr(-_FAR_OUT), found.attitude
    with suppress(ProblemError):
        far = integrand.trial(values, _probes(integrand, _FAR_OUT * np.vstack([axes, -axes])))
        if isinstance(attitude, Exponential):
            excess = (far.losses - found.losses) / attitude.tolerance
            return bool(excess.max() + log_chance > np.log(share))
        return attitude is NEUTRAL and far.scale.max() * np.exp(log_chance) > share * (
            found.scale.item() or np.inf
        )
    return False


def _mean_shift(integrand: Integrand, values: Values) -> Array:
    """Halfway to where the value lies, for the option that the nodes move most.

    Along its steepest direction a product of lognormals grows as exp(s t), and lies s scores out.
    For a sum s is near 0.
    """

    def moved(scores: Array) -> Array:
        shift = tuple(scores.tolist())
        mesh = replace(integrand.lattice, count=_PILOT, mean_shift=shift, weighted=False)
        return integrand.trial(values, mesh).losses[:, 0]

    origin = np.array(integrand.lattice.mean_shift)
    if len(origin) <= _MOST_SHIFTED:
        with suppress(ProblemError), np.errstate(all="ignore"):
            middle = moved(origin)
            slopes = np.array([moved(step) - moved(-step) for step in np.eye(len(origin))])
            lengths = np.linalg.norm(slopes, axis=0)
            if lengths.max() > 1e-9 * np.abs(middle).max():
                option = lengths.argmax()
                way = slopes[:, option] / lengths[option]
                ahead, behind = (moved(way) - middle)[option], (middle - moved(-way))[option]
                if ahead and ahead * behind >= 0:
                    growth = np.log(abs(ahead / behind))
                    return np.asarray(way * np.clip(growth / 2, -_LARGEST_SHIFT, _LARGEST_SHIFT))
    return origin


def _rare_events(integrand: Integrand, values: Values) -> list[Array]:
    """The design point of each limit state, and where all those of one formula meet."""

    def by_formula(z: Array) -> list[Array]:
        uses = integrand.uses(values, _probes(integrand, z))
        return integrand.breakpoints.limit_states(uses, len(z))

    def nearest_root(z: Array, height: Array, slope: Array) -> Array:
        return np.asarray(slope * (((slope * z).sum(1) - height) / (slope**2).sum(1))[:, None])

    if integrand.breakpoints.smooth:
        return []
    # Off the origin, where a * b or a^2 has no slope; from both sides, as those have two answers.
    start = np.random.default_rng(0).uniform(0.1, 0.3, len(integrand.lattice.mean_shift))
    try:
        groups = by_formula(start[None])
    except ProblemError:
        return []
    formulas = np.repeat(range(len(groups)), [*map(len, groups)]).astype(int)
    if not len(formulas):
        return []
    rows = np.unique(np.linspace(0, len(formulas) - 1, _MOST_SOUGHT).round().astype(int))
    starts = np.repeat([start, -start], len(rows), axis=0)
    z = _iterate(lambda z: np.concatenate(by_formula(z)), np.tile(rows, 2), starts, nearest_root)
    found = list(z)
    for formula in np.unique(formulas[rows]):
        own = z[: len(rows)][formulas[rows] == formula]
        own = own[np.isfinite(own).all(axis=1)]
        if len(own) > 1:
            found.append(np.linalg.lstsq(own, (own**2).sum(axis=1), rcond=1e-2)[0])
    return [point for point in found if _norm(point) < REACHES[1]]


def _utility_peaks(integrand: Integrand, values: Values) -> list[Array]:
    """For each option under an exponential utility, the root of z = gradient of loss(z) / r."""
    origin = np.array([integrand.lattice.mean_shift])
    try:
        middle = integrand.trial(values, _probes(integrand, origin))
    except ProblemError:
        return []
    if not isinstance(attitude := middle.attitude, Exponential):
        return []
    options = np.arange(min(len(middle.losses), _MOST_SOUGHT))
    z = _iterate(
        lambda z: integrand.trial(values, _probes(integrand, z)).losses / attitude.tolerance,
        options,
        origin.repeat(len(options), axis=0),
        lambda z, _, slope: slope,
    )
    return [point for point in z if _norm(point) < REACHES[-1]]


def _iterate(
    functions: Callable[[Array], Array],
    rows: Array,
    z: Array,
    target: Callable[[Array, Array, Array], Array],
) -> Array:
    """Move each of `z` [search, dimension] to its `target`, from its own function and gradient.

    `functions` gives [function, point], and search i follows function `rows[i]`. One that finds no
    slope ends as NaN.
    """
    searches, dimensions = z.shape
    axes = _DIFFERENCE * np.eye(dimensions)
    stencil = np.vstack([np.zeros(dimensions), axes, -axes])
    lost, last = np.zeros(searches, dtype=bool), np.zeros_like(z)
    longest = np.full((searches, 1), _LONGEST_STEP)
    with suppress(ProblemError), np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            points = (z[:, None] + stencil).reshape(-1, dimensions)
            found = functions(points) + np.zeros(len(points))
            heights = found.reshape(len(found), searches, -1)[rows, np.arange(searches)]
            ahead, behind = np.split(heights[:, 1:], 2, axis=1)
            step = target(z, heights[:, 0], (ahead - behind) / (2 * _DIFFERENCE)) - z
            lost |= ~np.isfinite(step).all(axis=1)
            step[lost] = 0
            # A search that turns back has overshot, as at a kink.
            longest[(step * last).sum(axis=1) < 0] /= 2
            last = step * np.minimum(1, longest / np.linalg.norm(step, axis=1, keepdims=True))
            z = z + last
            if np.linalg.norm(last, axis=1).max() < _ARRIVED:
                break
    return np.where(lost[:, None], np.nan, z)


def _probes(integrand: Integrand, z: Array) -> Mesh:
    return replace(integrand.lattice, count=1, probes=_tuples(z))


def _tuples(points: Array) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, points.tolist()))


def _norm(z: Array) -> float:
    return float(np.linalg.norm(z))
