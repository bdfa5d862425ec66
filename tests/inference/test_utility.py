"""A utility, an estimate's interval, priors by formula and the normal approximation."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from support import answer, fold, refusal

import bayesdec_cli as api

approx = pytest.approx
RATE = stats.beta(4, 56)
BET = {
    "prior": {"t": "beta(1, 19)"},
    "likelihood": "bernoulli(t)",
    "data": {"n": 40, "sum": 3},
    "payoff": {"carry": "30 - 200 * t", "insure": 15},
}
UTILITIES = [
    ({"risk_tolerance": 10}, lambda x: -np.exp(-x / 10)),
    ({"risk_tolerance": -10}, lambda x: np.exp(x / 10)),
    ("sqrt(200 + x)", lambda x: np.sqrt(200 + x)),
    (
        {"points": {-200: 0, 15: 0.9, 40: 0.92}},
        lambda x: np.interp(x, [-200, 15, 40], [0, 0.9, 0.92]),
    ),
]


def mean(f):
    return integrate.quad(lambda t: f(t) * RATE.pdf(t), 0, 1, points=[0.03, 0.075, 0.2])[0]


@pytest.mark.parametrize(("utility", "u"), UTILITIES)
def test_certain_equivalents_and_the_buying_price_agree_with_integration(utility, u):
    found = answer("solve", BET | {"utility": utility})
    carried = mean(lambda t: u(30 - 200 * t))
    certain = optimize.brentq(lambda x: u(x) - carried, -100, 30)
    assert found["options"] == approx({"carry": certain, "insure": 15})
    best = max(carried, u(15))
    price = optimize.brentq(lambda c: mean(lambda t: u(max(30 - 200 * t, 15) - c)) - best, 0, 14)
    assert found["evpi"] == approx(price, rel=1e-5)
    assert found["risk_premium"] == approx(30 - 200 / 15 - certain if certain > 15 else 0)


@pytest.mark.parametrize("utility", [{"risk_tolerance": "r"}, "sqrt(20 * r + x)"])
def test_a_batch_equals_its_cases(utility):
    written = BET | {"parameters": {"r": 10, "a": 1}, "prior": {"t": "beta(a, 19)"}}
    problem = api.load(written | {"utility": utility})
    folded = fold(problem, {"r": np.array([10.0, 50.0]), "a": np.array([1.0, 3.0])})
    for case, values in enumerate([{"r": 10, "a": 1}, {"r": 50, "a": 3}]):
        alone = api.solve(api.load(problem, values))
        assert -folded.losses[:, case] == approx([*alone.options.values()])


def test_averaging_over_a_parameter_averages_the_utility():
    written = BET | {"parameters": {"fee": {"distribution": "normal(30, 6)"}}}
    written |= {"payoff": {"carry": "fee - 200 * t"}, "utility": {"risk_tolerance": 10}}
    exact = -10 * np.log(mean(lambda t: np.exp(-(30 - 200 * t) / 10))) - 36 / 20
    assert answer("solve", written)["value"] == approx(exact, rel=2e-3)


@pytest.mark.parametrize("prior", ["normal(0, 30)", "gamma(900, 1)"])
def test_a_spread_of_many_tolerances_is_within_reach(prior):
    written = {"prior": {"t": prior}, "loss": {"a": "t"}, "utility": {"risk_tolerance": 2}}
    exact = 900 / 4 if prior.startswith("normal") else -2 * 900 * np.log(1 - 1 / 2)
    assert answer("solve", written)["value"] == approx(exact)


def test_a_utility_moves_an_estimate_and_a_test():
    base = {"prior": {"t": "uniform(0, 1)"}, "utility": {"risk_tolerance": 0.1}}
    found = answer("solve", base | {"test": {"h0": "t < 0.9", "wrong_accept": 2}})
    assert found["options"]["accept"] == approx(0.1 * np.log(0.9 + 0.1 * np.exp(20)))
    assert found["decision"] == "reject"
    found = answer("solve", base | {"prior": {"t": "beta(2, 1)"}, "estimate": "t"})

    def score(at):
        return integrate.quad(lambda t: 2 * t * np.exp((t - at) ** 2 / 0.1), 0, 1)[0]

    best = optimize.minimize_scalar(score, bounds=(0, 1), options={"xatol": 1e-9})
    assert (found["estimate"], found["value"]) == approx((best.x, 0.1 * np.log(best.fun)), 1e-5)


def test_an_expected_utility_that_does_not_exist_is_refused():
    written = {"prior": {"t": "student_t(5, 0, 1)"}, "loss": {"a": "t"}}
    assert "no finite expected utility" in refusal(
        "solve", written | {"utility": {"risk_tolerance": 3}}
    )


@pytest.mark.parametrize(
    ("of", "law"),
    [
        ("-2 * a", stats.norm(0, 2)),
        ("exp(a)", stats.lognorm(1)),
        ("a / b", stats.cauchy()),
        ("a^2 + b^2 + c^2", stats.chi2(3)),
    ],
)
def test_what_is_estimated_has_its_interval(of, law):
    prior = dict.fromkeys("abc", "normal(0, 1)")
    found = answer("solve", {"prior": prior, "estimate": {"of": of, "loss": "absolute"}})
    error = found.get("error", {}).get("standard_error", {}).get("equal_tail", 1e-6)
    assert found["equal_tail"] == approx(law.interval(0.95), abs=4 * error)


def test_a_prior_by_formula_equals_the_family_that_it_spells():
    base = {"likelihood": "poisson(r)", "data": [1, 4, 2], "test": "r < 2"}
    named = answer("solve", base | {"prior": {"r": "gamma(3, 2)"}})
    written = answer("solve", base | {"prior": {"r": 'density("r^2 * exp(-2 * r)")'}})
    assert written["posterior"]["r"]["equal_tail"] == approx(named["posterior"]["r"]["equal_tail"])
    assert written["log_evidence"] == approx(named["log_evidence"])
    assert written["test"]["bayes_factor"] == approx(named["test"]["bayes_factor"])


def test_a_prior_by_formula_may_have_a_range():
    found = answer("solve", {"prior": {"t": "density(1 / t^4, 1, inf)"}})
    assert found["posterior"]["t"]["mean"] == approx(1.5)
    assert "is negative at t" in refusal("solve", {"prior": {"t": "density(t)"}})
    assert "improper" in refusal("solve", {"prior": {"t": "density(1 / t, 1, inf)"}})


def test_the_normal_approximation_needs_a_maximum_inside_the_range():
    written = {"prior": {"p": "beta(2, 3)"}, "likelihood": "bernoulli(p)"}
    found = answer("solve", written | {"data": {"n": 10, "sum": 7}}, "--method", "normal")
    assert (found["posterior"]["p"]["mean"], found["posterior"]["p"]["sd"]) == approx(
        (0.7, 0.021**0.5), abs=1e-6
    )
    assert "no smooth maximum" in refusal(
        "solve", written | {"data": {"n": 10, "sum": 0}}, "--method", "normal"
    )
    assert "no data speak of p" in refusal("solve", written, "--method", "normal")
