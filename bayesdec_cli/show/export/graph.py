"""A problem as boxes and arrows, for the formats that only draw."""

from collections.abc import Iterator
from typing import NamedTuple

from bayesdec_cli.model.diagram import Diagram
from bayesdec_cli.model.errors import ProblemError
from bayesdec_cli.model.expression import Expression, Number
from bayesdec_cli.model.probabilities import Row
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.model.table import Table
from bayesdec_cli.model.tree import Tree
from bayesdec_cli.show.words import number, printable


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
            chances = node.p.cells if isinstance(node.p, Row) else node.p
            for index, branch in enumerate(node.branches):
                lines = [branch.label] if branch.label else []
                lines += [f"p {_written(chances[index])}"] if chances else []
                lines += [f"{key} {_written(value)}" for key, value in branch.amounts.items()]
                lines += [f"{k} = {_written(v)}" for k, v in (branch.settings or {}).items()]
                if branch.to is None:
                    boxes.append(Box("end", ""))
                yield Arrow(at, len(boxes) - 1 if branch.to is None else branch.to, tuple(lines))

    return boxes, list(arrows())
