"""The posterior of up to three continuous unknowns, by nested adaptive Gauss-Lobatto quadrature.

Each marginal is tabulated with the other unknowns integrated out, in coordinates that follow the
ridge through the main mode (Naylor and Smith, 1982). Panels start from the modes, and are split
until their error is within the rule's tolerance. Each marginal gives the evidence anew, and an
importance sample gives it once more: unless they agree, the quadrature has not converged.

`Reweighting` reuses the nodes for the same model at other values of its parameters.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, distinct
from bayesdec_cli.core.errors import ConvergenceError
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.tabulated import Improper, Tabulated
from bayesdec_cli.inference.parametric.density import JointDensity, improper
from bayesdec_cli.inference.parametric.modes import Modes, may_have_other_modes
from bayesdec_cli.inference.parametric.monte_carlo import StudentProposal, importance_sample
from bayesdec_cli.inference.parametric.propriety import MarginalTails, outline_of
from bayesdec_cli.inference.parametric.space import Space, scan_size
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.numerics.nested_quadrature import Axis, Joint, constant, nested, nodes_of
from bayesdec_cli.numerics.newton import Peak, lower_root

MOST_UNKNOWNS = 3
# The inner unknowns are integrated over positions this far from the ridge.
_REACH = 60.0
# Marginals whose log evidences are further apart than this are worse than draws would be.
_AGREEMENT = 5e-3
# More modes than this make too many panels.
_MOST_PEAKS = 12
# The draws that check the evidence, and by how many of their errors they may exceed it.
_CHECKED, _EXCESS = 2000, 5
# The terms of the density that may be evaluated, and how many times more if draws are no option.
_WORK, _PATIENCE = 3e8, 15
# Lighter nodes than the first are not kept. In a sweep, those that add less than the second to any
# moment are dropped too, and those lighter than the third are remote.
_NOTHING, _DROPPED, _REMOTE = 1e-65, 1e-17, 1e-13
# How far a posterior that is found by reweighting may be out, and its log evidence may move:
# beyond that, a mode that was too slight to be seen could come to matter.
_REWEIGHTED, _MOVED = 1e-7, 8.0
# A change in the power of a tail that is only rounding.
_SAME_POWER = 1e-4


def of_one(density: JointDensity) -> "QuadraturePosterior":
    """For one unknown, whose whole range is scanned for modes."""
    [(name, prior)] = density.priors.items()
    along, hints = partial(density.along, name), density.hints(name)
    try:
        marginal = Tabulated(along, prior.low, prior.high, hints, most_looks=scan_size(density))
    except Improper as fault:
        raise improper([name], density, float(fault.end)) from None
    if not marginal.scan.complete:
        raise _unconverged(density)
    space = Space(density, [marginal.line])
    return QuadraturePosterior(space, (), {name: marginal}, marginal.scan.single)


def of_several(modes: Modes, seed: int, patient: bool) -> "QuadraturePosterior":
    """Unless it is `patient`, it gives up early on a posterior that draws would serve better."""
    space, peaks, density = modes.space, modes.peaks, modes.space.density
    if len(peaks) > _MOST_PEAKS or not (patient or modes.single):
        raise _unconverged(density)
    budget = _WorkLeft(density, _WORK * (_PATIENCE if patient else 1))
    marginals = {name: _marginal(modes, at, budget) for at, name in enumerate(space.names)}
    found = QuadraturePosterior(space, peaks, marginals, modes.single)
    rng = np.random.default_rng(seed)
    check = importance_sample(space, StudentProposal.around(peaks), _CHECKED, rng)
    missed = check.log_total - found.log_total > _EXCESS / np.sqrt(check.effective or 1)
    if missed or found.disagreement > _AGREEMENT:
        raise _unconverged(density)
    return found


def _unconverged(density: JointDensity) -> ConvergenceError:
    hint = "try --method mcmc, or firmer priors"
    return ConvergenceError("quadrature did not settle on this posterior", density.place, hint)


class _WorkLeft:
    """The terms of the density that may still be evaluated."""

    def __init__(self, density: JointDensity, terms: float) -> None:
        # Placing a point costs as much as three terms.
        self._density, self._points = density, terms / (density.cost + 3)

    def spend(self, points: int) -> None:
        self._points -= points
        if self._points < 0:
            raise _unconverged(self._density)


def _marginal(modes: Modes, at: int, budget: _WorkLeft) -> Tabulated:
    """That of one unknown, with the others integrated out."""
    space, peaks, density = modes.space, modes.peaks, modes.space.density
    line, piece = space.lines[at], along_ridge(space, peaks, at)

    def counted(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        budget.spend(coordinates[-1].size)
        return piece.at(coordinates, case)

    def log_density(x: Array) -> Array:
        outer, case = [line.position(x)], np.zeros(len(x), dtype=int)
        top, sums = nested(piece._replace(at=counted), constant, (), outer, case)
        return top + np.log(sums[0]) - line.log_jacobian(x)

    places = line.value(np.array([peak.centre[at] for peak in peaks]))
    widths = np.minimum([np.linalg.norm(peak.root[at]) for peak in peaks], 4)
    own = list(zip(places, widths * np.exp(line.log_jacobian(places)), strict=True))
    try:
        return Tabulated(log_density, line.low, line.high, (), own, piece.tolerance / 20)
    except Improper as fault:
        if all(prior.proper for prior in density.priors.values()):
            raise _unconverged(density) from None
        raise improper([space.names[at]], density, float(fault.end)) from None


class _RidgeCoordinates(NamedTuple):
    """Coordinates for the unknowns in this `order`. The first is a position, and each later one is
    the asinh of a gap from the ridge, in `units`. `shear` [later, earlier] gives its slopes."""

    space: Space
    order: list[int]
    centre: Array
    shear: Array
    units: Array

    def at(self, coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        gaps, t = [coordinates[0] - self.centre[0]], [coordinates[0]] * len(self.order)
        jacobian: Value = 1.0
        for at, z in enumerate(coordinates[1:], 1):
            ridge = sum(self.shear[at, k] * gaps[k] for k in range(at))
            gaps.append(self.units[at] * np.sinh(z))
            # Far from the mode its ridge says nothing, and must not lead out of reach.
            t[self.order[at]] = self.centre[at] + np.clip(ridge, -_REACH / 3, _REACH / 3) + gaps[at]
            jacobian = jacobian * np.hypot(self.units[at], gaps[at])
        values, logs = self.space.at(t)
        return values, logs + np.log(jacobian)


def along_ridge(space: Space, peaks: Sequence[Peak], first: int) -> Joint:
    """The density for nested quadrature, with the unknown `first` outermost.

    The inner axes have panels at each mode. Those of the first are for the caller to put in.
    """
    order = [first, *(at for at in range(len(space.names)) if at != first)]
    roots = [lower_root(peak.root[order]) for peak in peaks]
    widths = [np.minimum(np.diag(root), 2.0) for root in roots]
    centre, shear, units = peaks[0].centre[order], roots[0] / np.diag(roots[0]), 3 * widths[0]
    marks = [np.full(len(order), side * _REACH) for side in (-1, 1)]
    for peak, width in zip(peaks, widths, strict=True):
        gap = np.linalg.solve(shear, peak.centre[order] - centre)
        marks += [gap + step * width for step in (-6, 0, 6)]
    axes = [Axis(distinct(own)) for own in np.arcsinh(marks / units).T]
    return Joint(axes, _RidgeCoordinates(space, order, centre, shear, units).at, peaks[0].log_mass)


class _MarginalNodes(NamedTuple):
    """The nodes that give one unknown's marginal, with their `weights`, which add up to one.

    `rows` says to which of that marginal's own nodes each belongs.
    """

    values: Mapping[str, Array]
    weights: Array
    rows: Array


class QuadraturePosterior(Posterior):
    """The `tables` of the marginals. There are `peaks` only for several unknowns.

    It is `unimodal` if no second mode was met, however slight. One that was found by reweighting
    comes with its `grids`, and the `outlines` of the base case's marginals.
    """

    method = "quadrature"

    def __init__(
        self,
        space: Space,
        peaks: Sequence[Peak],
        tables: Mapping[str, Tabulated],
        unimodal: bool,
        grids: Mapping[str, _MarginalNodes] | None = None,
        outlines: Mapping[str, Array] | None = None,
    ) -> None:
        self.space, self.peaks, self.names, self.tables = space, peaks, space.names, tables
        self.unimodal, self._grids = unimodal, dict(grids or {})
        totals = [table.log_total for table in tables.values()]
        # A sliver of a moving range can slip between the nodes, but no probability can be gained.
        self.log_total, self.disagreement = max(totals), max(totals) - min(totals)
        self.outlines = outlines or {n: outline_of(table) for n, table in tables.items() if peaks}
        self._marginals: dict[str, Distribution] = {} if peaks else dict(tables)
        self.error = {"log_evidence": self.disagreement} if peaks else None

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            density, table = self.space.density, self.tables[name]
            middle = self.space.values(self.peaks[0].centre)
            tails = MarginalTails(density, name, self.outlines[name], middle, table.moments)
            self._marginals[name] = table.known(tails=tails)
        return self._marginals[name]

    def joint(self, names: Sequence[str]) -> Sequence[Joint]:
        table, line = self.tables[self.names[0]], self.space.lines[0]
        edges = line.position(table.line.value(table.edges)).clip(-5 * _REACH, 5 * _REACH)
        piece = along_ridge(self.space, self.peaks, 0).weighted(-table.log_total)
        return [piece._replace(axes=[Axis(distinct(edges)), *piece.axes[1:]])]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        if not self.peaks:
            return WeightedDraws({name: own.draw(rng, count) for name, own in self.tables.items()})
        values, weights, _ = self.grid(self.names[0])
        proposal = StudentProposal.around(self.peaks).refitted(
            self.space.positions(values), weights
        )
        return importance_sample(self.space, proposal, count, rng).draws

    def weighted_nodes(self, names: Sequence[str], version: int = 0) -> WeightedDraws | None:
        """There is a version for each unknown, in which that one is outermost."""
        if version >= len(self.names):
            return None
        return WeightedDraws(*self.grid(self.names[version])[:2])

    def grid(self, name: str) -> _MarginalNodes:
        if name not in self._grids:
            x, weights = self.tables[name].nodes
            rows = np.flatnonzero(weights > _NOTHING)
            values, weights = {name: x[rows]}, weights[rows]
            if self.peaks:
                at = self.names.index(name)
                outer = self.space.lines[at].position(values[name])
                values, given, own = nodes_of(along_ridge(self.space, self.peaks, at), [outer])
                weights, rows = weights[own] * given, rows[own]
            self._grids[name] = _MarginalNodes(values, weights / weights.sum(), rows)
        return self._grids[name]


class Reweighting:
    """A unimodal posterior at other values of the parameters, from the nodes of the `base` case.

    Each weight is multiplied by the new density over the old, of which only the terms that have
    changed are evaluated. The answer is used only if the ranges and the tails are as they were, no
    other mode shows, the remotest nodes gain no weight, and the panels still resolve the density.
    """

    def __init__(self, base: QuadraturePosterior) -> None:
        self._base, self._density = base, base.space.density
        self._middle = {name: own.scan.peaks[0][0] for name, own in base.tables.items()}
        self._centre = base.peaks[0].centre if base.peaks else base.space.positions(self._middle)
        self._old_logs: dict[object, Array] = {}

    def at(self, density: JointDensity) -> QuadraturePosterior | None:
        base = self._base
        if (changed := self._changed_terms(density)) is None:
            return None
        new, old = changed
        if not new.priors and not new.samples:
            return base
        space = Space(density, base.space.lines)
        if not self._tails_hold(new, old) or may_have_other_modes(space, self._centre):
            return None
        grids, tables = {}, {}
        for name, (grid, growths) in self._bulk.items():
            logs = new.log_density(grid.values) - self._old(("grid", name), old, grid.values)
            weights = grid.weights * np.exp(logs)
            total, remote = weights.sum(), grid.weights < _REMOTE
            was, now = (growths @ (w * remote) / (growths @ w) for w in (grid.weights, weights))
            if not (abs(np.log(total)) < _MOVED and (now < 2 * was + _REWEIGHTED).all()):
                return None
            before, after = (np.bincount(grid.rows, w) for w in (grid.weights, weights))
            rows = np.flatnonzero(after)
            if (
                table := base.tables[name].tilted(rows, np.log(after[rows] / before[rows]))
            ) is None:
                return None
            grids[name], tables[name] = grid._replace(weights=weights / total), table
        found = QuadraturePosterior(space, base.peaks, tables, True, grids, base.outlines)
        return found if found.disagreement < base.disagreement + _REWEIGHTED else None

    def _changed_terms(self, now: JointDensity) -> tuple[JointDensity, JointDensity] | None:
        """The new terms and the old. None if a range differs too, or a part of a mixture, which
        may be too narrow for the nodes to notice."""
        was = self._density
        if now.conditions or len(now.samples) != len(was.samples):
            return None
        moved = {name for name, value in now.values.items() if value != was.values.get(name)}
        names = [n for n, p in now.priors.items() if not p.formula or p.formula.names & moved]
        rows = [at for at, own in enumerate(now.samples) if own is not was.samples[at]]
        new, old = (
            d._replace(
                priors={n: d.priors[n] for n in names}, samples=tuple(d.samples[at] for at in rows)
            )
            for d in (now, was)
        )
        formulas = [p.formula for p in new.priors.values() if p.formula]
        for formula in formulas + [sample.likelihood for sample in new.samples]:
            unknown = dict.fromkeys(formula.names - now.values.keys(), np.nan)
            new_range, old_range = (
                formula.unchecked({**d.values, **unknown}).support for d in (now, was)
            )
            if formula.components or not np.array_equal(np.array(new_range), np.array(old_range)):
                return None
        return (new, old) if all(new.priors[n][:2] == old.priors[n][:2] for n in names) else None

    def _tails_hold(self, new: JointDensity, old: JointDensity) -> bool:
        """Whether the same moments exist with the `new` terms of the density in place of the `old`.

        No node lies so far out. Each tail must keep its power; or else have a variance, and either
        grow lighter or lie under a new prior that has a variance itself.
        """
        ends, far = self._far
        change = new.log_density(far) - self._old("far", old, far) + np.zeros((len(ends), 2))
        for at, (name, rise) in enumerate(zip(ends, change[:, 1] - change[:, 0], strict=True)):
            own = self._base.tables[name]
            if abs(rise) < _SAME_POWER or (own.moments == 2 and rise < 0):
                continue
            if own.moments < 2 or name not in new.priors:
                return False
            prior = new.priors[name].log_density({**new.values, **far})[at]
            if not np.diff(prior + 3 * own.line.log_jacobian(far[name][at]))[0] < 0:
                return False
        return True

    def _old(self, label: object, old: JointDensity, values: Values) -> Array:
        """The old terms at the `values` that have this label."""
        if (key := (label, *old.priors, *map(id, old.samples))) not in self._old_logs:
            self._old_logs[key] = old.log_density(values)
        return self._old_logs[key]

    @cached_property
    def _far(self) -> tuple[list[str], dict[str, Array]]:
        """The unknown of each unbounded end, and the values [end, 2] between which it falls."""
        tables = self._base.tables
        ends = [
            (n, x) for n, own in tables.items() for x in own.far[np.isinf(np.array(own.support))]
        ]
        far = {name: np.full((len(ends), 2), x) for name, x in self._middle.items()}
        for at, (name, x) in enumerate(ends):
            far[name][at] = x
        return [name for name, _ in ends], far

    @cached_property
    def _bulk(self) -> dict[str, tuple[_MarginalNodes, Array]]:
        """Each grid's nodes that add to some moment, and the `_growths` at them."""
        found = {}
        for name in self._base.names:
            values, weights, rows = self._base.grid(name)
            growths = self._growths(values)
            kept = weights * growths[0] > (_DROPPED if self._base.peaks else 0)
            values = {n: x[kept] for n, x in values.items()}
            found[name] = _MarginalNodes(values, weights[kept], rows[kept]), growths[:, kept]
        return found

    def _growths(self, values: Mapping[str, Array]) -> Array:
        """[way, node]: as the greatest moments grow, not at all, and towards each bound."""
        moments: Value = 1.0
        poles = []
        for name, own in self._base.tables.items():
            x, marks = values[name], own.quantile(QUARTILES)
            moments = moments + np.abs((x - marks[1]) / np.ptp(marks)) ** own.moments
            ends = [end for end in (own.low, own.high) if np.isfinite(end)]
            poles += [np.abs(x - end) ** -power for end in ends for power in (1, 2)]
        return np.array([moments, np.ones_like(moments), *poles])
