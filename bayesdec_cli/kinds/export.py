"""A problem as boxes and arrows, for the formats that only draw.

Graphviz's DOT.

Mermaid's flowcharts.

BIFXML, for aGrUM and its kin.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from bayesdec_cli.core.arrays import Array
from bayesdec_cli.core.errors import ProblemError, note
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.core.names import folded
from bayesdec_cli.core.probabilities import ProbabilityRow
from bayesdec_cli.formats.foreign.networks import Variable
from bayesdec_cli.kinds.diagram.model import Diagram
from bayesdec_cli.kinds.table.model import Table
from bayesdec_cli.kinds.tree.model import Tree
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.words import number, printable, without_controls


class Box(NamedTuple):
    """`kind` is decision, chance, value or end."""

    kind: str
    text: str


class Arrow(NamedTuple):
    """Between indices of boxes. One that `informs` says what a decision sees."""

    start: int
    end: int
    lines: tuple[str, ...] = ()
    informs: bool = False


def graph_of(problem: Problem) -> tuple[list[Box], list[Arrow]]:
    if isinstance(problem, Diagram):
        boxes = [Box(node.kind, node.name) for node in problem.nodes]
        arrows = [
            Arrow(parent, at, informs=node.kind == "decision")
            for at, node in enumerate(problem.nodes)
            for parent in node.parents
        ]
    elif isinstance(problem, Table):
        amount = "loss" if problem.sign > 0 else "payoff"
        boxes = [Box("chance", "state"), Box("decision", "action"), Box("value", amount)]
        arrows = [Arrow(0, 2), Arrow(1, 2)]
        for at, experiment in enumerate(problem.experiments, len(boxes)):
            boxes.append(Box("chance", experiment.name))
            cost = (f"cost {_written(experiment.cost)}",) if experiment.cost else ()
            arrows += [Arrow(0, at), Arrow(at, 1, cost, informs=True)]
    elif isinstance(problem, Tree):
        boxes, arrows = _tree(problem)
    else:
        message = (
            f"a {problem.kind} problem is not a table, a tree or a diagram, so it has no graph"
        )
        raise ProblemError(message, problem.place, "'solve --plot' draws its results")
    return (
        [box._replace(text=printable(box.text)) for box in boxes],
        [arrow._replace(lines=tuple(map(printable, arrow.lines))) for arrow in arrows],
    )


def _written(value: Number | None) -> str:
    if value is None:
        return "rest"
    return value.text if isinstance(value, Expression) else number(value)


def _tree(tree: Tree) -> tuple[list[Box], list[Arrow]]:
    """A subtree is drawn once, with an arrow from each branch that leads to it."""
    boxes = []
    for node in tree.nodes:
        text = f"{node.name} ~ {node.distribution.text}" if node.distribution else node.name
        kind = {"decision": "decision", "link": "end"}.get(node.kind, "chance")
        boxes.append(Box(kind, f"{text} (Markov cohort)" if node.cohort else text))

    def arrows() -> Iterator[Arrow]:
        for at, node in enumerate(tree.nodes):
            chances = node.p.cells if isinstance(node.p, ProbabilityRow) else node.p
            for index, branch in enumerate(node.branches):
                lines = [branch.label] if branch.label else []
                lines += [f"p {_written(chances[index])}"] if chances else []
                lines += [f"{key} {_written(value)}" for key, value in branch.amounts.items()]
                lines += [f"{k} = {_written(v)}" for k, v in (branch.settings or {}).items()]
                if branch.to is None:
                    boxes.append(Box("end", ""))
                yield Arrow(at, len(boxes) - 1 if branch.to is None else branch.to, tuple(lines))

    return boxes, list(arrows())


_DOT_SHAPES = {"decision": "box", "chance": "ellipse", "value": "hexagon", "end": "point"}


def _dot_quoted(*lines: str) -> str:
    # Graphviz expands entities and backslash sequences inside quotes too.
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in lines)
    return '"' + "\\n".join(escaped) + '"'


def to_dot(problem: Problem) -> str:
    boxes, arrows = graph_of(problem)
    lines = ["rankdir=LR"]
    if problem.title:
        lines += [f"label={_dot_quoted(printable(problem.title))}", "labelloc=t"]
    for at, box in enumerate(boxes):
        lines.append(f"n{at} [shape={_DOT_SHAPES[box.kind]}, label={_dot_quoted(box.text)}]")
    for arrow in arrows:
        looks = [f"label={_dot_quoted(*arrow.lines)}"] if arrow.lines else []
        looks += ["style=dashed"] * arrow.informs
        lines.append(
            f"n{arrow.start} -> n{arrow.end}" + (f" [{', '.join(looks)}]" if looks else "")
        )
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


_SHAPES = {"decision": "[@]", "chance": "([@])", "value": "{{@}}", "end": "((@))"}
# Labels may hold HTML, Markdown, maths and directives, so their symbols go as entity codes. That
# includes the marks that start a list, a rule or a link, which Mermaid 11 cannot show.
_MARKUP = r"""["#$%&*:;<>@\[\\`|~]|\b_|_\b|^[-+=\s]|(?<=\d)[.)](?!\S)|(?<=[wW]{3})\."""


def _quoted(*lines: str) -> str:
    escaped = (re.sub(_MARKUP, lambda found: f"#{ord(found[0])};", line) for line in lines)
    return '"' + ("<br>".join(escaped) or " ") + '"'


def to_mermaid(problem: Problem) -> str:
    boxes, arrows = graph_of(problem)
    lines = [f"n{at}" + _SHAPES[b.kind].replace("@", _quoted(b.text)) for at, b in enumerate(boxes)]
    for arrow in arrows:
        text = f"|{_quoted(*arrow.lines)}|" if arrow.lines else ""
        lines.append(f"n{arrow.start} {'-.->' if arrow.informs else '-->'}{text} n{arrow.end}")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def to_bifxml(problem: Problem) -> str:
    if not isinstance(problem, Diagram | Table):
        raise _cannot_hold(f"a {problem.kind} problem", problem)
    if problem.utility:
        raise _cannot_hold("a 'utility' of the total", problem)
    variables = list(_diagram(problem) if isinstance(problem, Diagram) else _table(problem))
    if problem.parameters.declared:
        note("BIFXML has no parameters, so each stands at its base value", problem.place)
    if problem.sign > 0:
        note("BIFXML maximises, so losses are written as negative utilities", problem.place)
    root = Element("BIF", VERSION="0.3")
    network = SubElement(root, "NETWORK")

    def add(parent: Element, tag: str, *texts: str) -> None:
        for text in texts:
            SubElement(parent, tag).text = without_controls(text)

    add(network, "NAME", *filter(None, [problem.title]))
    if problem.description:
        add(network, "PROPERTY", f"description = {problem.description}")
    if isinstance(problem, Diagram) and problem.limited:
        add(network, "PROPERTY", "recall = limited")
    for variable in variables:
        element = SubElement(network, "VARIABLE", TYPE=variable.kind)
        add(element, "NAME", variable.name)
        # aGrUM takes a bare property as the description; one with `=` would be read as a key.
        about = variable.description or variable.name
        add(element, "PROPERTY", f"description = {about}" if "=" in about else about)
        add(element, "OUTCOME", *_distinct(variable.states) or ["0"])
    for variable in variables:
        if variable.parents or variable.table:
            element = SubElement(network, "DEFINITION")
            add(element, "FOR", variable.name)
            add(element, "GIVEN", *variable.parents)
            add(element, "TABLE", *filter(None, [" ".join(variable.table)]))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _distinct(states: Sequence[str]) -> list[str]:
    """The states as written out. Of two that would be the same, the earlier gets a number."""
    taken, found = set[str](), []
    for state in map(printable, reversed(states)):
        names = chain([state], (f"{state} ({number})" for number in count(2)))
        found.append(next(name for name in names if folded(name) not in taken))
        taken.add(folded(found[-1]))
    return found[::-1]


def _cannot_hold(what: str, problem: Problem) -> ProblemError:
    hint = "it holds influence diagrams of listed outcomes, whose amounts add up"
    return ProblemError(f"BIFXML cannot hold {what}", problem.place, hint)


def _flat(table: Array) -> list[str]:
    return [repr(cell).removesuffix(".0") for cell in (table + 0.0).ravel().tolist()]


def _diagram(diagram: Diagram) -> Iterator[Variable]:
    if diagram.willingness_to_pay is not None:
        raise _cannot_hold("an 'effect' apart from its cost", diagram)
    tables = diagram.bind({}).tables
    for at, node in enumerate(diagram.nodes):
        parents = list(node.parents)
        if node.distributed:
            raise _cannot_hold(f"the distribution of '{node.name}'", diagram)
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
            table = _flat(np.moveaxis(tables[at], 0, -1))
            yield Variable(node.name, "nature", states, names, table, about)
        elif node.kind == "value":
            yield Variable(node.name, "utility", (), names, _flat(-tables[at]), about)
        else:
            yield Variable(node.name, "decision", states, names, (), about)


def _table(table: Table) -> Iterator[Variable]:
    bound = table.bind({})
    if bound.prior is None:
        raise _cannot_hold("a table without a prior", table)
    if min(table.max_experiments, sum(e.max_repeats for e in table.experiments)) > 1:
        raise _cannot_hold("a table's experiments in sequence", table)
    yield Variable("state", "nature", table.states.all, (), _flat(bound.prior))
    required = [at for at, experiment in enumerate(table.experiments) if experiment.required]
    offered = required or [*range(len(table.experiments) * bool(table.max_experiments))]
    if offered:
        # Running none is an experiment that is free, and has one outcome.
        none = [("no experiment", ["nothing"], np.ones((1, len(table.states))), 0.0)] * (
            not required
        )
        choices = none + [
            (
                e.name,
                [f"{e.name}: {o}" for o in e.outcomes],
                bound.likelihoods[at][..., 0],
                bound.costs[at].item(),
            )
            for at, e in enumerate(table.experiments)
            if at in offered
        ]
        names, outcomes, likelihoods, costs = zip(*choices, strict=True)
        results = [outcome for group in outcomes for outcome in group]
        owner = np.repeat(range(len(names)), [len(group) for group in outcomes])
        chances = np.concatenate(likelihoods).T * (owner == np.arange(len(names))[:, None, None])
        yield Variable("experiment", "decision", names, ())
        yield Variable("result", "nature", results, ("experiment", "state"), _flat(chances))
        yield Variable("fee", "utility", (), ("experiment",), _flat(-np.array(costs)))
    yield Variable(
        "action", "decision", table.actions.all, ("experiment", "result") * bool(offered)
    )
    yield Variable("payoff", "utility", (), ("action", "state"), _flat(-bound.loss))
