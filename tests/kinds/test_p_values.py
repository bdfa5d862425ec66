"""A p-value is the least size at which the test that is printed beside it rejects."""

import pytest
from scipy import stats
from support import answer

SAMPLES = {
    "normal": ("normal(0, 2)", "normal(t, 1)", [[0.05], [-1.4], [3.1]], 0.2, 1.1),
    "binomial": ("beta(1, 1)", "binomial(30, t)", [[2], [11], [14], [21]], 0.3, 0.55),
    "poisson": ("gamma(1, 1)", "poisson(t)", [[0, 0], [3, 4], [9, 7]], 2.1, 5),
    "exponential": ("gamma(1, 1)", "exponential(t)", [[0.1, 0.2], [0.7, 1], [4, 5]], 0.8, 2),
}
CLAIMS = ["t = {0}", "t <= {0}", "t >= {1}", "t >= {0} and t <= {1}", "t <= {0} or t >= {1}"]


def outcome(prior, likelihood, data, **test):
    problem = {"prior": {"t": prior}, "likelihood": likelihood, "data": data, "test": test}
    return answer("solve", problem)["test"]


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("family", SAMPLES)
def test_the_test_rejects_just_above_the_p_value_and_not_just_below(family, claim):
    prior, likelihood, samples, *ends = SAMPLES[family]
    for data in samples:
        given = (prior, likelihood, data)
        p = outcome(*given, h0=claim.format(*ends))["p_value"]
        for alpha in (p * 0.9999, p * 1.0001):
            if 1e-8 < alpha < 0.99:
                found = outcome(*given, h0=claim.format(*ends), alpha=alpha)["classical"]
                assert (found["decision"] == "reject") == (alpha > p), (data, p)


def test_equivalence_of_a_normal_mean():
    found = outcome("normal(0, 2)", "normal(t, 1)", [0.05], h0="abs(t) >= 1")
    assert found["p_value"] == pytest.approx(stats.norm.cdf(-0.95) - stats.norm.cdf(-1.05))


@pytest.mark.parametrize("z", [0, 1.96, -12])
def test_a_symmetric_law_gives_twice_the_smaller_tail(z):
    found = outcome("normal(0, 2)", "normal(t, 1)", [z], h0="t = 0")
    assert found["p_value"] == pytest.approx(2 * stats.norm.sf(abs(z)), rel=1e-7, abs=0)
