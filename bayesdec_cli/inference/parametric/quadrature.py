"""Up to three continuous unknowns under any prior, by nested adaptive Lobatto quadrature.

The panels start from the peaks, which a scan finds for one unknown and a `survey` for several.
Each marginal gives the evidence anew, and an importance sample gives it once more: unless they
agree, the quadrature has not settled.

Coordinates for nested quadrature that follow the ridge through a posterior's main peak.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, distinct
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.tabulated import Improper, Tabulated
from bayesdec_cli.inference.parametric.density import BayesUpdate, JointDensity, improper
from bayesdec_cli.inference.parametric.modes import Modes, may_have_other_peaks
from bayesdec_cli.inference.parametric.monte_carlo import Proposal, weighed
from bayesdec_cli.inference.parametric.space import Space, Traced, scan_size
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint, constant, nested, nodes_of
from bayesdec_cli.numerics.newton import Peak, lower_root

FAR = 60.0


def along_ridge(
    space: Space, peaks: Sequence[Peak], first: int, spend: Callable[[int], None] | None = None
) -> Joint:
    """The first coordinate is the position of that unknown, whose panels are still to be put in.

    Each later one is the asinh of a gap from the ridge. `spend` is told of each batch of points.
    """
    order = [first, *(at for at in range(len(space.names)) if at != first)]
    roots = [lower_root(peak.root[order]) for peak in peaks]
    widths = [np.minimum(np.diag(root), 2.0) for root in roots]
    centre, shear, units = peaks[0].centre[order], roots[0] / np.diag(roots[0]), 3 * widths[0]
    marks = [np.full(len(order), side * FAR) for side in (-1, 1)]
    for peak, width in zip(peaks, widths, strict=True):
        gap = np.linalg.solve(shear, peak.centre[order] - centre)
        marks += [gap + step * width for step in (-6, 0, 6)]
    axes = [Axis(distinct(own)) for own in np.arcsinh(marks / units).T]

    def point(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        if spend:
            spend(coordinates[-1].size)
        gaps, t = [coordinates[0] - centre[0]], [coordinates[0]] * len(order)
        stretch: Value = 1.0
        for at, z in enumerate(coordinates[1:], 1):
            # Far from the peak its ridge says nothing, and must not lead out of reach.
            ridge = np.clip(sum(shear[at, k] * gaps[k] for k in range(at)), -FAR / 3, FAR / 3)
            gaps.append(units[at] * np.sinh(z))
            t[order[at]] = centre[at] + ridge + gaps[at]
            stretch = stretch * np.hypot(units[at], gaps[at])
        values, logs = space.at(t)
        return values, logs + np.log(stretch)

    return Joint(axes, point, peaks[0].log_mass)


MOST_UNKNOWNS = 3
# Each unknown's marginal gives the evidence anew. Apart by more in logs, draws would do better.
_AGREEMENT = 5e-3
# More peaks than this make too many panels.
_MOST_PEAKS = 12
# The draws that check the evidence, and by how many of their errors they may exceed it.
_CHECKED, _EXCESS = 2000, 5
# The terms of the density that may be evaluated.
_WORK = 3e8
# Lighter nodes than the first are not kept. In a sweep, those that add less than the second to any
# moment are dropped too, and those lighter than the third are remote.
_NOTHING, _DROPPED, _REMOTE = 1e-65, 1e-17, 1e-13
# How far a posterior that is found by reweighing nodes may be out, and its log evidence may move:
# beyond that, a peak that was too slight to be seen could come to matter.
_REWEIGHED, _MOVED = 1e-7, 8.0
# A change in the power of a tail that is only rounding.
_SAME_POWER = 1e-4


class Unsettled(ConvergenceError):
    def __init__(self, setup: JointDensity) -> None:
        hint = "try --method mcmc, or firmer priors"
        super().__init__("quadrature did not settle on this posterior", setup.place, hint)


def of_one(setup: JointDensity) -> BayesUpdate:
    [(name, prior)] = setup.priors.items()
    try:
        density = Tabulated(
            lambda x: setup.log_density({name: x}),
            prior.low,
            prior.high,
            setup.hints(name),
            most_looks=scan_size(setup),
        )
    except Improper as fault:
        raise improper([name], setup, fault.end) from None
    if not density.scan.complete:
        raise Unsettled(setup)
    space = Space(setup, [density.line])
    return Quadrature(space, (), {name: density}).factor(density.scan.single)


def of_several(survey: Modes, seed: int, patient: bool) -> BayesUpdate:
    """Unless it is `patient`, it gives up early on a posterior that draws would serve better."""
    space, peaks, setup = survey.space, survey.peaks, survey.space.setup
    if len(peaks) > _MOST_PEAKS or not (patient or survey.single):
        raise Unsettled(setup)
    marginals = _marginals(space, peaks, _WORK * (15 if patient else 1))
    found = Quadrature(space, peaks, marginals)
    _, draws, total = weighed(space, Proposal.around(peaks), _CHECKED, np.random.default_rng(seed))
    missed = total - found.log_total > _EXCESS / np.sqrt(draws.effective or 1)
    if missed or found.disagreement > _AGREEMENT:
        raise Unsettled(setup)
    for name, marginal in marginals.items():
        marginal.tails = Traced(setup, name, marginal, space.values(peaks[0].centre))
    return found.factor(survey.single)


def _marginals(space: Space, peaks: Sequence[Peak], work: float) -> dict[str, Tabulated]:
    """Each integrates the other unknowns out."""
    setup, cost = space.setup, space.setup.cost + 3

    def spend(points: int) -> None:
        nonlocal work
        if (work := work - points * cost) < 0:
            raise Unsettled(setup)

    def marginal(at: int) -> Tabulated:
        line, piece = space.lines[at], along_ridge(space, peaks, at, spend)

        def log_density(x: Array) -> Array:
            top, sums = nested(piece, constant, (), [line.position(x)], np.zeros(len(x), dtype=int))
            return top + np.log(sums[0]) - line.log_jacobian(x)

        places = line.value(np.array([peak.centre[at] for peak in peaks]))
        widths = np.minimum([np.linalg.norm(peak.root[at]) for peak in peaks], 4)
        own = list(zip(places, widths * np.exp(line.log_jacobian(places)), strict=True))
        try:
            return Tabulated(log_density, line.low, line.high, (), own, piece.tolerance / 20)
        except Improper as fault:
            if all(prior.proper for prior in setup.priors.values()):
                raise Unsettled(setup) from None
            raise improper([space.names[at]], setup, fault.end) from None

    return {name: marginal(at) for at, name in enumerate(space.names)}


class Grid(NamedTuple):
    """The nodes that give one unknown's marginal, with their `weights`, which add up to one.

    `rows` says to which of that marginal's own nodes each belongs.
    """

    values: Mapping[str, Array]
    weights: Array
    rows: Array


class Quadrature(Posterior):
    method = "quadrature"

    def __init__(
        self, space: Space, peaks: Sequence[Peak], marginals: Mapping[str, Tabulated]
    ) -> None:
        self.space, self.peaks, self.names, self._marginals = space, peaks, space.names, marginals
        totals = [marginal.log_total for marginal in marginals.values()]
        # A sliver of a moving range can slip between the nodes, but no probability can be gained.
        self.log_total, self.disagreement = max(totals), max(totals) - min(totals)
        self.error = {"log_evidence": self.disagreement} if peaks else None
        self._grids: dict[str, Grid] = {}
        self._heights: dict[object, Array] = {}

    def factor(self, single: bool = True) -> BayesUpdate:
        """Its nodes serve other values of the parameters only if there is a `single` peak."""
        found = BayesUpdate(self, lambda: self.log_total)
        return found._replace(nearby=self._reweighed) if single else found

    def marginal(self, name: str) -> Distribution:
        return self._marginals[name]

    def joint(self, names: Sequence[str]) -> Sequence[Joint]:
        marginal, line = self._marginals[self.names[0]], self.space.lines[0]
        edges = line.position(marginal.line.value(marginal.edges))
        piece = along_ridge(self.space, self.peaks, 0).weighted(-marginal.log_total)
        return [
            piece._replace(axes=[Axis(distinct(edges.clip(-5 * FAR, 5 * FAR))), *piece.axes[1:]])
        ]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        if not self.peaks:
            return WeightedDraws(
                {name: own.draw(rng, count) for name, own in self._marginals.items()}
            )
        values, weights, *_ = self._grid(self.names[0])
        proposal = Proposal.around(self.peaks).refitted(self.space.positions(values), weights)
        return weighed(self.space, proposal, count, rng).draws

    def weighted_nodes(self, names: Sequence[str], version: int = 0) -> WeightedDraws | None:
        if version >= len(self.names):
            return None
        values, weights, *_ = self._grid(self.names[version])
        return WeightedDraws(values, weights)

    def _grid(self, name: str) -> Grid:
        if name not in self._grids:
            x, weights = self._marginals[name].nodes
            rows = np.flatnonzero(weights > _NOTHING)
            values, weights = {name: x[rows]}, weights[rows]
            if self.peaks:
                at = self.names.index(name)
                outer = self.space.lines[at].position(values[name])
                values, given, own = nodes_of(along_ridge(self.space, self.peaks, at), [outer])
                weights, rows = weights[own] * given, rows[own]
            self._grids[name] = Grid(values, weights / weights.sum(), rows)
        return self._grids[name]

    @cached_property
    def _bulk(self) -> dict[str, tuple[Grid, Array]]:
        """Each grid's nodes that add to some moment, and the `_growths` at them."""
        found = {}
        for name in self.names:
            values, weights, rows = self._grid(name)
            growths = self._growths(values)
            kept = weights * growths[0] > (_DROPPED if self.peaks else 0)
            values = {n: x[kept] for n, x in values.items()}
            found[name] = Grid(values, weights[kept], rows[kept]), growths[:, kept]
        return found

    def _growths(self, values: Mapping[str, Array]) -> Array:
        """[way, node]: as the greatest moments grow, not at all, and towards each bound."""
        moments: Value = 1.0
        poles = []
        for name, own in self._marginals.items():
            x, marks = values[name], own.quantile(QUARTILES)
            moments = moments + np.abs((x - marks[1]) / np.ptp(marks)) ** own.moments
            ends = [end for end in (own.low, own.high) if np.isfinite(end)]
            poles += [np.abs(x - end) ** -power for end in ends for power in (1, 2)]
        return np.array([moments, np.ones_like(moments), *poles])

    @cached_property
    def _centre(self) -> Array:
        return self.peaks[0].centre if self.peaks else self.space.positions(self._middle)

    @cached_property
    def _middle(self) -> dict[str, float]:
        return {name: own.scan.peaks[0][0] for name, own in self._marginals.items()}

    def _tails_hold(self, new: JointDensity, old: JointDensity) -> bool:
        """Whether the same moments exist with the `new` terms of the density in place of the `old`.

        No node lies so far out. Each tail must keep its power; or else have a variance, and either
        grow lighter or lie under a new prior that has a variance itself.
        """
        for name, own in self._marginals.items():
            for x in own.far[np.isinf(np.array([own.low, own.high]))]:
                at = {**self._middle, name: x}
                [rise] = np.diff(new.log_density(at) - old.log_density(at) + np.zeros(2))
                lighter = rise < 0
                if name in new.priors:
                    prior = new.priors[name].log_density({**new.values, **at})
                    lighter |= np.diff(prior + 3 * own.line.log_jacobian(x))[0] < 0
                if not (abs(rise) < _SAME_POWER or (own.moments == 2 and lighter)):
                    return False
        return True

    def _reweighed(self, setup: JointDensity) -> BayesUpdate | None:
        """At other parameter values, by new weights for the same nodes, if they are good enough."""
        if (changed := setup.changes(self.space.setup)) is None:
            return None
        new, old = changed
        if not new.priors and not new.samples:
            return self.factor()
        space = Space(setup, self.space.lines)
        if not self._tails_hold(new, old) or may_have_other_peaks(space, self._centre):
            return None
        grids, marginals = {}, {}
        for name, (grid, growths) in self._bulk.items():
            if (key := (name, *old.priors, *map(id, old.samples))) not in self._heights:
                self._heights[key] = old.log_density(grid.values)
            logs = new.log_density(grid.values) - self._heights[key]
            weights = grid.weights * np.exp(logs)
            total, remote = weights.sum(), grid.weights < _REMOTE
            was, now = (growths @ (w * remote) / (growths @ w) for w in (grid.weights, weights))
            if not (abs(np.log(total)) < _MOVED and (now < 2 * was + _REWEIGHED).all()):
                return None
            before, after = (np.bincount(grid.rows, w) for w in (grid.weights, weights))
            rows = np.flatnonzero(after)
            if (
                own := self._marginals[name].tilted(rows, np.log(after[rows] / before[rows]))
            ) is None:
                return None
            grids[name], marginals[name] = grid._replace(weights=weights / total), own
            if self.peaks:
                own.tails = Traced(setup, name, self._marginals[name], space.values(self._centre))
        found = Quadrature(space, self.peaks, marginals)
        found._grids = grids
        return found.factor() if found.disagreement < self.disagreement + _REWEIGHED else None
