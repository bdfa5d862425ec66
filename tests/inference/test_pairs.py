"""Each conjugate pair against Bayes' rule on a fine grid."""

import pickle

import numpy as np
import pytest

import bayesdec_cli
from bayesdec_cli.inference.parametric.density import joint_density
from bayesdec_cli.inference.parametric.pairs import conjugate_pair, partial_expectation
from bayesdec_cli.inference.parametric.posterior import infer

PAIRS = [
    ("beta(3, 4)", "binomial(5, 1 - t)", True),
    ("uniform(0, 1)", "bernoulli(t)", True),
    ("beta(3, 4)", "negative_binomial(2, t)", False),
    ("gamma(4, 2)", "poisson(3 * t)", True),
    ("gamma(4, 2)", "exponential(2 * t)", True),
    ("inv_gamma(9, 8)", "gamma(3, 1 / t)", True),
    ("inv_gamma(9, 8)", "normal(0.2, sqrt(t))", False),
    ("normal(3, 0.4)", "normal(2 * t - 4, 1.5)", True),
    ("normal(3, 0.4)", "lognormal(t - 2, 1.5)", False),
]


@pytest.mark.parametrize(("prior", "likelihood", "predicts"), PAIRS)
def test_a_pair_follows_bayes_rule(prior, likelihood, predicts):
    problem = bayesdec_cli.load({"prior": {"t": prior}, "likelihood": likelihood, "data": [1]})
    density = joint_density(problem.model, {})
    [(formula, data)], belief = density.samples, density.priors["t"].formula.bind({})
    step = min(belief.high, 30) / 30_000
    t = step * (np.arange(30_000) + 0.5)
    weights = np.exp(density.along("t", t)) * step
    pair = conjugate_pair("t", formula, {})

    posterior = pair.posterior(belief, data)
    assert posterior.pdf(t) * step == pytest.approx(weights / weights.sum(), abs=1e-9)
    assert infer(problem, {}, "exact", 0).log_evidence == pytest.approx(np.log(weights.sum()))
    predictive = pair.predictive(pair.conjugate_form(belief))
    assert (predictive is not None) == predicts
    if predicts:
        assert predictive.pdf(1) == pytest.approx(weights.sum())
    if posterior.name != "gamma_root":
        cut = step * round(float(posterior.mean) / step)
        due = weights @ ((posterior.mean - t) * (t < cut)) / weights.sum()
        assert partial_expectation(posterior, np.array(cut)) == pytest.approx(due, rel=1e-4)


@pytest.mark.parametrize(
    ("prior", "likelihood", "method"),
    [
        ({"m": "flat", "s": "reciprocal"}, "normal(m, s)", None),
        ({"k": "normal(1, 1)", "s": "jeffreys"}, "weibull(k, s)", None),
        ({"m": "cauchy(0, 1)", "s": "half_normal(2)"}, "normal(m, s)", "laplace"),
    ],
)
def test_a_posterior_can_be_pickled(prior, likelihood, method):
    problem = {"prior": prior, "likelihood": likelihood, "data": [1.2, 0.4, 3.1, 2.2, 0.9]}
    posterior = infer(bayesdec_cli.load(problem), {}, method, 0)
    median = posterior.marginal("next").quantile(0.5)
    again = pickle.loads(pickle.dumps(posterior))
    assert again.marginal("next").quantile(0.5) == median
    assert again.log_marginal == posterior.log_marginal
