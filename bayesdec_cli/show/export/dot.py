"""Graphviz's DOT."""

from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.export.graph import graph_of
from bayesdec_cli.show.words import printable

_SHAPES = {"decision": "box", "chance": "ellipse", "value": "hexagon", "end": "point"}


def _quoted(*lines: str) -> str:
    # Graphviz expands entities and backslash sequences inside quotes too.
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in lines)
    return '"' + "\\n".join(escaped) + '"'


def export(problem: Problem) -> str:
    boxes, arrows = graph_of(problem)
    lines = ["rankdir=LR"]
    if problem.title:
        lines += [f"label={_quoted(printable(problem.title))}", "labelloc=t"]
    for at, box in enumerate(boxes):
        lines.append(f"n{at} [shape={_SHAPES[box.kind]}, label={_quoted(box.text)}]")
    for arrow in arrows:
        looks = [f"label={_quoted(*arrow.lines)}"] if arrow.lines else []
        looks += ["style=dashed"] * arrow.informs
        lines.append(
            f"n{arrow.start} -> n{arrow.end}" + (f" [{', '.join(looks)}]" if looks else "")
        )
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
