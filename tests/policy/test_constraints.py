"""Measures and constraints, with the features that they meet."""

import pickle
from itertools import product

import numpy as np
import pytest
from scipy import stats
from support import answer, printed, refusal, sample

import bayesdec_cli
from bayesdec_cli.policy.constrained import beam, search

GAMBLE = """
tree:
  decision: play
  options:
    risky:
      cost: 10
      chance: luck
      outcomes:
        awful: {p: 0.02, payoff: -90}
        flat: {p: 0.08, payoff: 10, tally: {draws: 1}}
        good: {p: 0.9, payoff: 60}
    safe: {payoff: 1}
"""


def test_each_statistic_of_a_tree():
    measures = """
measures:
  mean: mean(total)
  sd: sd(total)
  cost: mean(cost)
  draws: 100 * mean(draws)
  either: probability(total < 0 or luck == flat)
  low: quantile(total, 10%)
  tail: cvar(total, 5%)
"""
    found = answer("solve", GAMBLE + measures)
    wanted = {
        "mean": 43,
        "sd": 601**0.5,
        "cost": 10,
        "draws": 8,
        "either": 0.1,
        "low": 0,
        "tail": -40,
    }
    assert found["measures"] == pytest.approx(wanted)
    assert "measures_error" not in found
    assert "tail,-40" in printed(
        "solve", GAMBLE + measures, "--format", "csv", "--table", "measures"
    )


def test_amounts_that_cancel_are_no_loss():
    text = """
    diagram:
      a: {payoff: 0.3}
      b: {cost: 0.1}
      c: {cost: 0.2}
      x: {chance: [0, 1], p: [0.5, 0.5]}
    measures: {p: probability(total < 0 or x > 1)}
    """
    assert answer("solve", text)["measures"] == {"p": 0}


def test_measures_of_continuous_nodes_are_within_their_errors():
    text = """
    diagram:
      a: {chance: "normal(3, 3)"}
      b: {chance: "normal(1, 4)"}
      x: {payoff: a}
      y: {payoff: b}
    measures: {p: probability(total < 0), q: "quantile(total, 0.1)", a: probability(a > 5)}
    """
    found = answer("solve", text)
    wanted = {"p": stats.norm.cdf(-0.8), "q": stats.norm.ppf(0.1, 4, 5), "a": stats.norm.sf(2 / 3)}
    for name, value in wanted.items():
        assert abs(found["measures"][name] - value) <= found["measures_error"][name] < 0.1


def test_measures_mix_over_uncertain_parameters():
    text = """
    parameters: {m: {distribution: "normal(1, 2)"}}
    tree: {decision: d, options: {go: {payoff: m}, stay: {payoff: 0}}}
    measures: {p: probability(total < 0), sd: sd(total)}
    """
    found = answer("solve", text)
    assert found["base_case"]["measures"] == {"p": 0, "sd": 0}
    for name, value in {"p": stats.norm.cdf(-0.5), "sd": 2}.items():
        assert abs(found["measures"][name] - value) <= 4 * found["measures_error"][name] < 0.02


def test_a_bound_holds_on_average_over_uncertain_parameters():
    text = """
    parameters: {m: {distribution: "normal(1, 2)"}}
    tree: {decision: d, options: {go: {payoff: m}, stay: {payoff: 0}}}
    subject_to: probability(total < 0) <= 10%
    """
    found = answer("solve", text)
    assert (found["decision"], found["base_case"]["decision"]) == ("stay", "go")
    assert found["options"]["go"] is None
    assert found["mixed_value"] == pytest.approx(0.1 / stats.norm.cdf(-0.5), abs=0.005)
    drawn = answer("sensitivity", text, "--draws", 2000)
    assert drawn["decision"] == "stay"
    assert drawn["probability_best"]["go"] == pytest.approx(stats.norm.sf(-0.5), abs=0.04)
    assert "nan" not in printed("report", text).split()


def test_neyman_and_pearson_on_a_normal_reading():
    text = """
    states: {H0: {m: 0}, H1: {m: 2}}
    actions: [accept, reject]
    prior: [0, 1]
    loss: {accept: {H0: 0, H1: 1}, reject: {H0: 1, H1: 0}}
    experiments: {x: {required: true, likelihood: "normal(m, 1)"}}
    subject_to: [risk(H0) <= 0.05]
    """
    found, cut = answer("solve", text), stats.norm.isf(0.05)
    assert found["value"] == pytest.approx(stats.norm.cdf(cut - 2), rel=1e-6)
    assert found["multipliers"] == pytest.approx([np.exp(2 * cut - 2)], rel=1e-4)
    assert [row["choose"] for row in found["policy"]] == ["x", "accept", "reject"]
    assert found["policy"][1]["ranges"]["x"] == [None, pytest.approx(cut)]
    assert answer("solve", text, "--given", "x=1.6")["decision"] == "accept"


def test_a_sweep_finds_each_jump_and_stops_where_nothing_is_feasible():
    found = answer("sensitivity", sample("treatment-budget"), "--vary", "budget=0:9000")
    switches = found["parameters"]["budget"]["switches"]
    assert [one["at"] for one in switches] == pytest.approx([2020, 2380, 3100, 4900, 6040, 7840])
    assert found["parameters"]["budget"]["low"]["at"] == pytest.approx(1000)


def test_a_budget_is_a_knapsack_and_information_is_priced_under_it():
    costs, gains, chances = [4, 3, 3, 2], [20, 9, 12, 5], [0.4, 0.8, 0.5, 0.9]
    diagram = {}
    for at, (cost, gain, p) in enumerate(zip(costs, gains, chances, strict=True)):
        diagram[f"f{at}"] = {"decision": [0, 1]}
        diagram[f"s{at}"] = {"chance": [0, 1], "p": ["rest", p]}
        diagram[f"v{at}"] = {"payoff": f"f{at} * ({gain} * s{at} - {cost})"}
    spent = " + ".join(f"{cost} * f{at}" for at, cost in enumerate(costs))
    found = bayesdec_cli.solve({"diagram": diagram, "subject_to": [f"{spent} <= 7"]})
    plans = np.array([plan for plan in product([0, 1], repeat=4) if np.dot(plan, costs) <= 7])

    def best(first):
        return (plans @ (np.multiply(gains, [first, *chances[1:]]) - costs)).max()

    assert found.value == pytest.approx(best(0.4))
    assert found.evpi_of["s0"] == pytest.approx(0.4 * best(1) + 0.6 * best(0) - best(0.4))
    assert pickle.loads(pickle.dumps(found)).proven


BETS = """
subject_to: [probability(total < 0) <= 5%]
measures: {behind: probability(total < 0)}
tree: {with: {t: 0}, then: round}
subtrees:
  round:
    decision: stake
    options:
      stop: {when: t >= ROUNDS}
      low: {when: t < ROUNDS, with: {s: 0}, then: toss}
      high: {when: t < ROUNDS, with: {s: 1}, then: toss}
  toss:
    chance: toss
    outcomes:
      win: {p: 0.6, payoff: s, with: {t: t + 1}, then: round}
      lose: {p: 0.4, payoff: -s, with: {t: t + 1}, then: round}
"""


def test_a_long_tree_is_bounded_without_listing_its_histories():
    found = answer("solve", BETS.replace("ROUNDS", "16"))

    def dual(price):
        totals = np.arange(-17, 18)
        value = totals - price * (totals < 0)
        for _ in range(16):
            value[1:-1] = np.maximum(value[1:-1], 0.6 * value[2:] + 0.4 * value[:-2])
        return value[17] + 0.05 * price

    assert found["mixed_value"] == pytest.approx(dual(found["multipliers"][0]))
    assert found["measures"]["behind"] <= 0.05
    assert found["value"] + found["gap"] == pytest.approx(found["mixed_value"])
    assert not found["proven"]
    assert found["gap"] < 0.1 * found["value"]


@pytest.mark.parametrize("utility", ["{risk_tolerance: 300}", "sqrt(x + 200)"])
def test_a_mixture_under_a_utility(utility):
    text = f"{GAMBLE}utility: {utility}\nsubject_to: probability(luck == awful) <= 0.01"
    curve = (lambda x: -np.exp(-x / 300)) if "risk" in utility else (lambda x: (x + 200) ** 0.5)
    found = answer("solve", text)
    risky = np.dot([0.02, 0.08, 0.9], curve(np.array([-100, 0, 50])))
    assert curve(found["mixed_value"]) == pytest.approx((risky + curve(1)) / 2)
    looser = answer("solve", text.replace("<= 0.01", "<= 0.010001"))["mixed_value"]
    assert found["multipliers"] == pytest.approx([(looser - found["mixed_value"]) / 1e-6], rel=1e-3)


def test_a_strict_bound_excludes_its_limit():
    assert answer("solve", GAMBLE + "subject_to: mean(cost) <= 10")["decision"] == "risky"
    assert answer("solve", GAMBLE + "subject_to: 10 > mean(cost)")["decision"] == "safe"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject_to: [sd(total) <= 3]", "only risk, mean and probability can be bounded"),
        ("subject_to: [mean(total) == 3]", "is not a bound"),
        ("subject_to: [mean(total) * mean(cost) <= 3]", "is not linear"),
        ("subject_to: [total >= 3]", "only in a diagram"),
        ("subject_to: [risk(good) <= 3]", "only the states of a table"),
        ("subject_to: [mean(total) >= 50]", "at the nearest, mean(total) is 43"),
        ("subject_to: [mean(total) >= 20, mean(cost) <= 6]", "drawing lots among policies would"),
        ("subject_to: [mean(cost) <= 6]\ncriterion: worst-case", "does not go with 'criterion"),
        ("measures: {a: total}", "differs from path to path"),
        ("measures: {a: probability(luck == god)}", "did you mean 'good'"),
        ("measures: {a: mean(luck)}", "is not a number"),
        ("measures: {a: 'quantile(total, 90)'}", "between 0 and 1"),
    ],
)
def test_refusals(text, message):
    assert message in refusal("solve", GAMBLE + text)


def test_a_budget_that_nothing_fits_says_by_how_much():
    assert "misses it by 3" in refusal("solve", sample("research-portfolio"), "--set", "budget=-3")


def test_the_best_few_combinations_hold_the_best_feasible_one(monkeypatch):
    problem = bayesdec_cli.load(sample("research-portfolio"), {"tolerated": 0.08})
    whole = bayesdec_cli.solve(problem)
    monkeypatch.setattr(beam, "WIDTH", 300)
    monkeypatch.setattr(search, "WIDTH", 300)
    monkeypatch.setattr(search, "_MOST_COMBINATIONS", 0)
    few = bayesdec_cli.solve(problem)
    assert (few.proven, few.mixture_proven, whole.mixture_proven) == (True, False, True)
    assert few.value == pytest.approx(whole.value)


def test_each_draw_of_one_name_has_a_range_of_its_own():
    def offer(name, otherwise):
        options = {"take": {"payoff": "x"}, "wait": otherwise}
        return {"chance": "uniform(0, 1)", "name": "x", "points": 20, "decision": name} | {
            "options": options
        }

    tree = offer("first", {"cost": 0.01, "then": offer("second", {"payoff": 0.5})})
    rows = bayesdec_cli.solve({"tree": tree, "subject_to": "mean(cost) <= 1"}).policy
    (waits,) = [row for row in rows if (row.node, row.choose) == ("first", "wait")]
    (late,) = [row for row in rows if (row.node, row.choose) == ("second", "take")]
    assert late.ranges == {"x": waits.ranges["x"], "x (2)": [pytest.approx(0.5), None]}
    assert late.probability == pytest.approx(waits.probability / 2)
