"""What a loaded problem holds, whatever its kind."""

import pickle

import pytest

import bayesdec_cli as api
from bayesdec_cli.core.errors import LimitError


def test_a_problem_keeps_its_formulas_through_pickling():
    branch = {"payoff": "if(a < 2 and not a = 0, q(a), max(a, 7))"}
    # Deeper than pickle could follow, were the YAML's nodes kept as places.
    for depth in range(100):
        branch = {"decision": f"d{depth}", "options": {"on": branch}}
    problem = api.load({"parameters": {"a": 1}, "tables": {"q": [5, 6]}, "tree": branch})
    copy = pickle.loads(pickle.dumps(problem))
    [formula] = copy.expressions()
    assert formula.term.arguments[0] == next(problem.expressions()).term.arguments[0]
    assert [api.solve(api.load(copy, {"a": a})).value for a in (1, 3)] == [5, 7]


def test_a_parameter_that_is_set_loses_its_formula():
    tree = {"decision": "d", "options": {"on": {"payoff": "b + 1"}}}
    problem = api.load({"parameters": {"a": 1, "b": "a^2"}, "tree": tree})
    assert [one.text for one in problem.expressions()] == ["a^2", "b + 1"]
    assert [one.text for one in api.load(problem, {"b": "a / 2"}).expressions()] == [
        "a / 2",
        "b + 1",
    ]


def test_a_mapping_that_is_nested_too_deeply_is_refused():
    branch = {"payoff": 1}
    for _ in range(400):
        branch = {"decision": "d", "options": {"on": branch}}
    with pytest.raises(LimitError, match="levels of nesting"):
        api.load({"tree": branch})
