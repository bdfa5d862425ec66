"""A diagram that repeats, as one period's boxes and arrows, and written out for BIFXML."""

from collections.abc import Iterable

from bayesdec_cli.kinds.diagram import export
from bayesdec_cli.kinds.diagram.repeated.model import RepeatedDiagram
from bayesdec_cli.kinds.diagram.repeated.unrolled import unrolled
from bayesdec_cli.model.graphs import Arrow, Box, Drawing, Variable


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
