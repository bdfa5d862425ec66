"""Prints a program that mypy must accept; `.ci/run` hands it over.

It holds the examples of docs/python.md, and reads each key of each snapshot as an attribute.
"""

import doctest
import re

from support import ROOT
from test_snapshots import CASES, SNAPSHOTS

manual = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
for example in doctest.DocTestParser().get_examples(manual):
    print(example.source, end="")
for case, (name, analysis, options) in CASES.items():
    snapshot = (SNAPSHOTS / f"{case}.txt").read_text(encoding="utf-8")
    for key in dict.fromkeys(re.findall(r"^\.(\w+)", snapshot, re.MULTILINE)):
        arguments = ", ".join([repr(name), *(f"{k}={v!r}" for k, v in options.items())])
        print(f"bayesdec.{analysis.__name__}({arguments}).{key}")
