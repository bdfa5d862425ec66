"""Continuous observations in a table, against closed forms and sums over a dense grid."""

import math
from statistics import NormalDist

import numpy as np
import pytest
from support import answer, fold, printed, refusal

import bayesdec_cli as bd

PHI = NormalDist().cdf
X = np.linspace(-14, 14, 56_001)


def two(likelihood="normal(mu, 1)", mu=(0, 1), loss=((0, 10), (25, 0)), **experiment):
    return {
        "states": {"H0": {"mu": mu[0]}, "H1": {"mu": mu[1]}},
        "actions": ["accept", "reject"],
        "prior": [0.5, 0.5],
        "rows": "states",
        "loss": loss,
        "experiments": {"x": {"likelihood": likelihood, **experiment}},
    }


def random_normals(seed, states=3, actions=3):
    """The table, and the chance [state, point] of each point of a dense grid."""
    rng = np.random.default_rng(seed)
    mu, sd = rng.uniform(-1.5, 1.5, states), rng.uniform(0.5, 1.5, states)
    table = {
        "states": {f"s{at}": {"mu": mu[at], "sd": sd[at]} for at in range(states)},
        "actions": [f"a{at}" for at in range(actions)],
        "prior": rng.dirichlet(np.full(states, 5)),
        "rows": "actions",
        "loss": rng.uniform(5, 10, (actions, states)) * (1 - np.eye(actions, states)),
        "experiments": {"x": {"likelihood": "normal(mu, sd)", "required": True}},
    }
    density = np.exp(-0.5 * ((X - mu[:, None]) / sd[:, None]) ** 2)
    return table, density / density.sum(axis=1, keepdims=True)


def test_the_threshold_of_two_normals_is_that_of_the_likelihood_ratio():
    cut = 0.5 + math.log(10 / 25)
    found = answer("solve", two())
    assert found["value"] == pytest.approx(5 * PHI(-cut) + 12.5 * PHI(cut - 1), rel=1e-12)
    assert found["policy"][1]["ranges"] == {"x": [None, pytest.approx(cut, abs=1e-9)]}
    given = answer("solve", two(), "--given", "x=1/2")
    assert given["options"] == pytest.approx({"accept": 12.5, "reject": 5})


@pytest.mark.parametrize("seed", range(5))
def test_unequal_variances_agree_with_a_dense_grid(seed):
    table, chances = random_normals(seed)
    least = ((table["loss"] * table["prior"]) @ chances).min(axis=0).sum()
    assert bd.solve(table).value == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_reading_and_then_a_test_agree_with_a_dense_grid(seed):
    table, chances = random_normals(seed)
    rows = np.random.default_rng(seed).dirichlet([0.5, 0.5], 3)
    table["experiments"]["test"] = {"likelihood": rows, "outcomes": ["up", "down"], "cost": 0.2}
    joint = table["prior"][:, None] * chances
    tested = sum((table["loss"] @ (joint * row[:, None])).min(axis=0) for row in rows.T)
    least = np.minimum((table["loss"] @ joint).min(axis=0), tested + 0.2 * joint.sum(axis=0))
    found = bd.solve(table | {"max_experiments": 2})
    assert found.value == pytest.approx(least.sum(), rel=1e-6)
    last = [step for step in found.policy if step.choose in table["actions"]]
    assert sum(step.probability * step.value for step in last) == pytest.approx(found.value)


@pytest.mark.parametrize("seed", range(2))
def test_minimax_meets_the_bayes_risk_of_its_prior_on_a_dense_grid(seed):
    table, chances = random_normals(seed)
    found = bd.minimax(table)
    prior = np.array([*found.least_favorable_prior.values()])
    least = ((table["loss"] * prior) @ chances).min(axis=0).sum()
    assert found.value == pytest.approx(least, rel=1e-6)
    assert len(found.mixture) == 1
    (own,) = bd.solve(table | {"rules": {"mine": found.mixture}}).rules
    assert own.risk == pytest.approx(found.risk)


def test_minimax_of_two_normals_is_one_threshold():
    found = answer("minimax", two())
    ((_, cut), _) = found["mixture"][0]["ranges"]["x"]
    assert (len(found["mixture"]), found["prior_unique"]) == (1, True)
    assert [10 * PHI(-cut), 25 * PHI(cut - 1)] == pytest.approx([found["value"]] * 2, rel=1e-7)
    odds = 2.5 * math.exp(cut - 0.5)
    assert found["least_favorable_prior"]["H0"] == pytest.approx(odds / (1 + odds), rel=1e-7)


def test_a_flat_likelihood_ratio_needs_no_lots():
    table = two("uniform(0, mu)", mu=(1, 2), loss=((0, 1), (1, 0)))
    assert answer("solve", table)["policy"][1]["ranges"] == {"x": [None, 1]}
    assert answer("minimax", table)["value"] == pytest.approx(1 / 3)
    pure = answer("minimax", table, "--pure")
    assert (pure["value"], pure["proven"]) == (pytest.approx(1 / 3), True)


def test_a_dear_reading_is_mixed_with_acting():
    table = two(loss=((0, 10), (100, 0)), cost=3)
    mixed, pure = answer("minimax", table), answer("minimax", table, "--pure")
    cuts = np.linspace(-4, 4, 8001)
    risks = 3 + np.array([[10 * PHI(-cut), 100 * PHI(cut - 1)] for cut in cuts])
    risks = np.vstack([risks, [0, 100], [10, 0]])
    priors = np.linspace([0.8, 0.2], [1, 0], 2001)
    assert mixed["value"] == pytest.approx((priors @ risks.T).min(axis=1).max(), abs=1e-3)
    assert pure["value"] == pytest.approx(risks.max(axis=1).min(), abs=2e-3)
    assert pure["proven"]


def test_the_risk_set_traces_the_curve_and_judges_your_rules():
    rules = {
        "upper": {"experiment": "x", "actions": {"<= 1.645": "accept", "> 1.645": "reject"}},
        "both": {
            "experiment": "x",
            "actions": {"up to -2": "reject", "-2 to 2": "accept", "above 2": "reject"},
        },
    }
    found = answer("risk-set", two() | {"rules": rules})
    assert (found["count"], found["complete"]) == (None, False)
    for rule in found["rules"][2:]:
        ((_, cut), _) = rule["ranges"]["x"]
        assert [*rule["risk"].values()] == pytest.approx([10 * PHI(-cut), 25 * PHI(cut - 1)])
        assert rule["prior_range"] == pytest.approx([rule["prior"]["H0"]] * 2)
    upper, both = found["named_rules"]
    assert (upper["admissible"], both["admissible"]) == (True, False)
    assert both["risk"]["H0"] == pytest.approx(20 * PHI(-2))
    assert "upper" in printed("risk-set", two() | {"rules": rules})
    del rules["both"]["actions"]["above 2"]
    assert "no action for 'above 2'" in refusal("solve", two() | {"rules": rules})


def test_each_case_of_a_sweep_has_its_own_thresholds():
    table = two("normal(mu, sd)") | {"parameters": {"sd": 1}}
    sds = [0.3, 1, 4]
    each = [bd.solve(bd.load(table, {"sd": sd})).value for sd in sds]
    assert fold(bd.load(table), {"sd": np.array(sds)}).loss == pytest.approx(each, rel=1e-9)


def test_one_threshold_serves_all_values_of_an_uncertain_parameter():
    table = two("normal(mu + bias, 1)") | {"parameters": {"bias": {"distribution": "normal(0, 1)"}}}
    found = bd.solve(table)
    assert found.value == pytest.approx(bd.solve(two("normal(mu, sqrt(2))")).value, rel=2e-3)


@pytest.mark.parametrize("readings", [2, 5])
def test_several_readings_agree_with_induction_on_their_sum(readings):
    """The sum of normal readings is sufficient, so the induction needs only one axis."""
    table = two(max_repeats=readings, cost=0.2) | {"max_experiments": readings}
    total, step = np.arange(-1500, 1501) / 100, np.arange(-700, 701) / 100
    kernel = np.exp(-(step**2) / 2) / np.exp(-(step**2) / 2).sum()
    # Losses are weighed by the likelihood, relative to that under H0.
    later = np.inf
    for n in range(readings, -1, -1):
        ratio = np.exp(total - n / 2)
        going = later if n == readings else np.convolve(later, kernel, "same") + 0.1 * (1 + ratio)
        later = np.minimum(np.minimum(12.5 * ratio, 5), np.where(abs(total) < 8, going, np.inf))
    found = answer("solve", table)
    error = found["discretisation"]["error"]
    assert -1e-4 < found["value"] - later[1500] < error + 1e-4 < 0.02
    last = [step for step in found["policy"] if step["choose"] != "x"]
    assert sum(step["probability"] * step["value"] for step in last) == pytest.approx(
        found["value"]
    )


def test_other_commands_take_one_reading():
    table = two(max_repeats=2) | {"max_experiments": 2}
    assert "2 continuous readings" in refusal("minimax", table)
    assert "x >= -0.416291" in printed("solve", table, "--given", "x=0.5")
    assert "too many to cut" in refusal("solve", two(max_repeats=30) | {"max_experiments": 30})
