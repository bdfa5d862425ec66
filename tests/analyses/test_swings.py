"""Tornados without ranges: over the central 95% of a distribution, and over chance nodes."""

import pytest
from scipy import stats
from support import answer, refusal, sample


def swept(parameters, tree, *options):
    return answer("sensitivity", {"parameters": parameters, "tree": tree}, *options)


def ends(one, key="at"):
    return one["low"][key], one["high"][key]


def lottery(**outcomes):
    return {"chance": "c", "outcomes": outcomes}


def test_a_distribution_without_a_range_is_swept_over_its_central_95():
    parameters = {
        "x": {"distribution": "gamma(3, 1)"},
        "y": {"distribution": "normal(0, 1)", "range": [-1, 1]},
    }
    tree = lottery(a={"p": 1, "payoff": "x + y"})
    found = swept(parameters, tree)["parameters"]
    assert ends(found["x"]) == pytest.approx(stats.gamma(3).interval(0.95))
    assert ends(found["y"]) == (-1, 1)
    assert ends(swept(parameters, tree, "--vary", "x")["parameters"]["x"]) == ends(found["x"])


def test_it_stops_where_values_become_impossible():
    tree = lottery(a={"p": "p", "payoff": 1}, b={"p": "rest"})
    found = swept({"p": {"distribution": "normal(0.9, 0.1)"}}, tree)
    assert ends(found["parameters"]["p"]) == pytest.approx((0.704, 1), abs=1e-3)
    assert any("cut to the values that are possible" in text for text in found["remarks"])


def test_the_other_parts_of_a_dirichlet_keep_their_proportions():
    tree = lottery(a={"p": "s.a"}, b={"p": "s.b", "payoff": 8}, c={"p": "s.c"})
    found = swept({"s": {"distribution": "dirichlet(a=4, b=1, c=3)"}}, tree)["parameters"]["s.a"]
    low, high = stats.beta(4, 4).interval(0.95)
    assert ends(found, "value") == pytest.approx((2 * (1 - low), 2 * (1 - high)))


DIAGRAM = """
diagram:
  n: {chance: [3, 1, 2, 9], p: [0.3, 0.15, 0.5, 0.05]}
  a: {chance: "normal(0, 3)"}
  b: {given: [a], chance: "normal(a, 4)"}
  go: {decision: [yes, no]}
  luck: {given: [go], chance: [good, bad], p: {yes: [0.5, 0.5], no: [0.2, 0.8]}}
  gain: {given: [go], payoff: {yes: b + n, no: 0}}
"""


def test_chance_nodes_swing_from_p10_to_p90():
    found, z = answer("sensitivity", DIAGRAM), stats.norm.ppf(0.9)
    nodes = found["parameters"]
    assert list(nodes) == ["b", "a", "n"]
    assert ends(nodes["b"]) == pytest.approx((-5 * z, 5 * z), rel=1e-3)
    assert ends(nodes["a"], "value") == pytest.approx((0, 3 * z + 2.5), abs=0.01)
    assert nodes["a"]["switches"][0]["at"] == pytest.approx(-2.5, abs=0.01)
    assert ends(nodes["n"]) == (1, 3)
    assert found["remarks"] == ["Not swung, since a decision affects it: luck."]


def test_a_correlated_node_moves_alone():
    problem = """
    diagram:
      a: {chance: "normal(0, 1)"}
      b: {chance: "normal(0, 2)"}
      gain: {payoff: a + b}
    correlation: [[a, b, 0.9]]
    """
    found = answer("sensitivity", problem)["parameters"]["b"]
    assert ends(found, "value") == pytest.approx(stats.norm(0, 2).interval(0.8), abs=0.01)


def test_a_tree_and_its_diagram_agree():
    tree, diagram = (answer("sensitivity", sample(f"wildcatter-{form}")) for form in FORMS)
    for found in (*tree["parameters"].values(), *diagram["parameters"].values()):
        assert (ends(found), ends(found, "value")) == (("dry", "soaking"), pytest.approx((0, 200)))


FORMS = ("tree", "diagram")


def test_an_event_whose_chances_depend_on_the_choice_is_not_swung():
    options = {
        name: lottery(cured={"p": p, "payoff": 1}, ill={"p": "rest"})
        for name, p in (("pills", 0.6), ("surgery", 0.9))
    }
    message = refusal("sensitivity", {"tree": {"decision": "d", "options": options}})
    assert "no chance node is free of the decisions" in message
