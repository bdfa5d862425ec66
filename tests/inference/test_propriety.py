"""Improper posteriors that look proper near their peak, and proper ones that are much like them."""

import pytest
from scipy import stats
from support import answer, refusal

COUNTS = [3, 44, 1, 38, 25, 2]


def hierarchy(spread, each, likelihood="normal({}, 1)", data=(28, 8, 3, 7, 10), mean="flat"):
    names = [f"t{at}" for at in range(len(data))]
    return {
        "prior": {"m": mean, "tau": spread} | dict.fromkeys(names, each),
        "samples": {
            name: {"likelihood": likelihood.format(name), "data": [x]}
            for name, x in zip(names, data, strict=True)
        },
    }


@pytest.mark.parametrize(
    ("problem", "end"),
    [
        (hierarchy("reciprocal", "normal(m, tau)"), "0"),
        (hierarchy("reciprocal", "student_t(4, m, 1 / sqrt(tau))"), "infinity"),
        (hierarchy("flat", "normal(m, tau)", data=(28, 8)), "infinity"),
        (
            hierarchy("reciprocal", "gamma(tau, tau / m)", "poisson({})", mean="gamma(1, 1)"),
            "infinity",
        ),
    ],
)
def test_data_cannot_make_up_for_a_loose_prior_on_the_spread_of_groups(problem, end):
    message = f"the posterior of tau is improper: it does not fall off towards {end}"
    assert f":3:8: error: {message}" in refusal("solve", problem)


@pytest.mark.parametrize("method", ["quadrature", "laplace", "importance", "mcmc"])
def test_a_level_tail_far_below_the_peak_is_found_by_every_method(method):
    problem = {
        "prior": {"m": "flat", "tau": "reciprocal"},
        "likelihood": "normal(m, sqrt(1 + tau^2))",
        "data": [1, 20, 50, -30],
    }
    assert "tau is improper" in refusal("solve", problem, "--method", method)


@pytest.mark.parametrize(
    ("prior", "likelihood", "names"),
    [
        ({"a": "flat", "b": "flat"}, "beta_binomial(50, a, b)", "a and b"),
        ({"m": "beta(1, 1)", "k": "reciprocal"}, "beta_binomial(50, m * k, (1 - m) * k)", "k"),
    ],
)
def test_counts_never_rule_out_a_plain_binomial(prior, likelihood, names):
    problem = {"prior": prior, "likelihood": likelihood, "data": COUNTS}
    assert f"the posterior of {names} is improper" in refusal("solve", problem)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_the_unit_does_not_make_a_posterior_improper(unit):
    problem = {
        "prior": {"m": "flat", "s": "reciprocal"},
        "likelihood": "normal(m, s)",
        "data": {"n": 6, "mean": 0, "sd": unit},
    }
    found = answer("solve", problem, "--method", "quadrature")["posterior"]["m"]
    assert found["sd"] == pytest.approx(stats.t(5, 0, unit / 6**0.5).std(), rel=1e-4, abs=0)
