"""The benchmarks leave out no limit, and no command on any kind. Nothing here is timed."""

import re
import shlex
from collections import defaultdict

import pytest
from case import EVERY, OF_RULES, declared
from support import ROOT, refusal

import bayesdec_cli
from bayesdec_cli.kinds.registry import MARKERS

REFUSALS = [case for _, case in declared("REFUSALS")]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.limit)
def test_work_past_a_limit_is_refused_with_a_place(case, tmp_path):
    name, *options = shlex.split(case.command)
    problem = case.make(tmp_path)
    message = refusal(name, problem, *options)
    assert f"error: too many {case.limit}: " in message
    assert str(problem.parent) in message


def test_every_limit_has_its_refusal():
    table = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = re.findall(r"\| ([^|]+) \| [\d,]+ \|$", table, re.MULTILINE)
    assert set(stated) == {case.limit for case in REFUSALS}


def analysis(command):
    return command.split()[0] + " --draws" * ("--draws" in command)


def test_the_grid_has_every_command_that_applies_to_each_kind(tmp_path):
    timed, examples = defaultdict(set), {}
    for at, (_, family) in enumerate(declared("FAMILIES")):
        (folder := tmp_path / str(at)).mkdir()
        if (path := family.make(family.small, folder)).is_file():
            kind = bayesdec_cli.load(path).kind
            examples.setdefault(kind, path)
            timed[kind] |= {analysis(c) for c in family.commands if "--format" not in c}
    assert set(timed) == set(MARKERS.values())
    for kind, path in examples.items():
        for name in {*map(analysis, EVERY + OF_RULES)} - timed[kind]:
            assert name in (*OF_RULES, "convert"), f"{name} is not timed on a {kind}"
            options = ["--to", "dot"] * (name == "convert")
            assert re.search("does not apply|has no graph", refusal(name, path, *options))
