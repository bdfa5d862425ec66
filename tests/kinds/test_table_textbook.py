"""Grids, formulas, criteria without a prior, central priors, and worked solutions."""

import math
from fractions import Fraction
from itertools import permutations

import numpy as np
import pytest
from support import ROOT, answer, invoke, printed, refusal, run, sample

import bayesdec_cli as bd

GRID = {
    "states": {"theta": [0.2, 0.5, 0.9]},
    "actions": {"a": [0, 0.5, 1]},
    "prior": "uniform",
    "loss": "abs(theta - a)",
}


def prior_of(problem, *options):
    return answer("solve", problem, *options)["policy"][0]["posterior"]


def flat(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    "name", ["milnor", "nelson", "six-wells", "three-point-estimate", "two-normals"]
)
def test_the_shared_cases(name):
    if not (path := ROOT.parent / "shared" / "cases" / "tables" / f"{name}.yaml").exists():
        pytest.skip("the cases are kept beside the checkout")
    assert invoke("check", path).exit_code == 0


def test_a_formula_fills_the_table():
    cells = [[abs(theta - a) for theta in (0.2, 0.5, 0.9)] for a in (0, 0.5, 1)]
    written = GRID | {"loss": cells, "rows": "actions"}
    assert answer("solve", GRID) == answer("solve", written)
    by_row = GRID | {"loss": {"0": "theta", "0.5": "abs(theta - a)", "1": "1 - theta"}}
    assert answer("solve", by_row)["options"] == pytest.approx(answer("solve", GRID)["options"])


@pytest.mark.parametrize(
    ("prior", "weights"),
    [
        ("theta", [2, 5, 9]),
        ("beta(2, 3)", [t * (1 - t) ** 2 for t in (0.2, 0.5, 0.9)]),
        ("normal(m, 1)", [math.exp(-((t - 2) ** 2) / 2) for t in (0.2, 0.5, 0.9)]),
        ({"0.9": 0.5, "0.2": 0.25, "0.5": "rest"}, [1, 1, 2]),
    ],
)
def test_a_prior_may_be_a_formula_or_a_distribution(prior, weights):
    found = prior_of(GRID | {"prior": prior, "parameters": {"m": 2}})
    assert [*found.values()] == pytest.approx(np.divide(weights, sum(weights)))


def test_several_names_make_a_product():
    problem = GRID | {
        "states": {"theta": "0..1 by 0.5", "n": [1, 3]},
        "prior": {"theta": "uniform", "n": "n"},
    }
    found = prior_of(problem)
    assert list(found)[:3] == ["theta=0, n=1", "theta=0, n=3", "theta=0.5, n=1"]
    assert found["theta=1, n=3"] == pytest.approx(1 / 4)
    assert prior_of(problem, "--set", "prior.theta=0, n=1=0.45")["theta=1, n=3"] == pytest.approx(
        0.15
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prior": "theta - 0.3"}, "the prior is negative at '0.2'"),
        ({"prior": "uniform(2, 3)"}, "the prior is 0 in every state"),
        ({"prior": 0.5}, "one number for all the states"),
        ({"prior": "beta(1, 1)", "states": {"theta": [0.1], "b": [1]}}, "several values"),
        ({"prior": "beta(0.5, 0.5)", "states": {"theta": [0, 0.5]}}, "infinite density at '0'"),
        ({"loss": "theta"}, "the same for every action"),
        ({"actions": {"theta": [1]}}, "names a value of the states and one of the actions"),
        ({"states": {"theta": "0..1 by 0.3"}}, "steps of 0.3 from 0 miss 1"),
        ({"optimism": 2}, "'optimism' must be from 0 to 1"),
        ({"discount": -0.1}, "'discount' is negative"),
        ({"rules": {"r": [{"weight": 0.4, "action": 0}]}}, "the mixture adds up to 0.4"),
    ],
)
def test_faults_name_their_cause(change, message):
    assert message in refusal("solve", GRID | change)


def test_set_takes_a_state_and_a_cost():
    found = answer("solve", sample("oil"), "--set", "prior.oil=0.5", "--set", "cost.survey=0")
    assert found["options"]["drill"] == -1500
    assert found["experiments"]["survey"]["cost"] == 0
    assert "did you mean 'prior.oil'" in refusal("solve", sample("oil"), "--set", "prior.oi=1")


def game(loss):
    loss = np.asarray(loss)
    names = [
        [f"{letter}{at}" for at in range(n)] for letter, n in zip("as", loss.shape, strict=True)
    ]
    return {"actions": names[0], "states": names[1], "rows": "actions", "loss": loss.tolist()}


@pytest.mark.parametrize("seed", range(10))
def test_the_criteria_follow_their_definitions(seed):
    loss = np.random.default_rng(seed).integers(-3, 4, (5, 3))
    found = answer("solve", game(loss) | {"optimism": 0.25})
    best, worst = loss.min(axis=1), loss.max(axis=1)
    scores = {
        "minimax": worst,
        "minimin": best,
        "laplace": loss.sum(axis=1) / 3,
        "hurwicz": 0.25 * best + 0.75 * worst,
        "regret": (loss - loss.min(axis=0)).max(axis=1),
    }
    for name, own in scores.items():
        criterion = found["criteria"][name]
        assert [*criterion["options"].values()] == pytest.approx(own)
        chosen = [f"a{at}" for at in np.flatnonzero(own == own.min())]
        assert [criterion["decision"], *criterion["ties"]] == chosen
    for stretch in found["by_optimism"]:
        for weight in (stretch["from"], stretch["to"]):
            lines = weight * best + (1 - weight) * worst
            assert lines[int(stretch["decision"][1:])] == pytest.approx(lines.min())


def test_the_least_favourable_prior_is_central_in_any_order_of_the_states():
    # The constant action is minimax, and Bayes wherever no state is too likely.
    loss = np.array([[3, 3, 3], [0, 10, 10], [6, 0, 6], [5, 5, 0]])
    priors = []
    for order in permutations(range(3)):
        found = bd.minimax(game(loss[:, order]))
        prior = np.array([*found.least_favorable_prior.values()])
        assert found.prior_unique is False
        assert (loss[:, order] @ prior).min() == pytest.approx(3)
        priors.append(prior[np.argsort(order)])
    assert np.ptp(priors, axis=0).max() < 1e-7


def test_with_two_states_the_central_prior_is_the_middle_of_its_range():
    found = bd.minimax(game([[2, 2], [0, 10], [5, 0]]))
    assert found.least_favorable_prior["s0"] == pytest.approx((0.4 + 0.8) / 2)
    assert bd.minimax(game([[0, 10], [5, 0]])).prior_unique is True


@pytest.mark.parametrize("times", [12, 150])
def test_minimax_of_a_repeated_test_is_a_stopping_table(times):
    rows = {"s0": {"up": 0.6, "down": 0.4}, "s1": {"up": 0.3, "down": 0.7}}
    test = {"cost": 1, "max_repeats": times, "likelihood": rows}
    problem = game([[0, 100], [60, 0]]) | {"max_experiments": times, "experiments": {"t": test}}
    assert "when to stop" in printed("minimax", problem)
    for rule in answer("minimax", problem)["mixture"]:
        assert ("actions" in rule) == (times == 12)
        chances, risk = {0: 1.0}, 0.0
        for uses in range(times + 1):
            later = dict.fromkeys(range(uses + 2), 0.0)
            for ups, p in chances.items():
                tally = {"lead": 2 * ups - uses, "first": ups, "second": uses - ups}
                (choice,) = [
                    band["choose"]
                    for band in rule["boundary"]["bands"]
                    if band["uses"][0] <= uses <= band["uses"][1]
                    and band["tally"][0] <= tally[rule["boundary"]["tally"]] <= band["tally"][1]
                ]
                risk += p * {"t": 1, "a0": 0, "a1": 60}[choice]
                later[ups + 1] += 0.6 * p * (choice == "t")
                later[ups] += 0.4 * p * (choice == "t")
            chances = {ups: p for ups, p in later.items() if p}
        assert rule["risk"]["s0"] == pytest.approx(risk)


def test_a_free_experiment_gets_a_hint_about_required():
    free = ("--set", "cost.survey=0")
    assert "'required: true'" in flat(printed("risk-set", sample("oil"), *free))
    assert "required" not in printed("risk-set", sample("oil"))


@pytest.mark.parametrize(
    "name", ["screening", "wells", "wildcatter-tree", "pig-breeding", "signal"]
)
def test_the_working_ends_at_the_answer(name):
    value = answer("solve", sample(name))["value"]
    ending = flat(printed("solve", sample(name), "--explain").split("\n\n")[-1])
    assert f"{value:.6g}" in ending


def test_every_line_of_a_diagrams_working_adds_up():
    steps = answer("solve", sample("pig-breeding"), "--explain")["working"]
    assert [step["node"] for step in steps if step["kind"] == "decision"] == [
        "month3",
        "month2",
        "month1",
    ]
    for step in steps[:-1]:
        for line in step["lines"]:
            values = [*line["values"].values()]
            weights = line.get("probabilities", np.ones(len(values)))
            due = max(values) if step["kind"] == "decision" else np.dot(weights, values)
            assert line["value"] == pytest.approx(due)


def test_minimax_shows_its_equations_in_fractions():
    text = flat(printed("minimax", sample("rain-meter"), "--explain", "--fractions"))
    assert "sun 9/5 w18 + 3 w27 = v rain 11/5 w18 + 2 w27 = v" in text
    assert "So w18 = 5/7, w27 = 2/7 and v = 15/7" in text
    assert text.endswith("no prior is less favourable: 15/7.")


def test_only_ratios_become_fractions():
    rng = np.random.default_rng(0)
    ratios = [Fraction(int(p), int(q)) for p, q in rng.integers(1, 9_999, (30, 2))]
    losses = [[float(ratio)] for ratio in ratios] + [[math.pi], [math.sqrt(2)]]
    text = printed("solve", game(losses) | {"prior": [1]}, "--fractions")
    assert {*map(str, ratios), "3.14159", "1.41421"} <= {*text.split()}
    assert "/" not in printed("solve", sample("launch"), "--fractions").split("\n\n")[1]
    assert "for text" in run("solve", GRID, "--fractions", "--format", "json").stderr


def test_the_priors_of_admissible_rules_are_given_as_fractions():
    table = {"states": ["a", "b"], "actions": ["x", "y"], "loss": {"x": [0, 2], "y": [1, 0]}}
    assert "2/3" in printed("risk-set", table, "--fractions")
