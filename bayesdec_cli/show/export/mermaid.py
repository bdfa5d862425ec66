"""Mermaid's flowcharts."""

import re

from bayesdec_cli.model.problem import Problem
from bayesdec_cli.show.export.graph import graph_of

_SHAPES = {"decision": "[@]", "chance": "([@])", "value": "{{@}}", "end": "((@))"}
# Labels may hold HTML, Markdown, maths and directives, so their symbols go as entity codes. That
# includes the marks that start a list, a rule or a link, which Mermaid 11 cannot show.
_MARKUP = r"""["#$%&*:;<>@\[\\`|~]|\b_|_\b|^[-+=\s]|(?<=\d)[.)](?!\S)|(?<=[wW]{3})\."""


def _quoted(*lines: str) -> str:
    escaped = (re.sub(_MARKUP, lambda found: f"#{ord(found[0])};", line) for line in lines)
    return '"' + ("<br>".join(escaped) or " ") + '"'


def export(problem: Problem) -> str:
    boxes, arrows = graph_of(problem)
    lines = [f"n{at}" + _SHAPES[b.kind].replace("@", _quoted(b.text)) for at, b in enumerate(boxes)]
    for arrow in arrows:
        text = f"|{_quoted(*arrow.lines)}|" if arrow.lines else ""
        lines.append(f"n{arrow.start} {'-.->' if arrow.informs else '-->'}{text} n{arrow.end}")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)
