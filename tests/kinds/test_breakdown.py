"""Named parts, tallies and `breakdown`, in trees, cohorts and diagrams."""

import csv
import pickle

import pytest
from support import answer, printed, refusal

from bayesdec_cli import api

TREATMENT = {
    "decision": "treat",
    "options": {
        "yes": {"cost": {"drug": "price", "care": 80}, "effect": 0.9, "tally": {"treated": 1}},
        "no": {"cost": 3000, "effect": 0.5},
    },
}
RESULT = {
    "chance": "result",
    "outcomes": {"positive": {"p": "p", **TREATMENT}, "negative": {"p": "rest", "effect": 1}},
}
TREE = {
    "willingness_to_pay": 1000,
    "parameters": {"price": 1500, "p": 0.25},
    "tree": {
        "decision": "plan",
        "options": {"test": {"cost": {"Care": 20}, **RESULT}, "wait": {"cost": 900}},
    },
}
DIAGRAM = {
    "parameters": {"price": 1500, "p": 0.25},
    "diagram": {
        "test": {"decision": ["yes", "no"]},
        "ill": {"chance": ["yes", "no"], "p": ["p", "rest"]},
        "result": {
            "chance": ["positive", "none"],
            "given": ["test", "ill"],
            "p": {"yes": {"yes": [1, 0], "no": [0, 1]}, "no": [0, 1]},
        },
        "treat": {"decision": ["yes", "no"], "given": ["result"]},
        "fee": {"given": ["test"], "cost": [20, 0]},
        "drug": {"given": ["treat"], "cost": ["price", 0], "tally": {"doses": [3, 0]}},
        "care": {"given": ["ill", "treat"], "cost": {"yes": [80, 3000], "no": 0}},
        "missed": {"given": ["ill", "treat"], "tally": {"yes": [0, 1], "no": 0}},
    },
}


def test_a_tree_by_part_follows_the_later_choices():
    found = answer("solve", TREE)["breakdown"]
    assert found["test"]["cost"] == pytest.approx({"Care": 40, "drug": 375, "other": 0})
    assert found["test"]["tally"] == found["test"]["undiscounted"]["tally"] == {"treated": 0.25}
    assert found["wait"]["cost"] == {"Care": 0, "drug": 0, "other": 900}
    dear = answer("solve", TREE, "--set", "price=9000")["breakdown"]["test"]
    assert (dear["cost"]["other"], dear["tally"]["treated"]) == (750, 0)


def test_what_is_given_has_the_whole_path():
    found = answer("solve", TREE, "--given", "plan=test", "--given", "result=positive")
    assert found["breakdown"]["no"]["cost"] == {"Care": 20, "drug": 0, "other": 3000}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"utility": "-x - x^2 / 1e6"},
        {"utility": {"risk_tolerance": 9000}},
        {"recall": "limited"},
    ],
)
def test_each_amount_node_of_a_diagram_is_a_part(keys):
    found = answer("solve", DIAGRAM | keys)["breakdown"]
    assert found["yes"]["cost"] == pytest.approx({"fee": 20, "drug": 375, "care": 20})
    assert found["yes"]["tally"] == pytest.approx({"doses": 0.75, "missed": 0})
    assert found["no"]["cost"] == pytest.approx({"fee": 0, "drug": 0, "care": 750})
    assert found["no"]["tally"] == pytest.approx({"doses": 0, "missed": 0.25})


def test_a_diagram_given_what_was_seen():
    found = answer("solve", DIAGRAM, "--given", "result=positive")["breakdown"]
    assert found["yes"]["cost"] == pytest.approx({"fee": 20, "drug": 1500, "care": 80})


@pytest.mark.parametrize(("problem", "option"), [(TREE, "test"), (DIAGRAM, "yes")])
def test_parts_are_averaged_with_one_policy(problem, option):
    parameters = {"u": {"distribution": "uniform(0, 1)"}, "price": "3000 * u", "p": "u / 2"}
    found = answer("solve", problem | {"parameters": parameters})
    drug, error = (found[key][option]["cost"]["drug"] for key in ("breakdown", "breakdown_error"))
    assert drug == pytest.approx(500, abs=4 * error + 1e-6)
    assert error < 1
    assert found["base_case"]["breakdown"][option]["cost"]["drug"] == pytest.approx(375)


def test_a_tally_that_is_curved_is_not_taken_at_the_means():
    problem = {
        "parameters": {"u": {"distribution": "uniform(0, 1)"}},
        "tree": {"decision": "d", "options": {"a": {"cost": "u", "tally": {"square": "u^2"}}}},
    }
    assert answer("solve", problem)["breakdown"]["a"]["tally"]["square"] == pytest.approx(
        1 / 3, rel=1e-3
    )


def test_parts_below_a_continuous_node():
    tree = {
        "chance": "uniform(0, 6)",
        "name": "x",
        "payoff": {"sales": "x"},
        "tally": {"n": "x > 4"},
    }
    found = answer("solve", {"tree": tree})["breakdown"]["overall"]
    assert (found["payoff"]["sales"], found["tally"]["n"]) == pytest.approx((3, 1 / 3), rel=1e-3)


def test_a_cohort_by_state_discounted_and_not():
    states = {
        "well": {"cost": {"care": 10}, "to": {"well": 0.5, "ill": {"p": 0.5, "cost": 8}}},
        "ill": {"cost": {"care": 100}, "tally": {"years": 1}},
    }
    cohort = {"markov": "m", "cycles": 1, "count": "end", "states": states}
    problem = {"tree": cohort | {"discount": {"cost": 1, "effect": 3}}}
    found = answer("solve", problem)["breakdown"]["overall"]
    assert found["cost"] == {"care": 27.5, "other": 2}
    assert found["by_state"] == {"cost": {"well": 4.5, "ill": 25}}
    assert found["undiscounted"]["by_state"] == {"cost": {"well": 9, "ill": 50}}
    assert (found["tally"], found["undiscounted"]["tally"]) == ({"years": 0.125}, {"years": 0.5})
    assert "Cost by state, discounted and not" in printed("solve", problem)


def test_the_breakdown_as_text_as_csv_and_in_python():
    assert "Cost by part" in printed("solve", TREE)
    rows = list(csv.reader(printed("solve", TREE, "--table", "breakdown").splitlines()))
    assert ["test", "part", "cost", "drug", "375.0", "375.0"] in rows
    result = pickle.loads(pickle.dumps(api.solve(api.load(TREE))))
    assert result.breakdown["test"]["cost"]["drug"] == 375


@pytest.mark.parametrize(
    ("branch", "message"),
    [
        ({"tally": 1}, "write tally: {life_years: 1}"),
        ({"cost": {"a": 1, "A": 2}}, "duplicate part"),
        ({"cost": {"a": {"b": 1}}}, "expected a number"),
        ({"cost": 1, "tally": {"n": "1 / zero"}}, "'1 / zero' is infinite"),
    ],
)
def test_refusals(branch, message):
    problem = {"parameters": {"zero": 0}, "tree": {"decision": "d", "options": {"a": branch}}}
    assert message in refusal("solve", problem)
