"""EVSI against closed forms and exact sums, and the search for the best size."""

import csv
import io
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from support import answer, printed, refusal

import bayesdec_cli as bayesdec
from bayesdec_cli.analyses.sensitivity.studies import isotonic


def choice(payoff, parameters, study, **more):
    """Between nothing and `payoff`."""
    return {
        "parameters": {name: {"distribution": law} for name, law in parameters.items()},
        "tree": {"decision": "d", "options": {"stop": {"payoff": 0}, "go": {"payoff": payoff}}},
        "studies": {"s": study},
    } | more


def priced(problem, draws=100_000, **options):
    return bayesdec.sensitivity(problem, draws=draws, **options).studies["s"]


def evsi(study):
    return [row.evsi for row in study.curve]


def normal_evsi(mean, sd, noise, n):
    """Raiffa and Schlaifer's, by the unit normal loss function."""
    spread = sd**2 / np.sqrt(sd**2 + noise**2 / np.asarray(n))
    z = abs(mean) / spread
    return spread * (np.exp(-z * z / 2) / np.sqrt(2 * np.pi) - z * special.ndtr(-z))


def beta_evsi(best, a, b, n):
    """The sum over all results, where `best` gives the value of acting on a mean of p."""
    k = np.arange(n + 1)
    chances = special.comb(n, k) * np.exp(special.betaln(a + k, b + n - k) - special.betaln(a, b))
    return chances @ best((a + k) / (a + b + n)) - best(np.array(a / (a + b)))


def test_a_normal_mean_among_other_doubts():
    laws = {"mu": "normal(0.2, 1)", "other": "normal(0, 2)", "scale": "gamma(mean=1, sd=0.3)"}
    sizes = [2, 10, 50, 1000]
    study = {"n": sizes, "observe": "normal(mu, 3 / sqrt(n))"}
    found = priced(choice("scale * mu + other", laws, study), 200_000)
    assert evsi(found) == pytest.approx(normal_evsi(0.2, 1, 3, sizes), rel=0.02)


def test_two_arms_tell_of_their_difference():
    laws = {"a": "normal(1, 0.6)", "b": "normal(1.1, 0.6)"}
    study = {"n": [4, 40], "observe": [f"normal({arm}, 2 / sqrt(n))" for arm in "ab"]}
    exact = normal_evsi(0.1, 0.6 * 2**0.5, 2 * 2**0.5, [4, 40])
    assert evsi(priced(choice("a - b", laws, study))) == pytest.approx(exact, rel=0.02)


def test_a_study_tells_of_what_is_correlated_with_what_it_observes():
    laws = {"seen": "normal(0, 1)", "hidden": "normal(0.1, 1)"}
    study = {"n": [3, 30], "observe": "normal(seen, 1 / sqrt(n))"}
    problem = choice("hidden", laws, study, correlation=[["seen", "hidden", 0.8]])
    assert evsi(priced(problem)) == pytest.approx(normal_evsi(0.1, 0.8, 0.8, [3, 30]), rel=0.02)


def test_a_poisson_rate():
    study = {"n": [1, 5, 40], "observe": "poisson(n * rate)"}
    found = priced(choice("rate - 2.1", {"rate": "gamma(shape=4, rate=2)"}, study))
    k = np.arange(2000)
    for row in found.curve:
        logs = special.gammaln(4 + k) - special.gammaln(4) - special.gammaln(k + 1)
        chances = np.exp(logs + 4 * np.log(2 / (2 + row.n)) + k * np.log(row.n / (2 + row.n)))
        exact = chances @ np.maximum((4 + k) / (2 + row.n) - 2.1, 0)
        assert row.evsi == pytest.approx(exact, rel=0.02)


def test_data_with_a_long_tail():
    study = {"n": 1, "observe": "cauchy(mu, 1 / n)"}
    found = priced(choice("mu - 0.2", {"mu": "normal(0, 1)"}, study))
    mu, x = np.linspace(-7, 7, 701), np.linspace(-60, 60, 2401)[:, None]
    density = np.exp(-(mu**2) / 2) / np.sqrt(2 * np.pi) / np.pi / (1 + (x - mu) ** 2)
    exact = np.maximum(density @ (mu - 0.2) * 0.02, 0).sum() * 0.05
    assert evsi(found) == pytest.approx([exact], rel=0.02)


def test_a_large_study_locates_a_narrow_window():
    laws = {"mu": "normal(0, 1)", "other": "normal(0, 1)"}
    study = {"n": [100, 10_000], "observe": "normal(mu, 1 / sqrt(n))"}
    found = priced(choice("if(mu > 1 and mu < 1.3, 7, -1) + other", laws, study), 300_000)
    for row in found.curve:
        sd = (1 + row.n) ** -0.5
        means = special.ndtri((np.arange(10**4) + 0.5) / 10**4) * (1 - sd**2) ** 0.5
        inside = special.ndtr((1.3 - means) / sd) - special.ndtr((1 - means) / sd)
        assert row.evsi == pytest.approx(np.maximum(8 * inside - 1, 0).mean(), rel=0.02)


BINOMIAL = {"n": [1, 5, 30], "observe": "binomial(n, p)"}
BETA = {"p": {"distribution": "beta(3, 4)"}}
KINDS = {
    "table": {
        "states": ["good", "bad"],
        "actions": ["go", "stop"],
        "prior": {"good": "p", "bad": "rest"},
        "payoff": {"go": {"good": 6, "bad": -4}, "stop": {"good": 0, "bad": 0}},
    },
    "diagram": {
        "diagram": {
            "d": {"decision": ["go", "stop"]},
            "x": {"chance": ["good", "bad"], "p": ["p", "rest"]},
            "u": {"given": ["d", "x"], "payoff": {"go": [6, -4], "stop": [0, 0]}},
        }
    },
    "parametric": {
        "prior": {"theta": "normal(p, 1)"},
        "likelihood": "normal(theta, 1)",
        "payoff": {"go": "10 * theta - 4", "stop": 0},
    },
    "tree whose only choice comes later": {
        "tree": {
            "chance": "licence",
            "outcomes": {
                "refused": {"p": 0.5, "payoff": 0},
                "granted": {
                    "p": 0.5,
                    "decision": "d",
                    "options": {"go": {"payoff": "20 * p - 8"}, "stop": {"payoff": 0}},
                },
            },
        }
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_proportion_in_each_kind(kind):
    found = priced({"parameters": BETA, "studies": {"s": BINOMIAL}} | KINDS[kind], 200_000)
    exact = [beta_evsi(lambda p: np.maximum(10 * p - 4, 0), 3, 4, n) for n in BINOMIAL["n"]]
    assert evsi(found) == pytest.approx(exact, rel=0.02)


def test_under_a_utility():
    gamble = {"won": {"p": "p", "payoff": 100}, "lost": {"p": "rest", "payoff": 0}}
    options = {"sure": {"payoff": 16}, "risk": {"chance": "c", "outcomes": gamble}}
    problem = {"parameters": BETA, "utility": "sqrt(x)", "studies": {"s": BINOMIAL}}
    found = priced(problem | {"tree": {"decision": "d", "options": options}}, 200_000)
    gains = [beta_evsi(lambda p: np.maximum(10 * p, 4), 3, 4, n) for n in BINOMIAL["n"]]
    assert evsi(found) == pytest.approx((30 / 7 + np.array(gains)) ** 2 - (30 / 7) ** 2, rel=0.02)


def test_counts_of_several_outcomes():
    study = {"n": [5, 30], "observe": "multinomial(n, mix.a, mix.b, mix.c)"}
    found = priced(choice("10 * mix.a - 4", {"mix": "dirichlet(a=3, b=1, c=3)"}, study))
    exact = [beta_evsi(lambda p: np.maximum(10 * p - 4, 0), 3, 4, n) for n in study["n"]]
    assert evsi(found) == pytest.approx(exact, rel=0.02)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([20, 300, 2000]), st.floats(0, 3))
def test_evsi_never_falls_nor_exceeds_the_evppi(seed, draws, noise):
    laws = {"p": "beta(3, 4)", "shift": "normal(0, 0.5)", "other": "normal(0, 1)"}
    sizes = [10_000, 1, 2, 3, 50, 51, 52]
    study = {"n": sizes, "observe": ["binomial(n, p)", "binomial(n, q)"]}
    problem = choice(f"10 * (q - p) + {noise} * other^3", laws, study)
    problem["parameters"]["q"] = "inv_logit(logit(p) + shift)"
    result = bayesdec.sensitivity(problem, draws=draws, seed=seed, groups=[["q", "p"]])
    found = result.studies["s"]
    assert [row.n for row in found.curve] == sorted(sizes)
    assert all(a <= b for a, b in pairwise([0, *evsi(found), result.evppi["q,p"], result.evpi]))


def test_the_error_is_the_spread_over_seeds():
    laws = {"mu": "normal(0.3, 1)", "other": "lognormal(0, 0.5)"}
    problem = choice("mu * other", laws, {"n": 5, "observe": "normal(mu, 3 / sqrt(n))"})
    rows = [priced(problem, 1000, seed=seed).curve[0] for seed in range(40)]
    misses = np.array([row.evsi for row in rows]) - np.exp(0.125) * normal_evsi(0.3, 1, 3, 5)
    assert 0.7 < np.sqrt(np.mean(misses**2)) / np.mean([row.error for row in rows]) < 1.4


@pytest.mark.parametrize("each", [0.5, 20, 300])
def test_the_search_finds_the_best_size(each):
    study = {"n": {"max": 20_000}, "cost": f"50 + {each} * n", "observe": "normal(mu, 3 / sqrt(n))"}
    found = priced(choice("mu", {"mu": "normal(0.2, 1)"}, study, population=10_000), 20_000)
    n = np.arange(1, 20_001)
    nets = 10_000 * normal_evsi(0.2, 1, 3, n) - 50 - each * n
    assert found.best_n == pytest.approx(n[nets.argmax()], rel=0.15)
    assert found.best.net == pytest.approx(10_000 * found.best.evsi - 50 - each * found.best_n)


def test_the_search_keeps_to_sizes_that_can_be_split_and_to_its_end():
    study = {"n": {"max": 75}, "observe": "binomial(n / 2, p)"}
    found = priced(choice("p - 0.4", {"p": "beta(3, 4)"}, study), 5000)
    assert all(row.n % 2 == 0 for row in found.curve)
    assert found.best_n == 74


def test_no_size_pays():
    study = {"n": {"max": 500}, "cost": "1 + n", "observe": "binomial(n, p)"}
    problem = choice("p - 0.4", {"p": "beta(3, 4)"}, study)
    assert answer("sensitivity", problem, "--draws", 500)["studies"]["s"]["best_n"] == 0
    assert "does not pay" in " ".join(printed("sensitivity", problem, "--draws", 500).split())


def test_a_parameter_that_is_set_is_worth_nothing_to_study():
    problem = choice("p - q", {"p": "beta(3, 4)", "q": "beta(3, 4)"}, BINOMIAL)
    text = printed("sensitivity", problem, "--draws", 500, "--set", "p=0.4", "--table", "studies")
    assert [row["evsi"] for row in csv.DictReader(io.StringIO(text))] == ["0.0"] * 3


def test_in_a_study_n_is_its_size_whatever_the_parameters_are_called():
    problem = choice("p - 0.4", {"p": "beta(3, 4)"}, BINOMIAL)
    own = problem | {"parameters": problem["parameters"] | {"n": 7}}
    assert evsi(priced(own, 500)) == evsi(priced(problem, 500))


def test_a_derived_parameter_is_priced_by_what_it_tells():
    problem = choice("a + 2 * b", {"a": "normal(0, 1)", "b": "normal(0, 1)"}, {})
    problem["parameters"] |= {"total": "a + b"}
    del problem["studies"]
    found = bayesdec.sensitivity(problem, draws=100_000, groups=[["total"]]).evppi["total"]
    assert found == pytest.approx(normal_evsi(0, 1.5 * 2**0.5, 0, 1), rel=0.02)


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"n": [0]}, "a study's size must be a whole number, 1 or more"),
        ({"n": ["p"]}, "that is not uncertain"),
        ({"n": []}, "the list is empty"),
        ({"n": {"most": 5}}, "unknown key 'most'"),
        ({"observe": "bernoulli(p)"}, "nothing that the study observes depends on its size"),
        ({"observe": "binomial(n, 0.5)"}, "observes no parameter that has a distribution"),
        ({"observe": "binomial(1e30 * n, p)"}, "gives results too large to hold"),
        ({"observe": "binomial(n, pp)"}, "unknown name 'pp'"),
        ({"observe": "binomial(n / 2, p)"}, "must be a whole number"),
        ({"observe": "binomial(n, 2 * p)"}, "must be from 0 to 1"),
        ({"observe": "normal(p, n / 20)"}, "tells less as its size n grows"),
    ],
)
def test_faults_have_a_place(study, message):
    problem = choice("p - 0.4", {"p": "beta(3, 4)"}, BINOMIAL | study)
    text = refusal("sensitivity", problem, "--draws", 5000)
    assert message in text
    assert text.startswith("<stdin>:")


@given(st.lists(st.floats(-10, 10), min_size=1, max_size=8))
def test_isotonic_regression_meets_the_max_min_formula(values):
    count = len(values)
    exact = [
        max(min(np.mean(values[j : k + 1]) for k in range(at, count)) for j in range(at + 1))
        for at in range(count)
    ]
    assert isotonic(np.array(values)) == pytest.approx(exact)
