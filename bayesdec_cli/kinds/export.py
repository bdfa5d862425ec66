"""A problem in another program's format: its kind gives the graph, and a writer the text."""

from bayesdec_cli.core.errors import ProblemError, note
from bayesdec_cli.core.expression import Expression, Number
from bayesdec_cli.formats.foreign.writers import write_bifxml, write_dot, write_mermaid
from bayesdec_cli.kinds.registry import kind_named, model_of
from bayesdec_cli.model.graphs import Drawing, cannot_hold
from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.words import number, printable, without_controls


def to_dot(problem: Problem) -> str:
    return write_dot(_drawing(problem), problem.title and printable(problem.title))


def to_mermaid(problem: Problem) -> str:
    return write_mermaid(_drawing(problem))


def to_bifxml(problem: Problem) -> str:
    if (network := kind_named(problem.kind).network) is None:
        raise cannot_hold(f"a {problem.kind} problem", problem)
    if problem.utility:
        raise cannot_hold("a 'utility' of the total", problem)
    if problem.constraints:
        raise cannot_hold("the constraints of 'subject_to'", problem)
    variables = [one._replace(states=[*map(printable, one.states)]) for one in network(problem)]
    if problem.parameters.declared:
        note("BIFXML has no parameters, so each stands at its base value", problem.place)
    if problem.sign > 0:
        note("BIFXML maximises, so losses are written as negative utilities", problem.place)
    return without_controls(write_bifxml(variables, problem, model_of(problem).limited_recall))


def _drawing(problem: Problem) -> Drawing:
    if (draw := kind_named(problem.kind).drawing) is None:
        what = f"a {problem.kind} problem is not a table, a tree or a diagram"
        hint = "'solve --plot' draws its results"
        raise ProblemError(f"{what}, so it has no graph", problem.place, hint)
    boxes, arrows = draw(problem, _spelt)
    return (
        [box._replace(text=printable(box.text)) for box in boxes],
        [arrow._replace(lines=tuple(map(printable, arrow.lines))) for arrow in arrows],
    )


def _spelt(value: Number | None) -> str:
    if value is None:
        return "rest"
    return value.text if isinstance(value, Expression) else number(value)
