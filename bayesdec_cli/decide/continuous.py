"""Chance nodes with a distribution: how many points they need for the answers to settle."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import log
from typing import NamedTuple, TypedDict

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.decide.result import HIDDEN, Part
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.discretise import Mesh
from bayesdec_cli.model.errors import Place, ProblemError, note


class _Effort(NamedTuple):
    """Refining stops within `tolerance` of the amounts, or at `most_cells` or `most_points`.

    It goes on to `least_points` while that takes under `cheap_cells`: thresholds and the value of
    information need more points than a smooth value does.
    """

    tolerance: float
    least_points: int
    most_points: int
    cheap_cells: int
    most_cells: int


_FINE = _Effort(1e-7, 2**13, 2**16, 2**19, 2**22)
_ROUGH = _Effort(1e-4, 2**7, 2**10, 2**12, 2**17)
# With fewer points than this, agreement may mean only that all of them missed a rare event.
_CONVINCING = 64
# An error above the first share of the amounts is said not to have settled; above the second, wild.
_UNSETTLED, _WILD = 2e-3, 0.1
# A sweep has no field for its error, so a note gives any above this share of the amounts.
_WORTH_SAYING = 3e-4
# An amount is smooth once an error is this share of the one before.
_SMOOTH = 1e-4
# Sharp evidence may fall between a few points, and so seem impossible.
_FIRST_COUNTS = (2, 16, 128, 1024, 8192)
# A lattice is tried where a grid has fewer points a node than the first, and a larger error than
# the second. Where more nodes than the third meet, a grid is not tried at all.
_CROWDED, _COARSE, _HOPELESS = 128, 2e-5, 12
# So few points a node reach less far into its tails than a lattice does.
_SHORT = 10
_FIRST_LATTICE = 256
# Finding a lean takes two lattices of the first size for each node, up to the second many nodes.
_PROBE, _MOST_LEANING = 2048, 30
# Other options and other values of the parameters need the middle, so a lean stops at this score.
_FARTHEST = 1.8


class Trial(NamedTuple):
    """What one count of points gave: `answers`, the mean absolute amount, and the work done."""

    answers: Array
    scale: float
    cells: int


def measured(attitude: Attitude, losses: Array, scores: Array, sizes: Array, cells: int) -> Trial:
    """From the options' certain `losses`, and their `scores` and `sizes` as the fold has them."""
    if not attitude.additive:
        # A utility's size is mostly its arbitrary origin, so it only keeps the scale from zero.
        sizes = 1e4 * (attitude.certain(scores + 1e-6 * sizes) - losses)
    return Trial(losses.ravel(), float(max(sizes.max(), np.abs(losses).max())), cells)


class Discretisation(TypedDict):
    points: int
    error: float | None
    settled: bool


@dataclass
class Accuracy(Part):
    """`error` is None where more points change nothing: each node is discrete or sets its own."""

    view = "accuracy"

    discretisation: Discretisation
    mesh: Mesh = field(metadata=HIDDEN)


def refine(
    trial: Callable[[Mesh], Trial], place: Place, crowd: int, lattice: Mesh, rough: bool
) -> Accuracy:
    """Add points until the answers settle; `rough` serves batches.

    At most `crowd` nodes meet in one table, and `lattice` has a lean for each that could share it.
    """
    effort = _ROUGH if rough else _FINE
    ladder = _on_either(trial, effort, lattice, crowd)
    if ladder.diverges():
        raise ProblemError(
            "the value does not exist or is out of reach: it grows with more of a tail",
            place,
            "cap the amount with min() or max(), or choose a distribution with lighter tails",
        )
    mesh, error = ladder.mesh, None if ladder.exact else ladder.error()
    if rough and error and (mesh.joint or error > _WORTH_SAYING * ladder.last.scale):
        rounded = float(f"{error:.1g}")
        note(f"with continuous nodes on a few points, values may be off by about {rounded:,.12g}")
    return Accuracy({"points": mesh.count, "error": error, "settled": ladder.settled}, mesh)


def _on_either(
    trial: Callable[[Mesh], Trial], effort: _Effort, lattice: Mesh, crowd: int
) -> "_Ladder":
    if not lattice.leans:
        return _on_grid(trial, effort)
    longer = effort._replace(most_points=16 * effort.most_points, most_cells=2 * effort.most_cells)
    grid = None
    with suppress(ProblemError):
        grid = _on_grid(trial, effort) if crowd <= _HOPELESS else None
        if grid and grid.crowded():
            return grid.or_lattice(_Ladder(trial, longer, _leaning(trial, lattice)))
    return grid or _Ladder(trial, longer, _leaning(trial, lattice))


def _leaning(trial: Callable[[Mesh], Trial], lattice: Mesh) -> Mesh:
    """Leaning halfway to where the value lies, for the option that the nodes move most.

    Along its steepest direction a product of lognormals grows as exp(s t), and lies s scores out.
    For a sum s is near 0, and for a rare event it is about the distance to that.
    """

    def moved(scores: Array) -> Array:
        return trial(replace(lattice, count=_PROBE, leans=(*scores.tolist(),), probe=True)).answers

    count = len(lattice.leans)
    if count <= _MOST_LEANING:
        with suppress(ProblemError), np.errstate(all="ignore"):
            middle = moved(np.zeros(count))
            slopes = np.array([moved(step) - moved(-step) for step in np.eye(count)])
            lengths = np.linalg.norm(slopes, axis=0)
            if lengths.max() > 1e-9 * np.abs(middle).max():
                option = lengths.argmax()
                way = slopes[:, option] / lengths[option]
                ahead, behind = (moved(way) - middle)[option], (middle - moved(-way))[option]
                if ahead and ahead * behind >= 0:
                    lean = np.clip(np.log(abs(ahead / behind)) / 2, -_FARTHEST, _FARTHEST)
                    return replace(lattice, leans=(*(lean * way).tolist(),))
    return replace(lattice, leans=())


def _on_grid(trial: Callable[[Mesh], Trial], effort: _Effort) -> "_Ladder":
    ladder = _Ladder(trial, effort, Mesh())
    if ladder.cut_short():
        # The far tails may overflow or have no utility, and the near ones still be enough.
        with suppress(ProblemError):
            wider = _Ladder(trial, effort, Mesh(far=True))
            if ladder.exact or not ladder.settled or wider.error() < ladder.error():
                return wider
    return ladder


class _Ladder:
    """Trials at rising counts. They are `exact` when more points change nothing at all."""

    def __init__(self, trial: Callable[[Mesh], Trial], effort: _Effort, kind: Mesh) -> None:
        self._trial, self._effort, self._kind = trial, effort, kind
        self._counts: list[int] = []
        self._trials: list[Trial] = []
        self._smooth = _SMOOTH
        self._start()
        count = self._counts[0] * (4 if self._trials[0].cells < 2**8 or kind.joint else 3) // 2
        while count > self._counts[-1]:
            self._add(count)
            before, last = self._trials[-2:]
            self.exact = last.cells == before.cells and np.array_equal(last.answers, before.answers)
            steady = abs(last.scale - before.scale) <= _UNSETTLED * last.scale
            least = effort.least_points if last.cells < effort.cheap_cells else _CONVINCING
            # The points of a lattice do not seek out the tails, so it takes all that it can.
            least = effort.most_points if kind.joint else least
            if self.exact or (count >= least and steady and self._within(effort.tolerance)):
                return
            count = self._next_count()
        if len(self._counts) == 2 and not kind.joint and not self._within(effort.tolerance):
            # One change alone may be small by luck, so the change from one point counts too.
            with suppress(CannotHappen):
                self._trials.insert(0, trial(Mesh(1)))
                self._counts.insert(0, 1)

    @property
    def mesh(self) -> Mesh:
        return replace(self._kind, count=self._counts[-1])

    @property
    def last(self) -> Trial:
        return self._trials[-1]

    @property
    def settled(self) -> bool:
        return self._within(_UNSETTLED)

    def error(self) -> float:
        """What the last changes would leave, if errors fell only as 1 / count, as at a jump.

        The largest is taken, because two counts may agree by luck.
        """
        steps = np.array(self._counts[-4:], dtype=float)
        answers = [trial.answers for trial in self._trials[-4:]]
        changes = np.abs(np.diff(answers, axis=0)).max(axis=1)
        errors = changes / -np.diff(1 / steps) / steps[-1]
        if self._kind.joint:
            # A lattice errs at random, so its last changes are only a small sample.
            return 2 * float(errors.max())
        # For a smooth amount errors fall so fast that the earlier changes say nothing.
        smooth = len(errors) > 1 and errors[-1] < self._smooth * errors[-2] and changes[-1] > 0
        return float(errors[-1] if smooth else errors.max())

    def crowded(self) -> bool:
        """Whether its points are few, and either leave an error or may all miss a tail."""
        count = self._counts[-1]
        coarse = not self._within(max(_COARSE, self._effort.tolerance))
        return not self.exact and count < (_CROWDED if coarse else _SHORT)

    def or_lattice(self, lattice: "_Ladder") -> "_Ladder":
        """The better of this grid and a lattice."""
        gap, error = np.abs(self.last.answers - lattice.last.answers).max(), lattice.error()
        # Changes that fall fast may do so by luck, unless the lattice bears them out.
        self._smooth = 0.15
        if gap > 2 * (error + self.error()):
            self._smooth = _SMOOTH
            # The grid is right only if it has met a tail that the lattice missed.
            return lattice if lattice.last.scale > 0.9 * self.last.scale else self
        # Where the grid is wild too, the value may well not exist.
        short = 2 * lattice.last.scale < self.last.scale or lattice.diverges()
        doubted = short and (self._within(_WILD) or not lattice.last.scale)
        return lattice if error < self.error() and not doubted else self

    def cut_short(self) -> bool:
        """Whether the answers may depend on tails beyond the outer points."""
        if not self.exact:
            return self.creeps(0.4)
        last = self.last
        with suppress(ProblemError):
            gaps = np.abs(self._trial(Mesh(self._counts[-1], far=True)).answers - last.answers)
            return bool(gaps.max() > 1e-10 * last.scale)
        return False

    def diverges(self) -> bool:
        fine = self._counts[-1] > 1000 and not self._kind.joint
        return (fine and not self._within(10 * _UNSETTLED)) or (not self.settled and self.creeps())

    def creeps(self, pace: float = 0.8) -> bool:
        """Whether the amounts, or some answer, move one way, each step at `pace` of the last."""
        if self._counts[-1] < _CONVINCING or len(self._counts) < 5:
            return False
        values = [[*trial.answers, trial.scale] for trial in self._trials[-5:]]
        gains = np.diff(values, axis=0) / np.diff(np.log2(self._counts[-5:]))[:, None]
        gains *= np.sign(gains[-1])
        steady = (gains[1:] > pace * gains[:-1]).all(axis=0)
        noise = _UNSETTLED if self._kind.joint else 0.1 * self._effort.tolerance
        felt = (gains > noise * self._trials[-5].scale).all(axis=0)
        return bool((steady & felt).any())

    def _within(self, share: float) -> bool:
        before, last = self._trials[-2:]
        # Tails that cancel leave an answer still, but not the amounts behind it.
        growing = last.scale > (1 + _UNSETTLED) * before.scale and self.creeps(0.1)
        return self.error() <= share * last.scale and not growing

    def _add(self, count: int) -> None:
        self._trials.append(self._trial(replace(self._kind, count=count)))
        self._counts.append(count)

    def _start(self) -> None:
        impossible = None
        for count in (_FIRST_LATTICE,) if self._kind.joint else _FIRST_COUNTS:
            try:
                return self._add(count)
            except CannotHappen as error:
                impossible = error
            except ProblemError as error:
                raise impossible or error from None
        assert impossible is not None
        raise impossible

    def _next_count(self) -> int:
        """Twice the last, or as many as the work allows; the last itself if that is hardly more."""
        (fewer, count), (before, last) = self._counts[-2:], self._trials[-2:]
        power = max(log(last.cells / before.cells) / log(count / fewer), 0.1)
        affordable = count * min(self._effort.most_cells / last.cells, 1e9) ** (1 / power)
        following = int(min(2 * count, affordable, self._effort.most_points))
        if self._kind.joint:
            return following if following == 2 * count else count
        following -= following % 2 if following > 8 else 0
        return following if following >= 1.2 * count else count
