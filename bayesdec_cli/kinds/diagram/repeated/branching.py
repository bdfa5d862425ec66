"""The transitions of one phase of a period (see `schedule`), for a whole set of states at once.

Each option or outcome is a branch, with a probability, a loss and a next state. Equal next states
are merged. A continuous distribution is discretised, and an unbounded discrete one is truncated.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, to_digits, zero_padded
from bayesdec_cli.core.errors import CELLS, LARGEST, ProblemError
from bayesdec_cli.core.expression import evaluate, failing_case, first_where, names_of
from bayesdec_cli.core.probabilities import ROUNDED
from bayesdec_cli.distributions.base import VALUES, Distribution
from bayesdec_cli.kinds.diagram.model import DiagramNode, blank_row_error, whole_ends
from bayesdec_cli.kinds.diagram.repeated.model import (
    PERIOD,
    PREVIOUS,
    RepeatedDiagram,
    is_continuous,
)
from bayesdec_cli.kinds.diagram.repeated.schedule import Instruction, Phase, cell_names
from bayesdec_cli.model.parts import UNDISCOUNTED
from bayesdec_cli.model.problem import OUTLAY
from bayesdec_cli.numerics.grouping import group_rows, row_keys
from bayesdec_cli.policy.continuous.discretise import Mesh, common_grids
from bayesdec_cli.policy.mdp import NO_LOSS, Branches

# A count this unlikely changes no digit of a mean, and is left out.
_NEGLIGIBLE = 1e-17
# The likely counts are first sought within so many standard deviations of the mean.
_DEVIATIONS = 10
# This stands for an infinite standard deviation, and gives more counts than are allowed.
_INFINITE_SD = 1e9
# A value this small is what rounding left of zero.
_CANCELLED = 1e-12
# A density stands for the probability of a value that is given, and is kept finite.
_LARGEST_DENSITY = 1e150
_FEWER = "let states and options take fewer values"


class StateSet(NamedTuple):
    """A column for each variable: the index of its outcome if that has a name, else its value."""

    size: int
    columns: dict[str, Array]

    @classmethod
    def joined(cls, sets: Sequence["StateSet"]) -> "StateSet":
        columns = {n: np.concatenate([one.columns[n] for one in sets]) for n in sets[0].columns}
        return cls(sum(one.size for one in sets), columns)

    def take(self, which: Array) -> "StateSet":
        size = int(np.count_nonzero(which)) if which.dtype == bool else len(which)
        return StateSet(size, {name: column[which] for name, column in self.columns.items()})

    def only(self, names: Iterable[str]) -> "StateSet":
        return StateSet(self.size, {name: self.columns[name] for name in names})

    def groups(self) -> tuple[Array, Array]:
        """One from each group of equal states, in rising order, and the group of each state."""
        return group_rows(list(self.columns.values()), self.size)

    def distinct(self) -> "StateSet":
        return self.take(self.groups()[0])

    def keys(self) -> list[bytes]:
        if not self.columns:
            return [b""] * self.size
        return row_keys(np.column_stack([self.columns[n] + 0.0 for n in sorted(self.columns)]))

    def find(self, others: "StateSet") -> Array:
        """Where each of `others` is among these, or -1."""
        if others is self:
            return np.arange(self.size)
        if others.columns.keys() != self.columns.keys():
            return np.full(others.size, -1)
        firsts, groups = StateSet.joined([self, others]).groups()
        places = np.full(len(firsts), -1)
        places[groups[: self.size]] = np.arange(self.size)
        return np.asarray(places[groups[self.size :]])


@dataclass(frozen=True, eq=False)
class PhaseBranches(Branches):
    """The branches of a `phase` from each of `states`, whose values only a decision keeps.

    A phase that begins a period has a `factor` [case], by which its own `loss` is discounted too.
    `amounts` has the undiscounted outcome channels that are not 0, each shaped like the loss.
    """

    phase: Phase
    states: StateSet
    amounts: Mapping[str, Array]

    def counting(self, channel: str) -> Branches:
        """The same branches, with an outcome channel in place of the loss."""
        amount = self.amounts.get(channel.removeprefix(UNDISCOUNTED), NO_LOSS)
        if self.factor is None or channel.startswith(UNDISCOUNTED):
            return Branches(self.targets, self.size, self.p, amount, None)
        return Branches(self.targets, self.size, self.p, amount * self.factor, self.factor)


class _Expanded(NamedTuple):
    """The variables on each branch that can be taken, as `rows`, and the probabilities `p`.

    `cells` are their places in a table [branch, state] of some `shape`, and `broken` the places
    where a constraint is.
    """

    rows: StateSet
    shape: tuple[int, int]
    cells: Array
    broken: Array
    p: Array | None


class DeadEndError(Exception):
    """No branch is left, for the reason that `instruction` gives."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction


class PhaseEvaluator:
    """Evaluates phases at a batch of parameter `values`, which agree on all that shapes states.

    A continuous node takes `points` values, unless it says how many.
    """

    def __init__(self, problem: RepeatedDiagram, values: Values, points: int) -> None:
        self._problem, self._values, self._points = problem, dict(values), points
        self._factor = problem.factor(values)
        self._worth = evaluate(problem.willingness_to_pay or 0.0, values)
        self._has_period = PERIOD not in values and PERIOD not in problem.by_name
        # What is the same in every state, by the identity of its table or its cell.
        self._constants: dict[int, Any] = {}

    def reached(self, phase: Phase, states: StateSet, period: int) -> StateSet:
        """The next states alone, which needs no amounts."""
        return self._expanded(phase, states, period).rows.only(phase.kept).distinct()

    def step(self, phase: Phase, states: StateSet, period: int) -> tuple[PhaseBranches, StateSet]:
        """The branches, and the next states."""
        rows, shape, cells, broken, p = self._expanded(phase, states, period)
        paid = [(one, self._amount(one, rows)) for one in phase.then if one.kind == "amount"]
        rows = rows.only(phase.kept)
        targets = np.zeros(shape, dtype=np.int32)
        firsts, targets.ravel()[cells] = rows.groups()

        def spread(parts: Sequence[Array], elsewhere: float = 0.0) -> Array:
            total = np.atleast_2d(sum(parts, 0.0))
            table = np.full((targets.size, total.shape[-1]), elsewhere)
            table[cells] = total
            return table.reshape(*shape, -1)

        signs = {**OUTLAY, "effect": -self._worth}
        losses, loss = [signs[one.key] * x for one, x in paid if one.key in signs], NO_LOSS
        if losses or p is None or len(broken):
            loss = spread(losses, np.inf if p is None else 0.0)
            loss.reshape(targets.size, -1)[broken] = np.inf
        if p is not None and len(cells) + len(broken) < targets.size:
            # What is given leaves some branches out.
            left = np.zeros(targets.size, dtype=bool)
            left[cells] = left[broken] = True
            p = p * left.reshape(*shape, 1)
        amounts = {
            channel: spread(parts)
            for channel in self._problem.channels
            if (parts := [*_counted_in(channel, paid)])
        }
        factor = self._factor if phase.shifts else None
        loss = loss if factor is None else loss * factor
        states = states if phase.decides else states.only([])
        step = PhaseBranches(targets, len(firsts), p, loss, factor, phase, states, amounts)
        return step, rows.take(firsts)

    def _expanded(self, phase: Phase, states: StateSet, period: int) -> _Expanded:
        if self._has_period:
            self._values[PERIOD] = float(period)
        if phase.shifts:
            kept = {self._problem.nodes[at].name for at in self._problem.once}
            aged = {node.name for node in self._problem.written} - kept
            named = {PREVIOUS * (name in aged) + name: x for name, x in states.columns.items()}
            states = StateSet(states.size, named)
        outcomes, p, possible = self._opened(phase.opens, states)
        shape = len(possible), states.size
        CELLS.check(shape[0] * shape[1], self._problem.place, _FEWER)
        possible = np.broadcast_to(possible, shape)
        cells = np.flatnonzero(possible)
        rows = states
        if phase.opens:
            needed = frozenset(phase.kept).union(*(one.inputs for one in phase.then))
            columns = {name: x for name, x in states.columns.items() if name in needed}
            columns[phase.opens.name] = outcomes
            rows = StateSet(
                len(cells),
                {name: np.broadcast_to(x, shape)[possible] for name, x in columns.items()},
            )
            if not rows.size:
                raise DeadEndError(phase.opens)
        rows = StateSet(rows.size, dict(rows.columns))
        broken = [cells[:0]]
        for one in phase.then:
            if one.kind in ("is", "part"):
                rows.columns[one.name] = self._column(one, rows)
            elif one.kind != "amount":
                holds = (
                    self._numbers(one, rows)[:, 0] != 0
                    if one.value is None
                    else rows.columns[one.name] == _rounded(np.array([one.value]))
                )
                broken += [cells[~holds]] * (one.value is None)
                rows, cells = rows.take(holds), cells[holds]
                if not rows.size:
                    raise DeadEndError(one)
        return _Expanded(rows, shape, cells, np.concatenate(broken), p)

    def _opened(
        self, opens: Instruction | None, states: StateSet
    ) -> tuple[Array, Array | None, Array]:
        """The outcomes [branch, state or 1], their probabilities, and which can happen."""
        node = opens and opens.node
        if opens is None or node is None:
            return np.zeros((1, 1)), None if opens else np.ones((1, 1, 1)), np.ones((1, 1), bool)
        if opens.key == "chance":
            outcomes, p = self._distributed(opens, node, states)
            return outcomes, p, np.any(p, axis=-1)
        node = self._problem.by_name[node.name] if opens.key != "p" else node
        outcomes = np.array(node.numbers or range(len(node.states or ())), dtype=float)[:, None]
        within = self._within(node, outcomes, opens.key == "p")
        if opens.kind == "decision":
            return outcomes, None, within
        CELLS.check(len(outcomes) * states.size, node.place, _FEWER)
        pieces = [
            (
                which,
                self._row(opens, cell, known)
                if opens.key == "p"
                else self._each(opens, cell, known, outcomes, within),
            )
            for cell, which, known in self._cells(opens, states)
        ]
        p = _gathered(pieces, states.size)
        if opens.value is not None:
            p = p * (outcomes == opens.value)[..., None]
        return outcomes, p, np.any(p, axis=-1)

    def _within(self, node: DiagramNode, outcomes: Array, all_of_them: bool) -> Array:
        """Which of the listed numbers lie between the node's ends in this case."""
        if not node.ends:
            return np.ones(outcomes.shape, dtype=bool)
        low, high = (float(end.max()) for end in whole_ends(node, self._values))
        within = (low <= outcomes) & (outcomes <= high)
        if low < outcomes[0, 0] or high > outcomes[-1, 0] or (all_of_them and not within.all()):
            case = failing_case(np.array(True), names_of(*node.ends), self._values)
            hint = "its values are fixed where a table has a cell for each; write a formula there"
            raise ProblemError(f"'{node.name}' cannot end at {high:g}{case}", node.place, hint)
        return within

    def _cells(
        self, table: Instruction, states: StateSet
    ) -> Iterator[tuple[Any, Array | None, Values]]:
        """Each cell that some state needs, those states (None for all), and their values."""

        def values(cell: Any, which: Array | None) -> Values:
            names = cell_names(cell) & table.inputs
            own = states.only(names) if which is None else states.only(names).take(which)
            return (
                self._values | {n: x[:, None] for n, x in own.columns.items()}
                if names
                else self._values
            )

        if not table.nests:
            yield table.entries[0].cell, None, values(table.entries[0].cell, None)
            return
        index = self._entry_of(table, states)
        order = np.argsort(index, kind="stable")
        for which in np.split(order, np.flatnonzero(np.diff(index[order])) + 1):
            cell = table.entries[index[which[0]]].cell
            yield cell, which, values(cell, which)

    def _entry_of(self, table: Instruction, states: StateSet) -> Array:
        parents = [self._problem.by_name[name] for name in table.nests]
        index = np.empty([len(parent.states or ()) for parent in parents], dtype=np.intp)
        for at, entry in enumerate(table.entries):
            index[entry.at] = at
        places = [self._place(table, one, states.columns[one.name]) for one in parents]
        return np.asarray(index[tuple(places)])

    def _place(self, table: Instruction, parent: DiagramNode, column: Array) -> Array:
        if not parent.numbers:
            return column.astype(np.intp)
        numbers = np.array(parent.numbers)
        order = numbers.argsort()
        places = order[numbers[order].searchsorted(column).clip(max=len(order) - 1)]
        if (missing := numbers[places] != column).any():
            assert table.node is not None
            value = f"{parent.name} = {first_where(missing, column):.12g}"
            message = f"the table of '{table.name}' has no cell for {value}, which can happen"
            raise ProblemError(message, table.node.place)
        return np.asarray(places)

    def _numbers(self, table: Instruction, states: StateSet) -> Array:
        """[state, batch]."""
        checked = table.kind != "part"
        pieces = [
            (which, np.atleast_2d(evaluate(cell, known, checked))[None])
            for cell, which, known in self._cells(table, states)
        ]
        found = _gathered(pieces, states.size)[0]
        return np.broadcast_to(found, (states.size, found.shape[1]))

    def _column(self, table: Instruction, states: StateSet) -> Array:
        column = self._numbers(table, states)[:, 0]
        return column if table.kind == "part" else _rounded(column)

    def _amount(self, table: Instruction, states: StateSet) -> Array:
        amount = self._numbers(table, states)
        if max(amount.max(), -amount.min()) > LARGEST:
            assert table.node is not None
            message = f"{table.key} of '{table.name}' is too large to add up"
            raise ProblemError(message, table.node.place)
        return amount

    def _row(self, table: Instruction, row: Any, known: Values) -> Array:
        """[outcome, state or 1, batch]."""
        if (found := self._constants.get(id(row))) is None:
            if all(cell == 0.0 for cell in row.cells):
                raise blank_row_error(row)
            found = row.bind(known)
            found = found.reshape(len(found), -1, found.shape[-1])
            if cell_names(row).isdisjoint({PERIOD, *table.inputs}):
                self._constants[id(row)] = found
        return np.asarray(found)

    def _each(
        self, table: Instruction, formula: Any, known: Values, outcomes: Array, within: Array
    ) -> Array:
        """The probabilities of `low..high`, from a formula that may name the outcome."""
        held = outcomes.clip(outcomes[within].min(), outcomes[within].max())[..., None]
        each = (
            1 / within.sum() if formula is None else evaluate(formula, {**known, table.name: held})
        )
        p = np.where(within[..., None], each, 0.0)
        total = p.sum(axis=0)
        if (failed := (np.abs(total - 1) > ROUNDED) | (p < 0).any(axis=0)).any():
            assert table.node is not None
            fault = f"adds up to {first_where(failed, total):.7g}, not 1"
            case = failing_case(failed, names_of(formula) - {table.name}, known)
            message = f"p of '{table.name}' {'is negative' if p.min() < 0 else fault}{case}"
            raise ProblemError(message, table.node.place, cases=failed)
        return np.asarray(p / total)

    def _distributed(
        self, table: Instruction, node: DiagramNode, states: StateSet
    ) -> tuple[Array, Array]:
        """The values [branch, state or 1] of a distribution, and their probabilities."""
        if (found := self._constants.get(id(table))) is not None:
            return found
        # A distribution is slow to tabulate, and many states share each.
        firsts, groups = states.only(sorted(table.inputs)).groups()
        cells = list(self._cells(table, states.take(firsts)))
        distributions = [formula.bind(known) for formula, _, known in cells]
        if table.value is not None:
            point = np.full((1, 1, 1), table.value)
            grids = [(point, np.minimum(one.pdf(point), _LARGEST_DENSITY)) for one in distributions]
        elif is_continuous(node):
            # Points that differed with a hidden parent would give it away.
            found = common_grids(distributions, Mesh(node.points or self._points))
            grids = [(grid.points[:, :1], grid.p) for grid in found]
        else:
            grids = [_support(one, len(firsts)) for one in distributions]
        most = max(len(p) for _, p in grids)
        CELLS.check(most * states.size, node.place, _FEWER)
        outcomes, p = (
            _gathered(
                [(cell[1], _padded(x, most)) for cell, x in zip(cells, part, strict=True)],
                len(firsts),
            )
            for part in zip(*grids, strict=True)
        )
        if table.inputs:
            return tuple(x[:, groups] if x.shape[1] > 1 else x for x in (outcomes[..., 0], p))  # type: ignore[return-value]
        if PERIOD not in cell_names(cells[0][0]):
            self._constants[id(table)] = outcomes[..., 0], p
        return outcomes[..., 0], p


def _counted_in(channel: str, paid: Sequence[tuple[Instruction, Array]]) -> Iterator[Array]:
    for table, amount in paid:
        assert table.node is not None
        if channel == "cost" and table.key in OUTLAY:
            yield OUTLAY[table.key] * amount
        elif channel == table.node.channel(table.key) or channel == table.key == "effect":
            yield amount


def _support(distribution: Distribution, count: int) -> tuple[Array, Array]:
    """The likely values of a discrete distribution or a sure number, and their probabilities."""
    if not distribution.discrete:
        return np.reshape(distribution.low, (1, 1, 1)), np.ones((1, 1, 1))
    if distribution.name == "finite":
        values = distribution.values.reshape(-1, 1, 1)  # type: ignore[attr-defined]
        return values, distribution.pdf(values)
    mean = distribution.mean
    reach = _DEVIATIONS * (np.nan_to_num(distribution.sd, posinf=_INFINITE_SD) + 1)
    while True:
        low = np.ceil(np.min(np.maximum(distribution.low, mean - reach)))
        high = np.floor(np.max(np.minimum(distribution.high, mean + reach)))
        VALUES.check(high - low)
        CELLS.check((high - low) * np.size(mean), hint=_FEWER)
        values = np.arange(low, high + 1)[:, None, None]
        p = distribution.pdf(values)
        ends = (low <= np.min(distribution.low)), (high >= np.max(distribution.high))
        if all(end or edge.max() < _NEGLIGIBLE for end, edge in zip(ends, p[[0, -1]], strict=True)):
            break
        reach = 2 * reach
    if np.abs(p.sum(axis=0) - 1).max() > ROUNDED:
        raise ProblemError(f"the values of a {distribution.name} must be whole numbers here")
    p = np.where(p < _NEGLIGIBLE, 0.0, p)
    likely = p.any(axis=(1, 2))
    return values[likely], p[likely] / p.sum(axis=0)


def _padded(table: Array, length: int) -> Array:
    """As [branch, state or 1, batch], with branches that cannot happen up to some `length`."""
    return zero_padded(table.reshape(len(table), -1, table.shape[-1]), length)


def _gathered(pieces: Sequence[tuple[Array | None, Array]], count: int) -> Array:
    """One table [branch, state or 1, batch] from those of several sets of states."""
    if len(pieces) == 1:
        return pieces[0][1]
    batch = max(piece.shape[-1] for _, piece in pieces)
    table = np.empty((len(pieces[0][1]), count, batch))
    for which, piece in pieces:
        table[:, which] = piece
    return table


def _rounded(column: Array) -> Array:
    """Values that differ only by rounding make one state."""
    if (np.rint(column) == column).all():
        return column + 0.0
    return to_digits(np.where(np.abs(column) < _CANCELLED, 0.0, column))
