"""Influence diagrams: published values, known kinds of fault, evidence, size and batches."""

import numpy as np
import pytest
import yaml
from diagrams import pigs
from support import answer, fold, printed, refusal, sample

import bayesdec_cli as api
from bayesdec_cli.policy.choice import Chooser

approx = pytest.approx

WILDCATTER = sample("wildcatter-diagram")
COIN = {"chance": ["heads", "tails"], "p": [0.5, 0.5]}


def solve(nodes, *options, **top):
    return answer("solve", {"diagram": nodes, **top}, *options)


def lottery(outcomes):
    """`outcomes` maps each payoff to its probability."""
    return {
        "draw": {"chance": list(outcomes), "p": list(outcomes.values())},
        "prize": {"payoff": "draw"},
    }


def test_sixths_are_not_rounded():
    assert solve(lottery(dict.fromkeys(range(1, 7), "1/6")))["value"] == approx(3.5, rel=1e-15)


def test_an_early_cost_is_in_every_value():
    nodes = lottery({200: 0.5, 0: 0.5}) | {
        "fee": {"cost": 30},
        "then": {"decision": ["go"], "given": "draw"},
    }
    found = solve(nodes)
    assert found["value"] == 70
    assert [step["value"] for step in found["policy"]] == [70]


def test_utility_is_of_the_total():
    found = solve({"first": {"payoff": 9}, "second": {"payoff": 16}}, utility="sqrt(x)")
    assert (found["expected_utility"], found["value"]) == approx((5, 25))


def test_bayes_rule_is_applied():
    nodes = {
        "ill": {"chance": [1, 0], "p": [0.01, "rest"]},
        "test": {"chance": ["+", "-"], "given": "ill", "p": [[0.9, 0.1], [0.05, 0.95]]},
        "harm": {"loss": "ill"},
    }
    assert solve(nodes, "--given", "test=+")["value"] == approx(2 / 13)


def test_evidence_is_renormalised():
    nodes = {"coin": COIN, "prize": {"given": "coin", "payoff": [8, 0]}}
    assert solve(nodes, "--given", "COIN=Heads")["value"] == 8


def test_every_option_and_the_tie_are_shown():
    found = solve({"d": {"decision": ["a", "b", "c"]}, "u": {"given": "d", "payoff": [7, 7, 5]}})
    assert (found["options"], found["decision"], found["ties"]) == (
        {"a": 7, "b": 7, "c": 5},
        "a",
        ["b"],
    )


def test_tail_risk_does_not_depend_on_the_shape():
    staged = {
        "fails": {"chance": ["yes", "no"], "p": [0.1, 0.9]},
        "badly": {"chance": ["yes", "no"], "p": [0.2, 0.8]},
        "gain": {"given": "fails", "payoff": [0, 50]},
        "harm": {"given": ["fails", "badly"], "cost": [[100, 0], 0]},
    }
    for nodes in staged, lottery({-100: 0.02, 0: 0.08, 50: 0.9}):
        assert solve(nodes)["spread"]["cvar"] == approx(-40)


@pytest.mark.parametrize(("key", "sign"), [("payoff", 1), ("loss", -1), ("cost", -1)])
def test_evpi_has_one_sign(key, sign):
    table = (sign * np.array([[10, 0], [0, 6]])).tolist()
    found = solve(
        {"s": COIN, "d": {"decision": ["a", "b"]}, "u": {"given": ["d", "s"], key: table}}
    )
    assert (found["evpi_of"], found["value"]) == ({"s": 3}, 5 * sign)
    assert found["objective"] == ("maximize" if sign > 0 else "minimize")


def test_knowing_more_is_worth_no_less():
    sign = {"chance": [-1, 1], "p": [0.5, 0.5]}
    nodes = {"X": sign, "Y": sign, "d": {"decision": ["bet", "pass"]}}
    nodes["u"] = {"given": "d", "payoff": ["2 * X + Y", 0]}
    assert solve(nodes)["evpi_of"] == {"X": 1, "Y": 0.5}
    nodes["d"]["given"] = ["X", "Y"]
    assert solve(nodes)["value"] == 1


def test_howards_party_under_exponential_utility():
    nodes = {
        "weather": {"chance": ["sun", "rain"], "p": [0.4, 0.6]},
        "place": {"decision": ["outdoors", "porch", "indoors"]},
        "fun": {"given": ["place", "weather"], "payoff": [[100, 0], [90, 20], [40, 50]]},
    }
    found = solve(nodes, utility={"risk_tolerance": "50 / log(2)"})
    assert (found["value"], found["evpi_of"]["weather"]) == approx((45.83223, 20.26418))
    assert solve(nodes, utility={"risk_tolerance": 0.001})["value"] == approx(40, abs=0.01)


def test_shachters_umbrella_has_no_first_choice():
    nodes = {
        "weather": {"chance": ["dry", "rain"], "p": [0.7, 0.3]},
        "forecast": {
            "chance": ["sunny", "cloudy", "rainy"],
            "given": "weather",
            "p": [[0.7, 0.2, 0.1], [0.15, 0.25, 0.6]],
        },
        "umbrella": {"decision": ["take", "leave"], "given": "forecast"},
        "comfort": {"given": ["umbrella", "weather"], "payoff": [[20, 70], [100, 0]]},
    }
    found = solve(nodes)
    assert (found["value"], found["decision"], found["options"]) == (approx(77), None, {})
    assert [step["choose"] for step in found["policy"]] == ["leave", "leave", "take"]
    assert found["evpi_of"] == approx({"weather": 14, "forecast": 0})


def test_declared_order_settles_decisions_and_recall_carries_what_was_seen():
    nodes = {
        "coin": COIN,
        "look": {"decision": ["once"], "given": "coin"},
        "call": {"decision": ["heads", "tails"]},
        "win": {"given": ["call", "coin"], "payoff": [[1, 0], [0, 1]]},
    }
    found = solve(nodes)
    assert found["value"] == 1
    assert found["remarks"] == [
        "The arrows leave the order of decisions open, so it is as declared: look then call."
    ]
    assert solve(dict(reversed(nodes.items())))["value"] == 0.5
    assert solve(nodes, recall="limited")["value"] == 0.5
    assert answer("solve", WILDCATTER)["remarks"] == []


def test_a_result_gives_away_the_decision_to_test():
    found = answer("solve", WILDCATTER, "--given", "structure=open")
    assert found["options"] == approx({"yes": 22.857143, "no": -10})
    assert found["policy"][0]["given"] == {"test": "yes", "structure": "open"}


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        (
            "wildcatter-diagram",
            ["test=no", "structure=open"],
            "cannot happen: its probability is 0",
        ),
        ("wildcatter-diagram", ["oil=damp"], "unknown outcome 'damp'"),
        ("wildcatter-diagram", ["oyl=dry"], "did you mean 'oil'?"),
        ("wildcatter-diagram", ["oil=dry", "oil=wet"], "--given names 'oil' twice"),
        ("wildcatter-diagram", ["fee=10"], "--given cannot name 'fee', an amount"),
        ("pig-breeding", ["test2=positive"], "comes after the decision 'month1'"),
        ("launch", ["size=big"], "--given size needs a plain number, not 'big'"),
    ],
)
def test_evidence_that_is_refused(name, given, message):
    assert message in refusal("solve", sample(name), *[f"--given={pair}" for pair in given])


def test_much_evidence_does_not_underflow():
    reading = {
        "chance": ["rare", "usual"],
        "given": "coin",
        "p": [[0.01, "rest"], [0.0101, "rest"]],
    }
    nodes = {"coin": COIN, "u": {"given": "coin", "payoff": [1, 0]}} | {
        f"r{i}": reading for i in range(200)
    }
    found = api.solve(api.load({"diagram": nodes}), {f"r{i}": "rare" for i in range(200)})
    assert found.value == approx(1 / (1 + 1.01**200))


def test_a_node_that_a_decision_affects_has_no_price():
    found = answer("solve", WILDCATTER, "--evpi", "structure")
    assert found["evpi_of"] == {"structure": None}
    assert "A decision affects structure" in found["remarks"][0]
    assert "--evpi needs a chance node" in refusal("solve", WILDCATTER, "--evpi", "drill")


def test_observations_that_are_not_requisite_are_dropped():
    rumour = {"chance": ["up", "down"], "given": "mood", "p": [[0.8, 0.2], [0.3, 0.7]]}
    nodes = {"mood": COIN, "coin": COIN} | {f"rumour{i}": rumour for i in range(60)}
    nodes["call"] = {"decision": ["heads", "tails"], "given": list(nodes)[1:]}
    nodes["win"] = {"given": ["call", "coin"], "payoff": [[1, 0], [0, 1]]}
    found = solve(nodes, "--evpi", "mood")
    assert [step["given"] for step in found["policy"]] == [{"coin": "heads"}, {"coin": "tails"}]
    assert (found["value"], found["evpi_of"]) == (1, {"mood": 0})


def test_a_long_chain_agrees_with_dynamic_programming():
    p, gain = (
        np.array([[[0.7, 0.3], [0, 1]], [[0.9, 0.1], [0.8, 0.2]]]),
        np.array([[10, 2], [4, -3]]),
    )
    nodes, value = {"s0": {"chance": ["good", "worn"], "p": [1, 0]}}, np.zeros(2)
    for now in range(150):
        given = [f"d{now}", f"s{now}"]
        nodes[f"d{now}"] = {"decision": ["run", "repair"], "given": given[1:]}
        nodes[f"u{now}"] = {"given": given, "payoff": gain}
        nodes[f"s{now + 1}"] = {"chance": ["good", "worn"], "given": given, "p": p}
        value = (gain + p @ value).max(axis=0)
    found = api.solve(api.load({"diagram": nodes}), rows=None)
    assert (found.value, found.spread.mean) == approx((value[0], value[0]))
    assert (len(found.policy), found.profile_exact) == (299, True)


def test_a_wide_network_keeps_the_mean_and_spread_of_a_binned_profile():
    stakes = np.sqrt(np.arange(2, 42))
    nodes = {f"c{i}": COIN for i in range(40)}
    nodes |= {f"u{i}": {"given": f"c{i}", "payoff": [x, 0]} for i, x in enumerate(stakes)}
    found = api.solve(api.load({"diagram": nodes}))
    assert not found.profile_exact
    assert found.spread.mean == approx(stakes.sum() / 2)
    assert found.spread.sd == approx(np.linalg.norm(stakes) / 2, rel=1e-3)
    assert "--evpi NAME" in found.remarks[0]


def test_a_diagram_too_large_is_refused_with_its_size_and_node():
    # Beliefs alone would solve it, but they do not carry the total that a utility needs.
    message = refusal("solve", {"diagram": pigs(30), "utility": {"risk_tolerance": 500}})
    assert "too many numbers in one table" in message
    assert "  health6:" in message
    assert "where the limit is 40,000,000" in message
    assert "'recall: limited'" in message


def strategies(pairs, worth):
    costs, effects = map(list, zip(*pairs, strict=True))
    nodes = {
        "plan": {"decision": list("abcde"[: len(pairs)])},
        "result": {"given": "plan", "cost": costs, "effect": effects},
    }
    found = solve(nodes, willingness_to_pay=worth)
    best = {
        one["strategy"]: one["icer"] for one in found["frontier"] if one["status"] == "frontier"
    }
    return found["value"], best


def test_cost_effectiveness():
    assert strategies([(0, 0), (30, 1), (70, 2), (120, 3), (130, 10)], 20) == (
        70,
        {"a": None, "e": 13},
    )
    assert strategies([(10, 5), (12, 4), (15, 5)], 1)[1] == {"a": None}
    assert strategies([(5000, 1), (0, 0)], 25000) == (20000, {"b": None, "a": 5000})


def test_the_traced_frontier_has_the_corners_of_the_listed_one(monkeypatch):
    nodes = pigs(3) | {"sale": {"given": "health3", "effect": [0, 1]}}
    listed = solve(nodes, "--rows", "2000", willingness_to_pay=700)
    monkeypatch.setattr("bayesdec_cli.kinds.diagram.solve._MOST_HISTORIES", 1)
    traced = solve(nodes, willingness_to_pay=700)
    assert (len(listed["frontier"]), traced["frontier_complete"]) == (64, False)
    corners = [one["effect"] for one in listed["frontier"] if one["status"] == "frontier"]
    assert [one["effect"] for one in traced["frontier"]] == approx(corners)


def uncertain_wildcatter(**top):
    text = (
        WILDCATTER.read_text()
        .replace("0.5, 0.3, 0.2", "dry, 0.2, rest")
        .replace("yes: 10", "yes: fee")
    )
    return api.load(
        yaml.load(text, yaml.BaseLoader) | {"parameters": {"dry": 0.5, "fee": 10}} | top
    )


CASES = {"dry": np.array([0.1, 0.5, 0.7, 0.78]), "fee": np.array([1.0, 10, 3, 2])}


@pytest.mark.parametrize("top", [{}, {"recall": "limited"}, {"utility": "log(x + 300)"}])
@pytest.mark.parametrize("given", [(), (("structure", "open"),)])
def test_a_batch_equals_its_cases(top, given):
    problem = uncertain_wildcatter(**top)
    folded = fold(problem, CASES, given)
    for at, (dry, fee) in enumerate(zip(*CASES.values(), strict=True)):
        alone = api.solve(api.load(problem, {"dry": dry, "fee": fee}), given)
        assert (-folded.losses[:, at]).tolist() == approx(list(alone.options.values()))
        assert folded.options[folded.choice[at]] == alone.decision


@pytest.mark.parametrize("top", [{}, {"recall": "limited"}])
def test_a_pooled_policy_is_the_best_at_the_mean_and_can_be_followed(top):
    problem, chooser = uncertain_wildcatter(**top), Chooser(pooled=True)
    pooled = fold(problem, CASES, (), chooser)
    at_mean = api.solve(api.load(problem, {name: cases.mean() for name, cases in CASES.items()}))
    assert -pooled.loss.mean() == approx(at_mean.value)
    assert fold(problem, CASES, (), Chooser(chooser.policy())).loss == approx(pooled.loss)


def test_a_fold_gives_the_likelihood_of_the_evidence():
    folded = fold(uncertain_wildcatter(), CASES, (("structure", "open"),))
    assert np.exp(folded.log_evidence) == approx(0.3 * CASES["dry"] + 0.4 * (1 - CASES["dry"]))


def test_the_picture_names_every_node(tmp_path):
    printed("solve", WILDCATTER, "--plot", tmp_path / "d.svg", "--chart", "diagram")
    drawn = (tmp_path / "d.svg").read_text()
    assert all(
        f">{name}<" in drawn for name in ("oil", "test", "structure", "drill", "fee", "profit")
    )


@pytest.mark.parametrize("stake", [0.1, 0.3, 0.7, 1.1, 2.3])
def test_under_limited_recall_tied_openings_each_have_their_own_sequel(stake):
    nodes = {
        "first": {"decision": ["a", "b"]},
        "luck": {"chance": ["x", "y", "z"], "p": [0.1, 0.2, 0.7]},
        "second": {"decision": ["a", "b"]},
        "gain": {"given": ["first", "second", "luck"]},
    }
    nodes["gain"]["payoff"] = [[[stake, stake, stake], 0], [0, [3 * stake, 0, stake]]]
    found = answer("solve", {"recall": "limited", "diagram": nodes})
    assert found["options"] == approx({"a": stake, "b": stake})


def test_a_long_policy_is_refused_before_it_is_found(monkeypatch):
    monkeypatch.setattr("bayesdec_cli.kinds.diagram.elimination.Elimination.run", None)
    sign = {"chance": ["high", "low"], "given": "state", "p": [[0.6, 0.4], [0.3, 0.7]]}
    signs = {f"sign{at}": sign for at in range(22)}
    nodes = signs | {
        "state": {"chance": ["up", "down"], "p": [0.5, 0.5]},
        "bet": {"decision": ["up", "down"], "given": list(signs)},
        "win": {"given": ["bet", "state"], "payoff": [[1, 0], [0, 1]]},
    }
    assert "4,194,304" in refusal("solve", {"diagram": nodes}, "--format", "csv")


def signs(count, rows):
    nodes = {"state": {"chance": ["up", "mid", "down"], "p": [0.3, 0.3, 0.4]}}
    names = [f"sign{at}" for at in range(count)]
    nodes |= {name: {"chance": ["high", "low"], "given": "state", "p": rows} for name in names}
    nodes["bet"] = {"decision": ["up", "down"], "given": names}
    nodes["win"] = {"given": ["bet", "state"], "payoff": [[1, 0, 0], [0, 0, 1]]}
    return {"diagram": nodes}


@pytest.mark.parametrize("recall", [{}, {"recall": "limited"}])
def test_a_sure_outcome_in_one_hidden_state_does_not_delay_the_refusal(recall, monkeypatch):
    monkeypatch.delattr("bayesdec_cli.kinds.diagram.solve.JunctionTree")
    problem = signs(22, [[0.6, 0.4], [1, 0], [0.3, 0.7]]) | recall
    assert "listed whole: 4,194,304" in refusal("solve", problem, "--format", "csv")


def test_a_policy_that_sure_outcomes_keep_short_is_listed():
    listed = printed("solve", signs(20, [[1, 0], [1, 0], [0, 1]]), "--format", "csv")
    assert len(listed.splitlines()) == 3
