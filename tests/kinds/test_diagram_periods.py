"""Diagrams with `periods`: published values, plain recursions, and what a user is told."""

from functools import cache

import numpy as np
import periods
import pytest
from scipy import stats
from support import answer, printed, refusal, sample

approx = pytest.approx


def given(*history):
    return [word for one in history for word in ("--given", one)]


def test_the_pig_of_lauritzen_and_nilsson(tmp_path):
    assert answer("solve", periods.pigs(3, tmp_path))["value"] == approx(729.225)
    forgetful = answer("solve", periods.pigs(3, tmp_path, recall="limited"))
    assert forgetful["value"] == approx(726.8121)


def test_a_long_chain_stays_exact(tmp_path):
    found = answer("solve", periods.pigs(119, tmp_path))
    assert (found["value"], found["optimum"]) == (approx(650.137733), "global")


def test_an_inventory_equals_value_iteration_and_is_told_as_a_level():
    units, worth = np.arange(51), np.zeros(51)
    left = np.maximum(units[:, None] - np.arange(60), 0)
    order, chances = units - units[:, None], stats.poisson.pmf(np.arange(60), 5)
    for _ in range(800):
        stocked = (8 * (units[:, None] - left) - 0.1 * left + 0.97 * worth[left]) @ chances
        each = np.where(order < 0, -np.inf, stocked - 3 * order - 20 * (order > 0))
        worth = each.max(axis=1)
    found = answer("solve", sample("restock"))
    assert found["value"] == approx(worth[0])
    level, last = each[0].argmax(), np.flatnonzero(each.argmax(axis=1) > units).max()
    rule = found["policy"][0]
    assert (rule["ranges"], rule["up_to"]) == ({"stock": [None, last]}, level)


def test_the_bearing_equals_a_recursion_over_beliefs():
    wear = np.array([[0.9, 0.1], [0, 0.7]])
    readings = np.array([[0.1, 0.85], [0.9, 0.15]])

    @cache
    def running(good, quarters):
        """The cost from a quarter in which the pump runs, with this chance of a good bearing."""
        belief = np.array([good, 1 - good])
        surveyed = 2 + sum(settled(belief * row, quarters) for row in readings)
        return min(surveyed, settled(belief, quarters))

    def settled(mass, quarters):
        if quarters == 1:
            return 0
        renewed = 30 + running(0.9, quarters - 1) / 1.02
        after = mass @ wear
        # A seized bearing is overhauled, unless the last quarter has come.
        seized = 150 + (30 + running(0.9, quarters - 2) / 1.02 if quarters > 2 else 0)
        kept = after.sum() * running(round(after[0] / after.sum(), 12), quarters - 1)
        return min(mass.sum() * renewed, (kept + 0.3 * mass[1] * seized) / 1.02)

    text = sample("bearing").read_text(encoding="utf-8").replace("periods: 20", "periods: 10")
    assert answer("solve", text)["value"] == approx(running(1.0, 10), rel=1e-9)


def test_bounds_on_hidden_wear_are_within_the_tolerance(tmp_path):
    found = answer("solve", periods.inspection(tmp_path))
    assert found["optimum"] == "bounded"
    assert found["bound"] <= 76.8745
    assert 76.8707 <= found["value"] <= 1.001 * found["bound"]


def test_a_history_with_a_gap_names_what_is_still_to_be_given():
    history = given("pump=runs", "survey=no", "overhaul=no", "pump=runs")
    assert "also give vibration in period 1." in printed("solve", sample("bearing"), *history)
    found = answer("solve", sample("bearing"), *history, *given("vibration=not measured"))
    assert found["decision"] == "no"
    assert not any("also give" in remark for remark in found["remarks"])


def test_a_sweep_agrees_with_each_point_solved_alone():
    for name, parameter, ends in [
        ("restock", "delivery", (5, 60)),
        ("tiger", "heard", (0.7, 0.95)),
    ]:
        (swept,) = answer("sensitivity", sample(name), "--vary", parameter)["parameters"].values()
        alone = [answer("solve", sample(name), "--set", f"{parameter}={x}")["value"] for x in ends]
        assert [swept["low"]["value"], swept["high"]["value"]] == approx(alone, rel=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("discount: 1 / 0.97 - 1\n", "", "discount"),
        (", start: 0}", "}", "needs a 'start'"),
        ("  - stock + order <= shelf", "  - mean(total) >= 0", "bounds a statistic"),
        ("0.1 * unsold", "0.1 * unsold * period", "cannot be named where periods are endless"),
        ("storage: {", "storage: {at: end, ", "endless periods have no end"),
    ],
)
def test_a_fault_is_named_with_its_place(old, new, message):
    text = sample("restock").read_text(encoding="utf-8")
    assert old in text
    error = refusal("solve", text.replace(old, new))
    assert message in error
    assert "<stdin>:" in error


def test_robust_does_not_tell_numbered_rules_without_their_numbers():
    text = sample("bearing").read_text(encoding="utf-8").replace("periods: 20", "periods: 4")
    assert "Choose: the numbered rules that" in printed("robust", text)


def test_later_choices_on_a_hidden_state_adapt_to_what_is_learnt():
    text = """
parameters:
  gain: {distribution: "uniform(0, 40)"}
  scale: {distribution: "uniform(0.5, 1.5)"}
periods: 2
diagram:
  seam: {at: start, chance: [1, 0], p: [0.5, 0.5]}
  sign: {chance: [good, bad], given: [seam], p: [[0.8, 0.2], [0.2, 0.8]]}
  dig: {decision: [1, 0], given: [sign]}
  profit: {payoff: "scale * dig * if(seam, gain, -40)"}
"""
    # The scale changes no choice, so knowing the gain is as good as knowing all.
    found = answer("sensitivity", text, "--draws", "600")
    assert found["evppi"]["gain"] == approx(found["evpi"], rel=0.1)
    # Digging is regretted after one good sign if gain < 10, and after two if gain < 2.5.
    regret = (4 * 10 / 2 + 0.8 * 2.5 / 2) / 40
    assert found["evpi"] == approx(regret, abs=0.1)


def test_one_policy_for_an_uncertain_discount_weighs_each_rate_by_its_own_discount():
    text = """
parameters: {rate: {distribution: "uniform(0, 3)"}}
periods: 4
discount: rate
diagram:
  wait: {decision: [0, 1]}
  sooner: {payoff: "if(period == 3, 1 - wait, -wait)"}
  later: {payoff: "if(period == 4, 1.8 * previous.wait, 0)"}
"""
    # With b = 1 / (1 + rate), to wait in period 3 gives 1.8 E[b^3], which beats E[b^2] = 0.25.
    assert answer("solve", text)["value"] == approx(0.28125, rel=1e-4)


def drawn_after_its_arguments(distribution):
    """`c` is drawn between `a` and `b` and the node that names them."""
    return f"""
periods: 2
diagram:
  a: {{chance: [1, 5], p: [0.5, 0.5]}}
  b: {{chance: [3, 4], p: [0.5, 0.5]}}
  c: {{chance: [0, 1], p: [0.5, 0.5]}}
  y: {{chance: "{distribution}"}}
  v: {{payoff: c * y^2}}
"""


@pytest.mark.parametrize(
    ("distribution", "mean_square"),
    [("normal(0, variance=a + b)", 3 + 3.5), ("gamma(mean=b, sd=a)", 12.5 + 13)],
)
def test_a_distribution_may_be_stated_by_other_arguments_than_its_own(distribution, mean_square):
    found = answer("solve", drawn_after_its_arguments(distribution))
    assert found["value"] == approx(2 * 0.5 * mean_square, rel=2e-3)


def test_percentiles_that_cannot_be_fitted_are_refused_by_the_nodes_that_they_name():
    error = refusal("solve", drawn_after_its_arguments("normal(p10=a, p90=b)"))
    assert "percentiles must rise, and these are p10=5, p90=3 when a = 5" in error
