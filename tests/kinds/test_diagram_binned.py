"""Running totals that are rounded to a grid, against recursion over every total."""

import numpy as np
import pytest
from support import fold

from bayesdec_cli import api
from bayesdec_cli.core.errors import ProblemError

YEARS = 11
UTILITIES = {
    "log(400 + x)": lambda x: np.log(400 + x),
    "sqrt(300 + x)": lambda x: np.sqrt(300 + x),
    "min(x, 60 + 0.2 * (x - 60))": lambda x: np.minimum(x, 60 + 0.2 * (x - 60)),
}


def machine(seed, utility):
    """A problem, its moves [option, state, next] and its payoffs [year, option, state]."""
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet([1, 1], (2, 2))
    payoffs = rng.uniform(-20, 30, (YEARS, 2, 2))
    nodes = {"s0": {"chance": ["a", "b"], "p": [0.5, 0.5]}}
    for t in range(YEARS):
        given = [f"d{t}", f"s{t}"]
        nodes[f"d{t}"] = {"decision": ["safe", "bold"], "given": [f"s{t}"]}
        nodes[f"s{t + 1}"] = {"chance": ["a", "b"], "given": given, "p": moves.tolist()}
        cells = [[f"scale * {cell!r}" for cell in row] for row in payoffs[t].tolist()]
        nodes[f"u{t}"] = {"given": given, "payoff": cells}
    problem = {"utility": utility, "parameters": {"scale": 1}, "diagram": nodes}
    return api.load(problem), moves, payoffs


def certain_equivalent(moves, payoffs, u):
    totals = np.zeros(())
    for year in payoffs:
        totals = totals[..., None, None] + year
    # [option 0, state 0, option 1, state 1, ...]
    value = u(totals).max(axis=-2)
    for _ in payoffs[1:]:
        value = (value * moves).sum(axis=-1).max(axis=-2)
    x = np.linspace(-200, 300, 500_001)
    return np.interp(value.mean(), u(x), x)


@pytest.mark.parametrize("utility", UTILITIES)
@pytest.mark.parametrize("seed", range(2))
def test_the_true_value_is_within_the_stated_error(seed, utility):
    problem, moves, payoffs = machine(seed, utility)
    solution = api.solve(problem, rows=None)
    truth = certain_equivalent(moves, payoffs, UTILITIES[utility])
    assert abs(solution.value - truth) <= 2 * solution.binning.error < 0.02
    assert "leaves an error of up to" in " ".join(api.render(solution).split())
    for year in range(YEARS):
        chances = [step.probability for step in solution.policy if step.node == f"d{year}"]
        assert sum(chances) == pytest.approx(1)


def test_each_case_of_a_batch_has_its_own_totals():
    problem, moves, payoffs = machine(0, "log(400 + x)")
    scales = np.array([0.5, 1.0, 1.5])
    truth = [certain_equivalent(moves, s * payoffs, UTILITIES["log(400 + x)"]) for s in scales]
    assert -fold(problem, {"scale": scales}).loss == pytest.approx(truth, rel=5e-4)


@pytest.mark.parametrize("utility", UTILITIES)
def test_each_case_of_a_batch_has_its_own_error(utility):
    problem, moves, payoffs = machine(0, utility)
    scales = np.array([0.2, 1.0, 1.3])
    truth = [certain_equivalent(moves, s * payoffs, UTILITIES[utility]) for s in scales]
    found = fold(problem, {"scale": scales})
    assert (np.abs(-found.loss - truth) <= 2 * found.error).all()
    assert found.error[-1] >= found.error[0]


def bets(utility, count=24):
    nodes = {}
    for t in range(count):
        nodes[f"bet{t}"] = {"decision": ["pass", "play"], "given": [f"toss{t - 1}"] * bool(t)}
        nodes[f"toss{t}"] = {"chance": ["win", "lose"], "p": [0.5, 0.5]}
        payoff = [0, [10 + t**0.5, -9 - (t + 1) ** 0.4]]
        nodes[f"gain{t}"] = {"given": [f"bet{t}", f"toss{t}"], "payoff": payoff}
    return api.load({"utility": utility, "diagram": nodes})


def test_a_choice_that_turns_on_the_total_has_ranges():
    solution = api.solve(bets("min(x, 15 + 0.1 * (x - 15))"), rows=None)
    late = [step for step in solution.policy if step.node == "bet20"]
    ends = [step.ranges["total so far"] for step in late]
    assert {step.choose for step in late} == {"pass", "play"}
    assert sum(None in pair for pair in ends) == 2
    assert all(low < high for low, high in ends if None not in (low, high))


def test_a_total_without_a_utility_is_refused():
    with pytest.raises(ProblemError, match="the utility has no value at x = -"):
        api.solve(bets("log(100 + x)"))
