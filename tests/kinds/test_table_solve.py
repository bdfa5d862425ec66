import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import answer, fold, printed, refusal, sample

from bayesdec_cli import load, solve
from bayesdec_cli.policy.choice import Chooser


def rows(size):
    """Probabilities with many zeros and ties."""
    weights = st.lists(st.integers(0, 3), min_size=size, max_size=size).filter(any)
    return weights.map(lambda w: [x / sum(w) for x in w])


@st.composite
def tables(draw):
    states, actions = draw(st.integers(1, 3)), draw(st.integers(1, 3))
    cells = st.lists(st.integers(-3, 4), min_size=states, max_size=states)
    experiments = {}
    for at in range(draw(st.integers(0, 3))):
        outcomes = draw(st.integers(1, 3))
        experiments[f"e{at}"] = {
            "cost": draw(st.sampled_from([0, 0.01, 0.1, 0.5])),
            "max_repeats": draw(st.integers(1, 3)),
            "required": draw(st.integers(0, 3)) == 0,
            "outcomes": [f"x{o}" for o in range(outcomes)],
            "likelihood": [draw(rows(outcomes)) for _ in range(states)],
        }
    required = sum(e["required"] for e in experiments.values())
    return {
        "states": [f"s{at}" for at in range(states)],
        "actions": [f"a{at}" for at in range(actions)],
        "prior": draw(rows(states)),
        "rows": "actions",
        "loss": [draw(cells) for _ in range(actions)],
        "experiments": experiments,
        "max_experiments": draw(st.integers(required, 4)),
    }


def brute_force(table, disutility=lambda total: total, joint=None, used=(), spent=0.0):
    """The least expected disutility, times the history's probability, over ordered histories."""
    joint = np.array(table["prior"]) if joint is None else joint
    experiments = table["experiments"]
    values = [math.inf]
    if all(name in used for name, e in experiments.items() if e["required"]):
        values += [joint @ disutility(np.array(row) + spent) for row in table["loss"]]
    for name, e in experiments.items():
        if len(used) < table["max_experiments"] and used.count(name) < e["max_repeats"]:
            values.append(
                sum(
                    brute_force(table, disutility, joint * row, (*used, name), spent + e["cost"])
                    for row in np.array(e["likelihood"]).T
                )
            )
    return min(values)


@given(tables())
def test_agrees_with_recursion_over_histories(table):
    solution = solve(load(table), rows=None)
    assert solution.value == pytest.approx(brute_force(table), abs=1e-9)
    assert solution.spread.mean == pytest.approx(solution.value, abs=1e-9)
    endings = [step for step in solution.policy if step.choose in table["actions"]]
    assert sum(step.probability for step in endings) == pytest.approx(1)
    assert sum(s.probability * s.value for s in endings) == pytest.approx(solution.value, abs=1e-9)
    assert all(-1e-12 <= e.evsi <= solution.evpi + 1e-9 for e in solution.experiments.values())


def test_levels_may_be_decided_in_slabs():
    rng = np.random.default_rng(0)
    tests = {
        f"t{at}": {
            "cost": 0.01,
            "max_repeats": 1,
            "required": at == 2,
            "outcomes": ["x", "y"],
            "likelihood": rng.dirichlet([1, 1], 2).tolist(),
        }
        for at in range(4)
    }
    table = {"states": ["a", "b"], "actions": ["c", "d"], "prior": [0.5, 0.5]}
    table |= {"loss": [[0, 1], [1, 0]], "experiments": tests, "max_experiments": 4}
    with mock.patch("bayesdec_cli.kinds.table.induction._SLAB", 2):
        in_slabs = solve(load(table))
    assert in_slabs.value == pytest.approx(brute_force(table), abs=1e-9)
    assert in_slabs.spread.mean == pytest.approx(in_slabs.value, abs=1e-9)


@given(tables())
def test_utility_applies_to_the_whole_path(table):
    curved = solve(load(table | {"utility": "sqrt(10 - x)"}))
    assert -curved.expected_utility == pytest.approx(brute_force(table, lambda x: -np.sqrt(10 - x)))
    averse = solve(load(table | {"utility": {"risk_tolerance": 2}}))
    assert math.exp(averse.value / 2) == pytest.approx(brute_force(table, lambda x: np.exp(x / 2)))


@given(tables(), st.sampled_from([1e-6, 1e9]))
def test_the_unit_changes_no_choice(table, scale):
    scaled = table | {
        "loss": (np.array(table["loss"]) * scale).tolist(),
        "experiments": {
            n: e | {"cost": e["cost"] * scale} for n, e in table["experiments"].items()
        },
    }
    plain, other = solve(load(table)), solve(load(scaled))
    assert [(s.given, s.choose) for s in other.policy] == [
        (s.given, s.choose) for s in plain.policy
    ]
    assert other.ties == plain.ties


@given(tables())
def test_given_resumes_the_policy_at_each_row(table):
    problem = load(table)
    for step in solve(problem, rows=8).policy:
        seen = [
            (name, outcome)
            for name, counts in step.given.items()
            for outcome, count in (counts.items() if isinstance(counts, dict) else [(counts, 1)])
            for _ in range(count)
        ]
        resumed = solve(problem, seen)
        assert (resumed.decision, resumed.policy[0].given) == (step.choose, step.given)
        assert resumed.value == pytest.approx(step.value, abs=1e-9)


OIL = sample("oil").read_text().split("expect:")[0]
OPEN_OIL = OIL.replace("oil: 0.6, dry: 0.4", "oil: p, dry: rest") + "parameters: {p: 0.6}\n"


def test_a_batch_equals_its_cases_and_pooling_equals_the_mean_prior(tmp_path):
    (tmp_path / "oil.yaml").write_text(OPEN_OIL)
    problem = load(tmp_path / "oil.yaml")
    priors = np.linspace(0, 1, 11)
    alone = [solve(load(problem, {"p": p})).value for p in priors]
    assert fold(problem, {"p": priors}).loss == pytest.approx(alone)
    pooled = fold(problem, {"p": priors}, chooser=Chooser(pooled=True))
    assert pooled.loss.mean() == pytest.approx(alone[5])


def test_information_is_worth_its_buying_price():
    curved = OIL + "utility: log(4000 - x)\n"
    price = answer("solve", curved)["experiments"]["survey"]["evsi"]
    at_that_price = answer("solve", curved.replace("cost: 90", f"cost: {price!r}"))["options"]
    assert at_that_price["survey"] == pytest.approx(at_that_price["drill"], rel=1e-9)


@pytest.mark.parametrize("utility", ["{risk_tolerance: 1}", "1 - exp(-x)", "-(0.5^x) * 3"])
@pytest.mark.parametrize("base", [1e6, -1e6])
def test_amounts_far_beyond_the_tolerance_neither_overflow_nor_tie(utility, base):
    found = answer(
        "solve",
        f"""
        states: [a, b]
        actions: [gamble, sure]
        prior: [0.5, 0.5]
        payoff: {{gamble: [{base}, {base + 1000}], sure: {base + 2}}}
        utility: {utility}
        """,
    )
    assert (found["decision"], found["ties"]) == ("sure", [])
    assert found["value"] == pytest.approx(base + 2, abs=1e-6)


def test_a_utility_that_rewards_loss_is_refused():
    assert "the utility rises with the loss" in refusal("solve", OIL + "utility: x^3")


def test_a_huge_penalty_does_not_blur_the_other_options():
    table = {
        "states": ["s"],
        "actions": ["close", "best", "never"],
        "prior": [1],
        "loss": [1.001, 1, 1e18],
    }
    assert (answer("solve", table)["decision"], answer("solve", table)["ties"]) == ("best", [])


def test_long_runs_of_evidence_do_not_underflow():
    text = sample("repeated-test").read_text().replace(": 40", ": 500")
    text = text.replace("0.6", "0.999").replace("0.4", "0.001")
    seen = ["--given=test=pass"] * 200 + ["--given=test=fail"] * 200
    assert answer("solve", text, *seen)["policy"][0]["posterior"]["sound"] == pytest.approx(0.5)


def test_a_repeated_test_prints_a_boundary():
    text = printed("solve", sample("repeated-test").read_text().replace(": 40", ": 300"))
    assert "Count results of pass minus results of fail" in text
    assert len(text.splitlines()) < 90


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        (["survey=presnt"], "did you mean 'present'?"),
        (["servey=present"], "did you mean 'survey'?"),
        (["survey=present", "survey=absent"], "cannot happen: max_repeats of 'survey' is 1"),
    ],
)
def test_a_given_that_cannot_be_followed(seen, message):
    assert message in refusal("solve", OIL, *[f"--given={pair}" for pair in seen])


def test_a_given_of_probability_zero():
    certain = sample("used-car").read_text().replace("lemon: 0.2, peach: 0.8", "lemon: 0, peach: 1")
    assert "cannot happen" in refusal("solve", certain, "--given", "inspection=lemon")


def test_too_many_sets_of_results_are_refused_with_their_number():
    test = {"outcomes": ["x", "y"], "likelihood": [[0.6, 0.4], [0.4, 0.6]]}
    table = {
        "states": ["a", "b"],
        "actions": ["go"],
        "prior": [0.5, 0.5],
        "loss": [[0, 1]],
        "max_experiments": 20,
        "experiments": {f"t{at}": dict(test) for at in range(20)},
    }
    assert f"{3**20:,}" in refusal("solve", table)
