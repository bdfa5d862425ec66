"""Faults in influence diagrams, each with its text and its place."""

import pytest
from support import answer, invoke, refusal

START = "diagram:\n  a: {chance: [x, y], p: [0.5, 0.5]}\n  u: {payoff: 1}\n"


@pytest.mark.parametrize(
    ("node", "place", "message"),
    [
        ("b: {decision: [s], given: [aa]}", "4:30", "unknown node 'aa'"),
        ("b: {decision: [s], given: [a, A]}", "4:33", "duplicate parent 'a'"),
        ("b: {decision: [s], given: [b]}", "4:29", "the diagram has a cycle: b -> b"),
        ("b: {decision: [s], given: [u]}", "4:29", "'u' cannot be a parent"),
        ("b: {given: [a]}", "4:3", "node 'b' is of no kind"),
        ("b: {decision: [s], cost: 1}", "4:28", "node 'b' has both 'decision' and 'cost'"),
        ("b: {chance: [s]}", "4:3", "chance node 'b' lacks 'p'"),
        ("b: {decision: [s], p: [1]}", "4:25", "'p' goes with a list of outcomes"),
        ("b: {decision: [s], points: 3}", "4:30", "'points' goes with a distribution"),
        ("b: {chance: [s, t], p: [-0.5, 1.5]}", "4:27", "probability of 's' in p of 'b' is -0.5"),
        (
            "b: {chance: [s], given: a, p: [[1], [0.9]]}",
            "4:39",
            "p of 'b' given a = y adds up to 0.9",
        ),
        ("b: {chance: [s], given: a, p: [[1], [0]]}", "4:39", "p of 'b' given a = y adds up to 0,"),
        ("b: {chance: [s], p: [[1], [1]]}", "4:23", "p of 'b' is nested deeper than 'given' goes"),
        ("b: {given: a, payoff: {x: 1}}", "4:25", "payoff of 'b' lacks outcome 'y'"),
        ("b: {payoff: {x: 1, y: 2}}", "4:15", "expected a number, found a mapping"),
        ("b: {loss: 1}", "4:13", "a file uses 'loss' or 'payoff', never both"),
        ("b: {cost: 1e308}", "4:3", "cost of 'b' is too large to add up"),
        ("b: {effect: 1}", "4:15", "an 'effect' needs 'willingness_to_pay'"),
        ("b: {chance: 'dirichlet(1, 1)'}", "4:15", "a chance node is one number"),
        ("b: {chance: 'beta(1, 1)', points: 1e7}", "4:37", "too many points for one distribution"),
        ("b: {chance: 'beta(1, 1)'}\nparameters: {B: 1}", "4:3", "'b' names both a parameter and"),
    ],
)
def test_a_fault_is_placed(node, place, message):
    assert f":{place}: error: {message}" in refusal("solve", f"{START}  {node}\n")


def test_a_cycle_is_spelt_out_with_the_other_faults():
    text = START + "  b: {decision: [s], given: d}\n  c: {decision: [s], given: b}\n"
    message = refusal("solve", text + "  d: {decision: [s], given: c}\n  v: {payoff: nine}\n")
    assert ":4:29: error: the diagram has a cycle: b -> c -> d -> b" in message
    assert ":7:15: error: unknown name 'nine'" in message


def test_a_diagram_needs_amounts():
    assert "the diagram has no amounts" in refusal("solve", "diagram: {d: {decision: [a, b]}}")


BLANK = """
    parameters: {slip: 0}
    diagram:
      a: {chance: [x, y], p: [0.25, 0.75]}
      copy: {chance: [x, y], given: a, p: [[rest, slip], [0, 1]]}
      b: {chance: [1, 5], given: [a, copy], p: [[[1, 0], [0, 0]], [[0, 0], [0, 1]]]}
      u: {payoff: b}
"""


def test_a_row_of_zeros_is_allowed_only_where_its_parents_cannot_occur():
    assert answer("solve", BLANK)["value"] == 4
    message = refusal("solve", BLANK, "--set", "slip=0.1")
    assert ":5:54: error: p of 'b' given a = x, copy = y adds up to 0, not 1" in message


def test_a_table_nests_past_a_distribution_and_may_name_a_numbered_parent():
    text = """
        diagram:
          u: {given: [size, n, d], payoff: {1: size, 2: {a: n * size, b: 10 * n}}}
          size: {chance: "uniform(0, 6)"}
          n: {chance: [1, 2], p: {2: 0.25, 1: rest}}
          d: {decision: [a, b]}
    """
    assert answer("solve", text)["options"] == pytest.approx({"a": 3.75, "b": 7.25})


def test_check_finds_a_row_of_zeros_that_can_be_reached(tmp_path):
    path = tmp_path / "zeros.yaml"
    path.write_text(
        "diagram:\n"
        "  a: {chance: [x, y, z], p: [0.5, 0.5, 0]}\n"
        "  b: {chance: [u, v], given: a, p: [[1, 0], [0, 0], [0, 0]]}\n"
        "  gain: {given: b, payoff: [1, 2]}\n"
    )
    result = invoke("check", path)
    assert result.exit_code == 2
    assert "zeros.yaml:3:45: error: p of 'b' given a = y adds up to 0" in result.stderr
    assert "a = z" not in result.stderr
