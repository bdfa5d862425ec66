"""One policy for all draws learns about the parameters from what it sees, or is refused."""

from statistics import NormalDist

import numpy as np
import pytest
from support import answer, fold

from bayesdec_cli import api
from bayesdec_cli.policy.choice import Chooser

BIASES = {"q": np.array([0.3, 0.7])}


def pooled(problem, cases):
    return -fold(api.load(problem), cases, (), Chooser(pooled=True)).loss


def tosses(count):
    nodes = {f"t{at}": {"chance": ["h", "t"], "p": ["q", "rest"]} for at in range(count)}
    nodes["bet"] = {"decision": ["h", "t"], "given": list(nodes)}
    nodes["gain"] = {"given": "bet", "payoff": ["q > 0.5", "q < 0.5"]}
    return {"parameters": {"q": 0.5}, "diagram": nodes}


def test_a_diagram_learns_from_every_toss():
    # Nine tosses favour the true side this often.
    assert pooled(tosses(9), BIASES).mean() == pytest.approx(0.90119134)


def forgets(problem, cases):
    fold(api.load(problem), cases, (), chooser := Chooser(pooled=True))
    return chooser.forgot


def test_a_diagram_with_too_many_histories_says_that_it_forgets():
    assert forgets(tosses(13), BIASES)
    assert not forgets(tosses(9), BIASES)
    assert fold(api.load(tosses(13)), BIASES).loss.tolist() == pytest.approx([-1, -1])


def test_under_a_utility_a_diagram_heeds_what_was_gained_before():
    # Having bet on m, the best second bet is the one that cancels the risk.
    nodes = {
        "first": {"decision": ["up", "down"]},
        "second": {"decision": ["up", "down"], "given": "first"},
        "a": {"given": "first", "payoff": ["m", "-m + 0.1"]},
        "b": {"given": "second", "payoff": ["m", "-m + 0.01"]},
    }
    problem = {"parameters": {"m": 0}, "utility": {"risk_tolerance": 1}, "diagram": nodes}
    assert pooled(problem, {"m": np.array([-1.0, 1.0])}).tolist() == pytest.approx([0.1, 0.1])


def reading(name, then):
    return {"chance": "normal(m, 1)", "name": name, "then": then}


BET = {"decision": "bet", "options": {"up": {"payoff": "m"}, "down": {"payoff": "-m"}}}
MEANS = {"m": np.array([-1.0, 1.0])}


def test_a_tree_learns_from_a_value_that_no_amount_names():
    found = pooled({"parameters": {"m": 0}, "tree": reading("x", BET)}, MEANS)
    assert found.mean() == pytest.approx(2 * NormalDist().cdf(1) - 1, abs=2e-3)


def test_a_tree_that_would_have_to_forget_a_reading_says_so():
    assert forgets({"parameters": {"m": 0}, "tree": reading("x", reading("y", BET))}, MEANS)


def test_so_does_one_with_too_many_paths(monkeypatch):
    monkeypatch.setattr("bayesdec_cli.kinds.tree.graph._MOST_HISTORIES", 20)
    subtrees = {
        f"s{at}": {
            "chance": f"t{at}",
            "outcomes": {
                "h": {"p": f"q^(1 + {at} / 50)", "then": f"s{at + 1}"},
                "t": {"p": "rest", "then": f"s{at + 1}"},
            },
        }
        for at in range(8)
    }
    bet = {"decision": "bet", "options": {"h": {"payoff": "q"}, "t": {"payoff": "1 - q"}}}
    problem = {"parameters": {"q": 0.5}, "subtrees": subtrees | {"s8": bet}, "tree": {"then": "s0"}}
    assert forgets(problem, BIASES)


def seen_count(kind, distribution):
    """Take the count, or 5."""
    if kind == "tree":
        options = {"take": {"payoff": "x"}, "pass": {"payoff": 5}}
        return {"tree": {"chance": distribution, "name": "x", "decision": "d", "options": options}}
    decision = {"decision": ["take", "pass"], "given": "x"}
    gain = {"given": "d", "payoff": ["x", 5]}
    return {"diagram": {"x": {"chance": distribution}, "d": decision, "gain": gain}}


@pytest.mark.parametrize("kind", ["tree", "diagram"])
@pytest.mark.parametrize("distribution", ["poisson(m)", "binomial(round(2 * m), 0.5)"])
def test_a_count_that_is_seen_may_spread_with_a_parameter(kind, distribution):
    m = {"value": 3, "range": [1, 12], "distribution": "uniform(1, 12)"}
    problem = {"parameters": {"m": m}, **seen_count(kind, distribution)}
    ends = [answer("solve", problem, "--set", f"m={end}")["value"] for end in (1, 12)]
    assert answer("robust", problem)["value"] == pytest.approx(ends)
    assert answer("sensitivity", problem, "--draws", 200)["evpi"] == pytest.approx(0, abs=1e-9)
