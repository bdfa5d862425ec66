"""Adaptive quadrature over continuous chance nodes: points are doubled until the answers settle.

A tree or a diagram is an `Integrand`, which can be solved on any `Mesh`.

`refine` finds the mesh for one case. The rule is a product grid (`discretise`) while the budget
gives each node 64 points, or while the formulas are smooth and the grid converges. Otherwise it is
a lattice (`qmc`). With values v_k at counts n_k, the error of the last is Richardson's estimate for
a rule of first order, which is how a grid converges at a jump:

    max over the last two steps of  |v_k - v_(k-1)| / (n_last (1 / n_(k-1) - 1 / n_k)).

On a lattice that is doubled. On a grid, the change from reaching further into the tails is added.
It is an estimate, and no bound. A value that goes on growing with the reach is refused.

`AdaptiveFold` does the same for a batch. Each case is solved on the base case's mesh, and on
coarser ones for its error. Cases with a large error go on to a mesh fitted to the worst of them,
and so on. All these meshes give the nodes that a decision sees equally many points, so that a
policy made in one case can be followed in any other.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, batch_size
from bayesdec_cli.core.errors import ConvergenceError, LimitError, Place, ProblemError
from bayesdec_cli.distributions.base import special
from bayesdec_cli.policy.attitude import NEUTRAL, Attitude, ExponentialUtility
from bayesdec_cli.policy.choice import Chooser
from bayesdec_cli.policy.continuous.accuracy import Accuracy, Discretisation
from bayesdec_cli.policy.continuous.breakpoints import Breakpoints, Use
from bayesdec_cli.policy.continuous.discretise import FEWEST_TO_SETTLE, REACHES, Grid, Mesh
from bayesdec_cli.policy.continuous.qmc import importance_mesh
from bayesdec_cli.policy.model import CannotHappen, Evaluation, cases, even_parts

# Where more nodes than this meet, even two points each are too many for a grid.
_MOST_ON_A_GRID = 12
# An error above this share of the amounts has not settled.
_UNSETTLED = 2e-3
# If this many points of a grid leave this share of the amounts in doubt, a pole is the cause.
_MANY_POINTS, _POLE_ERROR = 1000, 2e-2
# A mean absolute utility becomes an amount by the slope over the first share of it. The second
# share of that amount is the least scale for errors.
_SLOPE_STEP, _UTILITY_SHARE = 1e-6, 1e-2
# Evidence may fall between a few points, and so seem impossible; then the next count is tried.
_FIRST_COUNTS = (2, 16, 128, 1024, 8192)
_FIRST_LATTICES = (256, 8192)
# A grid is refined only if the budget allows this many times its points.
_LEAST_GROWTH = 1.2
# Against overflow, work is taken to grow at least as this power, and at most by this factor.
_LEAST_POWER, _MOST_GROWTH = 0.1, 1e9
# The score at which a lattice's tails are tested, where a Cauchy's values still fit in a float.
_TAIL_SCORE = REACHES[2]

# A mesh serves a case of a batch if the error is within the first share of the amounts, or within
# the second many times the share in the case that the mesh was fitted to.
_TOLERANCE, _SLACK = 3e-4, 4.0
# Beyond this many meshes, a case takes the best of them, and its error says how good that is.
_MOST_MESHES = 12
# Cases that need another mesh are folded together, up to this many cells.
_CELLS_AT_ONCE = 2**21
# Nodes that no decision sees give up points that they can spare, down to this many. Draws of a
# noisy reading take three times as long without that.
_FEWEST_UNSEEN = 32
# Draws are folded under one policy after another, and a search comes back to its corners. Finding
# their meshes anew would double the time, so those of this many cases are kept.
_CASES_REMEMBERED = 2**18


class PointBudget(NamedTuple):
    """Refining stops within `tolerance` of the amounts, or at `most_cells` or `most_points`.

    It goes on to `least_points` while that takes under `cheap_cells`: thresholds and the value of
    information need more points than a smooth value does.
    """

    tolerance: float
    least_points: int
    most_points: int
    cheap_cells: int
    most_cells: int


class PointBudgets(NamedTuple):
    grid: PointBudget
    lattice: PointBudget


ONE_CASE = PointBudgets(
    PointBudget(1e-7, 2**13, 2**16, 2**19, 2**22), PointBudget(2e-4, 2**18, 2**20, 2**23, 2**23)
)
MANY_CASES = PointBudgets(
    PointBudget(1e-4, 2**7, 2**10, 2**12, 2**17), PointBudget(1e-4, 2**12, 2**14, 2**18, 2**18)
)


class MeshResult(NamedTuple):
    """What one mesh gave: the options' `losses` [option, case], and the work done, in `cells`.

    `scale` [case] is the mean absolute amount. `unmet` marks, for a formula, the cases in which a
    condition in it was the same at every point.
    """

    losses: Array
    scale: Array
    cells: int
    attitude: Attitude
    unmet: Mapping[str, Array]


def mean_size(attitude: Attitude, losses: Array, scores: Array, sizes: Array) -> Array:
    """A result's `scale`, from the options' certain `losses` and their `scores` and `sizes`."""
    if not attitude.additive:
        # A utility's size is mostly its arbitrary origin, so it only keeps the scale from zero.
        moved = attitude.certain(scores + _SLOPE_STEP * sizes) - losses
        sizes = moved * (_UTILITY_SHARE / _SLOPE_STEP)
    return np.asarray(np.maximum(sizes, np.abs(losses)).max(axis=0))


class Integrand(ABC):
    """A problem, with what is given, as a function of the parameters' values and a mesh.

    `most_together` counts the nodes that meet in one table. `lattice` has a mean shift of zero for
    each dimension that could share it. Where nodes are `correlated`, a mean that a few points get
    right says nothing of how they move together.
    """

    breakpoints: Breakpoints
    most_together: int
    lattice: Mesh
    place: Place
    correlated = False

    @abstractmethod
    def solve(self, values: Values, mesh: Mesh) -> MeshResult:
        """Solve each case, for the options' values alone."""

    @abstractmethod
    def fold(self, values: Values, chooser: Chooser, mesh: Mesh) -> tuple[Evaluation, MeshResult]:
        """As `Model.evaluate`, on one mesh."""

    @abstractmethod
    def uses(self, values: Values, mesh: Mesh) -> Iterable[Use]:
        """Each formula that names a node, with the values that it is evaluated at."""

    @abstractmethod
    def seen(self, mesh: Mesh) -> Iterable[tuple[str, Grid]]:
        """The nodes that a decision sees, with their grids in the base case."""


def refine(
    integrand: Integrand, budgets: PointBudgets, values: Values, like: Mesh | None = None
) -> Accuracy:
    """Add points until the answers settle, in the one case that has these `values`.

    A mesh `like` another is of the same kind, and keeps the points that decisions see.
    """
    case = _MeshSearch(integrand, budgets, values)
    if like is None:
        refinement = case.by_either_rule()
    elif like.joint:
        refinement = case.on_lattice(like)
    else:
        refinement = case.on_grid(replace(like, reach=REACHES[0]))
    mesh, error = refinement.mesh, None if refinement.exact else refinement.error
    summary: Discretisation = {"points": mesh.count, "error": error, "settled": refinement.settled}
    return Accuracy(summary, mesh, refinement.unmet)


class _MeshSearch:
    """One case of an integrand, which solves no mesh twice."""

    def __init__(self, integrand: Integrand, budgets: PointBudgets, values: Values) -> None:
        self._integrand, self._budgets, self._values = integrand, budgets, values
        self._solve = cache(partial(integrand.solve, values))

    def by_either_rule(self) -> "_Refinement":
        integrand, budget = self._integrand, self._budgets.grid
        if not integrand.lattice.mean_shift:
            return self.on_grid(Mesh())
        if integrand.most_together > _MOST_ON_A_GRID:
            return self.on_lattice(Mesh())
        least = 0 if integrand.breakpoints.smooth and not integrand.correlated else FEWEST_TO_SETTLE
        with suppress(LimitError):
            refinement = _Refinement(self._solve, budget, Mesh(), least)
            converged = not least and refinement.within(budget.tolerance)
            enough = refinement.mesh.count >= FEWEST_TO_SETTLE and (
                refinement.settled or not integrand.correlated
            )
            if enough or refinement.exact or converged:
                return self.on_grid(Mesh())
        try:
            return self.on_lattice(Mesh())
        except LimitError:
            # The nodes that crowd a table are not those that could share a lattice.
            return self.on_grid(Mesh())

    def on_grid(self, kind: Mesh) -> "_Refinement":
        budget, breakpoints = self._budgets.grid, self._integrand.breakpoints
        refinement = _Refinement(self._solve, budget, kind)
        reach, beyond = self._reach(refinement)
        if reach > kind.reach:
            refinement = _Refinement(self._solve, budget, replace(kind, reach=reach))
        refinement.beyond = beyond
        if breakpoints.shared_jumps and not (refinement.settled or kind.conditional):
            # Cuts at every point of the other nodes cost several times as much, so they come last.
            with suppress(LimitError):
                finer = self.on_grid(replace(kind, conditional=True))
                # A band that is too narrow even for cuts is better reported as unmet.
                if finer.settled or not refinement.unmet:
                    return finer
        doubtful = refinement.mesh.count > _MANY_POINTS and not refinement.within(_POLE_ERROR)
        if doubtful and breakpoints.may_have_poles:
            raise ConvergenceError(
                "the value does not exist or is out of reach: more points do not settle it",
                self._integrand.place,
                "look for a division by a node that can be 0",
            )
        return refinement

    def _reach(self, refinement: "_Refinement") -> tuple[float, float]:
        """The least reach beyond which the tails add less than the error, and what they do add."""
        reach, change, scale = REACHES[0], 0.0, 0.0
        # The far tails may overflow or have no utility, and the near ones still be enough.
        with suppress(ProblemError):
            for wider in REACHES[1:]:
                change, scale = self._tail(*replace(refinement.mesh, reach=reach).tail_test(wider))
                if change <= max(refinement.error, self._budgets.grid.tolerance * scale):
                    return reach, change
                reach = wider
        if change > _UNSETTLED * scale:
            raise self._no_value()
        return reach, change

    def _tail(self, inner: Mesh, outer: Mesh) -> tuple[float, float]:
        """What the tails add, and the scale of the amounts. Evidence may lie wholly in them."""
        wide = self._solve(outer)
        try:
            middle = self._solve(inner)
        except CannotHappen:
            return inf, wide.scale.item()
        return _tail_error(middle, wide).item(), middle.scale.item()

    def on_lattice(self, like: Mesh) -> "_Refinement":
        integrand, values = self._integrand, self._values

        def limit_states(mesh: Mesh) -> list[Array]:
            if integrand.breakpoints.smooth:
                return []
            uses = integrand.uses(values, mesh)
            return integrand.breakpoints.limit_states(uses, len(mesh.probes))

        middle = self._probed(np.array([integrand.lattice.mean_shift]))
        attitude = middle.attitude if middle else None
        tolerance = attitude.tolerance if isinstance(attitude, ExponentialUtility) else None
        placed = importance_mesh(
            integrand.lattice, lambda mesh: self._solve(mesh).losses, limit_states, tolerance
        )
        kind = replace(placed, seen=like.seen, lengths=like.lengths)
        refinement = _Refinement(self._solve, self._budgets.lattice, kind)
        if self._outgrows_tails(refinement.last):
            raise self._no_value()
        return refinement

    def _outgrows_tails(self, found: MeshResult) -> bool:
        """Whether a far tail of one node alone would unsettle what a lattice `found`."""
        axes = np.eye(len(self._integrand.lattice.mean_shift))
        if not (far := self._probed(_TAIL_SCORE * np.vstack([axes, -axes]))):
            return False
        log_chance, attitude = special().log_ndtr(-_TAIL_SCORE), found.attitude
        if isinstance(attitude, ExponentialUtility):
            excess = (far.losses - found.losses) / attitude.tolerance
            return bool(excess.max() + log_chance > log(_UNSETTLED))
        added = far.scale.max() * np.exp(log_chance)
        return attitude is NEUTRAL and bool(added > _UNSETTLED * (found.scale.item() or np.inf))

    def _probed(self, z: Array) -> MeshResult | None:
        """At single points, by their scores; None if a formula has no value at one of them."""
        try:
            return self._solve(self._integrand.lattice.probing(z))
        except ProblemError:
            return None

    def _no_value(self) -> ConvergenceError:
        return ConvergenceError(
            "the value does not exist or is out of reach: it grows with more of a tail",
            self._integrand.place,
            "cap the amount with min() or max(), or choose a distribution with lighter tails",
        )


class _Refinement:
    """Results of one `kind` of mesh at rising counts, until they settle or use up the `budget`.

    It stops early once the budget is seen not to afford `least` points. It is `exact` when
    more points change nothing at all. `beyond` is the part of the error that lies in the tails.
    """

    def __init__(
        self, solve: Callable[[Mesh], MeshResult], budget: PointBudget, kind: Mesh, least: int = 0
    ) -> None:
        self._solve, self._budget, self._kind = solve, budget, kind
        self.beyond = 0.0
        impossible = None
        for first in _FIRST_LATTICES if kind.joint else _FIRST_COUNTS:
            try:
                self._double(first, least)
            except CannotHappen as error:
                impossible = error
            except LimitError as error:
                raise impossible or error from None
            else:
                return
        assert impossible is not None
        raise impossible

    def _double(self, first: int, least: int) -> None:
        solve, budget, kind = self._solve, self._budget, self._kind
        self._counts, self._results = [first], [solve(replace(kind, count=first))]
        count = first * (4 if self.last.cells < 2**8 or kind.joint else 3) // 2
        while count > self._counts[-1]:
            self._add(count)
            before, last = self._results[-2:]
            self.exact = last.cells == before.cells and np.array_equal(last.losses, before.losses)
            enough = budget.least_points if last.cells < budget.cheap_cells else FEWEST_TO_SETTLE
            settled = count >= enough and self.within(budget.tolerance) and not last.unmet
            if self.exact or settled or self._affordable() < least:
                return
            count = self._next_count()
        if len(self._counts) == 2:
            # One change alone may be small by luck, so that from fewer points counts too.
            with suppress(CannotHappen):
                self._results.insert(0, solve(replace(kind, count=first // 2)))
                self._counts.insert(0, first // 2)

    @property
    def mesh(self) -> Mesh:
        return replace(self._kind, count=self._counts[-1])

    @property
    def last(self) -> MeshResult:
        return self._results[-1]

    @property
    def error(self) -> float:
        estimate = _richardson(self._counts[-3:], self._results[-3:], self._kind.joint)
        return float(estimate.item()) + self.beyond

    @property
    def unmet(self) -> list[str]:
        return [] if self.exact else list(self.last.unmet)

    @property
    def settled(self) -> bool:
        return self.within(_UNSETTLED) and not self.unmet

    def within(self, share: float) -> bool:
        return bool(self.error <= share * self.last.scale.item())

    def _add(self, count: int) -> None:
        self._results.append(self._solve(replace(self._kind, count=count)))
        self._counts.append(count)

    def _affordable(self) -> float:
        """The count at which the work, growing as it has, would use up the budget."""
        (fewer, count), (before, last) = self._counts[-2:], self._results[-2:]
        dimension = max(log(last.cells / before.cells) / log(count / fewer), _LEAST_POWER)
        growth = min(self._budget.most_cells / last.cells, _MOST_GROWTH)
        return float(count * growth ** (1 / dimension))

    def _next_count(self) -> int:
        """Twice the last, or as many as the work allows; the last itself if that is hardly more."""
        count = self._counts[-1]
        following = int(min(2 * count, self._affordable(), self._budget.most_points))
        if self._kind.joint:
            return following if following == 2 * count else count
        following -= following % 2 if following > 8 else 0
        return following if following >= _LEAST_GROWTH * count else count


def _richardson(counts: Sequence[int], results: Sequence[MeshResult], joint: bool) -> Array:
    """For each case, what the last changes would leave if errors fell only as 1 / count.

    The largest is taken, because two counts may agree by luck. A lattice errs at random, so
    its changes are only a small sample, and count twice.
    """
    sizes = np.array(counts, dtype=float)
    losses = np.broadcast_arrays(*(result.losses for result in results))
    changes = np.abs(np.diff(losses, axis=0)).max(axis=1)
    shares = -np.diff(1 / sizes) * sizes[-1]
    return np.asarray((1 + joint) * (changes / np.where(shares, shares, 1)[:, None]).max(axis=0))


def _tail_error(inner: MeshResult, outer: MeshResult) -> Array:
    """For each case, what the tails of `outer` add to `inner`, which has the same points.

    The amounts count too, since tails that cancel leave an answer still.
    """
    change = np.abs(outer.losses - inner.losses).max(axis=0)
    return np.asarray(np.maximum(change, np.abs(outer.scale - inner.scale)))


class _Check(NamedTuple):
    """For each case, its `error`, that as a `share` of the amounts, and any condition `unmet`."""

    error: Array
    share: Array
    unmet: Array
    cells: int


class _Fit(NamedTuple):
    """A mesh, and how well it did in the one case that it was fitted to."""

    mesh: Mesh
    own: _Check

    def serves(self, check: _Check) -> Array:
        close = check.share <= max(_TOLERANCE, _SLACK * self.own.share.item())
        return np.asarray(close & (~check.unmet | self.own.unmet))


class AdaptiveFold:
    """Folds batches of cases, each on a mesh that suits it, and gives each an error.

    `mesh` is that of the base case, whose points a policy speaks of.
    """

    def __init__(self, integrand: Integrand) -> None:
        self._integrand = integrand
        mesh = refine(integrand, MANY_CASES, {}).mesh
        seen = list(integrand.seen(mesh))
        on_grids = [(name, grid) for name, grid in seen if not grid.grain]
        mesh = mesh.holding(on_grids) if on_grids else mesh
        own = fitted = self._check({}, mesh)
        while mesh.seen and not mesh.joint and mesh.count >= 2 * _FEWEST_UNSEEN:
            fewer = replace(mesh, count=mesh.count // 2)
            check = self._check({}, fewer)
            if check.share > max(_TOLERANCE, 2 * own.share.item()) or check.unmet:
                break
            mesh, fitted = fewer, check
        self.mesh = mesh
        self._fits = [_Fit(mesh, fitted)]
        # A policy that speaks of a lattice's points would mean something else on another.
        self._most_fits = 1 if len(on_grids) < len(seen) else _MOST_MESHES
        self._remembered = dict.fromkeys(_keys({}), (0, fitted.error.item()))

    def fold(self, values: Values, chooser: Chooser) -> Evaluation:
        free = chooser.free
        mesh = self.mesh
        if free:
            evaluation, result = self._integrand.fold(values, chooser, mesh)
            fits, error = self._assigned(values, result)
        else:
            # Its choices bind the whole batch, so they must see every case's tails.
            fits, error = self._assigned(values, None)
            mesh = replace(mesh, reach=max(self._fits[at].mesh.reach for at in np.unique(fits)))
            evaluation = self._integrand.fold(values, chooser, mesh)[0]
        for at in np.unique(fits):
            fit = self._fits[at]
            for some in _parts(np.flatnonzero(fits == at), fit) if fit.mesh != mesh else ():
                again = Chooser(None if free else chooser.policy(some))
                better = self._integrand.fold(cases(values, some), again, fit.mesh)[0]
                pairs = zip(evaluation, better, strict=True)
                evaluation = Evaluation(*(_with(old, new, some, len(fits)) for old, new in pairs))
                for key, made in again.made.items() if free else ():
                    chooser.made[key] = _with(chooser.made[key], made, some, len(fits))
        return evaluation._replace(
            error=error if evaluation.error is None else error + evaluation.error
        )

    def _assigned(self, values: Values, first: MeshResult | None) -> tuple[Array, Array]:
        """The number of each case's mesh, and its error there; `first` is on the base case's."""
        keys = _keys(values)
        if all(key in self._remembered for key in keys):
            fits, error = map(np.array, zip(*map(self._remembered.__getitem__, keys), strict=True))
            return fits, error
        check = self._check(values, self.mesh, first)
        fits, error, share = np.zeros(len(check.error), dtype=int), check.error, check.share
        left = np.flatnonzero(~self._fits[0].serves(check))
        for at in range(1, self._most_fits):
            if not len(left):
                break
            if at == len(self._fits):
                self._fits.append(self._fitted(values, left[share[left].argmax()]))
            fit, unserved = self._fits[at], []
            for some in _parts(left, fit):
                check = self._check(cases(values, some), fit.mesh)
                served = fit.serves(check)
                better = (check.share < share[some]) | (served & (share[some] <= _TOLERANCE))
                taken = some[better]
                fits[taken] = at
                error[taken], share[taken] = check.error[better], check.share[better]
                unserved.append(some[~served])
            left = np.concatenate(unserved)
        if len(self._remembered) >= _CASES_REMEMBERED:
            self._remembered.clear()
        self._remembered.update(
            zip(keys, zip(fits.tolist(), error.tolist(), strict=True), strict=True)
        )
        return fits, error

    def _fitted(self, values: Values, case: int) -> _Fit:
        own = cases(values, case)
        mesh = refine(self._integrand, MANY_CASES, own, self.mesh).mesh
        return _Fit(mesh, self._check(own, mesh))

    def _check(self, values: Values, mesh: Mesh, full: MeshResult | None = None) -> _Check:
        results = {mesh: full} if full else {}

        def solve(on: Mesh) -> MeshResult:
            if on not in results:
                results[on] = self._integrand.solve(values, on)
            return results[on]

        full, count = solve(mesh), batch_size(values)
        error = np.zeros(count)
        try:
            half = mesh.halved()
            meshes = [quarter := half.halved(), half, mesh]
            if mesh.seen:
                # The error at a threshold swings with its place between two points.
                meshes.insert(0, replace(quarter, seen=quarter.halved().seen))
            error += _richardson([1, 2, 4, 8][: len(meshes)], [*map(solve, meshes)], mesh.joint)
        except CannotHappen:
            # Fewer points miss the evidence altogether, so no digit is sure.
            error += full.scale
        if not mesh.joint and (wider := [reach for reach in REACHES if reach > mesh.reach]):
            # The far tails may overflow or have no utility, as in `refine`.
            with suppress(ProblemError):
                error += self._tail(values, *mesh.tail_test(wider[0]))
        unmet = np.zeros(count, dtype=bool)
        for missed in full.unmet.values():
            unmet |= missed
        share = error / np.maximum(full.scale, np.maximum(error, np.finfo(float).tiny))
        return _Check(error, share, unmet, full.cells)

    def _tail(self, values: Values, inner: Mesh, outer: Mesh) -> Array:
        """What the tails add in each case: everything, where the evidence lies wholly in them."""
        wide = self._integrand.solve(values, outer)
        try:
            return _tail_error(self._integrand.solve(values, inner), wide)
        except CannotHappen as fault:
            error = np.broadcast_to(wide.scale, batch_size(values)).copy()
            others = np.flatnonzero(~fault.cases[0]) if fault.cases else np.arange(0)
        if len(others):
            error[others] = self._tail(cases(values, others), inner, outer)
        return error


def _keys(values: Values) -> list[int]:
    """A hash of each case."""
    names, table = tuple(sorted(values)), np.empty((batch_size(values), len(values)))
    for column, name in enumerate(names):
        table[:, column] = values[name]
    return [hash((names, case.tobytes())) for case in table]


def _parts(some: Array, fit: _Fit) -> Iterator[Array]:
    most = max(1, _CELLS_AT_ONCE // fit.own.cells)
    return (some[part] for part in even_parts(len(some), most))


def _with(old: Any, new: Any, some: Array, count: int) -> Any:
    """An array over `count` cases, with `some` of them renewed; anything else stays as it is."""
    if isinstance(old, dict):
        return {name: _with(old[name], new[name], some, count) for name in old}
    if not isinstance(old, np.ndarray):
        return old
    renewed = np.broadcast_to(
        old, (*np.broadcast_shapes(old.shape[:-1], new.shape[:-1]), count)
    ).copy()
    renewed[..., some] = new
    return renewed
