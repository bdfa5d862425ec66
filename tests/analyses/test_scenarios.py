"""Scenarios, against the same problem with the scenario as a chance node."""

import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer, printed, refusal, run

import bayesdec_cli as api

TRIAL = {
    "decision": "later",
    "options": {"stop": {"cost": 5}, "go on": {"cost": "price + 5", "effect": "2 * risk"}},
}
OFFER = {
    "decision": "offer",
    "options": {
        "nothing": {"cost": "10 * risk"},
        "treat": {"cost": "price", "effect": "risk * works"},
        "try": TRIAL,
    },
}
VACCINE = {
    "willingness_to_pay": 100,
    "parameters": {"risk": 0.1, "price": 20, "works": {"distribution": "beta(3, 1)"}},
    "tree": OFFER,
    "scenarios": {
        "young": {"set": {"risk": 0.05}, "weight": 0.75},
        "old": {"set": {"risk": "4 * risk", "price": 30}, "weight": 0.25},
    },
}
SHARES = st.floats(0.01, 1)


@settings(max_examples=15)
@given(st.lists(st.tuples(SHARES, SHARES), min_size=2, max_size=4), st.booleans())
def test_pooling_is_a_chance_node_that_is_seen_after_the_first_choice(groups, averse):
    common = {"utility": {"risk_tolerance": 50}} if averse else {}
    common |= {"willingness_to_pay": 100}
    total = sum(weight for _, weight in groups)

    def population(node):
        ways = [{"p": w / total, "with": {"risk": risk}, "then": node} for risk, w in groups]
        return {"chance": "group", "outcomes": {f"g{at}": way for at, way in enumerate(ways)}}

    def only(name):
        return {"decision": "first", "options": {name: OFFER["options"][name]}}

    common["parameters"] = {"risk": 0, "price": 20, "works": 0.9}
    named = {f"g{at}": {"set": {"risk": r}, "weight": w} for at, (r, w) in enumerate(groups)}
    found = api.scenarios(common | {"tree": OFFER, "scenarios": named})
    for name, value in found.pooled.options.items():
        alone = api.solve(common | {"tree": population("s"), "subtrees": {"s": only(name)}})
        assert value == pytest.approx(alone.value, abs=1e-9)
    tailored = api.solve(common | {"tree": population("s"), "subtrees": {"s": OFFER}})
    assert found.pooled.value + found.value_of_tailoring == pytest.approx(tailored.value, abs=1e-8)


@pytest.mark.parametrize("options", [[], ["--base-case"], ["--set", "price=25"]])
def test_each_row_is_what_solve_gives_in_that_scenario(options):
    for row in answer("scenarios", VACCINE, *options)["scenarios"]:
        alone = answer("solve", VACCINE, "--scenario", row["name"].upper(), *options)
        assert all(row[key] == alone[key] for key in ("decision", "value", "options", "frontier"))


def test_the_pooled_frontier_has_the_mean_cost_and_effect_of_each_first_choice():
    found = answer("scenarios", VACCINE)["pooled"]["frontier"]
    means = {one["strategy"]: (one["cost"], one["effect"]) for one in found}
    assert means["treat"] == pytest.approx((22.5, 0.1375 * 0.75))
    # Only the old go on.
    assert means["try"] == pytest.approx((5 + 0.25 * 30, 0.25 * 0.8))


def test_set_overrules_a_scenario_and_is_the_usual_value_in_it():
    problem = api.load(VACCINE, {"risk": 0.2, "price": 7}, scenario="old")
    assert problem.parameters.resolve() == {"risk": 0.8, "price": 7, "works": 0.75}


def test_nothing_is_pooled_without_every_weight():
    found = answer("scenarios", VACCINE | {"scenarios": {"a": {"weight": 1}, "b": None}})
    assert (found["pooled"], found["value_of_tailoring"]) == (None, None)
    assert "no weight for b" in found["remarks"][0]


def test_every_form_shows_them():
    result = pickle.loads(pickle.dumps(api.scenarios(VACCINE)))
    assert "Tailoring the choice" in " ".join(api.render(result).split())
    for table in ("scenarios", "options", "frontier", "increments"):
        assert "\npooled," in api.render(result, "csv", table=table)


@pytest.mark.parametrize(
    ("scenarios", "options", "message"),
    [
        ({"a": {"set": {"rsk": 1}}}, [], "did you mean 'risk'?"),
        ({"a": {"risk": 1}}, [], "go under 'set'"),
        ({"a": {"weight": -1}}, [], "cannot be negative"),
        ({"a": {"weight": 0}}, [], "not all 0"),
        ({"a": {"set": {"works": "2 * works"}}}, [], "'works' has a distribution"),
        ({"older": {}}, ["--scenario", "old"], "did you mean 'older'?"),
    ],
)
def test_refusals(scenarios, options, message):
    assert message in refusal("scenarios", VACCINE | {"scenarios": scenarios}, *options)


def test_a_scenario_applies_to_a_table_without_a_prior():
    problem = {
        "parameters": {"fine": 1},
        "states": ["a", "b"],
        "actions": ["x", "y"],
        "loss": {"x": {"a": 0, "b": "fine"}, "y": {"a": 1, "b": 0}},
        "scenarios": {"harsh": {"set": {"fine": 3}}},
    }
    assert answer("minimax", problem, "--scenario", "harsh")["value"] == pytest.approx(0.75)
    assert answer("scenarios", problem)["scenarios"][0]["criteria"]["minimax"]["decision"] == "y"
    assert "Choice by each criterion" in printed("scenarios", problem)


def test_posteriors_stand_side_by_side():
    problem = {
        "parameters": {"a": 1},
        "prior": {"p": "beta(a, 1)"},
        "likelihood": "bernoulli(p)",
        "data": [1, 0],
        "scenarios": {"flat": {}, "hopeful": {"set": {"a": 5}}},
    }
    found = [one["quantities"] for one in answer("scenarios", problem)["scenarios"]]
    assert [one["posterior.p.mean"] for one in found] == pytest.approx([0.5, 0.75])
    assert "0.75" in printed("scenarios", problem)


def test_check_tries_the_numbers_of_each_scenario():
    tree = {"chance": "c", "outcomes": {"a": {"p": "p"}, "b": {"p": "rest"}}}
    problem = {"parameters": {"p": 0.5}, "tree": tree, "scenarios": {"odd": {"set": {"p": 2}}}}
    assert "in scenario 'odd', " in run("check", problem).stderr


def test_only_a_choice_that_meets_the_constraints_everywhere_is_pooled():
    def bet(p):
        return {"chance": "c", "outcomes": {"down": {"p": p, "payoff": -1}, "up": {"p": "rest"}}}

    problem = {
        "parameters": {"p": 0},
        "tree": {"decision": "d", "options": {"heads": bet("p"), "tails": bet("1 - p")}},
        "subject_to": ["probability(total < 0) <= 5%"],
        "scenarios": {"a": {"weight": 1}, "b": {"set": {"p": 1}, "weight": 1}},
    }
    found = answer("scenarios", problem)
    assert [one["decision"] for one in found["scenarios"]] == ["heads", "tails"]
    assert found["pooled"] is None
    assert "infinity" not in printed("scenarios", problem)
