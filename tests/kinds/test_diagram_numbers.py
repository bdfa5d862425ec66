"""Nodes of whole numbers, and nodes that are functions of others."""

from itertools import product
from math import exp, factorial

import pytest
from support import answer, refusal

PAPERS = """
parameters:
  shelf: {value: 8, range: [1, 12]}
  most: 6
  price: {value: 5, range: [1, 9]}
diagram:
  order: {decision: 0..shelf}
  demand: {chance: 1..most}
  sold: {is: "min(order, demand)"}
  takings: {is: price * sold}
  profit: {payoff: takings - 2 * order}
"""


def papers(shelf=8, most=6, price=5):
    return max(
        sum(price * min(order, demand) for demand in range(1, most + 1)) / most - 2 * order
        for order in range(int(shelf) + 1)
    )


@pytest.mark.parametrize("given", [{}, {"shelf": 2}, {"shelf": 30, "most": 40}, {"price": 2.7}])
def test_the_newsvendor_follows_its_parameters(given):
    found = answer("solve", PAPERS, *[f"--set={name}={x}" for name, x in given.items()])
    assert found["value"] == pytest.approx(papers(**given))
    assert len(found["options"]) == given.get("shelf", 8) + 1
    assert list(found["evpi_of"]) == ["demand"]


@pytest.mark.parametrize("name", ["shelf", "price"])
def test_a_sweep_moves_the_ends_and_the_values(name):
    found = answer("sensitivity", PAPERS, "--vary", name)
    for point in found["one_way"]["rows"]:
        assert point["value"] == pytest.approx(papers(**{name: point["at"]}))


def test_a_decision_sees_only_the_value_and_tables_nest_by_it():
    text = """
    diagram:
      a: {chance: 1..3, p: a / 6}
      b: {chance: 0..1, p: [0.25, rest]}
      sky: {chance: [sun, rain], p: [0.5, 0.5]}
      odd: {is: {sun: a + b > 2, rain: 0}, given: [sky]}
      bet: {decision: [yes, no], given: [odd]}
      win: {given: [bet, odd], payoff: {yes: {0: a - 2.2, 1: a - 2}, no: 0}}
    """
    gains = [0, 0]
    for a, b, sun in product((1, 2, 3), (0, 1), (0, 1)):
        odd = sun and a + b > 2
        gains[odd] += a / 6 * (0.25, 0.75)[b] / 2 * (a - (2 if odd else 2.2))
    assert answer("solve", text)["value"] == pytest.approx(sum(max(g, 0) for g in gains))


def test_a_function_of_a_count_is_exact():
    text = """
    diagram:
      first: {decision: 0..4}
      demand: {chance: poisson(2)}
      left: {is: "max(0, first - demand)"}
      second: {decision: 0..3, given: [left]}
      profit: {payoff: "3 * (first - left) - first - second + 2 * min(left + second, 2)"}
    """
    p = [exp(-2) * 2**k / factorial(k) for k in range(40)]
    best = max(
        sum(
            chance * (2 * first - 3 * left + 4 - max(2 - left, 0))
            for k, chance in enumerate(p)
            for left in [max(0, first - k)]
        )
        for first in range(5)
    )
    assert answer("solve", text)["value"] == pytest.approx(best)


def test_a_function_of_continuous_nodes():
    text = """
    diagram:
      a: {chance: "normal(0, 3)"}
      b: {chance: "normal(0, 4)"}
      both: {is: a + b}
      go: {decision: [yes, no], given: [both]}
      gain: {given: [go], payoff: {yes: both, no: 0}}
    """
    assert answer("solve", text)["value"] == pytest.approx(5 * 0.39894228, rel=2e-3)


def test_an_unseen_function_of_continuous_nodes_costs_no_accuracy():
    text = """
    parameters: {fixed: {value: 2, range: [0, 4]}}
    diagram:
      a: {chance: "normal(1, 3)"}
      b: {chance: "normal(0, 4)"}
      both: {is: a + b}
      margin: {is: both - fixed}
      go: {decision: [yes, no]}
      gain: {given: [margin, go], payoff: {yes: margin > 0, no: 0}}
    """
    assert answer("solve", text)["value"] == pytest.approx(0.42074029, abs=2e-4)
    assert answer("sensitivity", text)["parameters"]["fixed"]["low"]["value"] == pytest.approx(
        0.57925971, abs=2e-3
    )
    assert answer("solve", text, "--evpi", "both")["evpi_of"] == {
        "both": pytest.approx(0, abs=1e-6)
    }


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("a: {decision: 5..2}", "no whole number lies between the ends of 'a'"),
        ("a: {decision: 0..1e9}", "too many values of one node"),
        ("a: {chance: 1..3, p: a / 5}", "p of 'a' adds up to 1.2, not 1"),
        ("a: {is: b}, b: {is: a + 1}", "the diagram has a cycle"),
        ("a: {is: 1 / b}, b: {chance: 0..2}", "is infinite or too large when b = 0"),
        ("a: {is: 1, p: [1]}", "'p' goes with a list of outcomes"),
        ("a: {decision: 0..top}", "unknown name 'top'"),
    ],
)
def test_faults(nodes, message):
    assert message in refusal("solve", f"diagram: {{{nodes}, gain: {{payoff: a}}}}")
