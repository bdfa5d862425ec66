"""Mermaid's flowcharts."""

import re

from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.export.graph import graph_of

_SHAPES = {"decision": "[@]", "chance": "([@])", "value": "{{@}}", "end": "((@))"}


def _quoted(*lines: str) -> str:
    # Labels may hold HTML, Markdown, maths and directives, so symbols go as entity codes.
    escaped = (
        re.sub(r"""["#$%&*:;<>\\`|~]|\b_|_\b""", lambda m: f"#{ord(m[0])};", s) for s in lines
    )
    return '"' + ("<br>".join(escaped) or " ") + '"'


def export(problem: Problem) -> str:
    boxes, arrows = graph_of(problem)
    lines = [f"n{at}" + _SHAPES[b.kind].replace("@", _quoted(b.text)) for at, b in enumerate(boxes)]
    for arrow in arrows:
        text = f"|{_quoted(*arrow.lines)}|" if arrow.lines else ""
        lines.append(f"n{arrow.start} {'-.->' if arrow.informs else '-->'}{text} n{arrow.end}")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)
