"""A diagram that repeats, written out period by period as a plain one.

This is for problems in which no state or belief sums up the past, as under limited recall or a
utility that is not exponential. The work grows with the number of histories.
"""

from collections.abc import Iterable
from dataclasses import fields, replace

from bayesdec_cli.core.algebra import call, substitute, term_of
from bayesdec_cli.core.arrays import Values
from bayesdec_cli.core.errors import Limit, ProblemError
from bayesdec_cli.core.expression import Expression, Term
from bayesdec_cli.distributions.formula import Formula
from bayesdec_cli.kinds.diagram import export
from bayesdec_cli.kinds.diagram.model import (
    Diagram,
    DiagramNode,
    Entry,
    reachable_values,
    with_numbers,
)
from bayesdec_cli.kinds.diagram.repeated.given import timed
from bayesdec_cli.kinds.diagram.repeated.model import PERIOD, RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.schedule import (
    END,
    START,
    inlined,
    nodes_at,
    recalled_name,
    rewritten,
)
from bayesdec_cli.model.graphs import Arrow, Box, Drawing, Variable
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.policy.model import Given

NODES = Limit("nodes of a diagram whose periods are written out", 20_000)


def unrolled(problem: RepeatedDiagram, values: Values, why: str) -> Diagram:
    """`why` says what calls for this, in case it cannot be done."""
    if (horizon := problem.horizon(values)) is None:
        hint = "give a number of periods"
        raise ProblemError(
            f"periods cannot be endless here: {why}", problem.places["periods"], hint
        )
    NODES.check(horizon * len(problem.order), problem.places.get("periods"), why)
    if problem.conditions:
        message = f"'subject_to' cannot hold in every period here: {why}"
        raise ProblemError(message, problem.conditions[0].place)
    count, inner = len(problem.order), inlined(problem)
    nodes: list[DiagramNode] = []
    places: dict[tuple[int, int], int] = {}
    for period in range(START, horizon + 2):
        own = nodes_at(problem, END if period > horizon else period)
        for at in _needed(problem, own) if period > horizon else own:
            node = own[at]
            sources = {
                parent: places.get(
                    (
                        START
                        if problem.once.get(parent) == "start"
                        else period - (parent >= count),
                        parent % count,
                    )
                )
                for parent in node.parents
                if parent < count or period > 1
            }
            name = node.name if at in problem.once else recalled_name(node.name, period)
            terms: dict[str, Term] = {
                problem.nodes[p].name: nodes[own].name
                for p, own in sources.items()
                if own is not None and problem.nodes[p].name not in problem.parameters.names
            }
            terms[node.name] = name
            if PERIOD not in values and PERIOD not in problem.by_name:
                terms[PERIOD] = float(period)
            waits = float(max(period - 1, 0))
            entries = {
                key: [_entry(problem, node, one, inner, terms, sources, waits) for one in table]
                for key, table in node.entries.items()
            }
            parents = tuple(own for own in sources.values() if own is not None)
            written = replace(node, name=name, parents=parents, entries=entries, part=node.name)
            places[period, at] = len(nodes)
            nodes.append(_listed(written, nodes, problem, values))
    common = {one.name: getattr(problem, one.name) for one in fields(Problem)}
    formulas = [c for node in nodes for c in node.cells if isinstance(c, Expression) and c.names]
    common["formulas"] = (*problem.formulas, *formulas)
    return Diagram(
        **common,
        nodes=nodes,
        order=range(len(nodes)),
        limited=problem.limited,
        itemised=problem.itemised,
    )


def _needed(problem: RepeatedDiagram, nodes: dict[int, DiagramNode]) -> list[int]:
    """The nodes that come at the end, and those of the period after the last that they need."""
    found = {at for at in nodes if at in problem.once}
    for at in reversed(nodes):
        found |= {*nodes[at].parents} if at in found else set()
    return [at for at in nodes if at in found]


def _entry(
    problem: RepeatedDiagram,
    node: DiagramNode,
    entry: Entry,
    inner: dict[str, Term],
    terms: dict[str, Term],
    sources: dict[int, int | None],
    waits: float,
) -> Entry:
    cell = rewritten(entry.cell, lambda term: substitute(substitute(term, inner), terms))
    if node.kind == "value" and problem.discount and waits:
        factor = call("^", call("+", 1.0, term_of(problem.discount)), -waits)
        text = cell.text if isinstance(cell, Expression) else f"{cell:g}"
        cell = Expression(call("*", term_of(cell), factor), text, node.place)
    needs = tuple(sorted(own for parent in entry.needs if (own := sources[parent]) is not None))
    return Entry(entry.at, cell, needs)


def _listed(
    node: DiagramNode, nodes: list[DiagramNode], problem: RepeatedDiagram, values: Values
) -> DiagramNode:
    """An `is` node with the values that it has in its period, or as a sure distribution."""
    if not node.determined or node.states:
        return node
    if all(nodes[parent].states for parent in node.parents):
        return with_numbers(node, reachable_values(node, nodes, problem.parameters, values))
    from bayesdec_cli.policy.continuous.discretise import Determined

    sure = [
        one._replace(cell=Formula(Determined, {"value": one.cell}, node.name, node.place))
        for one in node.entries["is"]
    ]
    return replace(node, entries={"chance": sure})


def given_by_period(problem: RepeatedDiagram, given: Given, values: Values) -> Given:
    """What is given, by the names of the nodes that are written out."""
    places = timed(problem, given, problem.horizon(values))
    names = [(problem.nodes[at].name, time) for time, at in places]
    return tuple(
        (recalled_name(name, time) if time else name, outcome)
        for (name, time), (_, outcome) in zip(names, given, strict=True)
    )


def drawing(diagram: RepeatedDiagram) -> Drawing:
    count = len(diagram.written)
    arrows = [
        Arrow(parent % count, at, ("previous",) * (parent >= count), node.kind == "decision")
        for at, node in enumerate(diagram.written)
        for parent in node.parents
    ]
    times = {at: f" (at the {time})" for at, time in diagram.once.items()}
    return [Box(n.kind, n.name + times.get(at, "")) for at, n in enumerate(diagram.written)], arrows


def network(diagram: RepeatedDiagram) -> Iterable[Variable]:
    values = diagram.parameters.resolve()
    return export.network(unrolled(diagram, values, "BIFXML has a node for each period"))
