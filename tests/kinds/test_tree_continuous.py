"""Continuous chance nodes in trees, against closed forms."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import answer, fold, refusal, sample

from bayesdec_cli import api
from bayesdec_cli.policy.choice import Chooser

Z = NormalDist()


def excess(mean, sd):
    """E max(X, 0) for a normal X."""
    return sd * Z.pdf(mean / sd) + mean * Z.cdf(mean / sd)


def draw(distribution, name="x", **rest):
    return {"chance": distribution, "name": name, **rest}


def bet(payoff, name="d"):
    return {"decision": name, "options": {"go": {"payoff": payoff}, "stay": {"payoff": 0}}}


def solve(tree, given=(), **keys):
    return api.solve(api.load({"tree": tree, **keys}), given)


@settings(max_examples=8)
@given(st.floats(-3, 3), st.floats(1, 5))
def test_normal_evpi(mean, sd):
    options = {"go": draw(f"normal({mean}, {sd})", payoff="x"), "stay": {"payoff": 0}}
    found = solve({"decision": "d", "options": options})
    assert found.evpi_of["x"] == pytest.approx(excess(-abs(mean), sd), abs=1e-5)
    assert found.value == pytest.approx(max(mean, 0), abs=1e-9)


@settings(max_examples=8)
@given(st.floats(60, 140))
def test_newsvendor(order):
    found = solve(draw("normal(100, 20)", cost=3 * order, payoff=f"5 * min(x, {order})"))
    assert found.value == pytest.approx(2 * order - 5 * excess(order - 100, 20), rel=1e-6)


def test_each_draw_of_one_name_has_a_range_of_its_own():
    def offer(name, otherwise):
        options = {"take": {"payoff": "x"}, "wait": otherwise}
        return draw("uniform(0, 1)", decision=name, options=options)

    rows = solve(offer("first", {"then": offer("second", {"payoff": 0.5})})).policy
    (late,) = [row for row in rows if (row.node, row.choose) == ("second", "take")]
    first, second = pytest.approx(0.625, abs=1e-4), pytest.approx(0.5)
    assert late.ranges == {"x": [None, first], "x (2)": [second, None]}
    assert late.probability == pytest.approx(0.625 * 0.5, abs=1e-4)


def test_a_decision_that_sees_the_value_has_thresholds():
    refuse, accept = answer("solve", sample("offer"))["policy"][1:]
    assert refuse["ranges"] == {"offer": [None, pytest.approx(95)]}
    assert accept["ranges"] == {"offer": [pytest.approx(95), None]}
    assert accept["probability"] == pytest.approx(Z.cdf(0.25), rel=1e-9)
    assert accept["value"] == pytest.approx(96 + 20 * Z.pdf(0.25) / Z.cdf(0.25))


def test_two_thresholds_and_whole_numbers():
    found = solve(draw("uniform(-3, 3)", **bet("1 - x^2")))
    assert [step.choose for step in found.policy] == ["stay", "go", "stay"]
    assert found.policy[1].ranges["x"] == pytest.approx([-1, 1], abs=1e-5)
    found = solve(draw("binomial(4, 0.5)", **bet("x - 2.5")))
    assert [step.ranges["x"] for step in found.policy] == [[0, 2], [3, 4]]
    assert (found.value, found.profile_exact) == (pytest.approx(3.5 / 16), True)
    assert solve(draw("poisson(3)", **bet("x - 2.5"))).policy[1].ranges == {"x": [3, None]}


def test_a_probability_may_name_the_value_and_evidence_then_moves_it():
    outcomes = {"heads": {"p": "x", "payoff": "x"}, "tails": {"p": "rest", "payoff": "x"}}
    tree = draw("beta(2, 3)", then={"chance": "toss", "outcomes": outcomes})
    assert solve(tree).value == pytest.approx(2 / 5)
    assert solve(tree, {"toss": "heads"}).value == pytest.approx(3 / 6)


def test_a_value_that_is_seen_tells_about_what_came_before():
    outcomes = {
        "high": {"p": 0.5, "payoff": 1} | draw("normal(1, 1)"),
        "low": {"p": 0.5} | draw("normal(0, 1)"),
    }
    found = solve({"chance": "state", "outcomes": outcomes}, {"x": 2})
    assert found.value == pytest.approx(1 / (1 + math.exp(-1.5)))


def test_nested_nodes_and_a_choice_on_both():
    found = solve(draw("normal(1, 3)", then=draw("normal(x, 4)", "y", **bet("y"))))
    assert found.value == pytest.approx(excess(1, 5), rel=1e-4)
    found = solve(draw("normal(1, 3)", then=draw("normal(0, 4)", "y", **bet("x + y"))))
    assert found.value == pytest.approx(excess(1, 5), rel=1e-4)
    assert "several continuous values" in found.remarks[0]
    assert "Follow the policy below." in api.render(found)


def test_independent_draws_in_a_chain_do_not_multiply():
    subtrees = {
        f"s{at}": draw(
            "uniform(0, 1)",
            decision=f"d{at}",
            options={"take": {"payoff": "x"}, "pass": {"then": f"s{at + 1}"}},
        )
        for at in range(15)
    }
    found = solve({"then": "s0"}, subtrees=subtrees | {"s15": {"payoff": 0}})
    value = 0
    for _ in range(15):
        value = (1 + value**2) / 2
    assert (found.value, found.spread.mean) == pytest.approx((value, value))


def test_a_sum_of_skewed_draws_keeps_its_spread():
    tree, sigmas = {"payoff": 0}, (0.5, 1, 1.5, 1)
    for at, sigma in enumerate(sigmas):
        tree = draw(f"lognormal(0, {sigma})", f"x{at}", payoff=f"x{at}", then=tree)
    variance = sum(math.expm1(sigma**2) * math.exp(sigma**2) for sigma in sigmas)
    assert solve(tree).spread.sd == pytest.approx(variance**0.5, rel=1e-3)


def test_utility_over_a_continuous_total():
    tree = draw("normal(10, 4)", payoff="x")
    assert solve(tree, utility={"risk_tolerance": 8}).value == pytest.approx(9)
    tree = draw("lognormal(1, 0.5)", "y", payoff="y", **bet(0))
    assert solve(tree, utility="log(x)").value == pytest.approx(math.e)


def test_the_frontier_of_thresholds_is_traced():
    options = {"treat": {"cost": 10, "effect": "x"}, "wait": {}}
    found = solve(draw("uniform(0, 1)", decision="d", options=options), willingness_to_pay=20)
    best = max(found.frontier, key=lambda one: one.net_benefit)
    assert (best.strategy, found.frontier_complete) == (
        "wait if x <= 0.5; treat if x >= 0.5",
        False,
    )
    assert (best.cost, best.effect) == pytest.approx((5, 3 / 8), rel=1e-3)


def test_points_overrides_the_refinement():
    assert len(solve(draw("normal(0, 1)", payoff="x", points=3)).profile) == 3


def test_too_many_points_together_are_refused():
    inner = draw("normal(0, 1)", "y", points=10**5, payoff="x * y")
    message = refusal("solve", {"tree": draw("normal(0, 1)", points=10**5, then=inner)})
    assert "too many numbers in one table" in message


def test_a_mean_that_does_not_exist_is_refused():
    assert "does not exist" in refusal("solve", {"tree": draw("pareto(1, 0.9)", payoff="x")})


def test_a_batch_and_the_best_fixed_threshold():
    tree = api.load({"parameters": {"m": 0}, "tree": draw("normal(0, 1)", **bet("x + m"))})
    fixed = {"m": np.array([-1.0, 0.0, 2.5])}
    assert -fold(tree, fixed).loss == pytest.approx([excess(m, 1) for m in fixed["m"]], rel=1e-3)
    pooled = fold(tree, fixed, (), Chooser(pooled=True))
    assert -pooled.loss.mean() == pytest.approx(excess(0.5, 1), rel=1e-3)


def test_nor_do_those_written_one_inside_another():
    tree, value = {"payoff": 0}, 0
    for at in range(5):
        options = {"take": {"payoff": f"x{at}"}, "pass": tree}
        tree = draw("uniform(0, 1)", f"x{at}", decision=f"d{at}", options=options)
        value = (1 + value**2) / 2
    assert solve(tree).value == pytest.approx(value)


def test_a_utility_still_sees_the_total_of_nested_draws():
    tree = draw("normal(0, 1)", payoff="x", then=draw("normal(0, 2)", "y", payoff="y"))
    found = solve(tree, utility="-exp(-x / 5) + 0 * x^3")
    assert found.value == pytest.approx(-0.5)


def test_a_comparison_has_its_exact_chance():
    assert solve(draw("uniform(0, 10)", payoff="if(x > 7, 100, 0)")).value == pytest.approx(30)


def test_the_worst_case_of_an_endless_tail_is_refused():
    problem = {"criterion": "worst-case", "tree": draw("normal(20, 1)", payoff="x")}
    assert "does not exist" in refusal("solve", problem)


def test_a_sharp_reading_can_be_given():
    tree = draw("normal(0, 10)", payoff="x", then=draw("normal(x, 0.05)", "y"))
    assert solve(tree, {"y": 3}).value == pytest.approx(3, abs=1e-3)


def test_a_large_tree_may_mix_nodes_with_different_counts_of_points():
    options = {f"o{at}": draw(f"poisson({4 + at % 2})", **bet("x")) for at in range(200)}
    assert solve({"decision": "first", "options": options}).value == pytest.approx(5)


def test_a_count_may_depend_on_a_continuous_value():
    found = solve(draw("beta(2, 2)", then=draw("binomial(10, x)", "k", payoff="k^2")))
    assert found.value == pytest.approx(32)


def test_a_log_utility_tames_a_mean_that_does_not_exist():
    found = solve(draw("pareto(1, 0.8)", payoff="x"), utility="log(x)")
    assert found.value == pytest.approx(math.exp(1.25))
    found = solve(draw("geometric(0.5)", "n", payoff="2^n"), utility="log(x)")
    assert found.value == pytest.approx(2)
