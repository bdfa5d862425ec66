"""One phase of a period, evaluated in a set of states: its branches, and the states they reach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdec_cli.core.arrays import Array, Values, to_digits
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
from bayesdec_cli.kinds.diagram.repeated.states import StateSet
from bayesdec_cli.model.parts import UNDISCOUNTED
from bayesdec_cli.model.problem import OUTLAY
from bayesdec_cli.policy.continuous.discretise import Mesh, common_grids

# A count this unlikely changes no digit of a mean, and is left out.
_NEGLIGIBLE = 1e-17
# The likely counts are first sought within so many standard deviations of the mean.
_DEVIATIONS = 10
# A value this small is what rounding left of zero.
_CANCELLED = 1e-12
_FEWER = "let states and options take fewer values"


@dataclass(frozen=True, eq=False)
class PhaseBranches:
    """The branches from each of `states`, as [branch, state, ...].

    Attributes
    ----------
    targets
        The state that each leads to, among the `size` of the next step.
    p : [branch, state or 1, batch]
        None at a decision.
    loss : [branch, state, batch]
        Infinite where a constraint is broken, or there is no such option.
    amounts : [branch, state, channel, batch]
        The problem's outcome channels, or None where they are all 0.
    factor : [batch]
        Discounts the step's own amounts, and all that follows.
    """

    phase: Phase
    states: StateSet
    targets: Array
    size: int
    p: Array | None
    loss: Array
    amounts: Array | None
    factor: Array | None


class DeadEndError(Exception):
    """No branch is left, for the reason that `instruction` gives."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction


class Brancher:
    """Evaluates phases at a batch of parameter `values`, which agree on all that shapes states.

    A continuous node takes `points` values, unless it says how many.
    """

    def __init__(self, problem: RepeatedDiagram, values: Values, points: int) -> None:
        self._problem, self._values, self._points = problem, dict(values), points
        self._factor = problem.factor(values)
        self._worth = evaluate(problem.willingness_to_pay or 0.0, values)
        self._has_period = PERIOD not in values and PERIOD not in problem.by_name
        # What is the same in every state, by the identity of its table or its cell.
        self._indices: dict[int, Array] = {}
        self._constants: dict[int, Any] = {}

    def reached(self, phase: Phase, states: StateSet, period: int) -> StateSet:
        """The next states alone, which needs no amounts."""
        rows = self._branches(phase, states, period, False)[0].only(phase.kept)
        return rows.take(rows.kinds()[0])

    def step(self, phase: Phase, states: StateSet, period: int) -> tuple[PhaseBranches, StateSet]:
        rows, shape, cells, broken, p, paid = self._branches(phase, states, period, True)
        rows = rows.only(phase.kept)
        firsts, kinds = rows.kinds()
        targets = np.zeros(shape[0] * shape[1], dtype=np.intp)
        targets[cells] = kinds

        def spread(parts: Sequence[Array], elsewhere: float = 0.0) -> Array:
            total = np.atleast_2d(sum(parts, 0.0))
            table = np.full((len(targets), total.shape[-1]), elsewhere)
            table[cells] = total
            return table.reshape(*shape, -1)

        signs = {**OUTLAY, "effect": -self._worth}
        losses = [signs[one.key] * x for one, x in paid if one.key in signs]
        loss = np.zeros((1, 1, 1))
        if losses or p is None or len(broken):
            loss = spread(losses, np.inf if p is None else 0.0)
            loss.reshape(len(targets), -1)[broken] = np.inf
        if p is not None and len(cells) + len(broken) < len(targets):
            # What is given leaves some branches out.
            left = np.zeros(len(targets), dtype=bool)
            left[cells] = left[broken] = True
            p = p * left.reshape(*shape, 1)
        amounts = None
        if paid and (channels := self._problem.channels):
            tables = [
                spread([*_counted_in(channel.removeprefix(UNDISCOUNTED), paid)])
                for channel in channels
            ]
            amounts = np.stack(np.broadcast_arrays(*tables), axis=2)
        factor = self._factor if phase.shifts else None
        step = PhaseBranches(
            phase, states, targets.reshape(shape), len(firsts), p, loss, amounts, factor
        )
        return step, rows.take(firsts)

    def _branches(
        self, phase: Phase, states: StateSet, period: int, priced: bool
    ) -> tuple[
        StateSet, tuple[int, int], Array, Array, Array | None, list[tuple[Instruction, Array]]
    ]:
        """The variables on each branch that is left, and its place in a table of some shape.

        Then come the places where a constraint is broken, the probabilities, and the amounts.
        """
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
        cells = np.flatnonzero(np.broadcast_to(possible, shape))
        rows = states
        if phase.opens:
            branch, state = np.divmod(cells, states.size)
            needed = frozenset(phase.kept).union(*(one.inputs for one in phase.then))
            rows = states.only(needed & states.columns.keys()).take(state)
            own = outcomes[branch, state] if outcomes.shape[1] > 1 else outcomes[branch, 0]
            rows.columns[phase.opens.name] = own
            if not rows.size:
                raise DeadEndError(phase.opens)
        rows = StateSet(rows.size, dict(rows.columns))
        broken, paid = [cells[:0]], []
        for one in phase.then:
            if one.kind in ("is", "part"):
                rows.columns[one.name] = self._column(one, rows)
            elif one.kind != "amount":
                holds = (
                    self._numbers(one, rows)[:, 0] != 0
                    if one.value is None
                    else rows.columns[one.name] == _tidied(np.array([one.value]))
                )
                broken += [cells[~holds]] * (one.value is None)
                rows, cells = rows.take(holds), cells[holds]
                if not rows.size:
                    raise DeadEndError(one)
        for one in phase.then if priced else ():
            if one.kind == "amount":
                paid.append((one, self._amount(one, rows)))
        return rows, shape, cells, np.concatenate(broken), p, paid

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
        if id(table) not in self._indices:
            index = np.empty([len(parent.states or ()) for parent in parents], dtype=np.intp)
            for at, entry in enumerate(table.entries):
                index[entry.at] = at
            self._indices[id(table)] = index
        places = [self._place(table, one, states.columns[one.name]) for one in parents]
        return np.asarray(self._indices[id(table)][tuple(places)])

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
        return column if table.kind == "part" else _tidied(column)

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
        # A distribution is dear to tabulate, and many states share each.
        firsts, kinds = states.only(sorted(table.inputs)).kinds()
        cells = list(self._cells(table, states.take(firsts)))
        bound = [formula.bind(known) for formula, _, known in cells]
        if table.value is not None:
            point = np.full((1, 1, 1), table.value)
            grids = [(point, np.minimum(one.pdf(point), 1e150)) for one in bound]
        elif is_continuous(node):
            # Points that differed with a hidden parent would give it away.
            found = common_grids(bound, Mesh(node.points or self._points))
            grids = [(grid.points[:, :1], grid.p) for grid in found]
        else:
            grids = [_support(one, len(firsts)) for one in bound]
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
            return tuple(x[:, kinds] if x.shape[1] > 1 else x for x in (outcomes[..., 0], p))  # type: ignore[return-value]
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
    if spikes := distribution.name == "finite":
        values = distribution.values.reshape(-1, 1, 1)  # type: ignore[attr-defined]
        return values, distribution.pdf(values)
    mean, reach = distribution.mean, _DEVIATIONS * (np.nan_to_num(distribution.sd, posinf=1e9) + 1)
    while not spikes:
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
    table = table.reshape(len(table), -1, table.shape[-1])
    return np.concatenate([table, np.zeros((length - len(table), *table.shape[1:]))])


def _gathered(pieces: Sequence[tuple[Array | None, Array]], count: int) -> Array:
    """One table [branch, state or 1, batch] from those of several sets of states."""
    if len(pieces) == 1:
        return pieces[0][1]
    batch = max(piece.shape[-1] for _, piece in pieces)
    table = np.empty((len(pieces[0][1]), count, batch))
    for which, piece in pieces:
        table[:, which] = piece
    return table


def _tidied(column: Array) -> Array:
    """Values that differ only by rounding make one state."""
    if (np.rint(column) == column).all():
        return column + 0.0
    return to_digits(np.where(np.abs(column) < _CANCELLED, 0.0, column))
