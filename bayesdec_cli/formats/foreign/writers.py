"""Writers of Graphviz's DOT, Mermaid's flowcharts and BIFXML.

Each escapes what its format would take as markup, so that a user's text stays text. Control
characters are the caller's to take out.
"""

import re
from collections.abc import Sequence
from itertools import chain, count
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from bayesdec_cli.core.names import caseless
from bayesdec_cli.model.graphs import Drawing, Variable
from bayesdec_cli.model.problem import Problem

_DOT_SHAPES = {"decision": "box", "chance": "ellipse", "value": "hexagon", "end": "point"}
_MERMAID_SHAPES = {"decision": "[@]", "chance": "([@])", "value": "{{@}}", "end": "((@))"}
# Labels may hold HTML, Markdown, maths and directives, so their symbols go as entity codes. That
# includes the marks that start a list, a rule or a link, which Mermaid 11 cannot show.
_MARKUP = r"""["#$%&*:;<>@\[\\`|~]|\b_|_\b|^[-+=\s]|(?<=\d)[.)](?!\S)|(?<=[wW]{3})\."""


def write_dot(drawing: Drawing, title: str | None) -> str:
    boxes, arrows = drawing
    lines = ["rankdir=LR"]
    if title:
        lines += [f"label={_dot_quoted(title)}", "labelloc=t"]
    for at, box in enumerate(boxes):
        lines.append(f"n{at} [shape={_DOT_SHAPES[box.kind]}, label={_dot_quoted(box.text)}]")
    for arrow in arrows:
        looks = [f"label={_dot_quoted(*arrow.lines)}"] if arrow.lines else []
        looks += ["style=dashed"] * arrow.informs
        lines.append(
            f"n{arrow.start} -> n{arrow.end}" + (f" [{', '.join(looks)}]" if looks else "")
        )
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _dot_quoted(*lines: str) -> str:
    # Graphviz expands entities and backslash sequences inside quotes too.
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in lines)
    return '"' + "\\n".join(escaped) + '"'


def write_mermaid(drawing: Drawing) -> str:
    boxes, arrows = drawing
    lines = [
        f"n{at}" + _MERMAID_SHAPES[b.kind].replace("@", _mermaid_quoted(b.text))
        for at, b in enumerate(boxes)
    ]
    for arrow in arrows:
        text = f"|{_mermaid_quoted(*arrow.lines)}|" if arrow.lines else ""
        lines.append(f"n{arrow.start} {'-.->' if arrow.informs else '-->'}{text} n{arrow.end}")
    return "flowchart LR\n" + "".join(f"  {line}\n" for line in lines)


def _mermaid_quoted(*lines: str) -> str:
    escaped = (re.sub(_MARKUP, lambda found: f"#{ord(found[0])};", line) for line in lines)
    return '"' + ("<br>".join(escaped) or " ") + '"'


def write_bifxml(variables: Sequence[Variable], problem: Problem, limited_recall: bool) -> str:
    """Version 0.3, as aGrUM reads it. `problem` gives the title and the description."""
    root = Element("BIF", VERSION="0.3")
    network = SubElement(root, "NETWORK")

    def add(parent: Element, tag: str, *texts: str) -> None:
        for text in texts:
            SubElement(parent, tag).text = text

    add(network, "NAME", *filter(None, [problem.title]))
    if problem.description:
        add(network, "PROPERTY", f"description = {problem.description}")
    if limited_recall:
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
    for state in reversed(states):
        names = chain([state], (f"{state} ({number})" for number in count(2)))
        found.append(next(name for name in names if caseless(name) not in taken))
        taken.add(caseless(found[-1]))
    return found[::-1]
