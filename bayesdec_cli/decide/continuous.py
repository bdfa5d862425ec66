"""Quadrature over continuous chance nodes, with the points doubled until the answers settle.

The rule is a product grid while the budget gives each node 64 points, or while the formulas are
smooth and the grid converges; otherwise it is a lattice (quasi-Monte Carlo). The error is
Richardson's estimate from the last three counts, for a rule of first order, which is how the
slowest of them converges. To that is added what a wider reach into the tails changes.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import log
from typing import NamedTuple, TypedDict

import numpy as np

from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.decide.integrand import Integrand, Trial
from bayesdec_cli.decide.result import HIDDEN, Part
from bayesdec_cli.model.arrays import Array, Values
from bayesdec_cli.model.discretise import REACHES, Mesh
from bayesdec_cli.model.errors import ConvergenceError, LimitError, ProblemError


class Budget(NamedTuple):
    """Refining stops within `tolerance` of the amounts, or at `most_cells` or `most_points`.

    It goes on to `least_points` while that takes under `cheap_cells`: thresholds and the value of
    information need more points than a smooth value does.
    """

    tolerance: float
    least_points: int
    most_points: int
    cheap_cells: int
    most_cells: int


class Effort(NamedTuple):
    grid: Budget
    lattice: Budget


ONE_CASE = Effort(
    Budget(1e-7, 2**13, 2**16, 2**19, 2**22), Budget(2e-4, 2**18, 2**20, 2**23, 2**23)
)
MANY_CASES = Effort(
    Budget(1e-4, 2**7, 2**10, 2**12, 2**17), Budget(1e-4, 2**12, 2**14, 2**18, 2**18)
)

# With fewer points a node than this, agreement may mean only that all of them missed something.
_CONVINCING = 64
# Where more nodes than this meet, even two points each are too many for a grid.
_MOST_ON_A_GRID = 12
# An error above this share of the amounts has not settled.
_UNSETTLED = 2e-3
# If this many points of a grid leave this share of the amounts in doubt, a pole is the cause.
_PLENTY, _HOPELESS = 1000, 2e-2
# Evidence may fall between a few points, and so seem impossible.
_FIRST_COUNTS = (2, 16, 128, 1024, 8192)
_FIRST_LATTICES = (256, 8192)


class Discretisation(TypedDict):
    points: int
    error: float | None
    settled: bool


@dataclass
class Accuracy(Part):
    """`error` is None where more points change nothing: each node is discrete or sets its own.

    Each formula in `unmet` has a condition that was the same at every point.
    """

    view = "accuracy"

    discretisation: Discretisation
    mesh: Mesh = field(metadata=HIDDEN)
    unmet: list[str] = field(metadata=HIDDEN)


def error_of(counts: Sequence[int], trials: Sequence[Trial], joint: bool) -> Array:
    """For each case, what the last changes would leave if errors fell only as 1 / count.

    The largest is taken, because two counts may agree by luck. A lattice errs at random, so
    its changes are only a small sample, and count twice.
    """
    sizes = np.array(counts, dtype=float)
    losses = np.broadcast_arrays(*(trial.losses for trial in trials))
    changes = np.abs(np.diff(losses, axis=0)).max(axis=1)
    shares = -np.diff(1 / sizes) * sizes[-1]
    return np.asarray((1 + joint) * (changes / np.where(shares, shares, 1)[:, None]).max(axis=0))


def tail_error(inner: Trial, outer: Trial) -> Array:
    """For each case, what the tails of `outer` add to `inner`, which has the same points.

    The amounts count too, since tails that cancel leave an answer still.
    """
    change = np.abs(outer.losses - inner.losses).max(axis=0)
    return np.asarray(np.maximum(change, np.abs(outer.scale - inner.scale)))


def refine(
    integrand: Integrand, effort: Effort, values: Values, like: Mesh | None = None
) -> Accuracy:
    """Add points until the answers of one case settle.

    A mesh `like` another is of the same kind, and keeps the points that decisions see.
    """
    trial = cache(partial(integrand.trial, values))
    shared = bool(integrand.lattice.mean_shift)
    ladder = None
    if like and not like.joint:
        ladder = _on_grid(integrand, trial, effort.grid, replace(like, reach=REACHES[0]), False)
    elif not like and (not shared or integrand.crowd <= _MOST_ON_A_GRID):
        ladder = _on_grid(integrand, trial, effort.grid, Mesh(), shared)
    if ladder is None:
        try:
            ladder = _on_lattice(integrand, trial, effort.lattice, values, like or Mesh())
        except LimitError:
            # The nodes that crowd a table are not those that could share a lattice.
            if like or integrand.crowd > _MOST_ON_A_GRID:
                raise
            ladder = _on_grid(integrand, trial, effort.grid, Mesh(), False)
    assert ladder is not None
    unmet = [] if ladder.exact else list(ladder.last.unmet)
    error = None if ladder.exact else ladder.error
    settled = ladder.within(_UNSETTLED) and not unmet
    mesh = ladder.mesh
    return Accuracy({"points": mesh.count, "error": error, "settled": settled}, mesh, unmet)


def _on_grid(
    integrand: Integrand, trial: Callable[[Mesh], Trial], budget: Budget, kind: Mesh, optional: bool
) -> "_Ladder | None":
    """None if the grid is `optional`, and too coarse."""
    least = _CONVINCING if optional and not integrand.breakpoints.smooth else 0
    try:
        ladder = _Ladder(trial, budget, kind, least)
    except LimitError:
        if optional:
            return None
        raise
    coarse = ladder.mesh.count < _CONVINCING and not ladder.exact
    if optional and coarse and (least or not ladder.within(budget.tolerance)):
        return None
    reach, beyond = _reach(integrand, trial, ladder, budget.tolerance)
    if reach > kind.reach:
        ladder = _Ladder(trial, budget, replace(kind, reach=reach))
    ladder.beyond = beyond
    doubtful = ladder.mesh.count > _PLENTY and not ladder.within(_HOPELESS)
    if doubtful and integrand.breakpoints.may_have_poles:
        raise ConvergenceError(
            "the value does not exist or is out of reach: more points do not settle it",
            integrand.place,
            "look for a division by a node that can be 0",
        )
    return ladder


def _reach(
    integrand: Integrand, trial: Callable[[Mesh], Trial], ladder: "_Ladder", tolerance: float
) -> tuple[float, float]:
    """The least reach beyond which the tails add less than the error, and what they do add."""
    reach, change, scale = REACHES[0], 0.0, 0.0
    # The far tails may overflow or have no utility, and the near ones still be enough.
    with suppress(ProblemError):
        for wider in REACHES[1:]:
            inner, outer = map(trial, replace(ladder.mesh, reach=reach).tail_test(wider))
            change, scale = tail_error(inner, outer).item(), inner.scale.item()
            if change <= max(ladder.error, tolerance * scale):
                return reach, change
            reach = wider
    if change > _UNSETTLED * scale:
        raise _no_value(integrand)
    return reach, change


def _on_lattice(
    integrand: Integrand, trial: Callable[[Mesh], Trial], budget: Budget, values: Values, like: Mesh
) -> "_Ladder":
    from bayesdec_cli.decide.importance import importance_mesh, outgrows_tails

    kind = replace(importance_mesh(integrand, values), seen=like.seen, lengths=like.lengths)
    ladder = _Ladder(trial, budget, kind)
    if outgrows_tails(integrand, values, ladder.last, _UNSETTLED):
        raise _no_value(integrand)
    return ladder


def _no_value(integrand: Integrand) -> ConvergenceError:
    return ConvergenceError(
        "the value does not exist or is out of reach: it grows with more of a tail",
        integrand.place,
        "cap the amount with min() or max(), or choose a distribution with lighter tails",
    )


class _Ladder:
    """Trials at rising counts. They are `exact` when more points change nothing at all.

    It stops early once the budget is seen not to afford `least` points. `beyond` is the part of
    the error that lies in the tails.
    """

    def __init__(
        self, trial: Callable[[Mesh], Trial], budget: Budget, kind: Mesh, least: int = 0
    ) -> None:
        self._trial, self._budget, self._kind = trial, budget, kind
        self.beyond = 0.0
        impossible = None
        for first in _FIRST_LATTICES if kind.joint else _FIRST_COUNTS:
            try:
                self._climb(first, least)
            except CannotHappen as error:
                impossible = error
            except LimitError as error:
                raise impossible or error from None
            else:
                return
        assert impossible is not None
        raise impossible

    def _climb(self, first: int, least: int) -> None:
        trial, budget, kind = self._trial, self._budget, self._kind
        self._counts, self._trials = [first], [trial(replace(kind, count=first))]
        count = first * (4 if self.last.cells < 2**8 or kind.joint else 3) // 2
        while count > self._counts[-1]:
            self._add(count)
            before, last = self._trials[-2:]
            self.exact = last.cells == before.cells and np.array_equal(last.losses, before.losses)
            enough = budget.least_points if last.cells < budget.cheap_cells else _CONVINCING
            settled = count >= enough and self.within(budget.tolerance) and not last.unmet
            if self.exact or settled or self._affordable() < least:
                return
            count = self._next_count()
        if len(self._counts) == 2:
            # One change alone may be small by luck, so that from fewer points counts too.
            with suppress(CannotHappen):
                self._trials.insert(0, trial(replace(kind, count=first // 2)))
                self._counts.insert(0, first // 2)

    @property
    def mesh(self) -> Mesh:
        return replace(self._kind, count=self._counts[-1])

    @property
    def last(self) -> Trial:
        return self._trials[-1]

    @property
    def error(self) -> float:
        estimate = error_of(self._counts[-3:], self._trials[-3:], self._kind.joint)
        return float(estimate.item()) + self.beyond

    def within(self, share: float) -> bool:
        return bool(self.error <= share * self.last.scale.item())

    def _add(self, count: int) -> None:
        self._trials.append(self._trial(replace(self._kind, count=count)))
        self._counts.append(count)

    def _affordable(self) -> float:
        """The count at which the work, growing as it has, would use up the budget."""
        (fewer, count), (before, last) = self._counts[-2:], self._trials[-2:]
        dimension = max(log(last.cells / before.cells) / log(count / fewer), 0.1)
        return float(count * min(self._budget.most_cells / last.cells, 1e9) ** (1 / dimension))

    def _next_count(self) -> int:
        """Twice the last, or as many as the work allows; the last itself if that is hardly more."""
        count = self._counts[-1]
        following = int(min(2 * count, self._affordable(), self._budget.most_points))
        if self._kind.joint:
            return following if following == 2 * count else count
        following -= following % 2 if following > 8 else 0
        return following if following >= 1.2 * count else count
