"""Comparing models, against Pericchi's figures and against direct integration."""

import math

import numpy as np
import pytest
import yaml
from support import answer, printed, refusal, sample

from bayesdec_cli import load
from bayesdec_cli.inference.parametric.posterior import posterior_of
from bayesdec_cli.kinds.comparison import intrinsic as trained
from bayesdec_cli.kinds.comparison.intrinsic import training_marginal

approx = pytest.approx

PROSCHAN = yaml.safe_load(sample("proschan").read_text())
HOURS, LAWS = PROSCHAN["data"], PROSCHAN["models"]
OUTLIER = [9.2, 9.7, 10.0, 10.1, 10.4, 10.9, 11.3, 15.8]
FREE = {"mu": "flat", "sigma": "reciprocal"}
AVERAGES = ["arithmetic", "geometric", "median"]


def model(likelihood, **prior):
    return {"prior": prior, "likelihood": likelihood}


def compare(data, *options, **models):
    return answer("solve", {"data": data, "models": models}, *options)


def by_name(found, key="probability"):
    return {one["name"]: one[key] for one in found["models"]}


def factor(found, of, against):
    return next(f for f in found["bayes_factors"] if (f["of"], f["against"]) == (of, against))


def test_failure_times():
    found = answer("solve", sample("proschan"))
    assert by_name(found, "log_marginal") == approx(
        {"exponential": -153.4085, "lognormal": -153.2226, "weibull": -153.5755}
    )
    assert set(by_name(found, "log_evidence").values()) == {None}
    weibull = factor(found, "weibull", "exponential")
    assert [weibull[kind] for kind in AVERAGES] == approx([0.2634315, 0.2292553, 0.2936228])
    assert [factor(found, "weibull", "lognormal")[k] for k in AVERAGES] == approx([0.7026646] * 3)
    assert "exponential" not in [one["of"] for one in found["bayes_factors"]]
    # Under the fitted lognormal, c = |d| / (1 + cosh d) for a normal difference d of two logs.
    d = np.linspace(0, 30, 30_001)
    weights = np.exp(-(d**2) / 4 / np.log(HOURS).var()) * np.where(d, 1, 0.5)
    due = 1.204378 * np.average(d / (1 + np.cosh(d)), weights=weights)
    assert factor(found, "lognormal", "exponential")["expected_arithmetic"] == approx(due)


def test_order_unit_and_parametrisation_change_no_probability():
    found = compare(
        [hours * 3600 for hours in reversed(HOURS)],
        lognormal=model("lognormal(2 * m - 1, sqrt(v))", v="reciprocal", m="flat"),
        exponential=model("exponential(1 / life)", life="reciprocal"),
    )
    assert by_name(found)["exponential"] == approx(0.7273237)


def test_a_point_null_by_every_average():
    found = compare(HOURS, stated="exponential(0.01)", free=LAWS["exponential"])
    kinds = [*AVERAGES, "expected_arithmetic", "expected_geometric"]
    due = [2.801559, 2.189070, 2.440062, 3.235037, 2.549317]
    assert [factor(found, "free", "stated")[kind] for kind in kinds] == approx(due)
    assert np.exp(np.ptp(list(by_name(found, "log_marginal").values()))) == approx(13.82607)


def test_proper_priors_give_the_exact_factor():
    geometric_prior = model("exponential(rate)", rate="inv_gamma(1, 0.01)")
    found = compare(HOURS, stated="exponential(0.01)", free=geometric_prior)
    assert not found["intrinsic"]
    assert factor(found, "free", "stated")["bayes_factor"] == approx(4.534372)
    assert factor(found, "stated", "free")["bayes_factor"] == approx(1 / 4.534372)


def test_location_scale_families():
    found = compare(
        OUTLIER,
        normal=model("normal(mu, sigma)", **FREE),
        t=model("student_t(4, mu, sigma)", **FREE),
        cauchy=model("cauchy(mu, sigma)", **FREE),
        uniform=model("uniform(mu - sigma / 2, mu + sigma / 2)", **FREE),
        gumbel=model("gumbel(mu, sigma)", **FREE),
    )
    names = ["normal", "t", "cauchy", "uniform", "gumbel"]
    logs = [-16.46532, -14.86968, -13.99570, -17.23484, -14.29803]
    assert [by_name(found, "log_marginal")[name] for name in names] == approx(logs)
    due = [0.03710977, 0.1830054, 0.4385589, 0.01719051, 0.3241355]
    assert [by_name(found)[name] for name in names] == approx(due)


@pytest.mark.parametrize(
    ("likelihood", "prior", "data"),
    [
        ("normal(3 * a, 2)", {"a": "flat"}, [1, 2.5]),
        ("normal(1, a)", {"a": "flat"}, [3, 2.5]),
        ("normal(a, precision=b)", {"a": "flat", "b": "reciprocal"}, [1, 2.5, 7]),
        ("lognormal(a, b)", {"a": "flat", "b": "flat"}, [1, 2.5, 7, 3]),
        ("exponential(2 / a)", {"a": "flat"}, [1, 2.5]),
        ("exponential(a)", {"a": "flat"}, [0, 2.5]),
        ("gamma(2.5, a)", {"a": "jeffreys"}, [1, 2.5]),
        ("inv_gamma(3, a)", {"a": "flat"}, [1, 2.5]),
        ("weibull(1.7, a)", {"a": "reciprocal"}, [1, 2.5]),
        ("weibull(a, 2)", {"a": "reciprocal"}, [1, 2.5]),
        ("weibull(a, 2)", {"a": "reciprocal"}, [3]),
        ("gumbel(a, 2)", {"a": "flat"}, [1, 2.5]),
        ("cauchy(a, 2)", {"a": "flat"}, [1, 25]),
        ("student_t(3, 1, a)", {"a": "reciprocal"}, [1, 2.5]),
        ("half_normal(a)", {"a": "reciprocal"}, [1, 2.5]),
        ("pareto(0.5, a)", {"a": "jeffreys"}, [1, 2.5]),
        ("uniform(-a, a)", {"a": "reciprocal"}, [1, -2.5]),
        ("uniform(a, a + 3)", {"a": "flat"}, [1, 2.5]),
        ("poisson(3 * a)", {"a": "jeffreys"}, [0, 4]),
        ("geometric(a)", {"a": "jeffreys"}, [0, 4]),
        ("binomial(6, a)", {"a": "reciprocal"}, [0, 4]),
        ("poisson(a)", {"a": "gamma(2, 0.1)"}, [1, 4]),
        ("normal(a, 0.01)", {"a": "normal(0, 1000)"}, [1, 1.02]),
    ],
)
def test_each_familys_training_marginal_is_the_integral(likelihood, prior, data):
    problem = load({"data": data, "models": dict.fromkeys("ab", model(likelihood, **prior))})
    fitted = posterior_of(problem.models["a"], {})
    with np.errstate(all="ignore"):
        found = training_marginal(fitted.density).log_marginal(np.array(data, dtype=float)[:, None])
    assert found == approx([fitted.log_marginal], abs=1e-6)


def test_counts_that_train_nothing_are_dropped():
    counts = [0, 0, 3, 1, 5, 0, 2]
    found = compare(
        counts,
        poisson=model("poisson(rate)", rate="reciprocal"),
        geometric=model("geometric(p)", p="jeffreys"),
    )
    assert (found["training_samples"], found["training_size"]) == (4, 1)
    n, total = len(counts), sum(counts)
    poisson = math.gamma(total) / n**total / math.prod(map(math.factorial, counts))
    geometric = math.gamma(n) * math.gamma(total + 0.5) / math.gamma(n + total + 0.5)
    c = np.mean([(x + 0.5) / x for x in counts if x])
    assert factor(found, "geometric", "poisson")["arithmetic"] == approx(c * geometric / poisson)


def test_drawn_samples_ignore_the_order_and_state_their_error(monkeypatch):
    monkeypatch.setattr(trained, "_MOST_LISTED", 0)
    monkeypatch.setattr(trained, "_MOST_DRAWN", 3000)
    models = {name: LAWS[name] for name in ("exponential", "lognormal")}
    first, second = (compare(data, **models) for data in (HOURS, sorted(HOURS)))
    assert by_name(first) == approx(by_name(second), rel=1e-12)
    error = by_name(first, "probability_error")["exponential"]
    assert 0 < abs(by_name(first)["exponential"] - 0.7273237) < 4 * error < 0.02


COIN = {
    "parameters": {"trust": 0.75},
    "data": {"n": 10, "x": 9},
    "models": {
        "fair": {"likelihood": "binomial(n, 0.5)", "p": "trust"},
        "bent": model("binomial(n, theta)", theta="beta(1, 1)"),
    },
}
FAIR = 1 / (1 + 0.25 / 11 / (0.75 * 10 / 1024))


def test_a_decision_may_name_the_model_and_the_next_observation():
    found = answer("solve", COIN | {"payoff": {"bet": "next * model.bent", "pass": "model.fair"}})
    assert found["options"] == approx({"bet": (1 - FAIR) * 10 / 12, "pass": FAIR})
    assert found["predictive"]["mean"] == approx(FAIR / 2 + (1 - FAIR) * 10 / 12)
    test = answer("solve", COIN | {"test": "model.fair = 1"})["test"]
    assert [test["p_h0"], test["bayes_factor"]] == approx([FAIR, 110 / 1024])


def test_a_sweep_finds_the_prior_at_which_the_models_tie():
    choice = COIN | {"payoff": {"keep": "model.fair", "replace": "model.bent"}}
    assert f"above {1024 / 1134:.6f}" in printed("sensitivity", choice, "--vary", "trust=0.1:0.99")


def test_a_shared_unknown_is_averaged():
    low, high = (model("normal(mu, 1)", mu=f"normal({centre}, 1)") for centre in (-1, 1))
    found = compare([1], low=low, high=high)
    assert found["posterior"]["mu"]["mean"] == approx(1 / (1 + math.exp(-1)))


def test_categories_are_compared_by_their_counts():
    free = model("categorical(share)", share="dirichlet(a=1, b=1, c=1)")
    found = compare({"a": 5, "b": 1, "c": 0}, even="categorical(c=1/3, b=1/3, a=1/3)", free=free)
    assert factor(found, "even", "free")["bayes_factor"] == approx(6 / 3**6 * 28)


def test_a_model_that_cannot_give_the_data_has_probability_zero():
    bounded = model("uniform(0, top)", top="uniform(0, 1)")
    found = compare([0.5, None, 1.5], narrow="uniform(0, 1)", wide="uniform(0, 2)", bounded=bounded)
    assert by_name(found) == {"wide": 1, "narrow": 0, "bounded": 0}
    assert found["left_out"] == [2]
    assert "narrow cannot have produced the data" in found["remarks"][0]


@pytest.mark.parametrize(
    ("data", "other", "place", "message"),
    [
        ("[1, 2]", "{prior: {a: flat, b: flat}, likelihood: 'gamma(a, b)'}", "4:3", "improper"),
        (
            "[1, 2, 4]",
            "{prior: {m: 'normal(0, 1)', s: reciprocal}, likelihood: 'normal(m, s)'}",
            "4:3",
            "no intrinsic Bayes factor is known for other",
        ),
        ("[1, 2]", "poisson(3)", "4:10", "other describes each observation by probabilities"),
        ("{n: 5, sum: 9}", "exponential(2)", "3:3", "its Bayes factors need each observation"),
        ("[1, -2]", "exponential(2)", "1:11", "must be 0 or more, not -2"),
        ("[1, 2]", "{likelihood: exponential(2), p: 1.5}", "4:42", "p"),
        ("[]", "exponential(2)", "1:7", "there are no data"),
    ],
)
def test_refusal(data, other, place, message):
    free = "{prior: {rate: jeffreys}, likelihood: exponential(rate)}"
    text = refusal("solve", f"data: {data}\nmodels:\n  free: {free}\n  other: {other}\n")
    assert f":{place}: error:" in text
    assert message in text


@pytest.mark.parametrize("sigma", ["reciprocal", 2])
def test_a_known_value_under_prior_is_no_unknown(sigma):
    spread = {"sigma": sigma} if sigma == "reciprocal" else {}
    sd = "sigma" if spread else 2
    due = compare(
        OUTLIER,
        a=model(f"normal(10, {sd})", **spread),
        b=model(f"normal(mu, {sd})", mu="flat", **spread),
    )
    a, b = (model("normal(mu, sigma)", mu=mu, sigma=sigma) for mu in (10, "flat"))
    found = compare(OUTLIER, a=a, b=b)
    assert found["reference"] == "b"
    [factor] = found["bayes_factors"]
    assert factor["logs"] == approx(due["bayes_factors"][0]["logs"])
    chance = next(one["probability"] for one in found["models"] if one["name"] == "b")
    assert found["posterior"]["mu"]["mean"] == approx(10 + chance * (np.mean(OUTLIER) - 10))


def test_a_sweep_follows_the_probability_of_each_model():
    problem = {
        "parameters": {"bias": {"value": 0.7, "range": [0.6, 0.9]}},
        "data": [1, 1, 0, 1],
        "models": {"fair": "bernoulli(0.5)", "bent": "bernoulli(bias)"},
    }
    assert "model_probability.fair" in printed("sensitivity", problem, "--format", "json")
