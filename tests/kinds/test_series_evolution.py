"""Learned evolution variances, against one large normal distribution and by calibration."""

import numpy as np
import pytest
from scipy import special, stats
from support import answer, printed, refusal

from bayesdec_cli import api

approx = pytest.approx

KURIT = [150, 136, 143, 154, 135, 148, 128, 149, 146]


def solved(data, rest=None, **series):
    return api.solve(api.load({"data": data, "series": series, **(rest or {})}), rows=None)


@pytest.mark.parametrize("learned", [("V", "level"), ("trend",), ("V", "level", "trend")])
def test_every_figure_is_the_integral_over_the_variances(learned):
    rng = np.random.default_rng(len(learned))
    y = 5 + rng.normal(size=24).cumsum() + rng.normal(0, 2, 24)
    y[5] = np.nan
    priors = {
        "V": ("inv_gamma(3, 8)", stats.invgamma(3, scale=8), 4.0),
        "level": ("gamma(2, 2)", stats.gamma(2, scale=0.5), 1.0),
        "trend": ("lognormal(-4, 0.7)", stats.lognorm(0.7, scale=np.exp(-4)), 0.02),
    }
    stated = {name: text if name in learned else x for name, (text, _, x) in priors.items()}
    result = solved(
        [None if np.isnan(x) else x for x in y.tolist()],
        trend=True,
        start=["normal(0, 9)", "normal(0, 0.5)"],
        observation_variance=stated["V"],
        evolution_variance=[stated["level"], stated["trend"]],
        interventions={12: "normal(0, 3)"},
        forecast=2,
    )
    found = api.as_dict(result)
    steps = np.exp(np.arange(-8, 4, 0.4))
    axes = [x * steps if name in learned else [x] for name, (*_, x) in priors.items()]
    nodes = dict(zip(priors, map(np.ravel, np.meshgrid(*axes)), strict=True))
    logs = sum(priors[name][1].logpdf(nodes[name]) + np.log(0.4 * nodes[name]) for name in learned)
    t = np.arange(1, 27)
    since = t[:, None] - t
    walk, slopes = 1.0 * (since >= 0) * (t != 12), 1.0 * since.clip(0)
    levels = 81 + 0.25 * np.outer(t, t) + 9 * np.outer(t >= 12, t >= 12)
    levels = levels + np.multiply.outer(nodes["level"], walk @ walk.T)
    levels += np.multiply.outer(nodes["trend"], slopes @ slopes.T)
    seen = np.flatnonzero(~np.isnan(y))
    spread = levels[:, seen][:, :, seen] + np.multiply.outer(nodes["V"], np.eye(23))
    inverse = np.linalg.inv(spread)
    logs -= (np.linalg.slogdet(2 * np.pi * spread)[1] + inverse @ y[seen] @ y[seen]) / 2
    weights = special.softmax(logs)

    def moments(row, noises=0):
        shared = (levels @ row)[:, seen]
        mean = (inverse @ y[seen] * shared).sum(axis=1)
        variance = levels @ row @ row - np.einsum("ni,nij,nj->n", shared, inverse, shared)
        variance += noises * nodes["V"] + (mean - weights @ mean) ** 2
        return approx([weights @ mean, weights @ variance], rel=1e-4)

    def pair(figures):
        return [figures["mean"], figures["variance"]]

    assert found["log_evidence"] == approx(special.logsumexp(logs), abs=1e-4)
    assert pair(found["forecasts"][1]) == moments(1.0 * (t == 26), 1)
    assert pair(found["forecast_total"]) == moments(1.0 * (t > 24), 2)
    assert pair(found["steps"][-1]["level"]) == moments(1.0 * (t == 24))
    assert pair(found["steps"][5]["smoothed"]["level"]) == moments(1.0 * (t == 6))
    error = found["error"]["log_evidence"]
    names = "observation_variance", "evolution_variance", "trend_evolution_variance"
    for name, (key, x) in zip(names, nodes.items(), strict=True):
        if key in learned:
            summary, mean = found["posterior"][name], weights @ x
            sd = np.sqrt(weights @ (x - mean) ** 2)
            assert [summary["mean"], summary["sd"]] == approx([mean, sd], rel=max(error, 1e-3))


def test_simulation_based_calibration():
    """Where the truth comes from the prior, its place in the posterior is uniform."""
    rng, places = np.random.default_rng(0), []
    for _ in range(80):
        noise, drift = 8 / rng.gamma(3), rng.exponential(2)
        level = rng.normal(0, 3) + rng.normal(0, drift**0.5, 31).cumsum()
        y = rng.normal(level, noise**0.5)
        posterior = solved(
            {"value": np.exp(y[:-1] / 10).tolist()},
            of="10 * log(value)",
            start="normal(0, 3)",
            observation_variance="inv_gamma(3, 8)",
            evolution_variance="exponential(mean=2)",
        ).beliefs
        truth = dict(zip(posterior.names, (level[-2], noise, drift), strict=True), next=y[-1])
        places.append([float(posterior.marginal(name).cdf(x)) for name, x in truth.items()])
    for column in np.transpose(places):
        assert stats.kstest(column, "uniform").pvalue > 0.01
        # A posterior that is too narrow, or too wide, shows in the distance from the middle.
        assert stats.kstest(2 * abs(column - 0.5), "uniform").pvalue > 0.01


def test_a_prior_that_is_nearly_certain_gives_the_known_variance_whatever_the_unit():
    rng = np.random.default_rng(3)
    data = {"y": rng.normal(size=30).tolist(), "price": rng.normal(0, 1e4, 30).tolist()}

    def effect(variance):
        keys = {"regressors": {"price": {"evolution_variance": variance}}, "discount": 0.9}
        found = api.as_dict(solved(data, of="y", observation_variance=1, **keys))
        return found["posterior"]["price"]["mean"], found["posterior"]["price"]["sd"]

    assert effect("lognormal(log(1e-9), 0.001)") == approx(effect(1e-9), rel=1e-4)


def test_a_decision_may_name_the_variances():
    series = {"observation_variance": "inv_gamma(3, 200)", "evolution_variance": "uniform(0, 40)"}
    rest = {"payoff": {"a": "evolution_variance > 15", "b": "evolution_variance * (next > level)"}}
    result = solved(KURIT, rest, **series)
    marginal = result.beliefs.marginal("evolution_variance")
    assert result.options["a"] == approx(marginal.sf(15.0), rel=1e-4)
    assert result.options["b"] == approx(marginal.mean / 2, rel=0.02)


def test_an_expression_in_columns_is_the_series_and_keeps_its_gaps():
    data = {"sold": [8, 12, None, 30, 27], "days": [2, 3, 3, None, 6]}
    series = {"observation_variance": 0.1, "evolution_variance": 0.01}
    problem = {"data": data, "series": series | {"of": "log(sold / days)"}}
    by_hand = [float(np.log(4))] * 2 + [None, None, float(np.log(4.5))]
    found, due = answer("solve", problem), answer("solve", {"data": by_hand, "series": series})
    assert found["forecasts"][0]["mean"] == approx(due["forecasts"][0]["mean"])
    assert found["gap_count"] == 2
    assert "The next value of log(sold / days)" in printed("solve", problem)


@pytest.mark.parametrize(
    ("series", "message"),
    [
        ({"of": "log(value - 130)"}, "'log(value - 130)' has no value where value is 128"),
        ({"of": "log(valeu)"}, "did you mean 'value'"),
        ({"of": "log(2)"}, "names no column"),
        ({"evolution_variance": "reciprocal"}, "only from a proper prior"),
        ({"evolution_variance": "learn"}, "only from a proper prior"),
        ({"evolution_variance": "normal(5, 1)"}, "not a continuous prior on values above 0"),
        ({"evolution_variance": "poisson(5)"}, "not a continuous prior on values above 0"),
        ({"evolution_variance": "gamma(0.001, 0.001)"}, "without bounds"),
        (
            {"trend": True, "season": 2, "evolution_variance": ["exponential(1)"] * 3},
            "too many variances of a series that are learned",
        ),
    ],
)
def test_refusals(series, message):
    problem = {"data": {"value": KURIT}, "series": {"evolution_variance": 5} | series}
    assert message in refusal("solve", problem)
