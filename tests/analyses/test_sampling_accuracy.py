"""Plans whose value has a formula that the engine does not use."""

import numpy as np
import pytest
from scipy import integrate, stats
from support import answer, fold, refusal

import bayesdec_cli as bd
from bayesdec_cli.policy.choice import Chooser

approx = pytest.approx

MEAN = {"prior": {"m": "normal(10, 2)"}, "likelihood": "normal(m, 3)", "sampling": {"n": 11}}
LEFT = 1 / (1 / 4 + 11 / 9)
SPREAD = np.sqrt(9 + LEFT)
SCALE = {"prior": {"t": "inv_gamma(3, 2)"}, "likelihood": "exponential(1/t)", "sampling": {"n": 10}}
SHARE = {"likelihood": "binomial(n, p)", "sampling": {"n": 10}}


def sampled(problem):
    return answer("solve", problem)["options"]["sample"]


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("absolute", SPREAD * np.sqrt(2 / np.pi)),
        ("abs(next - estimate) > 2", 2 * stats.norm.sf(2 / SPREAD)),
    ],
)
def test_a_forecast_under_a_kink_or_a_jump(loss, value):
    assert sampled(MEAN | {"estimate": {"of": "next", "loss": loss}}) == approx(value, rel=1e-7)


def test_an_action_whose_loss_jumps_with_next():
    centre = stats.norm(10, np.sqrt(4 - LEFT))
    cut = 12 - SPREAD * stats.norm.isf(0.3)
    risky = integrate.quad(lambda m: stats.norm.sf(12, m, SPREAD) * centre.pdf(m), -10, cut)[0]
    found = sampled(MEAN | {"loss": {"a": "10 * (next > 12)", "b": 3}})
    assert found == approx(10 * risky + 3 * centre.sf(cut), rel=1e-8)


@pytest.mark.parametrize(("loss", "value"), [("squared", 1 / 6), ("2*(estimate - t)^2 + t", 4 / 3)])
def test_estimating_an_inverse_gamma(loss, value):
    assert sampled(SCALE | {"estimate": {"of": "t", "loss": loss}}) == approx(value, rel=1e-10)


def test_forecasting_a_lifetime_whose_mean_is_inverse_gamma():
    assert sampled(SCALE | {"estimate": {"of": "next"}}) == approx(2 + 1 / 6, rel=1e-10)


def test_acting_on_an_inverse_gamma():
    total = stats.betaprime(10, 3, scale=2)
    value = total.expect(lambda x: (2 + x) / 12, ub=11.2) + 1.1 * total.sf(11.2)
    assert sampled(SCALE | {"loss": {"a": "t", "b": 1.1}}) == approx(value, rel=1e-8)


@pytest.mark.parametrize("n", [30, 10**6])
def test_tied_arms_state_an_error_that_covers_the_truth(n):
    problem = {
        "prior": {"a": "normal(0, 2)", "b": "normal(a + 0.2, 1)"},
        "samples": {"A": {"likelihood": "normal(a, 5)"}, "B": {"likelihood": "normal(b, 5)"}},
        "payoff": {"A": "a", "B": "b"},
        "sampling": {"n": n},
    }
    prior, gap = np.array([[4, 4], [4, 5]]), np.array([-1, 1])
    sd = np.sqrt(gap @ prior @ np.linalg.solve(prior + np.eye(2) * 25 / n, prior @ gap))
    value = 0.2 * stats.norm.cdf(0.2 / sd) + sd * stats.norm.pdf(0.2 / sd)
    found = answer("solve", problem)
    assert abs(found["value"] - value) < found["sampling"]["error"] < 0.005 * value


def test_the_frequency_is_minimax_under_a_loss_with_poles():
    estimate = {"of": "p", "loss": "(estimate - p)^2 / (p * (1 - p))"}
    found = answer("minimax", SHARE | {"prior": {"p": "beta(1, 1)"}, "estimate": estimate})
    assert found["value"] == approx(0.1, rel=1e-7)


def test_rules_are_compared_without_a_prior():
    problem = SHARE | {"estimate": {"of": "p"}, "rules": {"frequency": "x / n"}}
    [rule] = answer("risk-set", problem)["rules"]
    assert (rule["max_risk"], rule["bayes_risk"]) == (approx(1 / 40), None)
    assert "p has no prior" in refusal("solve", problem)
    assert "lacks 'prior'" in refusal("risk-set", problem | {"likelihood": "binomial(n, p * q)"})


def test_a_huge_sample_does_not_reveal_what_it_is_not_about():
    problem = {
        "prior": {"mu": "normal(0, 3)", "t": "normal(mu, 4)"},
        "likelihood": "normal(t, 5)",
        "sampling": {"n": 10**8},
    }
    # Knowing t leaves mu the variance 9 - 81 / 25, and moves its mean with sd 9 / 5.
    assert sampled(problem | {"estimate": {"of": "mu"}}) == approx(5.76, rel=0.005)
    found = sampled(problem | {"payoff": {"go": "mu", "stay": 0}})
    assert found == approx(1.8 * stats.norm.pdf(0), rel=0.005)


def test_minimax_looks_past_sizes_that_gain_nothing():
    problem = {
        "prior": {"t": {0.45: 0.5, 0.55: 0.5}},
        "likelihood": "bernoulli(t)",
        "loss": {"low": "1000 * (t > 0.5)", "high": "1000 * (t < 0.5)", "hedge": 40},
        "sampling": {"cost": "0.04 * n", "max": 2000},
    }

    def total(n):
        """The states mirror each other, so even odds are least favourable."""
        low, high = stats.binom.pmf(np.arange(n + 1), n, [[0.45], [0.55]]) / 2
        return np.min([1000 * low, 1000 * high, 40 * (low + high)], axis=0).sum() + 0.04 * n

    assert answer("minimax", problem)["value"] == approx(min(map(total, range(600))), rel=1e-3)


def test_a_large_lot_agrees_with_a_sum_over_every_value():
    problem = {
        "prior": {"bad": "beta_binomial(8000, 2, 9)"},
        "likelihood": "hypergeometric(8000, bad, n)",
        "loss": {"accept": "max(0, bad - 1234.5) + 500 * (bad > 2000)", "reject": 400},
        "sampling": {"n": 60},
    }
    bad, x = np.arange(8001), np.arange(61)[:, None]
    joint = stats.betabinom.pmf(x, 60, 2, 9) * stats.betabinom.pmf(bad - x, 7940, 2 + x, 69 - x)
    accept = joint @ (np.maximum(0, bad - 1234.5) + 500 * (bad > 2000))
    assert sampled(problem) == approx(np.minimum(accept, 400 * joint.sum(axis=1)).sum(), rel=1e-7)


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("uniform(0, 1)", "bernoulli(1 - t)"),
        ("gamma(3, 6)", "poisson(2 * t)"),
        ("normal(0.4, 0.2)", "normal(1 - t, 3)"),
        ("inv_gamma(5, 2)", "exponential(1 / t)"),
        ("beta_binomial(9000, 2, 3)", "hypergeometric(9000, t, n)"),
    ],
)
def test_a_sweep_skips_only_sizes_that_cannot_be_best(prior, likelihood):
    t = "t / 9000" if "9000" in prior else "t"
    payoff = {"all": f"1e5 * ({t} - 0.5)", "half": f"5e4 * ({t} - 0.4)", "none": 0}
    sampling = {"cost": "0.1 * n", "max": 9000}
    problem = bd.load(
        {"prior": {"t": prior}, "likelihood": likelihood, "payoff": payoff, "sampling": sampling}
    )
    every, swept = bd.solve(problem), fold(problem, {})
    assert (-swept.loss[0], swept.quantities["sample_size"][0]) == (
        approx(every.value, rel=1e-10),
        every.sample_size,
    )


@pytest.mark.parametrize("plan", ["fixed", "sequential"])
@pytest.mark.parametrize("share", ["t", "abs(t)"])
def test_a_plan_is_priced_under_other_beliefs_and_stakes(plan, share):
    problem = bd.load(
        {
            "parameters": {"a": 2, "hurdle": 45, "each": 0.2},
            "prior": {"t": "beta(a, 3)"},
            "likelihood": "bernoulli(t)",
            "payoff": {"go": f"100 * {share} - hurdle", "stay": 0},
            "sampling": {"plan": plan, "cost": "each * n", "max": 12},
        }
    )
    best = bd.solve(problem)
    choices = {
        (row.ranges.get("n", [best.sample_size])[0], x): row.choose
        for row in best.policy
        if row.ranges
        for x in range(row.ranges["x"][0], row.ranges["x"][1] + 1)
    }

    def value(a, hurdle, each, n=0, x=0):
        mean, choice = (a + x) / (a + 3 + n), choices.get((n, x), "sample")
        if choice != "sample":
            return (choice == "go") * (100 * mean - hurdle) - each * n
        failure, success = (value(a, hurdle, each, n + 1, x + y) for y in (0, 1))
        return mean * success + (1 - mean) * failure

    fold(problem, {}, chooser=(chooser := Chooser()))
    cases = {
        "a": np.array([2.0, 2, 7, 7]),
        "hurdle": np.array([30.0, 60, 45, 20]),
        "each": np.arange(4.0),
    }
    kept = fold(problem, cases, chooser=Chooser(chooser.policy()))
    assert -kept.loss == approx([*map(value, *cases.values())])


@pytest.mark.parametrize(
    ("estimate", "sd", "value"),
    [
        ({"of": "m", "loss": "absolute"}, 300, np.sqrt(2 / np.pi)),
        ({"of": "m", "loss": "abs(estimate - m - 30)"}, 300, np.sqrt(2 / np.pi)),
        ({"of": "max(m, -1e9)", "loss": "squared"}, 10_000, 1),
        ({"of": "next", "loss": "absolute"}, 10, np.sqrt(2 / np.pi * (1 + 100 / 101))),
        ({"of": "next", "loss": "absolute"}, 10_000, np.sqrt(4 / np.pi)),
        ({"of": "next", "loss": "abs(next - estimate) > 1"}, 10_000, 2 * stats.norm.sf(0.5**0.5)),
    ],
)
def test_a_sample_may_be_far_sharper_than_the_prior(estimate, sd, value):
    problem = {
        "prior": {"m": f"normal(0, {sd})"},
        "likelihood": "normal(m, 1)",
        "sampling": {"n": 1},
    }
    assert sampled(problem | {"estimate": estimate}) == approx(value, rel=5e-4)


def test_a_sharp_sample_of_counts_under_a_prior_with_poles():
    n = 50_000
    problem = SHARE | {"prior": {"p": "beta(0.5, 0.5)"}, "sampling": {"n": n}}
    x = np.arange(n + 1)
    a, b = x + 0.5, n - x + 0.5
    # A beta's mean distance from its median m is 2 m (1 - m) pdf(m) / (a + b).
    m = stats.beta.median(a, b)
    losses = 2 * m * (1 - m) * stats.beta.pdf(m, a, b) / (a + b)
    found = sampled(problem | {"estimate": {"of": "p", "loss": "absolute"}})
    assert found == approx(stats.betabinom.pmf(x, n, 0.5, 0.5) @ losses, rel=5e-4)


def test_a_quantile_is_estimated_between_the_points_of_a_sharp_posterior():
    loss = "3 * max(0, m - estimate) + max(0, estimate - m)"
    vague = {"prior": {"m": "normal(0, 1e4)"}, "estimate": {"of": "m", "loss": loss}}
    found = answer("solve", MEAN | vague | {"sampling": {"n": 9}})
    z, row = stats.norm.ppf(0.75), found["policy"][1]
    assert found["value"] == approx(4 * stats.norm.pdf(z), rel=1e-5)
    assert row["estimate"] == approx(row["ranges"]["x"][0] + z, abs=1e-3)


def test_a_stock_is_planned_for_counts_under_a_vague_prior():
    loss = "3 * max(0, next - estimate) + max(0, estimate - next)"
    problem = {"prior": {"r": "gamma(1, 0.001)"}, "likelihood": "poisson(r)", "sampling": {"n": 1}}
    found = answer("solve", problem | {"estimate": {"of": "next", "loss": loss}})
    x, q = np.arange(25_000), 1.001 / 2.001
    future = stats.nbinom(1 + x, q)
    stock, mean = future.ppf(0.75), future.mean()
    left = stock * future.cdf(stock) - mean * stats.nbinom.cdf(stock - 1, 2 + x, q)
    chances = stats.nbinom.pmf(x, 1, 0.001 / 1.001)
    assert found["value"] == approx(chances @ (4 * left + 3 * (mean - stock)), rel=2e-4)
    for row in found["policy"][1:4]:
        assert row["estimate"] == stock[row["ranges"]["x"][0]]


def test_an_action_whose_loss_turns_with_the_next_count():
    problem = {"prior": {"r": "gamma(6, 2)"}, "likelihood": "poisson(r)", "sampling": {"n": 3}}
    x, y = np.arange(150), np.arange(150)[:, None]
    short = (np.maximum(y - 4, 0) * stats.nbinom.pmf(y, 6 + x, 5 / 6)).sum(axis=0)
    value = stats.nbinom.pmf(x, 6, 2 / 5) @ np.minimum(short, 0.4)
    assert sampled(problem | {"loss": {"a": "max(0, next - 4)", "b": 0.4}}) == approx(value)


def test_actions_that_mix_two_arms():
    problem = {
        "prior": {"a": "beta(1, 1)", "b": "beta(1, 1)"},
        "samples": {"A": {"likelihood": "bernoulli(a)"}, "B": {"likelihood": "bernoulli(b)"}},
        "payoff": {"one": "a + 2 * b", "two": "3 * a + 0.1 * b", "none": 1.4},
        "sampling": {"n": 6},
    }
    a, b = np.meshgrid(*[np.arange(1, 8) / 8] * 2)
    assert sampled(problem) == approx(np.maximum(np.maximum(a + 2 * b, 3 * a + b / 10), 1.4).mean())


def test_every_size_of_a_long_curve_is_right():
    problem = {"prior": {"p": "beta(1, 1)"}, "likelihood": "bernoulli(p)"}
    problem |= {"payoff": {"go": "p - 0.4", "stay": 0}, "sampling": {"max": 300_000}}
    for row in answer("solve", problem)["curve"][-30::7]:
        means = np.arange(1, row["n"] + 2) / (row["n"] + 2)
        assert row["value"] == approx(np.maximum(means - 0.4, 0).mean(), rel=1e-8)


def test_the_minimax_estimate_of_a_mean_within_one_of_zero():
    # Casella and Strawderman (1981): the Bayes rule for a prior on the two ends.
    problem = {"prior": {"m": "uniform(-1, 1)"}, "likelihood": "normal(m, 1)"}
    found = answer("minimax", problem | {"estimate": {"of": "m"}, "sampling": {"n": 1}})
    for row in found["policy"]:
        assert row["estimate"] == approx(np.tanh(row["ranges"]["x"][0]), abs=1e-4)


def test_a_tiny_chance_of_the_last_action_keeps_its_digits():
    problem = SHARE | {"prior": {"p": "beta(1, 1)"}, "loss": {"keep": "p", "change": 0.9}}
    [point] = answer("solve", problem | {"sampling": {"n": 10, "at": 0.001}})[
        "operating_characteristic"
    ]
    assert point["probability"]["change"] == approx(1e-30, rel=1e-9, abs=0)


def test_one_plan_is_made_for_an_uncertain_prior_mean():
    problem = {
        "parameters": {"centre": {"value": 0, "distribution": "normal(0.3, 1)"}},
        "prior": {"m": "normal(centre, 0.5)"},
        "likelihood": "normal(m, 3)",
        "payoff": {"go": "100 * m", "stay": 0},
        "sampling": {"cost": "0.6 * n", "max": 60},
    }
    # The two spreads add up to one normal prior.
    n = np.arange(1, 61)
    sd = 1.25 / np.sqrt(1.25 + 9 / n)
    values = 100 * (sd * stats.norm.pdf(0.3 / sd) + 0.3 * stats.norm.cdf(0.3 / sd)) - 0.6 * n
    found = answer("solve", problem)
    assert found["sample_size"] == n[values.argmax()]
    assert found["value"] == approx(values.max(), rel=1e-3)
