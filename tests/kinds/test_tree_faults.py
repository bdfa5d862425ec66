"""Each fault in a tree, with its text and place."""

import pytest
from support import answer, refusal, run


def tree(*branches, node="chance: c\n  outcomes:", top=""):
    return f"tree:\n  {node}\n" + "".join(f"    {branch}\n" for branch in branches) + top


CHOICE = "decision: d\n  options:"
FAULTS = [
    (
        tree("a: {p: -0.5}", "b: {p: 1.5}"),
        "4:12: error: probability of 'a' in chance node 'c' is -0.5",
    ),
    (tree("a: {p: 0.5}", "b: {p: 0.6}"), "2:11: error: chance node 'c' adds up to 1.1, not 1"),
    (
        tree("a: {p: rest}", "b: {p: rest}"),
        "5:12: error: chance node 'c' has 'rest' more than once",
    ),
    (tree("a: {p: 1}", "b: {payoff: 1}"), "5:8: error: outcome 'b' lacks 'p'"),
    (tree("a: {p: 1}", node=CHOICE), "4:12: error: an option is chosen, so it has no 'p'"),
    (tree("a: 5", node=CHOICE), "4:8: error: expected a branch, found '5'"),
    (tree("a: {payof: 5}", node=CHOICE), "4:9: error: unknown key 'payof'"),
    (tree("a: {}", "A: {}", node=CHOICE), "5:5: error: duplicate option 'A'"),
    (tree("a: {p: 1, then: s}"), "4:21: error: unknown subtree 's'"),
    (tree("a: {p: 1, effect: 2}"), "4:23: error: an 'effect' needs 'willingness_to_pay'"),
    (tree("a: {p: 1, loss: 2}", "b: {p: 0, payoff: 1}"), "5:23: error: a file uses 'loss' or"),
    (tree("a: {p: 1, options: {b: {}}}"), "4:8: error: 'options' needs 'decision: NAME'"),
    (tree("a: {p: 1, decision: e}"), "4:25: error: decision 'e' lacks 'options'"),
    (tree("a: {p: 1, chance: e}"), "4:23: error: chance node 'e' lacks 'outcomes'"),
    (tree("a: {p: 1, chance: exponential(2)}"), "4:23: error: a chance node with a distribution"),
    (tree("a: {p: 1, with: {k: 1}}"), "4:25: error: unknown parameter 'k'"),
    (tree("a: {p: 1, with: {k: 1}}", "b: {p: 0, cost: k}"), "5:21: error: 'k' has no value here"),
    (
        tree("a: {p: 1, then: s}", top="subtrees:\n  s: {then: t}\n  t: {then: s}\n"),
        "error: the tree can go on for ever with no discount",
    ),
    (
        tree("a: {p: 1, then: s, decision: e, options: {b: {}}}", top="subtrees: {s: {cost: 1}}"),
        "4:8: error: a branch leads to one node, and this has 'then' and 'decision'",
    ),
    (tree("a: {p: 1, payoff: 1e308}"), "2:11: error: an amount here is too large a number"),
    ("tree: {payoff: 1}", "1:7: error: the tree needs a 'decision', a 'chance' or a 'markov' node"),
    ("tree: {markov: m, cycles: 3}", "1:16: error: Markov node 'm' lacks 'states'"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS)
def test_fault(text, message):
    assert message in refusal("solve", text)


def test_all_faults_at_once():
    text = tree("a: {cost: x, chance: c, outcomes: {u: {p: 2}}}", "b: {then: s}", node=CHOICE)
    assert refusal("solve", text).count("error:") == 3


def test_rounded_probabilities_are_rescaled_with_a_note():
    text = tree(*[f"{name}: {{p: 0.333, payoff: 3}}" for name in "abc"])
    assert "taken as rounded" in run("solve", text).stderr
    assert answer("solve", text)["value"] == pytest.approx(3)


def test_names_stay_names_and_keys_ignore_case():
    found = answer("solve", tree("yes: {Payoff: 1}", "no:", "010: {COST: 2}", node=CHOICE))
    assert found["options"] == {"yes": 1, "no": 0, "010": -2}
