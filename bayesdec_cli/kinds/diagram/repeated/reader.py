"""The reader of diagrams with `periods`. Nodes and tables are read as those of a plain diagram.

Each node has a twin, `previous.NAME`, that others may name. The values of an `is` node are found
only in solving, as they are reached; here it is given states only if a table nests by it.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, cast

import numpy as np

from bayesdec_cli.core.algebra import call, substitute
from bayesdec_cli.core.arrays import Array, distinct, to_digits
from bayesdec_cli.core.errors import Faults, ProblemError, listing
from bayesdec_cli.core.expression import Expression, Number, Term
from bayesdec_cli.core.names import Names
from bayesdec_cli.core.numbers import parse_number
from bayesdec_cli.formats.expressions import Scope, constant
from bayesdec_cli.formats.grammar import term_text
from bayesdec_cli.formats.header import AMOUNTS, AmountsUsed, ReadContext, read_header, read_utility
from bayesdec_cli.formats.parameters import parameter_names
from bayesdec_cli.formats.schema import Fields
from bayesdec_cli.formats.yaml_nodes import (
    Scalar,
    YamlList,
    YamlMapping,
    YamlNode,
    declare,
    implied,
    is_word,
    listed,
)
from bayesdec_cli.kinds.diagram.model import (
    DiagramNode,
    reachable_values,
    whole_numbers,
    with_numbers,
)
from bayesdec_cli.kinds.diagram.reader import (
    NODE,
    PROBLEM,
    TableReader,
    nests,
    node_order,
    node_without_tables,
    written_ends,
)
from bayesdec_cli.kinds.diagram.repeated.model import PERIOD, PREVIOUS, RepeatedDiagram
from bayesdec_cli.model.parameters import Parameters
from bayesdec_cli.model.parts import TALLY

_TABLES = ("chance", "is", "p", *AMOUNTS, TALLY)


def read(root: YamlMapping, context: ReadContext) -> RepeatedDiagram:
    faults = context.faults
    top = PROBLEM.read(root, faults)
    block = top["diagram"].as_mapping("nodes by name")
    fields, nodes = _outlines(block, faults)
    once = _times(fields, nodes, faults)
    parameters = Names("parameter", parameter_names(top.get("parameters")))
    numeric = {}
    for at, node in nodes.items():
        if node.kind != "value" and (node.states is None or node.numbers):
            if node.name not in parameters:
                numeric[node.name] = at
            elif node.numbers:
                nodes[at] = replace(node, numbers=None)
            else:
                faults.add(f"'{node.name}' names both a parameter and a node", node.place)
    hidden = PERIOD in parameters or PERIOD in Names("node", [n.name for n in nodes.values()])
    common, scope = read_header(root, top, context, [*numeric, *[PERIOD] * (not hidden)])
    plain = scope.only(common["parameters"].resolve())
    reader = _NodeReader(nodes, fields, TableReader(nodes, numeric, scope, common["parameters"]))
    reader.list_states(plain, common["parameters"])
    amounts_used, starts = AmountsUsed(), {}
    for at in fields:
        amounts_used.amounts(fields[at])
        with faults:
            nodes[at] = reader.tables.complete(nodes[at], fields[at])
            _check_parents(at, nodes, once)
            if start := reader.start(at, at in once):
                starts[at] = start
    common |= amounts_used.close(top, scope, faults)
    with faults:
        common["utility"] = read_utility(top.get("utility"), scope)
    with faults:
        common |= _read_horizon(top, plain)
    for pair in (pair for pair in common.get("correlation", ()) if pair.first in numeric):
        hint = "make one node's distribution a formula in the other"
        faults.add("the nodes of a diagram with 'periods' cannot be correlated", pair.place, hint)
    if not amounts_used.seen:
        hint = "add a node with 'payoff', 'loss' or 'cost', and with 'given' for what it depends on"
        faults.add("the diagram has no amounts", block, hint)
    faults.check()
    problem = RepeatedDiagram(
        **common, **_ordered(nodes, starts, once, fields), starts=starts, once=once, spell=term_text
    )
    if "measures" in top or "subject_to" in top:
        problem = _with_measures(problem, root, faults)
    _check_end(problem, fields)
    return problem


def _outlines(
    block: YamlMapping, faults: Faults
) -> tuple[dict[int, Fields], dict[int, DiagramNode]]:
    """The fields of the file's nodes, and the outlines of those and of their twins."""
    own = declare("node", block.keys, block)
    names = Names("node", [*own, *(PREVIOUS + name for name in own)])
    fields: dict[int, Fields] = {}
    nodes: dict[int, DiagramNode] = {}
    for at, (key, body) in enumerate(block.pairs()):
        with faults:
            if key.text.lower().startswith(PREVIOUS):
                hint = "that names a node of the period before; declare it without 'previous.'"
                raise ProblemError(f"'{key.text}' cannot name a node", key, hint)
            fields[at] = NODE.read(body)
            nodes[at] = node_without_tables(key, fields[at], names)
    if len(nodes) < len(own):
        raise faults.error()
    for at, node in list(nodes.items()):
        nodes[at + len(own)] = replace(node, name=names[at + len(own)], parents=())
    for at in fields:
        for parent in (nodes[parent] for parent in nodes[at].parents):
            if parent.kind == "value":
                hint = "amounts add up by themselves; only chance and decision nodes are parents"
                faults.add(f"'{parent.name}' cannot be a parent", fields[at]["given"], hint)
                raise faults.error()
    return fields, nodes


def _times(
    fields: dict[int, Fields], nodes: dict[int, DiagramNode], faults: Faults
) -> dict[int, Literal["start", "end"]]:
    once = {}
    for at, own in fields.items():
        with faults:
            if "at" in own:
                once[at] = cast(Literal["start", "end"], own["at"].as_word("at", ["start", "end"]))
            if once.get(at) == "end" and nodes[at].kind == "decision":
                hint = f"let it repeat, and make it count only where {PERIOD} is the last"
                raise ProblemError("a decision cannot be 'at: end'", own["at"], hint)
    return once


def _check_parents(
    at: int, nodes: dict[int, DiagramNode], once: dict[int, Literal["start", "end"]]
) -> None:
    node, count = nodes[at], len(nodes) // 2
    for parent in node.parents:
        name, own = nodes[parent].name, nodes[parent % count].name
        if parent >= count and parent - count in once:
            message = f"there is no '{name}', since '{own}' does not repeat"
            raise ProblemError(message, node.place, f"write {own}")
        if once.get(at) == "start" and once.get(parent) != "start":
            hint = f"give '{own}' at: start too, or let '{node.name}' repeat"
            message = f"'{node.name}' comes before period 1, so it cannot depend on '{name}'"
            raise ProblemError(message, node.place, hint)
        if once.get(parent) == "end" and once.get(at) != "end":
            message = f"'{name}' comes at the end, so '{node.name}' cannot depend on it"
            raise ProblemError(message, node.place)


class _NodeReader:
    """Lists the states that tables need, and reads what stands for a node in period 1."""

    def __init__(
        self, nodes: dict[int, DiagramNode], fields: dict[int, Fields], tables: TableReader
    ) -> None:
        self._nodes, self._fields, self.tables = nodes, fields, tables

    def list_states(self, plain: Scope, parameters: Parameters) -> None:
        for at, fields in self._fields.items():
            if ends := written_ends(fields.get(self._nodes[at].kind)):
                node = replace(self._nodes[at], ends=(plain.number(ends[0]), plain.number(ends[1])))
                self._nodes[at] = node
                self._list(at, whole_numbers(node, parameters.resolve()))
        nested = [pair for at in self._fields for pair in self._nested_by_is(at)]
        for at, table in sorted(nested, key=lambda pair: isinstance(pair[1], YamlList)):
            if self._nodes[at].states is None:
                self._list(at, self._keys(at, table, parameters))

    def _list(self, at: int, numbers: Array) -> None:
        for twin in (at, at + len(self._fields)):
            self._nodes[twin] = with_numbers(self._nodes[twin], numbers)

    def _nested_by_is(self, at: int) -> Iterator[tuple[int, YamlNode]]:
        """Each `is` node by which a table of this node nests, with that part of the table."""
        fields, node = self._fields[at], self._nodes[at]
        for key in fields.keys() & set(_TABLES) - ({"chance"} if node.states else set()):
            level = [fields[key]]
            for parent in node.parents:
                level = [one for one in level if (nests(one) if key == "p" else one.children())]
                if self._nodes[parent].determined:
                    yield from ((parent % len(self._fields), one) for one in level[:1])
                if self._nodes[parent].states or self._nodes[parent].determined:
                    level = [cell for one in level for cell in one.children()]

    def _keys(self, at: int, table: YamlNode, parameters: Parameters) -> Array:
        name = self._nodes[at].name
        if isinstance(table, YamlMapping):
            numbers = [parse_number(key.text, key) for key in table.keys]
            if None in numbers:
                hint = f"tables nest in the order of 'given', where formulas need no {name}"
                raise table.keys[numbers.index(None)].expected(f"a value of '{name}'", hint)
            return distinct(to_digits(np.array(numbers)))
        with suppress(ProblemError):
            if (found := self._values_of(at, len(table.children()), parameters)) is not None:
                return found
        hint = "label each cell with its value, as in {0: ..., 1: ...}"
        raise ProblemError(f"cannot tell for which values of '{name}' this list is", table, hint)

    def _values_of(self, at: int, most: int, parameters: Parameters) -> Array | None:
        """What an `is` node reaches from all states of its parents, if about `most` values."""
        count, nodes, values = len(self._fields), dict(self._nodes), parameters.resolve()
        forms: list[tuple[int, DiagramNode]] = []
        waiting = [at]
        for own in waiting:
            if nodes[own].determined and nodes[own].states is None:
                node = self.tables.complete(nodes[own], self._fields[own])
                forms += [(own, form) for form in (self.start(own, False), node) if form]
                waiting += {parent % count for parent in node.parents} - {*waiting}
        for _ in range((most + 2) * len(forms)):
            before = [nodes[own].numbers for own, _ in forms]
            for own, form in reversed(forms):
                if all(nodes[parent].states for parent in form.parents):
                    found = reachable_values(form, nodes, parameters, values)
                    numbers = distinct(np.append(found, nodes[own].numbers or []))
                    nodes[own], nodes[own + count] = (
                        with_numbers(nodes[twin], numbers) for twin in (own, own + count)
                    )
            if before == [nodes[own].numbers for own, _ in forms]:
                complete = all(nodes[p].states for _, form in forms for p in form.parents)
                return np.array(nodes[at].numbers) if complete else None
        return None

    def start(self, at: int, once: bool) -> DiagramNode | None:
        """The node of period 1, with only the parents that it has there."""
        node, fields, count = self._nodes[at], self._fields[at], len(self._fields)
        if (start := fields.get("start")) is None:
            earlier = [self._nodes[parent].name for parent in node.parents if parent >= count]
            if earlier and node.kind == "chance" and not once:
                message = f"'{node.name}' depends on {listing(earlier)}, so it needs a 'start'"
                hint = "start: its outcome in period 1, or its probabilities there"
                raise ProblemError(message, node.place, hint)
            return None
        if once or node.kind == "decision":
            what = "a node that does not repeat" if once else "a decision"
            hint = f"fix its first choice with --given {node.name}=OPTION"
            raise ProblemError(f"'start' does not go with {what}", start, None if once else hint)
        keys = [key for key in _TABLES if key in fields]
        if node.kind == "chance" and not node.determined and node.states:
            keys, start = ["p"], _as_row(start, node.states)
        elif len(keys) > 1:
            raise ProblemError("'start' goes with one amount; give each a node of its own", start)
        given = len(listed(fields.get("given")))
        parents = tuple(parent for parent in node.parents[:given] if parent < count)
        first = self.tables.complete(replace(node, parents=parents), {keys[0]: start})
        if any(parent >= count for parent in first.parents):
            raise ProblemError("'start' is for period 1, which has no previous one", start)
        return first


def _as_row(start: YamlNode, states: Names) -> YamlNode:
    """One outcome is the row that makes it sure. `uniform` and a formula stay as they are."""
    if not isinstance(start, Scalar):
        return start
    if start.text not in states and all(parse_number(state) is not None for state in states):
        number = parse_number(start.text)
        if number is None:
            return start
        start = implied(next((s for s in states if parse_number(s) == number), start.text), start)
    sure = start.index_in(states)
    cells: list[YamlNode] = [implied(str(int(at == sure)), start) for at in range(len(states))]
    return YamlList(start.source, start.line, start.column, cells)


def _read_horizon(top: Fields, plain: Scope) -> dict[str, Any]:
    endless = is_word(top["periods"], "endless")
    periods: Number | None = None if endless else plain.size(top["periods"], "periods", 1)
    if endless and "discount" not in top:
        hint = "add a rate for each period, as in discount: 5%"
        raise ProblemError("endless periods need a 'discount'", top["periods"], hint)
    found: dict[str, Any] = {
        "periods": periods,
        "places": {key: top[key] for key in ("periods", "discount", "recall") if key in top},
    }
    if "discount" in top:
        found["discount"] = plain.number(top["discount"])
    if "recall" in top:
        found["limited"] = top["recall"].as_word("recall", ["full", "limited"]) == "limited"
    if "tolerance" in top:
        found["tolerance"] = constant(top["tolerance"])
        if not 0 < found["tolerance"] < 1:
            raise ProblemError("the tolerance is a share between 0 and 1", top["tolerance"])
    return found


def _with_measures(problem: RepeatedDiagram, root: YamlMapping, faults: Faults) -> RepeatedDiagram:
    """With `measures` of its totals, and the constraints that hold in every period."""
    from bayesdec_cli.formats.measures import with_measures
    from bayesdec_cli.model.measures import MARK, Vocabulary, event_name

    nodes = {node.name: node for node in problem.nodes if node.kind != "value"}
    amounts = [
        (node, key) for node in problem.written if node.kind == "value" for key in node.entries
    ]
    sums = [
        name for node, key in amounts for name in (node.name, node.channel(key).partition(".")[2])
    ]
    sums += [key for _, key in amounts if key in ("cost", "effect")]
    numeric = [name for name, node in nodes.items() if node.numbers or node.states is None]
    clock = [PERIOD] * (PERIOD not in problem.parameters.names and PERIOD not in problem.names)
    outcomes = {name: node.states.all for name, node in nodes.items() if node.states}
    vocabulary = Vocabulary([*dict.fromkeys(sums)], [*numeric, *clock], outcomes, paths=True)
    found = with_measures(problem, root, vocabulary, faults)
    for one in (one for measure in found.measures.values() for one in measure.statistics.values()):
        if one.variables.nodes or one.variables.events:
            hint = "count it with a node such as {tally: 'stock == 0'}, and measure that tally"
            faults.add(
                f"'{one.argument.text}' differs from period to period", one.argument.place, hint
            )
    conditions = []
    for bound in found.constraints.bounds if found.constraints else ():
        hint = "a policy by state cannot weigh it; give it a price in an amount, and vary that"
        faults.add(
            f"'{bound.text}' bounds a statistic, which 'periods' do not allow",
            bound.left.place,
            hint,
        )
    for condition, (totals, named, events), _ in (
        found.constraints.on_paths if found.constraints else ()
    ):
        if totals:
            hint = "keep a running total in a node, as in {is: previous.spent + bill, start: bill}"
            faults.add(
                f"'{condition.text}' must hold in every period, so it cannot name a total",
                condition.place,
                hint,
            )
        terms: dict[str, Term] = {name: name.removeprefix(MARK) for name in named}
        for name, outcome in events:
            at = outcomes[name].index(outcome)
            terms[event_name(name, outcome)] = call(
                "=", name, (nodes[name].numbers or range(at + 1))[at] + 0.0
            )
        conditions.append(
            Expression(substitute(condition.term, terms), condition.text, condition.place)
        )
    faults.check()
    return replace(problem, measures=found.measures, conditions=conditions)


def _ordered(
    nodes: dict[int, DiagramNode],
    starts: dict[int, DiagramNode],
    once: dict[int, Literal["start", "end"]],
    fields: dict[int, Fields],
) -> dict[str, Any]:
    """The nodes in the order of one period, whose twins and start are behind them."""
    within = []
    for at in fields:
        parents = {*nodes[at].parents, *starts.get(at, nodes[at]).parents} & fields.keys()
        within.append(replace(nodes[at], parents=tuple(sorted(parents))))
    order, _ = node_order(within, fields)
    # A decision at the start comes before the others, whatever the arrows say.
    times = [[at for at in order if once.get(at) == time] for time in ("start", None, "end")]
    left_open = any(
        node_order(
            [n if at in own else replace(n, kind="chance") for at, n in enumerate(within)], fields
        )[1]
        for own in map(set, times)
    )
    order = [at for own in times for at in own]
    return {"nodes": list(nodes.values()), "order": order, "open_order": left_open}


def _check_end(problem: RepeatedDiagram, fields: dict[int, Fields]) -> None:
    count = len(fields)
    if problem.periods is None and problem.names_period:
        hint = "count up to some limit with a node: is: min(previous.age + 1, 20)"
        message = f"'{PERIOD}' cannot be named where periods are endless"
        raise ProblemError(message, problem.places["periods"], hint)
    for at in (at for at, time in problem.once.items() if time == "end"):
        if problem.periods is None:
            raise ProblemError("endless periods have no end", fields[at]["at"])
        above = [at]
        for own in above:
            node = problem.nodes[own]
            if node.kind == "decision":
                hint = (
                    f"it sees the nodes of the period after the last; write {PREVIOUS}{node.name}"
                )
                message = (
                    f"'{problem.nodes[at].name}' comes when '{node.name}' is no longer decided"
                )
                raise ProblemError(message, fields[at]["at"], hint)
            fresh = {p for p in node.parents if p < count and problem.once.get(p) != "start"}
            above += fresh - {*above}
