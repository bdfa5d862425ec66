"""Faults as a compiler shows them: the place, the line itself, and a hint.

The outcome of `check` as JUnit XML, which CI servers display.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bayesdec_cli.core.errors import Fault
from bayesdec_cli.show.words import printable

MOST_SHOWN = 100
_EXCERPT = 72


def fault_lines(faults: Sequence[Fault]) -> Iterator[str]:
    texts: dict[str, list[str]] = {}
    for fault in faults[:MOST_SHOWN]:
        yield printable(fault.headline())
        place = fault.place
        if place is not None and place.line and place.source.text:
            if place.source.name not in texts:
                texts[place.source.name] = place.source.text.splitlines()
            for line in texts[place.source.name][place.line - 1 : place.line]:
                start = max(0, place.column - _EXCERPT // 2) if len(line) > _EXCERPT else 0
                yield f"    {printable(line[start : start + _EXCERPT])}"
                yield f"    {' ' * len(printable(line[start : place.column - 1]))}^"
        if fault.hint:
            yield f"  hint: {printable(fault.hint)}"
    if len(faults) > MOST_SHOWN:
        yield f"and {len(faults) - MOST_SHOWN:,} more errors"


class Checked(NamedTuple):
    """One step of checking a file. `errors` are bad input; `failures`, unmet expectations."""

    file: str
    step: str
    errors: Sequence[Fault] = ()
    failures: Sequence[Fault] = ()


def to_junit(steps: Sequence[Checked]) -> bytes:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name="bayesdec check",
        tests=str(len(steps)),
        errors=str(sum(bool(step.errors) for step in steps)),
        failures=str(sum(bool(step.failures) for step in steps)),
    )
    for step in steps:
        file = printable(step.file)
        case = SubElement(suite, "testcase", classname=file, file=file, name=printable(step.step))
        for tag, faults in (("error", step.errors), ("failure", step.failures)):
            if faults:
                detail = SubElement(case, tag, message=printable(faults[0].message))
                detail.text = "\n".join(fault_lines(faults))
    indent(root)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
