"""Moments and expected losses that do not exist, under every method."""

import math

import pytest
from scipy import stats
from support import answer, refusal

approx = pytest.approx

# The mean is Student t with one degree of freedom fewer than there are data.
NORMAL = {"prior": {"mu": "flat", "s": "reciprocal"}, "likelihood": "normal(mu, s)"}
MANY = NORMAL | {"data": {"n": 200, "mean": 1, "sd": 0.5}}


@pytest.mark.parametrize("method", ["mcmc", "importance", "laplace"])
@pytest.mark.parametrize("moments", [0, 1, 2])
def test_an_approximation_has_only_the_true_moments(method, moments):
    found = answer("solve", NORMAL | {"data": [1, 2, 4, 3][: moments + 2]}, "--method", method)
    for summary in [*found["posterior"].values(), found["predictive"]]:
        assert [summary["mean"] is not None, summary["sd"] is not None] == [
            moments > 0,
            moments > 1,
        ]
    assert len(found["error"]["mean"]) == 2 * (moments > 0)


def test_a_rate_near_zero_leaves_a_lifetime_without_a_variance():
    problem = {"prior": {"t": "gamma(1, 1)"}, "likelihood": "exponential(t)", "data": [1]}
    found = answer("solve", problem, "--method", "mcmc")["predictive"]
    assert (found["mean"], found["sd"]) == (approx(2, rel=0.1), None)


@pytest.mark.parametrize("method", ["exact", "quadrature", "mcmc"])
@pytest.mark.parametrize(
    "decision",
    [
        {"loss": {"a": "exp(mu)", "b": 3}},
        {"loss": {"a": "exp(mu + s^2 / 2)", "b": 3}},
        {"loss": {"a": "exp(next)", "b": 3}},
        {"estimate": {"of": "mu", "loss": "exp(estimate - mu) - (estimate - mu) - 1"}},
    ],
)
def test_an_exponential_outgrows_any_student_t(method, decision):
    assert "has no finite expected value" in refusal("solve", MANY | decision, "--method", method)


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("min(exp(mu), 1e6)", 2.72),
        ("log(1 + exp(mu))", 1.3134),
        ("exp(mu / s)", 7.426),
        ("mu^4", 1.0076),
    ],
)
def test_what_only_seems_to_outgrow_it_has_a_mean(loss, value):
    assert answer("solve", MANY | {"loss": {"a": loss}})["value"] == approx(value, rel=3e-3)


@pytest.mark.parametrize("method", ["exact", "quadrature", "mcmc"])
def test_a_mean_and_its_sd_go_far_out_together(method):
    """Each has two moments less a hair, so their product has none, and mu sqrt(s) has one."""
    problem = NORMAL | {"data": [1, 2, 4]}
    assert "no finite" in refusal("solve", problem | {"loss": {"a": "mu * s"}}, "--method", method)
    assert answer("solve", problem | {"loss": {"a": "mu * s^0.2"}}, "--method", method)["value"] > 2


def test_a_product_outgrows_a_tail_along_a_thin_ridge():
    def problem(df):
        prior = {"a": f"student_t({df}, 0, 1)", "b": "normal(3 * a + 7, 0.1)"}
        return {"prior": prior, "loss": {"x": "a * b"}}

    assert "no finite" in refusal("solve", problem(1.5))
    assert answer("solve", problem(5))["value"] == approx(5, rel=1e-4)


def test_so_do_a_coefficient_and_the_sd_of_a_regression():
    problem = {"data": {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}, "regression": {"response": "y"}}
    assert "no finite" in refusal("solve", problem | {"loss": {"a": "x * sigma"}})


def test_a_product_of_independent_unknowns_may_outgrow_both():
    prior = {"prior": {"a": "normal(0, 1)", "b": "normal(0, 1)"}}
    assert "no finite" in refusal("solve", prior | {"loss": {"x": "exp(1.1 * a * b)"}})
    found = answer("solve", prior | {"loss": {"x": "exp(0.6 * a * b)"}})["value"]
    assert found == approx((1 - 0.6**2) ** -0.5)


def test_the_two_sides_of_a_pole_do_not_cancel():
    assert "no finite" in refusal("solve", {"prior": {"a": "normal(1, 1)"}, "loss": {"x": "1 / a"}})
    remote = answer("solve", {"prior": {"a": "normal(100, 1)"}, "loss": {"x": "1 / a"}})
    assert remote["value"] == approx((1 + 1e-4 + 3e-8) / 100)


@pytest.mark.parametrize(
    ("loss", "f"),
    [("1 / mu", lambda x: 1 / x), ("1 / mu^2", lambda x: x**-2), ("log(mu)", math.log)],
)
def test_a_remote_zero_is_no_reason_to_refuse(loss, f):
    problem = NORMAL | {"data": {"n": 8, "mean": 50, "sd": 5}, "loss": {"x": loss}}
    due = stats.t(7, 50, 5 / math.sqrt(8)).expect(f, lb=5, ub=500)
    assert answer("solve", problem)["value"] == approx(due, rel=1e-5)


def test_nor_is_it_where_the_divisor_is_a_difference():
    problem = {"prior": {"a": "beta(13, 89)", "b": "beta(61, 41)"}, "loss": {"x": "1 / (b - a)"}}
    a, b = (stats.beta(*own).rvs(10**6, random_state=own[0]) for own in ((13, 89), (61, 41)))
    assert answer("solve", problem)["value"] == approx((1 / (b - a)).mean(), rel=5e-4)
    problem["prior"]["b"] = "beta(21, 81)"
    assert "no finite" in refusal("solve", problem)


def test_a_remote_region_keeps_its_own_loss_and_probability():
    prior, beyond = {"prior": {"a": "normal(5, 1)"}}, stats.norm.cdf(-5)
    plain = answer("solve", prior | {"loss": {"x": "1 / a"}})["value"]
    found = answer("solve", prior | {"loss": {"x": "1 / a + 1e9 * (a < 0)"}})["value"]
    assert found - plain == approx(1e9 * beyond)
    assert answer("solve", prior | {"test": {"h0": "1 / a < 0"}})["test"]["p_h0"] == approx(beyond)


def test_a_sweep_answers_and_refuses_as_solve_does():
    problem = {"parameters": {"m": 10}, "prior": {"a": "normal(m, 1)"}, "loss": {"x": "1 / a"}}
    swept = answer("sensitivity", problem, "--vary", "m=5:20")["parameters"]["m"]
    assert swept["low"]["value"] == approx(answer("solve", problem, "--set", "m=5")["value"])
    assert "no finite expected value (at m = 2)" in refusal(
        "sensitivity", problem, "--vary", "m=2:20"
    )


def test_a_sweep_of_the_loss_alone_refuses_as_solve_does():
    problem = MANY | {"parameters": {"c": 0}, "loss": {"x": "exp(c * mu)"}}
    assert "no finite" in refusal("sensitivity", problem, "--vary", "c=0:1")


def test_a_log_may_be_infinite_at_the_centre():
    found = answer("solve", {"prior": {"a": "normal(0, 1)"}, "loss": {"x": "log(abs(a))"}})
    assert found["value"] == approx(-(0.5772156649 + math.log(2)) / 2)


def test_a_loss_that_grows_exponentially_in_a_count_reaches_far_into_its_tail():
    found = answer("solve", {"prior": {"k": "poisson(2)"}, "loss": {"x": "exp(2 * k)"}})
    assert found["value"] == approx(math.exp(2 * math.expm1(2)))
    geometric = {"prior": {"k": "geometric(0.3)"}}
    assert answer("solve", geometric | {"loss": {"x": "1.35^k"}})["value"] == approx(0.3 / 0.055)
    assert "no finite" in refusal("solve", geometric | {"loss": {"x": "1.5^k"}})


def test_a_count_whose_tail_falls_as_a_power_lacks_the_higher_moments():
    tanks = {"prior": {"t": "flat"}, "likelihood": "discrete_uniform(1, t)", "data": [19, 40, 60]}
    assert "no finite" in refusal("solve", tanks | {"loss": {"x": "max(t - 100, 0)^2"}})
