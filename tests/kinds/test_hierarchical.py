"""The hierarchical linear model: stated priors, weighted and correlated errors, and predictors
for groups."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import integrate, stats
from support import answer, printed, refusal

import bayesdec_cli as api
from bayesdec_cli.kinds.registry import model_of

approx = pytest.approx
RNG = np.random.default_rng(0)
X, W = RNG.normal(3, 2, (9, 2)), RNG.uniform(0.5, 4, 9)
Y = 1 + X @ [0.5, 0.8] + RNG.normal(size=9) / np.sqrt(W)
DESIGN = sm.add_constant(X)
DATA = {"a": X[:, 0].tolist(), "b": X[:, 1].tolist(), "y": Y.tolist(), "w": W.tolist()}
PRIOR = {"intercept": "normal(0, 3)", "m": "normal(1, 2)", "a": "normal(m, 0.3)"}
PRIOR |= {"b": "normal(2 * m - 1, 0.5)"}
MEAN = np.array([0, 1, 1])
COVARIANCE = np.array([[9, 0, 0], [0, 4.09, 8], [0, 8, 16.25]])


def problem(prior=None, **keys):
    block = {"response": "y", "predictors": ["a", "b"], **keys}
    return {"data": DATA, "regression": block, **({"prior": prior} if prior else {})}


def conditioned(errors, mean=MEAN, covariance=COVARIANCE):
    """By the joint normal distribution of the coefficients and the response."""
    whole = DESIGN @ covariance @ DESIGN.T + errors
    gain = covariance @ DESIGN.T @ np.linalg.inv(whole)
    evidence = stats.multivariate_normal(DESIGN @ mean, whole).logpdf(Y)
    return mean + gain @ (Y - DESIGN @ mean), covariance - gain @ DESIGN @ covariance, evidence


def moments(found):
    own = [found["posterior"][name] for name in ("intercept", "a", "b")]
    return np.array([[one["mean"], one["sd"]] for one in own]).T


CORRELATED = 0.7 ** np.abs(np.subtract.outer(range(9), range(9)))


@pytest.mark.parametrize(
    ("keys", "errors"),
    [
        ({"sigma": 2}, 4 * np.eye(9)),
        ({"sigma": 2, "weights": "w"}, np.diag(4 / W)),
        ({"covariance": CORRELATED.tolist()}, CORRELATED),
        ({"covariance": [row[: at + 1] for at, row in enumerate(CORRELATED.tolist())]}, CORRELATED),
    ],
)
def test_known_variances_give_the_exact_posterior(keys, errors):
    found = answer("solve", problem(PRIOR, **keys))
    mean, covariance, evidence = conditioned(errors)
    assert found["method"] == "exact"
    assert moments(found) == approx(np.array([mean, np.sqrt(covariance.diagonal())]))
    assert found["log_evidence"] == approx(evidence)


def test_an_unknown_sigma_is_integrated_out():
    def terms(log_sigma):
        sigma = np.exp(log_sigma)
        mean, covariance, evidence = conditioned(sigma**2 * np.eye(9))
        return np.exp(evidence + 20) * np.array([1, sigma, *mean, *covariance.diagonal() + mean**2])

    total, sigma, *sums = integrate.quad_vec(terms, -4, 8)[0]
    mean, square = np.reshape(sums, (2, 3)) / total
    found = answer("solve", problem(PRIOR))
    assert moments(found) == approx(np.array([mean, np.sqrt(square - mean**2)]), rel=1e-5)
    assert found["posterior"]["sigma"]["mean"] == approx(sigma / total)


def test_weights_and_covariances_agree_with_statsmodels():
    fit = sm.WLS(Y, DESIGN, W).fit()
    found = answer("solve", problem(weights="w", predict={"a": 1, "b": 2, "w": 4}))
    assert moments(found)[0] == approx(fit.params)
    assert found["least_squares"]["r_squared"] == approx(fit.rsquared)
    new = fit.get_prediction([[1, 1, 2]], weights=4).conf_int(obs=True)
    assert found["predictive"]["equal_tail"] == approx(new[0])
    tested = answer("solve", problem(weights="w") | {"test": "a = 0"})
    assert tested["test"]["p_value"] == approx(fit.pvalues[1])
    fit = sm.GLS(Y, DESIGN, CORRELATED).fit()
    found = answer("solve", problem(covariance=CORRELATED.tolist(), predict=[1, 2]))
    assert moments(found) == approx(np.array([fit.params, fit.bse / fit.scale**0.5]))
    assert found["predictive"] is None


def test_a_point_null_has_the_ratio_of_the_two_evidences():
    null = COVARIANCE * np.outer([1, 0, 1], [1, 0, 1])
    exact = conditioned(np.eye(9), MEAN * [1, 0, 1], null)[2] - conditioned(np.eye(9))[2]
    found = answer("solve", problem(PRIOR, sigma=1) | {"test": "a = 0"})
    assert found["test"]["log_bayes_factor"] == approx(exact)
    assert "arbitrary" in refusal("solve", problem(sigma=1) | {"test": "a = 0"})


def test_a_ridge_and_a_one_way_layout_are_special_cases():
    stated = {"m": "flat", "a": "normal(m, 0.4)", "b": "normal(m, 0.4)"}
    ridge = problem(shrink={"tau": 0.4, "sigma": 2, "toward": "mean"})
    assert moments(answer("solve", problem(stated, sigma=2))) == approx(
        moments(answer("solve", ridge))
    )
    data = {"g": [*"AAAABBBBCCCC"], "y": [10, 12, 11, 13, 14, 15, 13, 18, 9, 8, 11, 10]}
    prior = {"m": "flat"} | {f"g.{name}": "normal(m, variance=3)" for name in "ABC"}
    block = {"response": "y", "intercept": False, "sigma": 2}
    found = answer("solve", {"data": data, "regression": block, "prior": prior})["posterior"]
    assert [found[f"g.{name}"]["mean"] for name in "ABC"] == approx([11.625, 14.25, 10.125])


def test_a_flat_coefficient_has_only_the_moments_of_sigma():
    few = {name: column[:4] for name, column in DATA.items()}
    found = answer("solve", problem({"a": "normal(0, 1)"}) | {"data": few})["posterior"]
    assert (found["sigma"]["sd"], found["b"]["sd"]) == (None, None)
    assert found["a"]["sd"] < 1


def ranks_are_uniform(ranks):
    return stats.kstest(ranks, "uniform").pvalue > 0.01


def test_the_truth_has_a_uniform_rank():
    """Simulation-based calibration (Talts and others, 2018)."""
    rng, of_slopes, of_groups = np.random.default_rng(1), [], []
    for _ in range(40):
        truth = rng.multivariate_normal(MEAN, COVARIANCE)
        y = DESIGN @ truth + rng.normal(size=9) / np.sqrt(W)
        written = problem(PRIOR, weights="w") | {"data": DATA | {"y": y.tolist()}}
        of_slopes.append(api.solve(api.load(written)).beliefs.marginal("a").cdf(truth[1]).item())
        tau = abs(rng.normal())
        y = rng.normal(rng.normal(2 + 0.5 * X[:, 0], tau), W)
        block = {"estimate": "y", "se": "w", "predictors": "a"}
        written = {"data": DATA | {"y": y.tolist()}, "groups": block}
        loaded = api.load(written | {"prior": {"tau": "half_normal(1)"}})
        of_groups.append(model_of(loaded).infer({}, None, 0).marginal("tau").cdf(tau).item())
    assert ranks_are_uniform(of_slopes)
    assert ranks_are_uniform(of_groups)


@pytest.mark.parametrize("mu", ["flat", "normal(1, 2)", 0.5])
def test_groups_with_predictors_equal_the_regression_that_they_are(mu):
    data = DATA | {"a": (X[:, 0] + 2000).tolist()}
    block = {"estimate": "y", "se": "w", "predictors": ["a", "b"], "predict": {"a": 2004, "b": 1}}
    groups = answer("solve", {"data": data, "groups": block, "prior": {"mu": mu, "tau": 0.7}})
    written = problem({"intercept": mu}, sigma=1, weights="1 / (w^2 + 0.49)", predict=[2004, 1])
    linear = answer("solve", written | {"data": data})["posterior"]
    for name in ("a", "b"):
        assert groups["posterior"][name]["equal_tail"] == approx(linear[name]["equal_tail"])
    assert groups["predictive"]["sd"] == approx(np.hypot(linear["mean_response"]["sd"], 0.7))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (problem({"aa": "normal(0, 1)"}), "'aa' is no coefficient"),
        (problem({"a": "cauchy(0, 1)"}), "is normal or flat"),
        (problem({"a": "normal(b, 1)", "b": "normal(a, 1)"}), "rest on each other"),
        (problem({"t": "flat", "a": "normal(0, t)"}), "sd of this prior must be known"),
        (problem({"t": "flat", "u": "flat", "a": "normal(t + u, 1)"}), "not determine t and u"),
        (problem(weights="a - 3"), "a weight must be above 0"),
        (problem(covariance=[[1]]), "1 rows for 9 observations"),
        (problem(covariance=np.ones((9, 9)).tolist()), "not positive definite"),
        (problem(PRIOR, select="all"), "cannot stand together"),
        (
            {
                "data": DATA | {"a": [1] * 9},
                "groups": {"estimate": "y", "se": 1, "predictors": "a"},
            },
            "is the same in all groups",
        ),
        (
            {
                "data": DATA | {"g": [*"AAABBBCCC"]},
                "groups": {"value": "y", "by": "g", "predictors": "a"},
            },
            "the same throughout a group",
        ),
    ],
)
def test_faults_are_named(written, message):
    assert message in refusal("solve", written)


def test_a_response_of_zeros_and_ones_points_to_logistic_regression():
    written = problem() | {"data": DATA | {"y": (Y > 5).astype(int).tolist()}}
    assert "bernoulli(inv_logit(" in printed("solve", written)
    assert "logistic" not in printed("solve", problem())


@pytest.mark.parametrize("keys", [{}, {"sigma": 1}])
def test_a_known_coefficient_keeps_its_value(keys):
    payoff = {"square": "a * a", "product": "a * b", "greater": "max(a, b)"}
    found = answer("solve", problem({"a": 2, "b": 0.5}, **keys) | {"payoff": payoff})
    assert found["posterior"]["a"]["equal_tail"] == [2, 2]
    assert found["options"] == approx({"square": 4, "product": 1, "greater": 2})
