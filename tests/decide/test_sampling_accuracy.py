"""Plans whose value has a formula that the engine does not use."""

import numpy as np
import pytest
from scipy import integrate, stats
from support import answer, refusal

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


def test_tied_arms_state_an_error_that_covers_the_truth():
    problem = {
        "prior": {"a": "normal(0, 2)", "b": "normal(a + 0.2, 1)"},
        "samples": {"A": {"likelihood": "normal(a, 5)"}, "B": {"likelihood": "normal(b, 5)"}},
        "payoff": {"A": "a", "B": "b"},
        "sampling": {"n": 30},
    }
    prior, gap = np.array([[4, 4], [4, 5]]), np.array([-1, 1])
    sd = np.sqrt(gap @ prior @ np.linalg.solve(prior + np.eye(2) * 25 / 30, prior @ gap))
    value = 0.2 * stats.norm.cdf(0.2 / sd) + sd * stats.norm.pdf(0.2 / sd)
    found = answer("solve", problem)
    assert abs(found["value"] - value) < found["sampling"]["error"] < 0.03 * value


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
