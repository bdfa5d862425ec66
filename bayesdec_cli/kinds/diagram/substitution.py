"""A deterministic (`is`) node with continuous parents, substituted into the formulas that name it.

As a node it needs a grid of its own, which multiplies the tables and hides its jumps from the
grids of its parents. As a formula it costs nothing. So it becomes a parameter that names its
parents, unless its value must be known: to a decision, or for `--evpi` or for a measure.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from bayesdec_cli.core.errors import ProblemError
from bayesdec_cli.core.names import Names
from bayesdec_cli.kinds.diagram.model import Diagram, DiagramNode, Entry
from bayesdec_cli.model.parameters import Parameter


def substituted(problem: Diagram, given: Collection[str], priced: Collection[str]) -> Diagram:
    """Nodes keep their indices; one that is substituted is left with one outcome and no arrows."""
    nodes, told = list(problem.nodes), set(map(problem.names.find, given))
    known = {*map(problem.names.find, priced), *problem.stages}
    continuous: set[int] = set()
    gone: dict[int, Entry] = {}
    declared = dict(problem.parameters.declared)
    for at in problem.order:
        node = nodes[at]
        if not node.determined:
            if node.distributed and not all(formula.discrete for formula in node.cells):
                continuous.add(at)
        elif not continuous.isdisjoint(node.parents):
            continuous.add(at)
            if at in told:
                message = f"--given cannot name '{node.name}', a function of continuous nodes"
                raise ProblemError(message, node.place, "give the nodes that it is made from")
        nodes[at] = node = _without(node, gone)
        if node.determined and at in continuous - known and len(node.cells) == 1:
            (gone[at],) = node.entries["chance"]
            declared[node.name] = Parameter(node.cells[0].arguments["value"], node.place)
            only, sure = Names("outcome", ["0"]), {"is": [Entry((), 0.0)]}
            nodes[at] = replace(node, states=only, parents=(), entries=sure)
    if not gone or problem.measures or problem.constraints:
        return problem
    parameters = replace(problem.parameters, declared=declared)
    return replace(problem, nodes=nodes, parameters=parameters)


def _without(node: DiagramNode, gone: dict[int, Entry]) -> DiagramNode:
    """With what each parent that is `gone` named, in place of that parent."""
    if gone.keys().isdisjoint(node.parents):
        return node

    def named(needs: Sequence[int]) -> list[int]:
        return [v for one in needs for v in (gone[one].needs if one in gone else [one])]

    return node.without(gone, named(node.parents), named)
