"""Each limit is stated in one table, and refuses the work that the benchmarks put past it."""

import shlex

import pytest
from case import declared
from support import refusal

REFUSALS = [case for _, case in declared("REFUSALS")]


@pytest.mark.parametrize("case", REFUSALS, ids=lambda case: case.limit)
def test_work_past_a_limit_is_refused_with_a_place(case, tmp_path):
    name, *options = shlex.split(case.command)
    message = refusal(name, case.make(tmp_path), *options)
    assert f"error: too many {case.limit}: " in message
    assert tmp_path.name in message or "problems" in message
