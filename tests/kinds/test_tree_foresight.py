"""Perfect information on several events of a tree together, against formulae and diagrams."""

import pytest
from scipy import stats
from support import answer, refusal


def gain(mean, sd):
    """E max(X, 0) - E X for a normal X whose mean is above 0."""
    return sd * stats.norm.pdf(mean / sd) - mean * stats.norm.sf(mean / sd)


def bet(gamble):
    return {"tree": {"decision": "d", "options": {"go": gamble, "stop": {"payoff": 0}}}}


def drawn(payoff, **distributions):
    node = {"payoff": payoff}
    for name, text in reversed(distributions.items()):
        node = {"chance": text, "name": name, "then": node}
    return node


def coin(name, p, heads, tails):
    return {"chance": name, "outcomes": {"up": {"p": p, **heads}, "down": {"p": "rest", **tails}}}


def test_one_event_may_depend_on_the_other():
    after = [coin("b", p, {"payoff": 10}, {"payoff": -10}) for p in (0.8, 0.3)]
    problem = bet(coin("a", 0.5, {"payoff": 1, **after[0]}, {"payoff": -12, **after[1]}))
    found = answer("solve", problem, "--evpi", "b,a", "--evpi", "b")["evpi_of"]
    assert found == {"b,a": pytest.approx(0.5 * 0.8 * 11), "b": None}
    assert "unknown chance node 'c'" in refusal("solve", problem, "--evpi", "a,c")


def test_a_choice_that_moves_one_event_leaves_no_price():
    gambles = {f"p={p}": coin("b", p, {"payoff": 10}, {"payoff": -10}) for p in (0.8, 0.3)}
    problem = bet(coin("a", 0.5, {"decision": "e", "options": gambles}, {}))
    assert answer("solve", problem, "--evpi", "a,b")["evpi_of"] == {"a,b": None}


@pytest.mark.parametrize(
    ("asked", "sd"), [("a", 2), ("a,b", 5**0.5), ("c,e", 2**0.5), ("e,a,b,c", 7**0.5)]
)
def test_continuous_events(asked, sd):
    unit = "normal(0, 1)"
    problem = bet(
        drawn("a + b + c + e + g", a="normal(1, 1)", b="normal(a - 1, 1)", c=unit, e=unit, g=unit)
    )
    found = answer("solve", problem, "--evpi", asked)["evpi_of"][asked]
    assert found == pytest.approx(gain(1, sd), abs=1e-3)


def test_a_listed_event_with_a_count_that_depends_on_it():
    counts = [drawn("n - 3", n=f"poisson({rate})") for rate in (1, 4)]
    found = answer("solve", bet(coin("a", 0.5, *counts)), "--evpi", "n,a")["evpi_of"]
    nodes = {
        "a": {"chance": ["up", "down"], "p": [0.5, 0.5]},
        "n": {"given": ["a"], "chance": {"up": "poisson(1)", "down": "poisson(4)"}},
        "d": {"decision": ["go", "stop"]},
        "v": {"given": ["d"], "payoff": {"go": "n - 3", "stop": 0}},
    }
    assert found == pytest.approx(answer("solve", {"diagram": nodes}, "--evpi", "n,a")["evpi_of"])
