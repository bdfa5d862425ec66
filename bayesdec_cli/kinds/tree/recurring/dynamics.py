"""A recurring tree as a Markov decision process: its states, and the moves out of them.

The state at a node is the `with` values that it and all that follows it use. `Dynamics` evaluates a
node's branches for many states at once. A state's values are [vertex, case], and what lies on the
branches is [branch, vertex, case]; any of these axes may have length one. A node with a
distribution has a branch for each of its points.

Under a utility, the value of the rest depends on the path so far. The discount so far then joins
the state (Chung and Sobel, 1987), and unless the utility is exponential, so does the total.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from bayesdec_cli.core.arrays import Array, Value, Values, batch_size
from bayesdec_cli.core.errors import CELLS, Place, ProblemError
from bayesdec_cli.core.expression import (
    Expression,
    Number,
    degree,
    evaluate,
    failing_case,
    names_of,
)
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.kinds.tree.model import (
    DISCOUNT_SO_FAR,
    LOW_RATE,
    Edge,
    Node,
    Tree,
    no_option_error,
)
from bayesdec_cli.model.problem import OUTLAY
from bayesdec_cli.policy.attitude import attitude_of
from bayesdec_cli.policy.staged import widened

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula

TOTAL_SO_FAR = "total so far"
# Where the discount so far is a part of the state, a path ends once it is below this.
NEGLIGIBLE = 1e-12
# The values of a discrete family that are less likely than this are left out.
_UNLIKELY = 1e-15
# The most values of a discrete family that are listed.
_MOST_WHOLE_VALUES = 100_000
# A value this near to one of few decimals, as a share of its size, is that one: 0.1 + 0.2 is 0.3.
_ROUNDING, _DECIMALS = 1e-14, 9

State: TypeAlias = Mapping[str, Array]
EVERYWHERE = np.ones((1, 1), dtype=bool)
_SURE = np.ones((1, 1, 1))


class Traversal(NamedTuple):
    """Down one of a node's `edge`s. `p` is 1 for an option that is open.

    It is `taken` where it can happen, and `values` are those that its amounts see. At a node with
    a distribution it stands for all the points, which are `drawn`.
    """

    edge: Edge
    p: Array
    taken: Array
    values: Values
    drawn: Array = _SURE


class Dynamics:
    """The tree at a batch of parameter values. Continuous nodes get so many `points`."""

    def __init__(self, tree: Tree, fixed: Values, points: int) -> None:
        self.tree, self.fixed, self.points = tree, fixed, points
        self.cases = batch_size(fixed)
        self.values = tree.parameters.resolve(fixed)
        self.attitude = attitude_of(tree, self.values, tree.criterion)
        self.worth = evaluate(tree.willingness_to_pay or 0.0, self.values)
        # The last node stands for the end of a path, where --given may lead.
        self.nodes = [*tree.nodes, Node("link", "", [Edge("", {})], tree.place)]
        discounts = any(edge.discount is not None for node in tree.nodes for edge in node.branches)
        self.tracked = [DISCOUNT_SO_FAR] * (discounts and tree.utility is not None)
        self.tracked += [TOTAL_SO_FAR] * (not self.attitude.additive)
        self.uses = [
            (*[name for name in tree.local_names if name in tree.needs[at]], *self.tracked)
            for at in (*range(len(tree.nodes)), None)
        ]
        closure, local = tree.parameters.closure, set(tree.local_names)
        derived = {n for n in self.values.keys() - fixed if local & closure(frozenset([n])) - {n}}
        self._plain = {name: x for name, x in self.values.items() if name not in derived}
        self._derives = len(self._plain) < len(tree.parameters.declared)
        self._same_everywhere: dict[int, Array] = {}
        # Whether some path has been ended because its discount so far is negligible.
        self.cut_short = False

    @cached_property
    def first_state(self) -> State:
        """At the root, where a parameter has its own value until a `with` sets it."""
        known = {**self.values, DISCOUNT_SO_FAR: 1.0, TOTAL_SO_FAR: 0.0}
        for name in self.tree.local_names:
            parameter = self.tree.parameters.declared.get(name)
            if parameter and any(
                other in self.tree.local_names
                for other in self.tree.parameters.closure(parameter.needs)
            ):
                message = (
                    f"where subtrees recur, 'with' cannot set both '{name}' and what defines it"
                )
                raise ProblemError(message, parameter.place, "give the two roles two names")
            if name in self.uses[0] and name not in known:
                hint = f"give it a first value: tree: {{with: {{{name}: 0}}, ...}}"
                raise ProblemError(f"'{name}' has no value at the start", self.nodes[0].place, hint)
        return {name: np.reshape(known[name], (1, -1)) for name in self.uses[0]}

    @cached_property
    def shaping(self) -> frozenset[str]:
        """The names that may change the states, or which options are open."""
        nodes, names = self.tree.nodes, set(self.uses[0])
        for edge in (edge for node in nodes for edge in node.branches):
            names |= names_of(edge.when, *(edge.settings or {}).values())
            if self.tracked:
                names |= names_of(edge.discount)
            if TOTAL_SO_FAR in self.tracked:
                names |= names_of(*edge.amounts.values(), self.tree.willingness_to_pay)
        names = names.union(*[node.distribution.names for node in nodes if node.distribution])
        return self.tree.parameters.closure(frozenset(names))

    @cached_property
    def limiting_names(self) -> frozenset[str]:
        """The names that may stop a recursion or bring it back: in conditions, chances and caps."""
        names, settings = set[str](), []
        for node in self.tree.nodes:
            names |= names_of(*node.p.cells) if isinstance(node.p, ProbabilityRow) else set()
            names |= node.distribution.names if node.distribution else set()
            settings += [pair for edge in node.branches for pair in (edge.settings or {}).items()]
        for name, number in settings:
            if isinstance(number, Expression) and (
                degree(number.term, {name}) > 1 or not self._plain.keys() >= number.names - {name}
            ):
                names.add(name)
        while True:
            more = [number for name, number in settings if name in names]
            wider = self.tree.parameters.closure(names_of(*more).union(names))
            if wider <= names:
                return wider
            names |= wider

    def values_at(self, state: Values) -> Values:
        values = {**self._plain, **state}
        return self.tree.parameters.resolve(values, checked=False) if self._derives else values

    def moves(
        self, at: int, state: State, alive: Array, points: Array | None = None, onward: bool = True
    ) -> list[Traversal]:
        """Out of the node `at`, in the pairs of vertex and case that are `alive`.

        A node with a distribution takes the given `points`, or else finds its own. Unless the
        states further `onward` are wanted, a `with` is evaluated only for a branch's own numbers.
        """
        node, values = self.nodes[at], self.values_at(state)
        if node.distribution:
            points, p = self._drawn(node, node.distribution, values, alive, points)
            move = self.move(node.branches[0], p, {**state, node.name: points}, alive)
            return [move._replace(drawn=points)]
        if node.kind == "decision":
            rows = [self._open(edge, values, alive) for edge in node.branches]
        else:
            rows = list(self._chances(at, values, alive)[:, None])
        edges = node.branches
        if not (onward or self.tracked):
            edges = [e if e.amounts or e.discount else e._replace(settings=None) for e in edges]
        pairs = zip(edges, rows, strict=True)
        moves = [self.move(edge, p, state, alive) for edge, p in pairs]
        if node.kind == "decision" and all(edge.when for edge in node.branches):
            closed = ~np.logical_or.reduce(np.broadcast_arrays(*[m.taken for m in moves]))
            if (stuck := closed & alive).any():
                raise no_option_error(node, stuck, values)
        return moves

    def move(self, edge: Edge, p: Array, state: State, alive: Array) -> Traversal:
        taken, values = p > 0 if alive is EVERYWHERE else (p > 0) & alive, self.values_at(state)
        if edge.settings:
            changed = {
                name: _snapped(self.number(number, values, taken), state.get(name))
                for name, number in edge.settings.items()
            }
            values = self.values_at({**state, **changed})
        return Traversal(edge, p, taken, values)

    def number(self, number: Number, values: Values, taken: Array) -> Value:
        """Its value, which need be defined only where it is `taken`."""
        if not isinstance(number, Expression):
            return number
        return _where_needed(number, number.names, values, taken, ())

    def amount(self, move: Traversal, key: str) -> Value:
        """As it is written, or 0."""
        return self.number(move.edge.amounts.get(key, 0.0), move.values, move.taken)

    def outlay(self, move: Traversal) -> Value:
        keys = [key for key in OUTLAY if key in move.edge.amounts]
        parts = [self.amount(move, key) * OUTLAY[key] for key in keys]
        return sum(parts[1:], parts[0]) if parts else 0.0

    def factor(self, move: Traversal) -> Value:
        """By which all that follows the branch's own amounts is multiplied."""
        if move.edge.discount is None:
            return 1.0
        rate = self.number(move.edge.discount, move.values, move.taken)
        if (failed := np.less_equal(rate, -1) & move.taken).any():
            case = failing_case(failed, move.edge.discount.names, move.values)
            raise ProblemError(f"{LOW_RATE}{case}", move.edge.discount.place, cases=failed)
        return 1 / (1 + np.where(rate > -1, rate, 0.0))

    def onward(self, move: Traversal) -> tuple[Values, Array]:
        """The state at the end of a branch that has a node there, and where it is reached."""
        assert move.edge.to is not None
        values, reached = move.values, move.taken
        if self.tracked:
            values, scale = dict(values), move.values.get(DISCOUNT_SO_FAR, 1.0)
            if TOTAL_SO_FAR in values:
                loss = self.outlay(move) - self.worth * self.amount(move, "effect")
                total = values[TOTAL_SO_FAR]
                values[TOTAL_SO_FAR] = _snapped(total + self.tree.sign * scale * loss, total)
            if DISCOUNT_SO_FAR in values:
                values[DISCOUNT_SO_FAR] = scale = scale * self.factor(move)
                self.cut_short |= bool((reached & (scale < NEGLIGIBLE)).any())
                reached = reached & (scale >= NEGLIGIBLE)
        return {name: values[name] for name in self.uses[move.edge.to]}, reached

    def _open(self, edge: Edge, values: Values, alive: Array) -> Array:
        if edge.when is None:
            return _SURE
        return as_branches(self.number(edge.when, values, alive) != 0) * 1.0

    def _chances(self, at: int, values: Values, alive: Array) -> Array:
        if (p := self._same_everywhere.get(at)) is not None:
            return p
        row, names = self.nodes[at].p, frozenset[str]()
        if isinstance(row, ProbabilityRow):
            names = names_of(*row.cells)
            p = widened(_where_needed(row.bind, names, values, alive, (len(row.cells),)), 1)
        else:
            p = np.reshape(row or [1.0], (-1, 1, 1))
        if alive is EVERYWHERE and self.tree.parameters.closure(names).isdisjoint(self.uses[at]):
            self._same_everywhere[at] = p
        return p

    def _drawn(
        self, node: Node, formula: "Formula", values: Values, alive: Array, points: Array | None
    ) -> tuple[Array, Array]:
        """The points of a distribution, and their probabilities."""
        from bayesdec_cli.policy.continuous.discretise import Mesh, discretise

        needed = partial(_where_needed, names=formula.names, values=values, needed=alive)
        if not formula.discrete:
            mesh = Mesh(node.points or self.points)
            _check_room(mesh.count, formula.names, values, node.place)

            def grid(known: Values) -> Array:
                return np.concatenate(
                    np.broadcast_arrays(*discretise(formula.bind(known), mesh)[:2])
                )

            found = widened(needed(grid, lead=(2 * mesh.count,)), 1)
            return found[: mesh.count], found[mesh.count :]
        if points is None:
            known = values if alive is EVERYWHERE else _picked(formula.names, values, alive)[0]
            ends = discretise(formula.bind(known), Mesh(_MOST_WHOLE_VALUES)).points
            _check_room(int(np.ptp(ends)) + 1, formula.names, values, node.place)
            points = np.arange(ends.min(), ends.max() + 1)[:, None, None]
        steps, lowest = np.arange(len(points)), points[0]

        def masses(known: Values) -> Array:
            axes = max(np.ndim(known[name]) for name in (*formula.names, node.name))
            return formula.bind(known).pdf(known[node.name] + steps.reshape(-1, *[1] * axes))

        there = {**values, node.name: lowest}
        p = _where_needed(masses, {*formula.names, node.name}, there, alive, (len(steps),))
        return points, np.where(p < _UNLIKELY, 0.0, p)


def as_branches(value: Value) -> Array:
    """With the three axes of what lies on branches."""
    value = np.asarray(value)
    return value[(None,) * (3 - value.ndim)]


def _check_room(count: int, names: Iterable[str], values: Values, place: Place) -> None:
    widest = max([np.size(values[name]) for name in names], default=1)
    CELLS.check(count * widest, place, "give this node fewer 'points', or a narrower distribution")


def _snapped(value: Value, before: Value | None) -> Value:
    """Without what rounding has added to a short decimal, which `before` was changed into."""
    if np.size(value) == 1 and float(np.ravel(value)[0]).is_integer():
        return value + 0.0
    short = np.rint(value * 10.0**_DECIMALS) / 10.0**_DECIMALS
    size = np.abs(value if before is None else before)
    return np.where(np.abs(short - value) <= _ROUNDING * size, short + 0.0, value)


def _picked(names: Iterable[str], values: Values, needed: Array) -> tuple[Values, Array]:
    """The values at the `needed` places in one line, and those places at full size."""
    *spread, mask = np.broadcast_arrays(*[values[name] for name in names], needed)
    return {name: x[mask] for name, x in zip(names, spread, strict=True)}, mask


def _where_needed(
    function: Callable[[Values], Value],
    names: Iterable[str],
    values: Values,
    needed: Array,
    lead: tuple[int, ...],
) -> Array:
    """`function(values)`, whose first axes are `lead`. It is 0 where it fails but is not needed."""
    try:
        return np.asarray(function(values))
    except ProblemError:
        if needed.all():
            raise
    picked, mask = _picked([*names], values, needed)
    found = np.zeros((*lead, *mask.shape))
    try:
        if mask.any():
            found[..., mask] = function(picked)
    except ProblemError as error:
        for at, cases in enumerate(error.cases):
            error.cases[at] = failed = np.zeros(mask.shape, dtype=bool)
            failed[mask] = np.reshape(
                cases, (-1, np.shape(cases)[-1] if np.ndim(cases) else 1)
            ).any(0)
        raise
    return found
