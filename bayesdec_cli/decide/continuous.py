"""Chance nodes with a distribution: how many points they need for the answers to settle."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import log
from typing import NamedTuple, TypedDict

import numpy as np

from bayesdec_cli.decide.attitude import Attitude
from bayesdec_cli.decide.given import CannotHappen
from bayesdec_cli.decide.result import HIDDEN, Part
from bayesdec_cli.model.arrays import Array
from bayesdec_cli.model.discretise import Mesh
from bayesdec_cli.model.errors import Place, ProblemError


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
# An error above this share of the amounts is said not to have settled.
_UNSETTLED = 2e-3
# Sharp evidence may fall between a few points, and so seem impossible.
_FIRST_COUNTS = (2, 16, 128, 1024, 8192)
# Nodes that leave each other fewer points than the first share them out, from the second up.
_CROWDED, _FIRST_SHARE = 128, 3
_MOST_PROBES = 8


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
    trial: Callable[[Mesh], Trial], names: Sequence[str], place: Place, rough: bool = False
) -> Accuracy:
    """Give the nodes in `names` more points until the answers settle; `rough` serves batches."""
    effort = _ROUGH if rough else _FINE
    ladder = _Ladder(trial, effort, far=False)
    if ladder.cut_short():
        # The far tails may overflow or have no utility, and the near ones still be enough.
        with suppress(ProblemError):
            wider = _Ladder(trial, effort, far=True)
            if ladder.exact or not ladder.settled or wider.error() < ladder.error():
                ladder = wider
    if ladder.diverges():
        raise ProblemError(
            "the value does not exist or is out of reach: it grows with more of a tail",
            place,
            "cap the amount with min() or max(), or choose a distribution with lighter tails",
        )
    mesh, error, scale = ladder.mesh, ladder.error(), ladder.last.scale
    crowded = len(set(names)) > 2 and _FIRST_SHARE < mesh.count < _CROWDED
    if crowded and error > effort.tolerance * scale:
        with suppress(CannotHappen):
            uneven, left, answers = _share_out(trial, mesh, names, effort)
            if 2 * left < error and np.abs(answers - ladder.last.answers).max() < 2 * error:
                return _accuracy(uneven, left, left <= _UNSETTLED * scale)
    return _accuracy(mesh, None if ladder.exact else error, ladder.settled)


def _accuracy(mesh: Mesh, error: float | None, settled: bool) -> Accuracy:
    return Accuracy({"points": mesh.count, "error": error, "settled": settled}, mesh)


def _share_out(
    trial: Callable[[Mesh], Trial], mesh: Mesh, names: Sequence[str], effort: _Effort
) -> tuple[Mesh, float, Array]:
    """Double the points of whichever node moves the answers most (Gerstner and Griebel, 2003).

    Most nodes enter an amount smoothly, and many points on one smooth a kink for all the others.
    Gives the mesh, its error and its answers.
    """
    counts = dict.fromkeys(names, _FIRST_SHARE)
    now = trial(mesh.shared(counts))
    moves, floors = dict.fromkeys(counts, np.inf), dict.fromkeys(counts, 0.0)
    for _ in range(_MOST_PROBES * len(counts)):
        if 2 * now.cells > effort.most_cells or sum(moves.values()) <= effort.tolerance * now.scale:
            break
        name = max(moves, key=moves.__getitem__)
        if 2 * counts[name] > effort.most_points:
            break
        doubled = counts | {name: 2 * counts[name]}
        finer = trial(mesh.shared(doubled))
        # Two counts may agree by luck, so an error is not believed to fall faster than at a kink.
        moves[name] = max(float(np.abs(finer.answers - now.answers).max()), floors[name])
        if moves[name] == max(moves.values()):
            counts, now = doubled, finer
            moves[name], floors[name] = moves[name] / 2, moves[name] / 8
    return mesh.shared(counts), 2 * sum(moves.values()), now.answers


class _Ladder:
    """Trials at rising counts. They are `exact` when more points change nothing at all."""

    def __init__(self, trial: Callable[[Mesh], Trial], effort: _Effort, far: bool) -> None:
        self._trial, self._effort, self._far = trial, effort, far
        self._counts: list[int] = []
        self._trials: list[Trial] = []
        self._start()
        count = self._counts[0] * (4 if self._trials[0].cells < 2**8 else 3) // 2
        while count > self._counts[-1]:
            self._add(count)
            before, last = self._trials[-2:]
            self.exact = last.cells == before.cells and np.array_equal(last.answers, before.answers)
            steady = abs(last.scale - before.scale) <= _UNSETTLED * last.scale
            least = effort.least_points if last.cells < effort.cheap_cells else _CONVINCING
            if self.exact or (count >= least and steady and self._within(effort.tolerance)):
                return
            count = self._next_count()
        if len(self._counts) == 2 and not self._within(effort.tolerance):
            # One change alone may be small by luck, so the change from one point counts too.
            with suppress(CannotHappen):
                self._trials.insert(0, trial(Mesh(1)))
                self._counts.insert(0, 1)

    @property
    def mesh(self) -> Mesh:
        return Mesh(self._counts[-1], self._far)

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
        # For a smooth amount errors fall so fast that the earlier changes say nothing.
        smooth = len(errors) > 1 and errors[-1] < 1e-4 * errors[-2] and changes[-1] > 0
        return float(errors[-1] if smooth else errors.max())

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
        hopeless = self._counts[-1] > 1000 and not self._within(10 * _UNSETTLED)
        return hopeless or (not self.settled and self.creeps())

    def creeps(self, pace: float = 0.8) -> bool:
        """Whether the amounts, or some answer, move one way, each step at `pace` of the last."""
        if self._counts[-1] < _CONVINCING or len(self._counts) < 5:
            return False
        values = [[*trial.answers, trial.scale] for trial in self._trials[-5:]]
        gains = np.diff(values, axis=0) / np.diff(np.log2(self._counts[-5:]))[:, None]
        gains *= np.sign(gains[-1])
        steady = (gains[1:] > pace * gains[:-1]).all(axis=0)
        felt = (gains > 0.1 * self._effort.tolerance * self._trials[-5].scale).all(axis=0)
        return bool((steady & felt).any())

    def _within(self, share: float) -> bool:
        before, last = self._trials[-2:]
        # Tails that cancel leave an answer still, but not the amounts behind it.
        growing = last.scale > (1 + _UNSETTLED) * before.scale and self.creeps(0.1)
        return self.error() <= share * last.scale and not growing

    def _add(self, count: int) -> None:
        self._trials.append(self._trial(Mesh(count, self._far)))
        self._counts.append(count)

    def _start(self) -> None:
        impossible = None
        for count in _FIRST_COUNTS:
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
        following -= following % 2 if following > 8 else 0
        return following if following >= 1.2 * count else count
