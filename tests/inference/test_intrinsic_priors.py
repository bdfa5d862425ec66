"""Point nulls under improper priors."""

import numpy as np
import pytest
import yaml
from scipy import special, stats
from support import answer, refusal, sample

import bayesdec_cli as api
from bayesdec_cli import load
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.parametric.intrinsic import intrinsic_prior, two_sample_prior

approx = pytest.approx

HOURS = yaml.safe_load(sample("proschan").read_text())["data"]


def factor(prior, likelihood, data, null):
    problem = {"prior": prior, "likelihood": likelihood, "data": data, "test": null}
    return answer("solve", problem)["test"]["bayes_factor"]


def test_an_exponential_rate_or_mean():
    by_rate = factor({"rate": "jeffreys"}, "exponential(rate)", HOURS, "rate = 0.01")
    by_mean = factor({"life": "reciprocal"}, "exponential(1 / life)", HOURS, "life = 100")
    assert [by_rate, by_mean] == approx([1 / 3.226027] * 2)


def test_a_normal_mean_gets_twice_the_variance_of_one_observation():
    data = {"n": 25, "mean": 2.2}
    due = factor({"mu": "normal(1, 3 * sqrt(2))"}, "normal(mu, 3)", data, "mu = 1")
    assert factor({"mu": "flat"}, "normal(mu, 3)", data, "mu = 1") == approx(due)
    assert factor({"mu": "flat"}, "normal(mu, 3 / sqrt(n))", data, "mu = 1") == approx(due)


def test_a_normal_mean_with_an_unknown_sd():
    x = np.array([0.3, 1.9, 1.1, -0.4, 2.2, 0.8])
    found = factor({"mu": "flat", "sd": "reciprocal"}, "normal(mu, sd)", x.tolist(), "mu = 0")
    # The prior is E[|x1 - x2| / (pi (x1^2 + x2^2))], which in polar form is one integral.
    effect, c = np.linspace(-6, 8, 701)[:, None], (np.arange(2000) + 0.5) / 2000
    prior = 2 / np.pi**1.5 * np.exp(-(effect**2) * (1 - c**2)).mean(axis=1)
    sd = np.exp(np.linspace(-3, 6, 901))

    def evidence(effect):
        return (sd**-6 * np.exp(-sum((one / sd - effect) ** 2 for one in x) / 2)).sum(axis=-1)

    assert found == approx(evidence(0) / (prior @ evidence(effect) * 0.02), rel=1e-5)


@pytest.mark.parametrize(
    ("prior", "likelihood", "low"),
    [
        ("flat", "lognormal(2 * a, 3)", -np.inf),
        ("flat", "cauchy(a, 3)", -np.inf),
        ("flat", "gumbel(a, 3)", -np.inf),
        ("reciprocal", "normal(1, a)", 0),
        ("flat", "normal(1, a)", 0),
        ("reciprocal", "normal(1, sqrt(a))", 0),
        ("flat", "exponential(a)", 0),
        ("flat", "gamma(2.5, 1 / a)", 0),
        ("reciprocal", "weibull(1.5, a)", 0),
        ("jeffreys", "pareto(1, a)", 0),
        ("reciprocal", "uniform(0, a)", 0),
        ("jeffreys", "poisson(a)", 0),
        ("flat", "poisson(3 * a)", 0),
        ("reciprocal", "poisson(a)", 0),
    ],
)
def test_each_is_proper(prior, likelihood, low):
    model = load({"prior": {"a": prior}, "likelihood": likelihood}).model
    log_density = intrinsic_prior(model, "a", 2.0, {})
    assert Tabulated(lambda a: log_density({"a": a}), low).log_total == approx(0, abs=1e-7)


def test_any_other_is_refused_by_name():
    problem = "prior: {k: reciprocal}\nlikelihood: gamma(k, 1)\ndata: [1, 2, 4]\ntest: k = 1\n"
    text = refusal("solve", problem)
    assert ":1:12: error: the prior of k is improper, and no intrinsic prior is known" in text


def two_samples(prior, sds, first, second):
    likelihoods = [f"normal({mean}, {sd})" for mean, sd in zip("ab", sds, strict=True)]
    pairs = zip(("one", "two"), likelihoods, (first, second), strict=True)
    samples = {name: {"likelihood": law, "data": data} for name, law, data in pairs}
    return {"prior": {"a": "flat", "b": "flat", **prior}, "samples": samples, "test": "a = b"}


@pytest.mark.parametrize("form", ["known", "shared", "separate", "one known"])
def test_the_prior_of_two_means_is_the_mean_factor_of_a_training_sample(form):
    """Berger and Pericchi's (1996) definition, by simulation, at a = 0 and b = 1.5."""
    prior, sds = {
        "known": ({}, (1, 2)),
        "shared": ({"s": "reciprocal"}, "ss"),
        "separate": ({"s": "reciprocal", "t": "reciprocal"}, "st"),
        "one known": ({"t": "reciprocal"}, (1, "t")),
    }[form]
    z = np.random.default_rng(0).normal(size=(2, 2, 400_000))
    x, y = z[0], 1.5 + z[1] * (1 if form == "shared" else 2)
    if form == "known":
        factors = stats.norm.pdf(x[0] - y[0], 0, 5**0.5)
    elif form == "shared":
        factors = np.abs(x[0] - x[1]) / (np.pi * 3**0.5 * 3 * np.var([*x, y[0]], axis=0))
    elif form == "separate":
        scale = (np.ptp(x, axis=0) + np.ptp(y, axis=0)) / 2
        factors = stats.cauchy.pdf(x.mean(axis=0) - y.mean(axis=0), 0, scale)
    else:
        factors = special.voigt_profile(x[0] - y.mean(axis=0), 1, np.ptp(y, axis=0) / 2)
    problem = api.load(two_samples(prior, sds, [1, 2], [3, 5]))
    density = two_sample_prior(problem.model, "b", problem.test.point["b"], {})
    found = np.exp(density({"a": 0.0, "b": 1.5, "s": 1.0, "t": 2.0}))
    assert found == pytest.approx(factors.mean(), rel=0.01)


def test_two_means_are_tested_under_default_priors():
    first, second = [5.1, 4.9, 6.2, 5.8, 6.0], [6.5, 7.1, 6.1, 7.4]
    known = answer("solve", two_samples({}, (1, 1), first, second))["test"]
    gap, variance = np.mean(first) - np.mean(second), 1 / 5 + 1 / 4
    exact = stats.norm.pdf(gap, 0, variance**0.5) / stats.norm.pdf(gap, 0, (variance + 4) ** 0.5)
    assert known["bayes_factor"] == pytest.approx(exact)
    written = two_samples({"s": "reciprocal"}, "ss", first, second)
    one, other = (answer("solve", written | {"test": h0})["test"] for h0 in ("a = b", "b - a = 0"))
    assert one["bayes_factor"] == pytest.approx(other["bayes_factor"])
    sides = [{"test": {"h0": "a = b", "h1": h1}} for h1 in ("a < b", "a > b")]
    factors = [answer("solve", written | side)["test"]["bayes_factor"] for side in sides]
    assert factors[0] < one["bayes_factor"] < factors[1]
    assert np.mean(np.reciprocal(factors)) == pytest.approx(1 / one["bayes_factor"], rel=1e-4)
    assert one["p_value"] == pytest.approx(stats.ttest_ind(first, second).pvalue)
