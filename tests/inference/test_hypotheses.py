"""Bayes factors, and the classical tests beside them."""

import math

import numpy as np
import pytest
from scipy import integrate, special, stats
from support import answer, printed, refusal, sample


def problem(prior, likelihood, data, test):
    prior = prior if isinstance(prior, dict) and "t" in prior else {"t": prior}
    return {"prior": prior, "likelihood": likelihood, "data": data, "test": test}


def evidence(*parts):
    return answer("solve", problem(*parts))["test"]


@pytest.mark.parametrize(
    ("prior", "test"),
    [({0: 0.7, 1: 0.3}, {"h0": "t = 0"}), ("flat", {"h0": "t = 0", "h1": "t = 1", "p": 0.7})],
)
def test_two_simple_hypotheses(prior, test):
    found = answer(
        "solve", problem(prior, "normal(t, 1)", {"n": 4, "mean": 0.8}, test | {"wrong_accept": 2})
    )
    assert found["decision"] == "reject"
    assert [found["test"]["log_bayes_factor"], found["test"]["p_h0"]] == pytest.approx(
        [-1.2, 0.4127273]
    )


def test_one_sided():
    assert evidence("normal(10, 2)", "normal(t, 3)", {"n": 6, "mean": 12}, "t <= 10")[
        "p_h0"
    ] == pytest.approx(0.08186718)
    flat = evidence("flat", "normal(t, 1)", [1.65], "0 >= t")
    assert [flat["p_h0"], flat["p_value"], flat["bayes_factor"]] == pytest.approx(
        [0.04947147] * 2 + [None]
    )


def test_lindleys_paradox_grows_with_the_sample():
    assert answer("solve", sample("lindley"), "--set", "size=1000")["test"][
        "p_h0"
    ] == pytest.approx(0.8228091)


@pytest.mark.parametrize(("x", "p_h0"), [(0, 0.2851742), (1.65, 0.09277708), (2.58, 0.01410336)])
def test_a_flat_prior_with_a_stated_height(x, p_h0):
    assert evidence("flat(1)", "normal(t, 1)", [x], "t = 0")["p_h0"] == pytest.approx(p_h0)


def test_an_arbitrary_height_never_reaches_the_factor():
    """The unit of measure would change it, if it did."""
    small, large = (evidence("flat", f"normal(t, {k})", [2 * k], "t = 0") for k in (1, 1000))
    assert small["bayes_factor"] == pytest.approx(large["bayes_factor"])
    assert "intrinsic prior" in printed("solve", problem("flat", "normal(t, 1)", [2], "t = 0"))
    stated = problem("flat", "normal(t, 1)", [2], {"h0": "t <= 0", "p": 0.3})
    assert "the Bayes factor would be arbitrary" in refusal("solve", stated)


def test_the_stopping_rule_moves_the_p_value_and_not_the_posterior():
    fixed = evidence("beta(1, 1)", "binomial(12, t)", [9], "t <= 0.5")
    stopped = evidence("beta(1, 1)", "negative_binomial(3, 1 - t)", [9], "t <= 0.5")
    assert [fixed["p_h0"], stopped["p_h0"]] == pytest.approx([189 / 4096] * 2)
    assert [fixed["p_value"], stopped["p_value"]] == pytest.approx([299 / 4096, 67 / 2048])


def t_test(t, n, h1):
    prior, data = (
        {"t": "cauchy(0, 0.7071)", "s": "reciprocal"},
        {"n": n, "mean": t / n**0.5, "sd": 1},
    )
    return 1 / evidence(prior, "normal(t * s, s)", data, {"h0": "t = 0", "h1": h1})["bayes_factor"]


@pytest.mark.parametrize(
    ("t", "n", "greater", "less"), [(1, 20, 0.594, 0.128), (6, 30, 22930, 0.0388)]
)
def test_one_sided_factors_are_not_double_and_keep_their_digits(t, n, greater, less):
    found = [t_test(t, n, h1) for h1 in ("t > 0", "t < 0")]
    assert found == pytest.approx([greater, less], rel=3e-3)
    assert np.mean(found) == pytest.approx(t_test(t, n, "t != 0"))


def test_huge_factors_keep_their_logs():
    point = evidence("flat", "bernoulli(t)", {"n": 2000, "sum": 1800}, "t = 0.5")
    assert point["log10_bayes_factor"] == pytest.approx(-317.92, abs=0.005)
    region = evidence("flat", "bernoulli(t)", {"n": 2000, "sum": 1900}, "t <= 0.5")
    due = special.logsumexp(stats.binom.logpmf(np.arange(1901, 2002), 2001, 0.5))
    assert (region["log_bayes_factor"], region["evidence"]) == (
        pytest.approx(due),
        "decisive against h0",
    )


def test_an_interval_null_with_a_probability_of_its_own():
    found = evidence("normal(0, 1)", "normal(t, 1)", [2], {"h0": "-0.1 <= t <= 0.1", "p": 0.5})
    before, after = (
        np.diff(law.cdf([-0.1, 0.1]))[0] for law in (stats.norm(), stats.norm(1, 0.5**0.5))
    )
    factor = after / (1 - after) * (1 - before) / before
    assert [found["bayes_factor"], found["p_h0"]] == pytest.approx([factor, factor / (1 + factor)])


@pytest.mark.parametrize("h0", ["a = b", "b - a = 0"])
def test_two_rates_are_equal(h0):
    samples = {
        n: {"likelihood": f"bernoulli({n})", "data": {"n": 40, "sum": x}}
        for n, x in (("a", 9), ("b", 20))
    }
    found = answer(
        "solve", {"prior": dict.fromkeys("ab", "beta(1, 1)"), "samples": samples, "test": h0}
    )
    due = special.beta(30, 52) / special.beta(10, 32) / special.beta(21, 21)
    assert found["test"]["bayes_factor"] == pytest.approx(due)


def test_samples_that_share_a_variance_give_the_pooled_t():
    data = {"a": [1, 2, 3, 4], "b": [3, 5, 6]}
    samples = {n: {"likelihood": f"normal({n}, s)", "data": x} for n, x in data.items()}
    found = answer(
        "solve",
        {
            "prior": {"a": "flat", "b": "flat", "s": "reciprocal"},
            "samples": samples,
            "test": "a >= b",
        },
    )
    due = stats.ttest_ind(*data.values(), alternative="less").pvalue
    assert (found["method"], found["test"]["p_h0"]) == ("exact", pytest.approx(due))


def test_the_most_powerful_binomial_test():
    found = evidence("jeffreys", "binomial(10, t)", [8], {"h0": "t <= 0.5", "power_at": 0.7})
    test = found["classical"]
    assert (test["name"], test["cuts"], test["decision"]) == ("ump", [8], "randomize")
    assert [*test["randomize"], test["power"][0]["power"]] == pytest.approx([67 / 75, 0.3578788])
    assert [found["p_value"], found["likelihood_ratio"]] == pytest.approx([7 / 128, 0.1455192])


@pytest.mark.parametrize(
    ("likelihood", "h0", "name", "rejects", "cuts"),
    [
        ("normal(t, 1)", "abs(t) >= 1", "ump", "inside", [-0.1033185, 0.1033185]),
        ("normal(t, 1)", "t = 0", "umpu", "outside", [-1.959964, 1.959964]),
        ("exponential(t)", "t = 1", "umpu", "outside", [0.04236333, 4.765168]),
        ("exponential(t)", "t <= 1", "ump", "below", [-math.log(0.95)]),
        ("normal(t, 1)", "abs(t) <= 50", "umpu", "outside", [-51.644854, 51.644854]),
    ],
)
def test_classical_regions(likelihood, h0, name, rejects, cuts):
    prior = "normal(0, 30)" if "normal" in likelihood else "gamma(1, 1)"
    test = evidence(prior, likelihood, [0.5], h0)["classical"]
    assert (test["name"], test["rejects"], test["cuts"]) == (name, rejects, pytest.approx(cuts))


@pytest.mark.parametrize("h0", ["0.3 <= t <= 0.6", "t <= 0.3 or t >= 0.6"])
def test_an_interval_test_has_its_size_at_both_ends(h0):
    test = evidence("flat", "binomial(30, t)", [12], {"h0": h0, "power_at": [0.3, 0.6]})[
        "classical"
    ]
    assert [point["power"] for point in test["power"]] == pytest.approx([0.05, 0.05])


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("t = 2", "t cannot be 2"),
        ("t > 2", "the prior rules out 't > 2'"),
        ("t >= 0", "the prior leaves no doubt that 't >= 0'"),
        ({"h0": "t < 0.6", "h1": "t > 0.5"}, "h0 and h1 overlap"),
        ({"h0": "t = 0.5", "p": 2}, "'p' must lie between 0 and 1, and is 2"),
        ("t + 1", "'t + 1' is neither true nor false"),
    ],
)
def test_refusals(test, message):
    assert message in refusal("solve", problem("flat", "bernoulli(t)", [1, 0], test))


def cauchy_factor(t, size, df, scale=0.7071):
    """Rouder and others (2009), equation 1, for the null."""

    def averaged(g):
        spread = math.sqrt(1 + size * g)
        return stats.t.pdf(t / spread, df) / spread * stats.invgamma.pdf(g, 0.5, scale=scale**2 / 2)

    return stats.t.pdf(t, df) / integrate.quad(averaged, 0, np.inf)[0]


@pytest.mark.parametrize(
    ("prior", "mean", "test", "factor"),
    [
        ({"s": "jeffreys", "t": "cauchy(0, 0.7071)"}, "t * s", {"h0": "t = 0"}, 1 / 0.361),
        ({}, "t", {"h0": "t = 0", "h1": "t > 0"}, 1 / 0.594),
        ({}, "t", {"h0": "t <= 0"}, 0.128 / 0.594),
        ({}, "t", {"h0": "t <= 1"}, None),
    ],
)
def test_spellings_of_the_cauchy_t_test(prior, mean, test, factor):
    prior = prior or {"s": "reciprocal", "t": "cauchy(0, 0.7071 * s)"}
    found = evidence(prior, f"normal({mean}, s)", {"n": 20, "mean": 20**-0.5, "sd": 1}, test)
    assert found["bayes_factor"] == (factor and pytest.approx(factor, rel=4e-3))


def two_samples(prior, first, second, h0):
    samples = {
        "old": {"likelihood": f"normal({first}, s)", "data": {"n": 12, "mean": 5, "sd": 2}},
        "new": {"likelihood": f"normal({second}, s)", "data": {"n": 20, "mean": 6.5, "sd": 1.5}},
    }
    prior = {"a": "flat", "s": "reciprocal", "b": prior}
    return answer("solve", {"prior": prior, "samples": samples, "test": {"h0": h0}})["test"]


def test_two_samples_with_one_sd_get_the_pooled_t_test():
    t, p = stats.ttest_ind_from_stats(6.5, 1.5, 20, 5, 2, 12)
    found = two_samples("cauchy(0, 0.7071)", "a - b * s / 2", "a + b * s / 2", "b = 0")
    assert [found["p_value"], found["bayes_factor"]] == pytest.approx(
        [p, cauchy_factor(t, 7.5, 30)]
    )
    for second, h0 in (("b", "a >= b"), ("a + b", "b <= 0")):
        found = two_samples("flat", "a", second, h0)
        assert [found["p_value"], found["p_h0"]] == pytest.approx([p / 2, p / 2])
    assert two_samples("flat", "a", "b", "2 * a >= b")["p_value"] is None


@pytest.mark.parametrize("h0", ["s.a = 1/3 and s.b = 1/3", "s.a = 1/3 and s.b = 1/3 and s.c = 1/3"])
def test_whether_all_shares_are_equal(h0):
    found = answer(
        "solve",
        {
            "prior": {"s": "dirichlet(a=1, b=1, c=1)"},
            "likelihood": "multinomial(n, s)",
            "data": {"a": 5, "b": 2, "c": 1},
            "test": {"h0": h0},
        },
    )
    # Under the flat prior, each of the 45 ways to split 8 counts is as likely.
    due = 45 * stats.multinomial.pmf([5, 2, 1], 8, [1 / 3] * 3)
    assert found["test"]["bayes_factor"] == pytest.approx(due)


@pytest.mark.parametrize(("seen", "chance"), [(1, 19 / 118), (0, 1 / 1882)])
def test_a_reliable_test_for_a_rare_tumour(seen, chance):
    found = evidence({0: 0.99, 1: 0.01}, "bernoulli(0.05 + 0.9 * t)", [seen], {"h0": "t = 1"})
    assert found["p_h0"] == pytest.approx(chance)


@pytest.mark.parametrize(
    ("prior", "data", "chance"),
    [("flat", [0.7], 0.08377314), ("normal(0.6, sqrt(0.015))", [], 0.2071081)],
)
def test_normal_approximations_to_seven_successes_in_ten(prior, data, chance):
    found = evidence(prior, "normal(t, sqrt(0.021))", data, {"h0": "t <= 0.5"})
    assert found["p_h0"] == pytest.approx(chance)


def test_a_name_with_spaces_gets_the_hint_that_works():
    problem = {
        "data": {"Ad spend": [1, 2, 4, 6, 7], "sales": [1, 3, 4, 8, 8]},
        "regression": {"response": "sales", "predictors": ["Ad spend"]},
    }
    assert "'`Ad spend` <= 0'" in refusal("solve", problem | {"test": {"h0": "Ad spend <= 0"}})
    assert answer("solve", problem | {"test": {"h0": "`Ad spend` <= 0"}})["decision"] == "reject"
