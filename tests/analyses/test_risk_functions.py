"""Risk functions and minimax rules of parametric problems, against closed forms."""

import numpy as np
import pytest
from scipy import stats
from support import answer, printed, refusal, sample

approx = pytest.approx

PROPORTION = {
    "prior": {"theta": "beta(1, 1)"},
    "likelihood": "binomial(n, theta)",
    "estimate": "theta",
}
MEAN = {"prior": {"theta": "normal(0, 1)"}, "likelihood": "normal(theta, 1)", "estimate": "theta"}


def rules(command, problem):
    return {rule["name"]: rule for rule in answer(command, problem)["rules"]}


def test_the_minimax_estimator_beats_the_frequency_in_the_middle():
    found = rules("risk-set", sample("binomial-minimax"))
    assert found["shrunk"]["beats"]["frequency"] == [approx([0.2, 0.8])]
    assert found["frequency"]["risk"]["0.3"] == approx(0.21 / 16)
    assert found["bayes"]["bayes_risk"] == approx(1 / 108)


def test_dominance_on_the_whole_line():
    problem = MEAN | {"sampling": {"n": 4}, "rules": {"mean": "x", "biased": "x + 1", "zero": 0}}
    found = rules("risk-set", problem)
    assert [rule["max_risk"] for rule in found.values()] == [approx(0.25), approx(1.25), None, None]
    assert found["biased"]["dominated_by"] == [{"name": "mean", "weight": 1}]
    assert list(rules("admissible", problem)) == ["mean", "zero", "bayes"]


def test_a_mixture_may_dominate_where_no_rule_does():
    problem = {
        "prior": {"theta": {0: 0.9, 1: 0.1}},
        "likelihood": "bernoulli(0.5 + theta / 100)",
        "loss": {"a": "10 * theta", "b": "10 - 10 * theta", "c": 6},
        "rules": {"always a": "a", "always b": "b", "always c": "c"},
    }
    assert len(rules("risk-set", problem)["always c"]["dominated_by"]) == 2


def test_rules_need_no_proper_prior_and_may_have_infinite_risk():
    problem = MEAN | {"prior": {"theta": "flat"}, "likelihood": "cauchy(theta, 1)"}
    found = rules("risk-set", problem | {"rules": {"own": "x", "clipped": "max(-1, min(1, x))"}})
    assert set(found["own"]["risk"].values()) == {None}
    assert found["clipped"]["risk"]["0"] == approx(2 / np.pi)
    assert found["clipped"]["bayes_risk"] is None


@pytest.mark.parametrize("n", [1, 4, 100])
def test_the_minimax_estimator_of_a_proportion(n):
    result = answer("minimax", PROPORTION | {"sampling": {"n": n}})
    assert [result["value"], result["bound"]] == approx([1 / 4 / (np.sqrt(n) + 1) ** 2] * 2)
    estimates = (np.arange(n + 1) + np.sqrt(n) / 2) / (n + np.sqrt(n))
    assert [row["estimate"] for row in result["policy"]] == approx(estimates, abs=2e-3)


def test_a_bounded_normal_mean_has_its_prior_at_the_ends():
    """Casella and Strawderman (1981): for |theta| <= 1 the rule is tanh(x)."""
    result = answer("minimax", MEAN | {"prior": {"theta": "uniform(-1, 1)"}})
    assert result["value"] == approx(
        stats.norm.expect(lambda x: (np.tanh(x + 1) - 1) ** 2), rel=1e-4
    )
    assert result["least_favorable_prior"] == approx({"-1": 0.5, "1": 0.5}, abs=1e-4)


def test_minimax_picks_its_own_size():
    n = np.arange(60)
    totals = 1 / 4 / (np.sqrt(n) + 1) ** 2 + 0.001 * n
    result = answer("minimax", PROPORTION | {"sampling": {"cost": "0.001 * n", "max": 59}})
    assert (result["sample_size"], result["value"]) == (totals.argmin(), approx(totals.min()))


def test_a_pole_of_the_loss_leaves_only_the_frequency_a_finite_risk():
    estimate = {"of": "theta", "loss": "(estimate - theta)^2 / (theta * (1 - theta))"}
    own = {"frequency": "x / n", "laplace": "(x + 1) / (n + 2)"}
    found = rules(
        "risk-set", PROPORTION | {"estimate": estimate, "sampling": {"n": 10}, "rules": own}
    )
    assert [(r["max_risk"], r["bayes_risk"]) for r in found.values()] == [
        approx((0.1, 0.1)),
        (None, None),
    ]


def test_minimax_under_absolute_loss():
    problem = PROPORTION | {"estimate": {"of": "theta", "loss": "absolute"}, "sampling": {"n": 1}}
    result = answer("minimax", problem)
    assert result["value"] == approx(0.25, abs=1e-4)
    assert [row["estimate"] for row in result["policy"]] == approx([0.25, 0.75], abs=1e-3)


@pytest.mark.parametrize(
    ("n", "text", "loss", "gap"),
    [
        (10, "abs(estimate - theta) > 0.1", lambda error: error > 0.1, 0.2),
        (4, "sqrt(abs(estimate - theta))", np.sqrt, 0.002),
    ],
)
def test_a_randomised_estimator_has_the_worst_risk_that_is_stated(n, text, loss, gap):
    problem = PROPORTION | {"estimate": {"of": "theta", "loss": text}, "sampling": {"n": n}}
    result, theta, risk = answer("minimax", problem), np.linspace(0, 1, 50_003), 0
    chances = stats.binom.pmf(np.arange(n + 1)[:, None], n, theta)
    for row in result["policy"]:
        low, high = row["ranges"]["x"]
        chance = chances[low : None if high is None else high + 1].sum(axis=0)
        risk += row["weight"] * chance * loss(abs(row["estimate"] - theta))
    assert result["value"] == approx(risk.max(), rel=1e-4)
    assert result["bound"] == approx(result["value"], rel=gap)
    assert len(result["least_favorable_prior"]) < 500


@pytest.mark.parametrize("options", [(), ("--regret",), ("--pure",)])
def test_minimax_among_actions_agrees_with_the_table(options):
    loss = {
        "low": "10 * abs(theta - 0.2) + theta",
        "even": "10 * abs(theta - 0.5) + theta",
        "high": "10 * abs(theta - 0.8) + theta",
    }
    states = {"a": {"theta": 0.2}, "b": {"theta": 0.5}, "c": {"theta": 0.8}}
    toss = {"required": True, "likelihood": "binomial(5, theta)"}
    table = {"states": states, "actions": list(loss), "loss": loss, "experiments": {"toss": toss}}
    prior = {"theta": {0.2: "1/3", 0.5: "1/3", 0.8: "1/3"}}
    problem = {"prior": prior, "likelihood": "bernoulli(theta)", "loss": loss, "sampling": {"n": 5}}
    assert answer("minimax", problem, *options)["value"] == approx(
        answer("minimax", table, *options)["value"]
    )


def test_the_minimax_test_of_two_means_balances_its_errors():
    test = {"h0": "theta = 0", "h1": "theta = 1"}
    problem = {"prior": MEAN["prior"], "likelihood": "normal(theta, 1)", "test": test}
    result = answer("minimax", problem | {"sampling": {"n": 4}})
    assert result["value"] == approx(stats.norm.sf(1), rel=1e-3)
    assert result["policy"][0]["ranges"]["x"] == [None, approx(0.5, abs=1e-3)]


def test_a_table_takes_a_count_without_an_end():
    table = {
        "states": {"calm": {"rate": 1}, "busy": {"rate": 4}},
        "actions": ["calm", "busy"],
        "prior": [0.5, 0.5],
        "loss": {"calm": "rate > 2", "busy": "rate < 2"},
        "experiments": {"calls": {"likelihood": "poisson(rate)"}},
    }
    wrong = stats.poisson.sf(2, 1) + stats.poisson.cdf(2, 4)
    assert answer("solve", table)["value"] == approx(wrong / 2)


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (MEAN | {"estimate": {"of": "theta^2"}}, "2:10: error: minimax needs a bounded unknown"),
        (MEAN | {"estimate": {"of": "theta", "loss": "absolute"}}, "needs a bounded unknown"),
        (MEAN | {"estimate": {"of": "theta", "loss": "(estimate - theta)^2 + theta"}}, "bounded"),
        (MEAN | {"sampling": {"n": 0}}, "no estimate has a finite worst risk over theta"),
        (PROPORTION, "minimax needs a sample size"),
        (PROPORTION | {"sampling": {"n": 1e6}}, "too many outcomes of a sample for minimax"),
        ({"prior": MEAN["prior"], "likelihood": "normal(theta, 1)"}, "needs something to decide"),
    ],
)
def test_refusals(problem, message):
    assert message in refusal("minimax", problem)


@pytest.mark.parametrize("prior", ["flat", "normal(50, 0.01)", "cauchy(0, 1)"])
@pytest.mark.parametrize("plan", [{}, {"plan": "sequential", "max": 99}])
def test_the_mean_is_minimax_on_the_whole_line(prior, plan):
    problem = MEAN | {"prior": {"theta": prior}, "sampling": {"cost": "n / 400", **plan}}
    found = answer("minimax", problem)
    assert found["sample_size"] == 20
    assert [found["value"], found["bound"], *found["risk"].values()] == approx(
        [0.1] * (2 + len(found["risk"]))
    )
    assert all(row["estimate"] == approx(row["ranges"]["x"][0]) for row in found["policy"])
    assert found["least_favorable_prior"] == {}
    assert "ever wider priors" in printed("minimax", problem)


def test_on_a_half_line_the_minimax_estimate_stops_at_the_end():
    problem = {
        "prior": {"theta": "exponential(1)"},
        "likelihood": "normal(2 * theta + 1, 3)",
        "estimate": {"of": "5 - 3 * theta", "loss": "4 * (estimate - 5 + 3 * theta)^2 + 7"},
        "sampling": {"n": 9},
    }
    found = answer("minimax", problem)
    assert found["value"] == approx(16)
    assert answer("minimax", problem, "--regret")["value"] == approx(9)
    for row in found["policy"]:
        assert row["estimate"] == approx(5 - 1.5 * max(row["ranges"]["x"][0] - 1, 0))
    z = stats.norm.ppf((np.arange(200_000) + 0.5) / 200_000)
    for theta, risk in list(found["risk"].items())[:30:3]:
        errors = np.maximum(z / 2, -float(theta))
        assert risk == approx(7 + 36 * np.mean(errors**2), rel=1e-4)


def test_a_bayes_rule_whose_risk_keeps_rising_has_no_worst():
    problem = {
        "prior": {"theta": "normal(0, 1)"},
        "likelihood": "normal(theta, 1)",
        "estimate": {"of": "theta", "loss": "absolute"},
        "sampling": {"n": 1},
    }
    [bayes] = answer("risk-set", problem)["rules"]
    assert bayes["max_risk"] is None


def test_minimax_under_zero_one_loss():
    problem = {
        "prior": {"theta": {"0.2": 0.3, "0.5": 0.4, "0.8": 0.3}},
        "likelihood": "bernoulli(theta)",
        "estimate": {"of": "theta", "loss": "zero-one"},
        "sampling": {"n": 1},
    }
    # Guessing the nearer end with chance a is right with chance 0.8 a there, and 1 - a at 0.5.
    assert answer("minimax", problem)["value"] == pytest.approx(5 / 9)


def groups(count, **more):
    data = {"y": list(range(count)), "se": [1] * count}
    return {"data": data, "groups": {"estimate": "y", "se": "se"}, **more}


def test_james_and_stein_dominate_the_observed_values():
    observed, plain, positive = rules = answer("risk-set", groups(5, prior={"mu": 0}))["rules"]
    assert [plain["risk"][at] for at in ("0", "5", "25")] == approx([2, 3.661326, 4.655066])
    assert set(observed["risk"].values()) == {5}
    assert [rule["admissible"] for rule in rules] == [False, False, True]
    theta = np.ones(5)
    x = theta + np.random.default_rng(0).normal(size=(200_000, 5))
    shrunk = np.maximum(1 - 3 / (x**2).sum(axis=1, keepdims=True), 0) * x
    assert positive["risk"]["5"] == pytest.approx(((shrunk - theta) ** 2).sum(axis=1).mean(), 0.01)


def test_an_estimated_centre_costs_one_group():
    assert answer("risk-set", groups(5))["rules"][1]["risk"]["0"] == approx(3)
    assert "fewer than 4 groups" in refusal("risk-set", groups(3))


def test_the_least_favourable_prior_of_a_test_shows_both_sides_of_its_boundary():
    page = " ".join(printed("minimax", sample("proportion")).split())
    assert "just below 0.5 0.2 just above 0.5 0.8" in page
