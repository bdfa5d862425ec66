"""Markov nodes and lookup tables."""

import csv
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer, fold, printed, refusal, run, sample

from bayesdec_cli import api
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.choice import Chooser

STATES = ("well", "ill", "dead")
SHARE = st.floats(0, 0.3)


def cohort(to, **keys):
    states = {"alive": {"payoff": 1, "to": to}, "dead": None}
    return {"markov": "life", "cycles": 10, "count": "end", "states": states, **keys}


@settings(max_examples=15)
@given(SHARE, SHARE, SHARE, SHARE, st.integers(1, 5), st.sampled_from(["start", "end", "half"]))
def test_a_cohort_equals_its_unrolled_tree(a, b, c, rate, cycles, count):
    def moves(state, cycle):
        return {
            "well": {"well": "rest", "ill": a, "dead": f"{b} * {cycle} / 5"},
            "ill": {"well": c, "ill": "rest", "dead": 0.4},
            "dead": {"dead": 1},
        }[state]

    def cost(state, cycle):
        return {"well": f"(10 + {cycle})", "ill": "70", "dead": "0"}[state]

    fee = {("well", "ill"): 500, ("ill", "dead"): 90}
    early = {"start": 1, "end": 0, "half": 0.5}[count]
    subtrees = {f"{state} {cycles + 1}": {"cost": 0} for state in STATES}
    for t in range(1, cycles + 1):
        opening, closing = early / (1 + rate) ** (t - 1), (1 - early) / (1 + rate) ** t
        for s in STATES:
            outcomes = {
                to: {
                    "p": p,
                    "cost": f"{opening} * {cost(s, t)} + {closing} * {cost(to, t)}"
                    f" + {(opening + closing) * fee.get((s, to), 0)}",
                    "then": f"{to} {t + 1}",
                }
                for to, p in moves(s, t).items()
            }
            subtrees[f"{s} {t}"] = {"chance": f"cycle {t}", "outcomes": outcomes}
    start = {"well": 0.75, "ill": "rest"}
    first = {"chance": "start", "outcomes": {s: {"p": start[s], "then": f"{s} 1"} for s in start}}
    states = {
        s: {
            "cost": cost(s, "cycle"),
            "to": {
                to: {"p": p, "cost": fee.get((s, to), 0)} for to, p in moves(s, "cycle").items()
            },
        }
        for s in STATES
    }
    keys = {"cycles": cycles, "count": count, "discount": rate, "start": start, "states": states}
    unrolled = api.solve(api.load({"tree": first, "subtrees": subtrees}))
    found = api.solve(api.load({"tree": {"markov": "course", **keys}}))
    assert found.value == pytest.approx(unrolled.value)
    assert found.cohorts[0].cost == pytest.approx(found.value)


@pytest.mark.parametrize("start", ["alive", ["alive"], [1, 0], {"ALIVE": "rest", "dead": 0}])
def test_ways_to_start(start):
    found = answer("solve", {"tree": cohort([0.5, 0.5], start=start)})
    assert (found["value"], found["decision"]) == (pytest.approx(1 - 0.5**10), None)


def test_rates_compete():
    tree = cohort({"dead": {"rate": 0.1}, "gone": {"rate": 0.3, "payoff": 100}}, cycles=1)
    tree["states"]["gone"] = {}
    stay = math.exp(-0.4)
    assert answer("solve", {"tree": tree})["value"] == pytest.approx(stay + 75 * (1 - stay))


def test_with_may_scale_what_depends_on_the_cycle():
    options = {
        "plain": {"then": "life"},
        "treated": {"with": {"base": "base / 2"}, "then": {"with": {"k": 2}, "then": "life"}},
    }
    problem = {
        "parameters": {"k": 1, "base": "cycle / 20", "risk": "k * base"},
        "subtrees": {"life": cohort({"alive": "rest", "dead": "risk"})},
        "tree": {"decision": "d", "options": options},
    }
    years = np.cumprod(1 - np.arange(1, 11) / 20).sum()
    assert answer("solve", problem)["options"] == pytest.approx({"plain": years, "treated": years})


def test_a_batch_in_blocks_of_cycles_and_under_a_continuous_node():
    life = cohort({"alive": "rest", "dead": "q * (cycle > 2)"})
    q = np.linspace(0, 0.9, 30_000)
    folded = fold(api.load({"parameters": {"q": 0.1}, "tree": life}), {"q": q})
    assert np.allclose(-folded.loss, 2 + sum((1 - q) ** t for t in range(1, 9)))
    found = answer("solve", {"tree": {"chance": "uniform(0, 1)", "name": "q", "then": life}})
    years = 2 + sum(1 / (t + 1) for t in range(1, 9))
    assert (found["value"], found["cohorts"][0]["time_in"]["alive"]) == pytest.approx(
        (years, years)
    )


def test_the_number_of_cycles_may_be_a_parameter():
    life = cohort({"alive": "rest", "dead": "if(cycle > n + 0.9, 2, 0.5)"}, cycles="n")
    problem = api.load({"parameters": {"n": 2}, "tree": life})
    assert api.solve(problem).cohorts[0].time_in == {"alive": 0.75, "dead": 1.25}
    assert -fold(problem, {"n": np.array([1, 1.5, 3])}).loss == pytest.approx([0.5, 0.625, 0.875])


def test_a_long_tunnel_of_states_over_several_blocks_of_cycles():
    states = {
        f"s{at}": {"payoff": 1, "to": {f"s{at + 1}": 0.999, "s1200": "rest"}} for at in range(1199)
    }
    states |= {"s1199": {}, "s1200": {}}
    life = {"markov": "m", "cycles": 1000, "count": "start", "discount": 0.001, "states": states}
    found = api.solve(api.load({"tree": life}))
    assert found.value == pytest.approx(sum((0.999 / 1.001) ** t for t in range(1000)))
    assert found.cohorts[0].shares.diagonal() == pytest.approx(0.999 ** np.arange(1001))


def test_the_trace_as_csv_and_as_a_plot(tmp_path):
    text = printed("solve", sample("hiv"), "--table", "trace", "--plot", tmp_path / "hiv.svg")
    rows = [row for row in csv.DictReader(text.splitlines()) if row["cohort"] == "mono"]
    assert [row["cycle"] for row in rows] == [str(cycle) for cycle in range(21)]
    assert float(rows[1]["B"]) == pytest.approx(350 / 1734)
    assert sum(float(row["cost"]) for row in rows) == pytest.approx(44663.4535637)
    picture = (tmp_path / "hiv.svg").read_text()
    assert "Cohort trace: combination" in picture
    assert "2: combination" in picture


@pytest.mark.parametrize(
    ("to", "keys", "message"),
    [
        (["rest", "cycle / 7.5"], {}, "in cycle 8, probability of 'dead' in 'to' of state 'alive'"),
        ({"dead": 0.2}, {}, "'to' of state 'alive' adds up to 0.2"),
        ({"ded": 1}, {}, "did you mean 'dead'?"),
        ("dead", {"utility": {"risk_tolerance": 5}}, "a utility cannot judge a Markov node"),
        ("dead", {"criterion": "worst-case"}, "a criterion cannot judge a Markov node"),
        ("dead", {"parameters": {"cycle": 1}}, "a cohort sets 'cycle' itself"),
    ],
)
def test_refusals(to, keys, message):
    assert message in refusal("solve", {"tree": cohort(to), **keys})


def looked_up(table, key):
    return {
        "tables": {"f": table},
        "tree": {"decision": "d", "options": {"a": {"payoff": f"F({key})"}}},
    }


@pytest.mark.parametrize(
    ("table", "key", "value"),
    [
        ({40: 1, 60: 3, 50: 2}, 59.9, 2),
        ({40: 1, 50: 2}, 99, 2),
        ({0: 1, 0.8: 2}, "0.1 + 0.7", 2),
        ([5, 6, 7], 2, 6),
        ({"values": {40: 1, 50: 2}, "interpolate": True}, 42.5, 1.25),
        ({"values": {40: 1, 50: 2}, "interpolate": "linear"}, 0, 1),
    ],
)
def test_lookups(table, key, value):
    assert answer("solve", looked_up(table, key))["value"] == value


def test_a_lookup_from_csv(tmp_path):
    path = tmp_path / "life.csv"
    path.write_text("age,men,women\n60,0.02,0.01\n65,0.04,0.03\n")
    table = {"file": str(path), "column": "women"}
    assert answer("solve", looked_up(table, 66))["value"] == 0.03
    assert "'F(59)' is not defined" in refusal("solve", looked_up(table, 59))
    assert "pick one with 'column': men or women" in run("solve", looked_up(str(path), 66)).stderr


def test_a_continuous_value_may_move_only_the_amounts():
    states = {"a": {"cost": "x * cycle", "to": {"a": 0.5, "b": {"p": 0.5, "cost": "x"}}}, "b": {}}
    cohort = {"markov": "m", "cycles": 2, "count": "start", "states": states}
    found = answer("solve", {"tree": {"chance": "uniform(0, 8)", "name": "x", **cohort}})
    assert found["value"] == pytest.approx(4 * (1 + 0.5 * 2 + 0.75))
    assert found["cohorts"][0]["time_in"] == pytest.approx({"a": 1.5, "b": 0.5})


@pytest.mark.parametrize(("scale", "trend"), [(1, "1"), (1, "cycle"), (300, "cycle")])
def test_rates_follow_the_matrix_exponential(scale, trend):
    from scipy.linalg import expm

    rates = np.array([[0, 0.3, 0.05], [scale, 0, 1], [0, 0, 0]])
    states = {
        "well": {"to": {"ill": {"rate": f"0.3 * {trend}", "cost": 10}, "dead": {"rate": 0.05}}},
        "ill": {"on_entry": {"cost": 5}, "to": {"well": {"rate": scale}, "dead": {"rate": 1}}},
        "dead": {},
    }
    found = api.solve(api.load({"tree": {"markov": "m", "cycles": 4, "states": states}}))
    shares, cost = np.array([1.0, 0, 0]), 0
    for cycle in range(1, 5):
        rates[0, 1] = 0.3 * (cycle if trend == "cycle" else 1)
        both = expm(np.block([[rates - np.diag(rates.sum(1)), np.eye(3)], [np.zeros((3, 6))]]))
        cost += 15 * rates[0, 1] * (shares @ both[:3, 3])
        shares = shares @ both[:3, :3]
    assert found.cohorts[0].shares[-1] == pytest.approx(shares, rel=1e-10)
    assert found.value == pytest.approx(cost, rel=1e-10)


def test_an_infinite_rate_moves_everyone():
    to = {"dead": {"rate": "2 * probability_to_rate(min(cycle / 2, 1))"}}
    assert answer("solve", {"tree": cohort(to)})["value"] == pytest.approx(0.25, abs=1e-12)


def test_an_empty_state_needs_no_numbers():
    parameters = {"stay": "max(3 - cycle, 0) / max(4 - cycle, 0)"}
    life = cohort({"alive": "stay", "dead": "rest"})
    assert answer("solve", {"parameters": parameters, "tree": life})["value"] == pytest.approx(1)
    parameters = {"stay": "0.5 * (4 - cycle) / (4 - cycle)"}
    assert "in cycle 4, " in refusal("solve", {"parameters": parameters, "tree": life})


def test_a_dirichlet_count_may_be_zero():
    parameters = {"row": {"distribution": "dirichlet(alive=5, dead=0)"}}
    problem = {"parameters": parameters, "tree": cohort(["row.alive", "row.dead"])}
    assert answer("solve", problem)["value"] == pytest.approx(10)


@pytest.mark.parametrize(
    "first",
    [
        {"cost": "if(cycle == 1, 500, 0)", "to": [0.8, 0.2]},
        {"cost": "20 * 1.02 ^ cycle + 500 * (cycle < 2)", "to": [0.8, 0.2]},
        {"cost": 500, "to": "after"},
    ],
)
def test_a_one_off_amount_needs_a_count(first):
    life = {"markov": "m", "cycles": 5, "states": {"first": first, "after": {}}}
    message = refusal("solve", {"tree": life})
    assert "on_entry" in message
    assert "count: half" in message
    assert answer("solve", {"tree": {**life, "count": "half"}})["value"] > 0


def test_those_who_start_pay_on_entry_in_full():
    states = {"a": {"on_entry": {"payoff": 500}, "to": [0.8, 0.2]}, "b": {}}
    problem = {"tree": {"markov": "m", "cycles": 5, "discount": "3%", "states": states}}
    (trace,) = answer("solve", problem)["cohorts"]
    assert (trace["payoff"], trace["discount"]) == (500, {"payoff": 0.03})


def test_the_base_case_reports_the_numbers_that_its_cohort_holds():
    # Batches are sized from it, and it is solved from numbers that loading has cached.
    tree = cohort({"dead": "0.5 / stay", "alive": "rest"}, cycles=200)
    problem = api.load({"parameters": {"unused": 1}, "tree": tree})
    fresh = model_of(problem).evaluate({"unused": np.ones(2)}, Chooser())
    assert model_of(problem).at_base_case[0].cells == fresh.cells >= 200
