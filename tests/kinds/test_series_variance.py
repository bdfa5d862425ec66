"""A learned observation variance beside stated ones, against one large normal distribution."""

import numpy as np
import pytest
from scipy import special
from support import answer, printed, refusal

from bayesdec_cli import api
from bayesdec_cli.kinds.series import integrated as learning

approx = pytest.approx

KURIT = [150, 136, 143, 154, 135, 148, 128, 149, 146]
GRID = np.exp(np.linspace(-12, 22, 6_000))


def solved(y, rest=None, **series):
    file = {"data": list(y), "series": series, **(rest or {})}
    return api.as_dict(api.solve(api.load(file), rows=None))


def inverse_gamma(shape, scale):
    return (
        shape * np.log(scale) - special.gammaln(shape) - (shape + 1) * np.log(GRID) - scale / GRID
    )


class Joint:
    """A level and a trend as sums of independent normals, with no filter."""

    def __init__(self, y, ahead, start, start_sds, drifts, log_prior):
        self.y, self.log_prior = np.array(y, dtype=float), log_prior
        t = np.arange(1, len(y) + ahead + 1)
        since = t[:, None] - t
        loads = [start_sds[0] * t[:, None] ** 0, start_sds[1] * t[:, None]]
        loads += [drifts[0] ** 0.5 * (since >= 0), drifts[1] ** 0.5 * since.clip(0)]
        self.start, self.levels = start, np.hstack(loads) @ np.hstack(loads).T

    def given(self, count, row, noise=0):
        """The log evidence, and by V the weight, mean and variance of `row` @ levels."""
        seen = np.flatnonzero(~np.isnan(self.y[:count]))
        values, vectors = np.linalg.eigh(self.levels[np.ix_(seen, seen)])
        spreads = values.clip(0) + GRID[:, None]
        z, shared = (self.y[seen] - self.start) @ vectors, (row @ self.levels)[seen] @ vectors
        logs = self.log_prior + np.log(GRID * np.log(GRID[1] / GRID[0]))
        logs = logs - (np.log(2 * np.pi * spreads) + z**2 / spreads).sum(axis=1) / 2
        mean = self.start * row.sum() + (shared * z / spreads).sum(axis=1)
        variance = row @ self.levels @ row - (shared**2 / spreads).sum(axis=1) + noise * GRID
        return special.logsumexp(logs), special.softmax(logs), mean, variance

    def moments(self, count, step, noise=0):
        _, weights, mean, variance = self.given(count, np.eye(len(self.levels))[step], noise)
        centre = weights @ mean
        return {"mean": centre, "variance": weights @ (variance + (mean - centre) ** 2)}


@pytest.mark.parametrize("seed", range(4))
def test_every_figure_is_the_integral_over_the_variance(seed):
    rng = np.random.default_rng(seed)
    count = [12, 60, 150, 150][seed]
    # In the last, the noise grows, so that early steps believe in quite another variance.
    noise = rng.normal(size=count) * (np.geomspace(0.1, 30, count) if seed == 3 else 2)
    y = 5 + rng.normal(size=count).cumsum() + noise
    y[5] = np.nan
    drifts = rng.uniform([0.2, 0.001], [2, 0.01]).tolist()
    found = solved(
        y.tolist(),
        trend=True,
        start=["normal(1, 3)", "normal(0, 0.5)"],
        evolution_variance=drifts,
        observation_variance="inv_gamma(3, 2)",
        forecast=3,
    )
    due = Joint(y, 3, 1, [3, 0.5], drifts, inverse_gamma(3, 2))
    for t in (0, 3, 5, count // 2, count - 1):
        step = found["steps"][t]
        assert step["forecast"] == approx(due.moments(t, t, 1), rel=1e-5)
        assert step["level"] == approx(due.moments(t + 1, t), rel=1e-5)
        assert step["smoothed"]["level"] == approx(due.moments(count, t), rel=1e-5)
    evidence, weights, mean, variance = due.given(count, 1.0 * (np.arange(count + 3) >= count), 3)
    ends = np.array(found["forecast_total"]["equal_tail"])[:, None]
    assert special.ndtr((ends - mean) / variance**0.5) @ weights == approx([0.025, 0.975])
    assert (found["log_evidence"], found["method"]) == (approx(evidence), "quadrature")
    learned = found["posterior"]["observation_variance"]
    assert learned["mean"] == approx(weights @ GRID, rel=1e-5)
    ends = np.exp(np.interp([0.025, 0.975], np.cumsum(weights) - weights / 2, np.log(GRID)))
    assert learned["equal_tail"] == approx(ends, rel=1e-3)


def test_a_start_far_from_the_data_keeps_its_own_sd():
    keys = {"start": "normal(100, 5)", "observation_variance": "inv_gamma(0.5, 50)"}
    found = solved(KURIT, {"test": "level <= 125"}, evolution_variance=5, **keys)
    assert found["test"]["p_h0"] == approx(0.8463, abs=1e-4)
    assert found["posterior"]["level"]["mean"] == approx(115.039, abs=1e-3)
    assert solved(KURIT, discount=0.9, **keys)["method"] == "exact"


def test_the_default_prior_is_the_one_that_is_stated_back():
    found = solved(KURIT, start="normal(140, 20)", evolution_variance=50)
    due = Joint(KURIT, 1, 140, [20, 0], [50, 0], -np.log(GRID * (GRID + 50)) / 2)
    assert found["steps"][-1]["level"] == approx(due.moments(9, 8), rel=1e-3)
    assert "1 / sqrt(V (V + 50))" in found["model"][1]["statement"]
    assert found["log_evidence"] is None


def test_moments_that_a_heavy_tail_rules_out_are_null():
    found = solved([3, 7], start="normal(0, 10)", evolution_variance=1)
    assert found["predictive"]["sd"] is found["forecasts"][0]["variance"] is None
    assert found["posterior"]["observation_variance"]["mean"] is None
    assert 0 < found["posterior"]["level"]["sd"] < 10.1
    assert found["steps"][0]["forecast"] == {"mean": 0, "variance": None}
    assert solved([3, 7, 4], evolution_variance=1)["posterior"]["level"]["sd"] is None


def test_a_threshold_on_the_variance_joined_to_a_forecast():
    loss = {"loss": {"a": "if(observation_variance > 70 and next > 145, 1, 0)", "b": 1}}
    keys = {"start": "normal(140, 20)", "observation_variance": "inv_gamma(2, 100)"}
    found = solved(KURIT, loss, evolution_variance=5, **keys)
    due = Joint(KURIT, 1, 140, [20, 0], [5, 0], inverse_gamma(2, 100))
    _, weights, mean, variance = due.given(9, np.eye(10)[9], 1)
    chance = (weights * (GRID > 70)) @ special.ndtr((mean - 145) / variance**0.5)
    assert found["options"]["a"] == approx(chance, abs=0.004)


def test_no_trend_is_the_ratio_of_two_evidences():
    keys = {"start": "normal(140, 20)", "observation_variance": "inv_gamma(2, 100)"}
    keys["evolution_variance"] = 5
    found = solved(KURIT, {"test": "trend = 0"}, trend="normal(0, 2)", **keys)
    due = solved(KURIT, **keys)["log_evidence"] - found["log_evidence"]
    assert found["test"]["log_bayes_factor"] == approx(due)


def test_the_last_steps_alone_are_those_of_the_whole():
    y = np.random.default_rng(0).normal(size=400).round(3).tolist()
    file = {"data": y, "series": {"evolution_variance": 0.01}}
    cut, whole = answer("solve", file, "--rows", 3), solved(y, evolution_variance=0.01)
    assert cut["steps"][0]["level"] == approx(whole["steps"][-3]["level"])
    assert "exact" not in printed("solve", file)


def test_a_series_without_noise_cannot_teach_its_variance():
    series = {"trend": True, "start": "normal(0, 10)", "evolution_variance": 0}
    assert "fits the series exactly" in refusal("solve", {"data": [1, 2, 3, 4], "series": series})


def test_slow_waves_leave_the_variance_to_be_learned():
    noise = np.random.default_rng(0).normal(0, 0.1, 200)
    y = 10 + 3 * np.cos(2 * np.pi * np.arange(1, 201) / 365.25) + noise
    found = solved(y.tolist(), season={"period": 365.25, "harmonics": 3}, evolution_variance=1e-4)
    assert found["method"] == "approximate"
    assert found["posterior"]["observation_variance"]["mean"] == approx(noise.var(), rel=0.1)


def test_the_latest_steps_alone_are_those_of_the_whole_series():
    rng = np.random.default_rng(0)
    y = (rng.normal(size=900).cumsum() + rng.normal(0, 2, 900)).tolist()
    file = {"data": y, "series": {"evolution_variance": 1}}
    latest = api.as_dict(api.solve(api.load(file), rows=50))["steps"]
    for found, due in zip(latest, solved(y, evolution_variance=1)["steps"][-50:], strict=True):
        for key in ("forecast", "level", "observation_variance"):
            assert found[key] == approx(due[key], rel=1e-6)
        assert found["smoothed"]["level"] == approx(due["smoothed"]["level"], rel=1e-9)


def test_interpolating_the_filter_over_the_variance_changes_no_figure(monkeypatch):
    rng = np.random.default_rng(0)
    y = (rng.normal(size=3_000).cumsum() + rng.normal(0, 2, 3_000)).tolist()
    problem = api.load({"data": y, "series": {"evolution_variance": 1}})
    found = api.solve(problem)
    monkeypatch.setattr(learning, "_NARROW", 0)
    due = api.solve(problem)
    assert found.log_predictive == approx(due.log_predictive, abs=1e-7)
    for name, summary in due.posterior.items():
        assert found.posterior[name].equal_tail == approx(summary.equal_tail, rel=1e-8)


def test_a_heavy_tail_counts_alike_in_the_forecast_and_in_the_predictive():
    found = solved([3, 7, 4], start="normal(0, 10)", evolution_variance=1)
    due = Joint([3, 7, 4], 1, 0, [10, 0], [1, 0], -np.log(GRID * (GRID + 1)) / 2)
    assert found["forecasts"][0]["variance"] == approx(found["predictive"]["sd"] ** 2, rel=1e-12)
    assert found["forecasts"][0]["variance"] == approx(due.moments(3, 3, 1)["variance"], rel=1e-3)
