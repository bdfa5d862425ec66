"""Point nulls under improper priors."""

import numpy as np
import pytest
import yaml
from support import answer, refusal, sample

from bayesdec_cli import load
from bayesdec_cli.distributions.tabulated import Tabulated
from bayesdec_cli.inference.parametric.intrinsic import intrinsic_prior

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
