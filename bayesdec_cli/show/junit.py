"""The outcome of `check` as JUnit XML, which CI servers display."""

from collections.abc import Sequence
from typing import NamedTuple

from bayesdec_cli.model.errors import Fault
from bayesdec_cli.show.faults import fault_lines
from bayesdec_cli.show.words import printable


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
