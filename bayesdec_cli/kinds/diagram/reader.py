"""The reader of influence diagrams: their nodes, the order of those, and their nested tables.

It reads in two passes. The first finds each node's kind, states and parents. The second reads the
tables, which nest by the parents' states. A topological sort then orders the nodes.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, Literal

from bayesdec_cli.core.errors import Faults, Place, ProblemError
from bayesdec_cli.core.expression import Expression, Number, names_of
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.expressions import Scope
from bayesdec_cli.formats.header import (
    AMOUNTS,
    HEADER_KEYS,
    UTILITY_KEY,
    WILLINGNESS_KEY,
    AmountsUsed,
    ReadContext,
    amount_keys,
    read_header,
    read_points,
    read_utility,
)
from bayesdec_cli.formats.parameters import parameter_names
from bayesdec_cli.formats.schema import (
    ANY,
    DESCRIPTION,
    NUMBER,
    TEXT,
    Fields,
    Key,
    KeySet,
    either,
    list_of,
    map_of,
    words,
)
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    declare,
    implied,
    is_word,
)
from bayesdec_cli.kinds.diagram.model import (
    Diagram,
    DiagramNode,
    Entry,
    Index,
    blank_row_error,
    reachable_values,
    whole_numbers,
    with_numbers,
)
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.parts import TALLY

if TYPE_CHECKING:
    from bayesdec_cli.distributions.formula import Formula


NODE = KeySet(
    "diagram node",
    {
        "chance": Key(ANY, "its outcomes, 0..N, or a distribution (may be nested by 'given')"),
        "decision": Key(either(list_of(TEXT), TEXT), "its options, or whole numbers as 0..N"),
        "is": Key(ANY, "its value, as an expression in other nodes (may be nested by 'given')"),
        "given": Key(either(list_of(TEXT), TEXT), "its parents; for a decision, what it sees"),
        "p": Key(ANY, "the probability of each outcome, nested in the order of 'given'"),
        **amount_keys(ANY),
        TALLY: Key(ANY, "a count that does not enter the decision, or several by name"),
        "points": Key(NUMBER, "how many values stand for the distribution"),
        "start": Key(ANY, "with 'periods': its outcome, or its probabilities, in period 1"),
        "at": Key(words("start", "end"), "with 'periods': it occurs once, before or after them"),
        "description": DESCRIPTION,
    },
)
PROBLEM = KeySet(
    "diagram problem",
    {
        **HEADER_KEYS,
        "diagram": Key(map_of(NODE.schema), "the nodes by name, in any order", required=True),
        "recall": Key(words("full", "limited"), "limited: a decision sees only its own 'given'"),
        "periods": Key(NUMBER, "how often the nodes repeat, or endless"),
        "discount": Key(NUMBER, "with 'periods': the rate for one period"),
        "tolerance": Key(NUMBER, "with 'periods': how near the best a policy is proven; 0.1%"),
        "utility": UTILITY_KEY,
        "willingness_to_pay": WILLINGNESS_KEY,
    },
)


def read(root: YamlMapping, context: ReadContext) -> Diagram:
    faults = context.faults
    top = PROBLEM.read(root, faults)
    _check_unrepeated(top, faults)
    block = top["diagram"].as_mapping("nodes by name")
    names = declare("node", block.keys, block)
    fields: dict[int, Fields] = {}
    nodes: dict[int, DiagramNode] = {}
    for at, (key, body) in enumerate(block.pairs()):
        with faults:
            fields[at] = NODE.read(body)
            _check_unrepeated(fields[at], faults)
            nodes[at] = node_without_tables(key, fields[at], names)
    for at, node in list(nodes.items()):
        for parent in node.parents:
            if parent in nodes and nodes[parent].kind == "value":
                hint = "amounts add up by themselves; only chance and decision nodes are parents"
                faults.add(f"'{names[parent]}' cannot be a parent", fields[at]["given"], hint)
    parameters = Names("parameter", parameter_names(top.get("parameters")))
    numeric = {
        node.name: at
        for at, node in nodes.items()
        if (node.kind != "value" and node.states is None)
        or (node.numbers and node.name not in parameters)
    }
    for name in filter(parameters.__contains__, numeric):
        faults.add(f"'{name}' names both a parameter and a node", nodes[numeric[name]].place)
    common, scope = read_header(root, top, context, numeric, names.all)
    tables = TableReader(nodes, numeric, scope, common["parameters"])
    amounts_used = AmountsUsed()
    with faults:
        tables.list_states(fields)
    if any(node.distributed and "chance" not in node.entries for node in tables.unlisted(fields)):
        raise faults.error()
    for at, node in list(nodes.items()):
        amounts_used.amounts(fields[at])
        if not node.determined and all(
            parent in nodes and nodes[parent].kind != "value" for parent in node.parents
        ):
            with faults:
                nodes[at] = tables.complete(node, fields[at])
    with faults:
        common["utility"] = read_utility(top.get("utility"), scope)
    with faults:
        recall = top["recall"].as_word("recall", ["full", "limited"]) if "recall" in top else "full"
        common["limited"] = recall == "limited"
    common |= amounts_used.close(top, scope, faults)
    if len(nodes) < len(names):
        raise faults.error()
    if not amounts_used.seen:
        hint = "add a node with 'payoff', 'loss' or 'cost', and with 'given' for what it depends on"
        faults.add("the diagram has no amounts", block, hint)
    complete = list(nodes.values())
    order, open_order = node_order(complete, fields)
    if any(node.kind != "decision" and not node.entries for node in complete):
        raise faults.error()
    diagram = Diagram(**common, nodes=complete, order=order, open_order=open_order)
    if not diagram.correlation:
        return diagram
    from bayesdec_cli.kinds.diagram.correlated import correlated

    return correlated(diagram)


def _check_unrepeated(fields: Fields, faults: Faults) -> None:
    for key in fields.keys() & {"discount", "tolerance", "start", "at"}:
        hint = "add 'periods: N' or 'periods: endless' at the top, and the nodes repeat"
        faults.add(f"'{key}' goes with 'periods'", fields[key], hint)


def node_without_tables(key: Scalar, fields: Fields, names: Names) -> DiagramNode:
    """A node's kind, states and parents: what the tables of the others need."""
    name = key.text
    marks = [mark for mark in ("chance", "decision", "is", *AMOUNTS, TALLY) if mark in fields]
    if not marks:
        hint = "give it 'chance: [outcomes]', 'decision: [options]', or an amount such as 'payoff'"
        raise ProblemError(f"node '{name}' is of no kind", key, hint)
    kinds: dict[str, Literal["chance", "decision"]] = {"chance": "chance", "decision": "decision"}
    kinds["is"] = "chance"
    if marks[0] in kinds and len(marks) > 1:
        hint = f"amounts go in a node of their own, with given: [{name}]"
        message = f"node '{name}' has both '{marks[0]}' and '{marks[1]}'"
        raise ProblemError(message, fields[marks[1]], None if marks[1] in kinds else hint)
    node = DiagramNode(name, kinds.get(marks[0], "value"), key, parents=_parents(fields, names))
    if isinstance(about := fields.get("description"), Scalar):
        node = replace(node, description=about.text)
    written = fields[marks[0]]
    if marks[0] == "is":
        node = replace(node, determined=True)
    elif node.kind != "value" and written_ends(written):
        if "points" in fields or ("p" in fields and node.kind == "decision"):
            extra = "points" if "points" in fields else "p"
            raise ProblemError(f"'{extra}' does not go with {marks[0]}: 0..N", fields[extra])
        return node
    elif node.kind == "decision" or (node.kind == "chance" and isinstance(written, YamlList)):
        what = "option" if node.kind == "decision" else "outcome"
        states = declare(what, written.as_list(f"a list of {what}s"), written)
        node = replace(node, states=states, numbers=_numbers(states))
    has_outcomes = node.kind == "chance" and not node.distributed
    if has_outcomes and "p" not in fields:
        raise ProblemError(f"chance node '{name}' lacks 'p'", key, f"p: {NODE.keys['p'].help}")
    if "p" in fields and not has_outcomes:
        raise ProblemError("'p' goes with a list of outcomes: chance: [a, b]", fields["p"])
    if "points" in fields and (node.determined or not node.distributed):
        raise ProblemError("'points' goes with a distribution", fields["points"])
    return replace(node, points=read_points(fields)) if "points" in fields else node


def written_ends(node: YamlNode | None) -> tuple[Scalar, Scalar] | None:
    """The two ends of `low..high`."""
    if not isinstance(node, Scalar) or not (ends := re.fullmatch(r"(.+?)\.\.\.?(.+)", node.text)):
        return None
    return implied(ends[1].strip(), node), implied(ends[2].strip(), node)


def _parents(fields: Fields, names: Names) -> tuple[int, ...]:
    given = fields.get("given")
    if given is None:
        return ()
    faults = Faults()
    parents: list[int] = []
    for item in [given] if isinstance(given, Scalar) else given.as_list("a list of nodes"):
        with faults:
            if (parent := item.index_in(names)) in parents:
                raise ProblemError(f"duplicate parent '{names[parent]}'", item)
            parents.append(parent)
    faults.check()
    return tuple(parents)


def _numbers(states: Names) -> list[float] | None:
    try:
        numbers = [number for state in states if (number := parse_number(state)) is not None]
    except ProblemError:
        return None
    return numbers if len(numbers) == len(states) else None


def _distribution(node: Scalar, scope: Scope) -> "Formula":
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.distributions.parts import Vector
    from bayesdec_cli.formats.distributions import read_distribution
    from bayesdec_cli.policy.continuous.discretise import Sure

    if (number := parse_number(node.text, node)) is not None:
        return Formula(Sure, {"value": number}, node.text, node)
    formula = read_distribution(node, scope)
    if issubclass(formula.family, Vector):
        raise ProblemError(f"a chance node is one number, and a {formula.family.name} is not", node)
    return formula


def _sure(value: Number, place: Place) -> "Formula":
    from bayesdec_cli.distributions.formula import Formula
    from bayesdec_cli.policy.continuous.discretise import Determined

    text = value.text if isinstance(value, Expression) else f"{value:g}"
    return Formula(Determined, {"value": value}, text, place)


def scalars(table: YamlNode) -> Iterator[Scalar]:
    waiting = [table]
    while waiting:
        waiting += (cell := waiting.pop()).children()
        if isinstance(cell, Scalar):
            yield cell


def node_order(nodes: Sequence[DiagramNode], fields: dict[int, Fields]) -> tuple[list[int], bool]:
    """The nodes, each after its parents, and whether the order of decisions was left open.

    A decision is placed only when no other node can be, and then the first declared.
    """
    sorter = TopologicalSorter({at: node.parents for at, node in enumerate(nodes)})
    try:
        sorter.prepare()
    except CycleError as cycle:
        loop = cycle.args[1][:-1]
        start = loop.index(first := min(loop))
        path = " -> ".join(nodes[at].name for at in [*loop[start:], *loop[:start], first])
        place = fields[first].get("given", nodes[first].place)
        hint = "no node can come before itself; take one of these out of a 'given'"
        raise ProblemError(f"the diagram has a cycle: {path}", place, hint) from None
    ready: list[tuple[bool, int]] = []
    order, left_open = [], False
    while sorter.is_active():
        for at in sorter.get_ready():
            heappush(ready, (nodes[at].kind == "decision", at))
        decides, at = heappop(ready)
        left_open |= decides and bool(ready)
        order.append(at)
        sorter.done(at)
    return order, left_open


def nests(table: YamlNode) -> bool:
    return not all(isinstance(cell, Scalar) for cell in table.children())


class TableReader:
    """Reads the tables that nest by a node's parents. `numeric` nodes can be named in them."""

    def __init__(
        self,
        nodes: dict[int, DiagramNode],
        numeric: dict[str, int],
        scope: Scope,
        parameters: Parameters,
    ) -> None:
        self._nodes = nodes
        self._numeric = numeric
        self._scope = scope
        self._parameters = parameters

    def unlisted(self, fields: dict[int, Fields]) -> Iterator[DiagramNode]:
        """The nodes whose states `list_states` is to find."""
        for at, node in self._nodes.items():
            if node.determined or written_ends(fields[at].get(node.kind)):
                yield node

    def list_states(self, fields: dict[int, Fields]) -> None:
        """Give each `low..high` and each `is` its states, which other nodes' tables may nest by."""
        nodes, values = self._nodes, self._parameters.resolve()
        plain = self._scope.only(values)
        needs = {}
        for at, node in nodes.items():
            if node.determined:
                named = names_of(*self._scope.numbers(scalars(fields[at]["is"])))
                needs[at] = replace(node, parents=(*node.parents, *self._needs(named)))
            elif ends := written_ends(fields[at].get(node.kind)):
                node = replace(node, ends=(plain.number(ends[0]), plain.number(ends[1])))
                nodes[at] = with_numbers(node, whole_numbers(node, values))
        if (
            not needs
            or len(nodes) <= max(nodes)
            or not all(parent in nodes for node in nodes.values() for parent in node.parents)
        ):
            return
        for at in node_order([needs.get(at, node) for at, node in nodes.items()], fields)[0]:
            if at in needs:
                node = self.complete(nodes[at], fields[at])
                if all(nodes[parent].states for parent in node.parents):
                    nodes[at] = with_numbers(
                        node, reachable_values(node, nodes, self._parameters, values)
                    )
                else:
                    sure = [e._replace(cell=_sure(e.cell, node.place)) for e in node.entries["is"]]
                    nodes[at] = replace(node, entries={"chance": sure})

    def complete(self, node: DiagramNode, fields: Fields) -> DiagramNode:
        """The node with its tables. A node that they name is a parent, listed or not."""
        faults = Faults()
        keys = ["chance"] if node.distributed and not node.determined else ["is", "p", *AMOUNTS]
        tables = {key: fields[key] for key in keys if key in fields}
        if TALLY in fields:
            tables |= self._tallies(node, fields[TALLY])
        if node.ends and node.kind == "chance":
            table = tables.pop("p", None) or implied("uniform", node.place)
            tables["each" if self._one_formula(node, table) else "p"] = table
        entries = {key: list(self._walk(node, key, tables[key], (), faults)) for key in tables}
        faults.check()
        named = {at for table in entries.values() for entry in table for at in entry.needs}
        node = replace(
            node, entries=entries, parents=(*node.parents, *sorted(named - {*node.parents}))
        )
        if node.blank_rows and all(map(self._takes_any_state, node.parents)):
            raise blank_row_error(node.blank_rows[0].cell)
        return node

    def _tallies(self, node: DiagramNode, table: YamlNode) -> Fields:
        """One, which has the node's name; or several, under keys that are no parent's states."""
        states = next(filter(None, (self._nodes[at].states for at in node.parents)), ())
        if not isinstance(table, YamlMapping) or any(key.text in states for key in table.keys):
            return {TALLY: table}
        names = declare("tally", table.keys, table)
        return {f"{TALLY}.{name}": one for name, one in zip(names, table.values, strict=True)}

    def _one_formula(self, node: DiagramNode, table: YamlNode) -> bool:
        """Whether `p` of `low..high` ends in formulas for all outcomes, and not in rows.

        A formula names the outcome, or is the word `uniform`.
        """
        return isinstance(table, Scalar) or any(
            is_word(cell, "uniform")
            or (not is_word(cell, "rest") and node.name in self._closure(self._scope.number(cell)))
            for cell in scalars(table)
        )

    def _closure(self, number: Number) -> frozenset[str]:
        return self._parameters.closure(names_of(number))

    def _needs(self, names: frozenset[str]) -> tuple[int, ...]:
        """The nodes among `names`, and those that the parameters among them name."""
        if not names or not self._numeric:
            return ()
        named = self._parameters.closure(names) & self._numeric.keys()
        return tuple(sorted(self._numeric[name] for name in named))

    def _takes_any_state(self, at: int) -> bool:
        """Whether it plainly does, whatever the others do. Solving settles the other cases."""
        node = self._nodes[at]
        rows = [entry.cell.cells for entry in node.entries.get("p", ())]
        plain = all(isinstance(p, float) and p > 0 for cells in rows for p in cells)
        return node.kind == "decision" or (bool(rows) and plain)

    def _walk(
        self, node: DiagramNode, key: str, table: YamlNode, at: Index, faults: Faults
    ) -> Iterator[Entry]:
        parents = [self._nodes[parent] for parent in node.parents[len(at) :]]
        skipped = next((i for i, parent in enumerate(parents) if parent.states), None)
        with faults:
            if skipped is None or self._is_leaf(node, key, table, parents[skipped]):
                yield self._entry(node, key, table, at)
                return
            parent = parents[skipped]
            assert parent.states is not None
            cells = table.as_row(parent.states, self._what(node, key, at))
            for state, cell in enumerate(cells):
                yield from self._walk(
                    node, key, cell, (*at, *[slice(None)] * skipped, state), faults
                )

    def _is_leaf(self, node: DiagramNode, key: str, table: YamlNode, parent: DiagramNode) -> bool:
        """Whether the table stops here, before `parent`."""
        if isinstance(table, Scalar):
            return True
        if key != "p" or nests(table):
            return False
        # Plain numbers under the parent's states are rows that were left unfinished.
        assert node.states is not None
        assert parent.states is not None
        first = table.keys[0].text if isinstance(table, YamlMapping) and table.keys else None
        return first is None or first in node.states or first not in parent.states

    def _entry(self, node: DiagramNode, key: str, table: YamlNode, at: Index) -> Entry:
        cell: Any
        if key == "p":
            cell = self._row(node, table, self._what(node, key, at))
            names = names_of(*cell.cells)
        elif not isinstance(table, Scalar):
            hint = f"the table is nested deeper than the 'given' of '{node.name}' goes"
            if key in AMOUNTS and not node.parents:
                hint = (
                    "list its parents under 'given'; for named parts, give each a node of its own"
                )
            if key == "chance" and not node.parents:
                hint = (
                    "list the outcomes, and give 'p' beside them: {chance: [a, b], p: [0.4, 0.6]}"
                )
            raise table.expected("a distribution" if key == "chance" else "a number", hint)
        elif key == "chance":
            cell = _distribution(table, self._scope)
            names = cell.names
        else:
            cell = (
                None if key == "each" and is_word(table, "uniform") else self._scope.number(table)
            )
            names = names_of(cell)
        own = self._numeric.get(node.name) if key == "each" else None
        return Entry(at, cell, tuple(parent for parent in self._needs(names) if parent != own))

    def _row(self, node: DiagramNode, table: YamlNode, what: str) -> ProbabilityRow:
        assert node.states is not None
        if nests(table):
            hint = "list its parents under 'given', in the order in which the table nests"
            raise ProblemError(f"{what} is nested deeper than 'given' goes", table, hint)
        cells = table.as_row(node.states, what)
        return self._scope.probabilities(what, node.states.all, cells, table)

    def _what(self, node: DiagramNode, key: str, at: Index) -> str:
        parents = map(self._nodes.__getitem__, node.parents)
        states = ", ".join(
            f"{parent.name} = {parent.states[state]}"
            for parent, state in zip(parents, at, strict=False)
            if parent.states and isinstance(state, int)
        )
        return f"{key} of '{node.name}'" + (f" given {states}" if states else "")
