"""The posterior of up to three continuous unknowns, by nested adaptive Gauss-Lobatto quadrature.

Each marginal is tabulated with the other unknowns integrated out, in coordinates that are
uncorrelated at the main mode (Naylor and Smith, 1982). Panels start from the modes, and are split
until their error is within the rule's tolerance. Each marginal gives the evidence anew. The result
is refused if those disagree, or if an importance sample finds clearly more mass than they did.

`Reweighting` finds the same model's posterior at other values of its parameters, as a sweep needs,
by multiplying the weight of each node by the new density over the old.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, distinct
from bayesdec_cli.core.errors import ConvergenceError, ProblemError
from bayesdec_cli.distributions.base import QUARTILES, Distribution
from bayesdec_cli.distributions.tabulated import Improper, Tabulated
from bayesdec_cli.distributions.tails import Tails
from bayesdec_cli.inference.parametric.density import JointDensity, improper
from bayesdec_cli.inference.parametric.importance import StudentProposal, importance_sample
from bayesdec_cli.inference.parametric.modes import prior_points, valley_between
from bayesdec_cli.inference.parametric.propriety import MarginalTails, marker_quantiles
from bayesdec_cli.inference.parametric.space import Modes, Space, scan_size
from bayesdec_cli.inference.posterior import Posterior, WeightedDraws
from bayesdec_cli.numerics.nested_quadrature import (
    TOLERANCES,
    Axis,
    Joint,
    inner_integrals,
    nodes_of,
    unit_function,
)
from bayesdec_cli.numerics.newton import Peak, lower_root
from bayesdec_cli.numerics.quadrature import NODES, lobatto
from bayesdec_cli.numerics.transforms import Unconstrain

MOST_UNKNOWNS = 3
# The inner unknowns are integrated over positions this far from their regression on the outer.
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
_NOTHING, _DROPPED, _REMOTE = 1e-65, 1e-21, 1e-17
# How far a posterior that is found by reweighting may be out, and its log density may move:
# beyond that, a mode that was too slight to be seen could come to matter.
_REWEIGHTED, _MOVED = 1e-7, 8.0
# A change in the power of a tail that is only rounding, and powers too close to be told apart.
_SAME_POWER, _CLOSE_POWERS = 1e-4, 0.03
# Nodes give the mean of an inner unknown if they miss it by less than this many of its sds.
_SAME_MEAN = 1e-6
# The most tables of one marginal that are kept for reweighting.
_MOST_REFERENCES = 4


def integrate_one(density: JointDensity) -> "QuadraturePosterior":
    """For one unknown, whose whole range is scanned for modes."""
    [(name, prior)] = density.priors.items()
    along, hints = partial(density.along, name), density.hints(name)
    try:
        marginal = Tabulated(
            along, prior.low, prior.high, hints, most_scan_points=scan_size(density)
        )
    except Improper as fault:
        raise improper([name], density, float(fault.end)) from None
    if not marginal.scan.complete:
        raise _unconverged(density)
    space = Space(density, [marginal.line])
    return QuadraturePosterior(space, (), {name: marginal}, marginal.scan.single)


def integrate_several(modes: Modes, seed: int, patient: bool) -> "QuadraturePosterior":
    """Unless it is `patient`, it gives up early on a posterior that draws would serve better."""
    space, peaks, density = modes.space, modes.peaks, modes.space.density
    if len(peaks) > _MOST_PEAKS or not (patient or modes.single):
        raise _unconverged(density)
    budget = _WorkLeft(density, _WORK * (_PATIENCE if patient else 1))
    marginals = {name: _tabulated(space, peaks, name, budget) for name in space.names}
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


def _log_marginal(piece: Joint, line: Unconstrain, x: Array) -> Array:
    """The log density of the unknown that is outermost in the `piece`."""
    top, sums = inner_integrals(
        piece, unit_function, (), [line.position(x)], np.zeros(len(x), dtype=int)
    )
    return top + np.log(sums[0]) - line.log_jacobian(x)


def _tabulated(space: Space, peaks: Sequence[Peak], name: str, budget: _WorkLeft) -> Tabulated:
    """The marginal of one unknown, with the others integrated out."""
    density, at = space.density, space.names.index(name)
    sheared = _ShearedCoordinates(space, peaks, name)
    line, piece = sheared.line, sheared.piece

    def counted(coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        budget.spend(coordinates[-1].size)
        return piece.at(coordinates, case)

    log_density = partial(_log_marginal, piece._replace(at=counted), line)
    places = line.value(np.array([peak.centre[at] for peak in peaks]))
    widths = np.minimum([np.linalg.norm(peak.root[at]) for peak in peaks], 4)
    own = list(zip(places, widths * np.exp(line.log_jacobian(places)), strict=True))
    try:
        return Tabulated(log_density, line.low, line.high, (), own, piece.tolerance / 20)
    except Improper as fault:
        if all(prior.proper for prior in density.priors.values()):
            raise _unconverged(density) from None
        raise improper([name], density, float(fault.end)) from None


class _ShearedCoordinates:
    """Coordinates that are uncorrelated at the main mode, with the unknown `first` outermost.

    The first is its position. Each later one is the asinh of an unknown's gap from its regression
    on those before, under the normal approximation there. The `piece` is the density in them. Its
    inner axes have panels at each mode; those of the first are for the caller to put in.
    """

    def __init__(self, space: Space, peaks: Sequence[Peak], first: str) -> None:
        order = sorted(range(len(space.names)), key=lambda at: space.names[at] != first)
        self._space, self.line = space, space.lines[order[0]]
        roots = [lower_root(peak.root[order]) for peak in peaks]
        widths = [np.minimum(np.diag(root), 2.0) for root in roots]
        self._order, self._centre, self._units = order, peaks[0].centre[order], 3 * widths[0]
        # The slopes on the earlier gaps, as [later, earlier].
        self._shear = roots[0] / np.diag(roots[0])
        marks = [np.full(len(order), side * _REACH) for side in (-1, 1)]
        for peak, width in zip(peaks, widths, strict=True):
            gap = np.linalg.solve(self._shear, peak.centre[order] - self._centre)
            marks += [gap + step * width for step in (-6, 0, 6)]
        axes = [Axis(distinct(own)) for own in np.arcsinh(marks / self._units).T]
        self.piece = Joint(axes, self._at, peaks[0].log_mass)

    def positions(self, coordinates: Sequence[Array]) -> list[Array]:
        gaps, t = [coordinates[0] - self._centre[0]], [coordinates[0]] * len(self._order)
        for at, z in enumerate(coordinates[1:], 1):
            predicted = sum(self._shear[at, k] * gaps[k] for k in range(at))
            gaps.append(self._units[at] * np.sinh(z))
            # Far from the mode the regression says nothing, and must not lead out of reach.
            middle = self._centre[at] + np.clip(predicted, -_REACH / 3, _REACH / 3)
            t[self._order[at]] = middle + gaps[at]
        return t

    def _at(self, coordinates: Sequence[Array], case: Array) -> tuple[Values, Value]:
        values, logs = self._space.at(self.positions(coordinates))
        jacobian = math.prod(map(np.cosh, coordinates[1:]), start=self._units[1:].prod())
        return values, logs + np.log(jacobian)


class _MarginalNodes(NamedTuple):
    """The nodes that give one unknown's marginal, with their `weights`, which add up to one.

    `rows` says to which of that marginal's own nodes each belongs.
    """

    values: Mapping[str, Array]
    weights: Array
    rows: Array


class QuadraturePosterior(Posterior):
    """The `tables` of the marginals. There are `peaks` only for several unknowns.

    It is `unimodal` if no second mode was met, however slight.
    """

    method = "quadrature"

    def __init__(
        self, space: Space, peaks: Sequence[Peak], tables: Mapping[str, Tabulated], unimodal: bool
    ) -> None:
        self.space, self.peaks, self.names, self.tables = space, peaks, space.names, dict(tables)
        self.unimodal, self._order = unimodal, [*dict.fromkeys([*tables, *space.names])]
        totals = [table.log_total for table in tables.values()]
        # A sliver of a moving range can slip between the nodes, but no probability can be gained.
        self.log_total, self.disagreement = max(totals), max(totals) - min(totals)
        self.error = {"log_evidence": self.disagreement} if peaks else None
        self._marginals: dict[str, Distribution] = {} if peaks else dict(tables)
        self._grids: dict[str, _MarginalNodes] = {}
        self._tails_of: dict[str, MarginalTails] = {}

    def table(self, name: str) -> Tabulated:
        return self.tables[name]

    def tails(self, name: str) -> Tails | None:
        return self.marginal_tails(name) if self.peaks else super().tails(name)

    def marginal_tails(self, name: str) -> MarginalTails:
        if name not in self._tails_of:
            self._tails_of[name] = self._new_tails(name)
        return self._tails_of[name]

    def _new_tails(self, name: str) -> MarginalTails:
        table, middle = self.table(name), self.space.values(self.peaks[0].centre)
        return MarginalTails(
            self.space.density, name, marker_quantiles(table), middle, table.moments
        )

    def marginal(self, name: str) -> Distribution:
        if name not in self._marginals:
            self._marginals[name] = self.table(name).known(tails=self.tails(name))
        return self._marginals[name]

    def joint(self, names: Sequence[str]) -> Sequence[Joint]:
        table = self.table(self._order[0])
        sheared = _ShearedCoordinates(self.space, self.peaks, self._order[0])
        edges = sheared.line.position(table.line.value(table.edges))
        piece = sheared.piece.weighted(-table.log_total)
        outer = Axis(distinct(edges.clip(-5 * _REACH, 5 * _REACH)))
        return [piece._replace(axes=[outer, *piece.axes[1:]])]

    def draws(self, names: Sequence[str], count: int, rng: np.random.Generator) -> WeightedDraws:
        if not self.peaks:
            return WeightedDraws({name: own.draw(rng, count) for name, own in self.tables.items()})
        values, weights, _ = self.grid(self._order[0])
        positions = self.space.positions(values)
        proposal = StudentProposal.around(self.peaks).refitted(positions, weights)
        return importance_sample(self.space, proposal, count, rng).draws

    def weighted_nodes(self, names: Sequence[str], version: int = 0) -> WeightedDraws | None:
        """There is a version for each unknown, in which that one is outermost."""
        if version >= len(self.names):
            return None
        return WeightedDraws(*self.grid(self._order[version])[:2])

    def grid(self, name: str) -> _MarginalNodes:
        if name not in self._grids:
            x, weights = self.table(name).nodes
            rows = np.flatnonzero(weights > _NOTHING)
            values, weights = {name: x[rows]}, weights[rows]
            if self.peaks:
                sheared = _ShearedCoordinates(self.space, self.peaks, name)
                coordinates, given, own = nodes_of(
                    sheared.piece, [sheared.line.position(values[name])]
                )
                values = self.space.values(sheared.positions(coordinates))
                weights, rows = weights[own] * given, rows[own]
            self._grids[name] = _MarginalNodes(values, weights / weights.sum(), rows)
        return self._grids[name]


class Reweighting:
    """A unimodal posterior at other values of the parameters, from the nodes of the `base` case.

    Only the terms of the density that have changed are evaluated, and at first only for the
    marginals of the unknowns that they name. The answer is used if the ranges are as they were, the
    same moments exist, no other mode shows, the remotest nodes gain no weight, and those marginals
    agree on the evidence. One whose panels are a little too coarse is integrated anew about the
    same mode, and then serves later cases too.
    """

    def __init__(self, base: QuadraturePosterior) -> None:
        self.base = base
        self._middle = {name: own.scan.peaks[0][0] for name, own in base.tables.items()}
        self._centre = base.peaks[0].centre if base.peaks else base.space.positions(self._middle)
        self._references = {name: [_Reference(base, base, name)] for name in base.names}

    def at(self, density: JointDensity) -> QuadraturePosterior | None:
        base = self.base
        if (change := _change(density, base.space.density)) is None:
            return None
        if not change.new.priors and not change.new.samples:
            return base
        named = change.unknowns or base.names[:1]
        space = Space(density, base.space.lines)
        if not self._moments_hold(space, change) or self._may_have_other_modes(space, change):
            return None
        # Without a second marginal to agree with, the first must itself be within the tolerance.
        marginals, strict = {}, len(named) == 1 and bool(base.peaks)
        for name in named:
            if (own := self.marginal(space, name, strict)) is None:
                return None
            marginals[name] = own
        found = _ReweightedPosterior(self, space, marginals)
        near = abs(found.log_total - base.log_total) < _MOVED
        return found if near and found.disagreement < base.disagreement + _REWEIGHTED else None

    def marginal(self, space: Space, name: str, strict: bool) -> "_Marginal | None":
        """None unless the nodes span the density, and give nearly its integral."""
        rough = None
        for reference in self._references[name]:
            log_total, found = reference.reweighted(space.density, strict)
            if found:
                return found
            rough = log_total if log_total is not None else rough
        if rough is None or not self.base.peaks:
            return None
        with suppress(ProblemError):
            found, agrees = self.integrated(space, name, rough)
            return found if agrees else None
        return None

    def integrated(self, space: Space, name: str, log_total: float) -> tuple["_Marginal", bool]:
        """The marginal by a quadrature of its own about the base case's mode, and whether that
        agrees with the `log_total` expected. Only then may it serve later cases."""
        peaks, references = self.base.peaks, self._references[name]
        with np.errstate(all="ignore"):
            table = _tabulated(space, peaks, name, _WorkLeft(space.density, _WORK * _PATIENCE))
        own = QuadraturePosterior(space, peaks, {name: table}, unimodal=True)
        agrees = abs(table.log_total - log_total) < _AGREEMENT
        if agrees and len(references) < _MOST_REFERENCES:
            references.append(_Reference(self.base, own, name))
        return _Marginal(table, partial(own.grid, name)), agrees

    def _may_have_other_modes(self, space: Space, change: "_ChangedTerms") -> bool:
        """A new mode needs a place where the density has risen far more than at the old one."""
        points = prior_points(space)
        rises = change.at(space.values(np.column_stack([self._centre, points])))
        risen = points[:, ~(rises[1:] < rises[0] + _MOVED)]
        return bool(risen.size and valley_between(space, self._centre, risen, 8).any())

    def _moments_hold(self, space: Space, change: "_ChangedTerms") -> bool:
        """Whether the same moments exist. No node lies so far out as to show that.

        They do if each tail keeps its power; or has a variance, and either grows lighter or lies
        under a new prior that has a variance itself. Any other tail is measured again.
        """
        ends, far = self._far
        new, logs = change.new, change.at(far) + np.zeros((len(ends), 2))
        doubtful = set()
        for at, (name, rise) in enumerate(zip(ends, logs[:, 1] - logs[:, 0], strict=True)):
            own = self.base.tables[name]
            if abs(rise) < _SAME_POWER or (own.moments == 2 and rise < 0):
                continue
            if own.moments == 2 and name in new.priors:
                prior = new.priors[name].log_density({**new.values, **far})[at]
                if np.diff(prior + 3 * own.line.log_jacobian(far[name][at]))[0] < 0:
                    continue
            doubtful.add(name)
        return all(
            self._moments(space, name) == self.base.tables[name].moments for name in doubtful
        )

    def _moments(self, space: Space, name: str) -> float:
        """How many of the first two exist, by the powers at which the marginal's tails fall."""
        own = self.base.tables[name]
        x = own.far[np.isinf(np.array(own.support))]
        if self.base.peaks:
            sheared = _ShearedCoordinates(space, self.base.peaks, name)
            piece = sheared.piece._replace(peak=-np.inf)
            logs = _log_marginal(piece, sheared.line, x.ravel()).reshape(x.shape)
        else:
            logs = space.density.along(name, x)
        falls = np.diff(logs + own.line.log_jacobian(x)) / -np.abs(np.diff(own.line.position(x)))
        return float(np.floor(np.minimum(falls.min() - _CLOSE_POWERS, 2)))

    @cached_property
    def _far(self) -> tuple[list[str], dict[str, Array]]:
        """The unknown of each unbounded end, and the values [end, 2] between which it falls."""
        tables = self.base.tables
        ends = [
            (n, x) for n, own in tables.items() for x in own.far[np.isinf(np.array(own.support))]
        ]
        far = {name: np.full((len(ends), 2), x) for name, x in self._middle.items()}
        for at, (name, x) in enumerate(ends):
            far[name][at] = x
        return [name for name, _ in ends], far


class _ChangedTerms(NamedTuple):
    """The terms in which two densities differ."""

    new: JointDensity
    old: JointDensity
    unknowns: list[str]

    def at(self, values: Values) -> Array:
        """The log of the new density over the old."""
        return self.new.log_density(values) - self.old.log_density(values)


def _change(now: JointDensity, was: JointDensity) -> _ChangedTerms | None:
    """None if a range differs, or a part of a mixture, which may be too narrow for the nodes."""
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
    likelihoods = [sample.likelihood for sample in new.samples]
    for formula in [p.formula for p in new.priors.values() if p.formula] + likelihoods:
        unknown = dict.fromkeys(formula.names - now.values.keys(), np.nan)
        ends, before = (formula.unchecked({**d.values, **unknown}).support for d in (now, was))
        if formula.components or not np.array_equal(np.array(ends), np.array(before)):
            return None
    if any(new.priors[name][:2] != old.priors[name][:2] for name in names):
        return None
    named = {*names}.union(
        *(p.parents for p in new.priors.values()), *(f.names for f in likelihoods)
    )
    return _ChangedTerms(new, old, [name for name in now.priors if name in named])


class _Marginal(NamedTuple):
    """Its nodes are made only if they are asked for."""

    table: Tabulated
    grid: Callable[[], _MarginalNodes]


class _Reference:
    """The marginal of one unknown under a `posterior`, whose nodes other densities may reuse."""

    def __init__(
        self, base: QuadraturePosterior, posterior: QuadraturePosterior, name: str
    ) -> None:
        self._base, self._posterior, self._name = base, posterior, name
        self._old_logs: dict[object, Array] = {}

    @cached_property
    def _bulk(self) -> tuple[_MarginalNodes, Array, Array]:
        """The nodes that add to some moment; the growths at all of them, and at the remote ones.

        Growths are [way, node]: as the greatest moments grow, not at all, and towards each bound.
        """
        values, weights, rows = self._posterior.grid(self._name)
        moments: Value = 1.0
        poles = []
        for name, own in self._base.tables.items():
            x, marks = values[name], own.quantile(QUARTILES)
            moments = moments + np.abs((x - marks[1]) / np.ptp(marks)) ** own.moments
            ends = [end for end in (own.low, own.high) if np.isfinite(end)]
            poles += [np.abs(x - end) ** -power for end in ends for power in (1, 2)]
        kept = weights * moments > (_DROPPED if self._base.peaks else 0)
        growths = np.array([moments, np.ones_like(moments), *poles])[:, kept]
        grid = _MarginalNodes({n: x[kept] for n, x in values.items()}, weights[kept], rows[kept])
        return grid, growths, growths * (grid.weights < _REMOTE)

    def reweighted(
        self, density: JointDensity, strict: bool
    ) -> tuple[float | None, _Marginal | None]:
        """The log evidence, if the nodes span the `density`; the marginal, if they resolve it."""
        if (change := _change(density, self._posterior.space.density)) is None:
            return None, None
        (new, old, _), (grid, growths, remote) = change, self._bulk
        if (key := (*old.priors, *map(id, old.samples))) not in self._old_logs:
            self._old_logs[key] = old.log_density(grid.values)
        weights = grid.weights * np.exp(new.log_density(grid.values) - self._old_logs[key])
        was, now = (remote @ w / (growths @ w) for w in (grid.weights, weights))
        if not (now < 2 * was + _REWEIGHTED).all():
            return None, None
        table, total = self._posterior.table(self._name), weights.sum()
        before, after = (np.bincount(grid.rows, w) for w in (grid.weights, weights))
        rows = np.flatnonzero(after)
        tilted = table.reweighted(rows, np.log(after[rows] / before[rows]))
        if tilted and strict and _interpolation_error(tilted) > TOLERANCES[len(self._base.names)]:
            tilted = None
        nodes = partial(grid._replace, weights=weights / total)
        found = _Marginal(tilted, nodes) if tilted else None
        return table.log_total + float(np.log(total)), found


def _interpolation_error(table: Tabulated) -> float:
    """The last two Legendre coefficients of the density, summed over the panels."""
    to_coefficients = lobatto()[1]
    heights = table.nodes[1].reshape(-1, NODES) / to_coefficients[:, 0]
    return float(np.abs(heights @ to_coefficients[:, -2:]).sum())


class _ReweightedPosterior(QuadraturePosterior):
    """It starts with some `marginals`. Their nodes give the means of the other unknowns, whose own
    marginals are found only if they are asked for."""

    def __init__(
        self, source: Reweighting, space: Space, marginals: Mapping[str, _Marginal]
    ) -> None:
        tables = {name: own.table for name, own in marginals.items()}
        super().__init__(space, source.base.peaks, tables, unimodal=True)
        self._source, self._found = source, dict(marginals)

    def _new_tails(self, name: str) -> MarginalTails:
        return self._source.base.marginal_tails(name).under(self.space.density)

    def table(self, name: str) -> Tabulated:
        if name not in self._found:
            with np.errstate(all="ignore"):
                own = self._source.marginal(self.space, name, strict=False)
            allowed = self._source.base.disagreement + _REWEIGHTED
            if own is None or not abs(own.table.log_total - self.log_total) < allowed:
                own, _ = self._source.integrated(self.space, name, self.log_total)
            self._found[name] = own
        return self._found[name].table

    def grid(self, name: str) -> _MarginalNodes:
        self.table(name)
        return self._found[name].grid()

    def mean(self, name: str) -> Value:
        """By the first nodes, where in the base case they give the mean of the marginal."""
        first, base = self._order[0], self._source.base
        if name in self.tables:
            return super().mean(name)
        (values, weights, _), own = base.grid(first), base.marginal(name)
        if not abs(weights @ values[name] - own.mean) < _SAME_MEAN * own.sd:
            return super().mean(name)
        values, weights, _ = self.grid(first)
        return float(weights @ values[name])
