"""An influence diagram as boxes and arrows, and as a network for BIFXML."""

from collections.abc import Iterator

import numpy as np

from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.model.graphs import Arrow, Box, Drawing, Spell, Variable, cannot_hold, flat
from bayesdec_cli.model.parts import TALLY, kind_of


def drawing(diagram: Diagram, spell: Spell) -> Drawing:
    arrows = [
        Arrow(parent, at, informs=node.kind == "decision")
        for at, node in enumerate(diagram.nodes)
        for parent in node.parents
    ]
    return [Box(node.kind, node.name) for node in diagram.nodes], arrows


def network(diagram: Diagram) -> Iterator[Variable]:
    if diagram.willingness_to_pay is not None:
        raise cannot_hold("an 'effect' apart from its cost", diagram)
    if TALLY in map(kind_of, diagram.channels):
        raise cannot_hold("a 'tally'", diagram)
    tables = diagram.bind({}).tables
    for at, node in enumerate(diagram.nodes):
        parents = list(node.parents)
        if node.distributed:
            raise cannot_hold(f"the distribution of '{node.name}'", diagram)
        if node.kind == "decision" and not diagram.limited:
            # Other programs may let a decision see only its parents, so recall is spelt out.
            stage = diagram.decisions.index(at)
            parents += [
                n for n, known in diagram.stages.items() if known <= stage and n not in parents
            ]
        names = [diagram.nodes[parent].name for parent in parents]
        states = node.states.all if node.states else ()
        about = node.description
        if node.kind == "chance":
            table = flat(np.moveaxis(tables[at], 0, -1))
            yield Variable(node.name, "nature", states, names, table, about)
        elif node.kind == "value":
            yield Variable(node.name, "utility", (), names, flat(-tables[at]), about)
        else:
            yield Variable(node.name, "decision", states, names, (), about)
