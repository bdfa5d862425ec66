"""Dynamic linear models: West and Harrison's figures, statsmodels, and a plain textbook filter."""

import csv
import io

import numpy as np
import pytest
from support import answer, printed, refusal, run, sample

from bayesdec_cli import api

SALES = [150, 136, 143, 154, 135, 148, 128, 149, 146, 326, 350, 320, 328, 318, 348]
KURIT = {"start": "normal(130, 20)", "observation_variance": 100}
RIVAL = {"interventions": {10: "normal(143, 30)"}}


def problem(y=SALES, columns=None, **series):
    return {"data": {"y": list(y), **(columns or {})}, "series": {"of": "y", **series}}


def solved(*args, **series):
    return api.as_dict(api.solve(api.load(problem(*args, **series)), rows=None))


def track(found, *path):
    values = found["steps"]
    for key in path:
        values = [value[key] for value in values]
    return np.array(values, dtype=float)


def test_kurit_month_by_month():
    found = solved(**KURIT, **RIVAL, evolution_variance=5, forecast=3)
    levels = [146.0396, 141.4210, 141.9543, 145.3201, 142.7629, 143.9646, 140.4776, 142.2811,
              143.0523, 322.0864, 335.7002, 330.2101, 329.5790, 326.6698, 331.6079]  # fmt: skip
    spreads = [505, 185.1980, 151.0037, 138.7765, 132.9417, 129.7790, 127.9460, 126.8420,
               126.1618, 1020.737, 195.2032, 153.7713, 139.9684, 133.5553, 130.1246]  # fmt: skip
    assert track(found, "level", "mean") == pytest.approx(levels)
    assert track(found, "forecast", "variance") == pytest.approx(spreads)
    assert found["log_evidence"] == pytest.approx(-61.48636)
    assert found["forecasts"][2]["t"] == 18
    assert found["forecasts"][2]["variance"] == pytest.approx(138.1506)
    assert found["forecast_total"]["variance"] == pytest.approx(9 * 23.15060 + 14 * 5 + 300)
    assert found["steady"] == pytest.approx({"gain": 0.2, "variance": 20, "forecast_variance": 125})
    unwarned = solved(**KURIT, evolution_variance=5)
    assert unwarned["posterior"]["level"]["mean"] == pytest.approx(283.5116)


@pytest.mark.parametrize(
    ("ratio", "gain"), [(9900, 0.01), (380, 0.05), (90, 0.1), (6, 1 / 3), (0.01, 0.9901951)]
)
def test_the_gain_settles(ratio, gain):
    found = solved([0] * 1500, observation_variance=1, evolution_variance=1 / ratio)
    assert found["steady"]["gain"] == pytest.approx(gain)
    assert found["steps"][-1]["level"]["variance"] == pytest.approx(gain)


def test_kurit_with_a_discount():
    found = solved(**KURIT, **RIVAL, discount=0.8)
    means, variances = (track(found, "level", key)[[0, 8, 14]] for key in ("mean", "variance"))
    assert means == pytest.approx([146.6667, 143.0820, 331.9657])
    assert variances == pytest.approx([83.33333, 22.92282, 26.84719])
    assert found["steady"]["gain"] == pytest.approx(0.2)


@pytest.mark.filterwarnings("ignore::bayesdec_cli.core.errors.Note")
@pytest.mark.parametrize("seed", range(8))
def test_agrees_with_statsmodels(seed):
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    rng = np.random.default_rng(seed)
    count, trend, regressor = int(rng.integers(30, 500)), seed % 2, seed % 3 == 0
    x = rng.normal(size=count + 4)
    y = 50 + rng.normal(size=count).cumsum() + 3 * x[:count] + rng.normal(size=count)
    y[:-1][rng.random(count - 1) < 0.1] = np.nan
    noise = rng.uniform(0.05, 2, 4).tolist()
    ours = {"observation_variance": noise[0], "evolution_variance": {"level": noise[1]}}
    theirs, used = {"level": "lltrend" if trend else "llevel"}, noise[:2]
    if trend:
        ours["trend"] = {"evolution_variance": noise[2]}
        used += noise[2:3]
    if seed >= 2:
        waves = {"period": 7, "harmonics": 2} if seed >= 6 else {"period": 4}
        ours["season"] = waves | {"evolution_variance": noise[3]}
        theirs |= {"freq_seasonal": [waves]} if seed >= 6 else {"seasonal": 4}
        used += noise[3:]
    ours["forecast"] = {"x": x[count:].tolist()} if regressor else 4
    if regressor:
        ours["regressors"] = ["x"]
        theirs |= {"exog": x[:count], "mle_regression": False}
    found = solved(y.tolist(), {"x": x[:count].tolist()}, **ours)
    fit = UnobservedComponents(y, use_exact_diffuse=True, **theirs).smooth(used)
    for path, due in [
        (("smoothed", "level", "mean"), fit.smoothed_state[0]),
        (("smoothed", "level", "variance"), fit.smoothed_state_cov[0, 0]),
    ]:
        assert track(found, *path) == pytest.approx(due, rel=1e-6)
    assert track(found, "level", "mean")[20:] == pytest.approx(fit.filtered_state[0, 20:])
    ahead = fit.get_forecast(4, exog=x[count:, None] if regressor else None)
    assert [one["mean"] for one in found["forecasts"]] == pytest.approx(ahead.predicted_mean)
    assert [one["variance"] for one in found["forecasts"]] == pytest.approx(ahead.var_pred_mean)
    assert found["log_evidence"] is None


def textbook(y, g, f, m, c, drift, s, n):
    """West and Harrison's recurrences with an unknown variance; `drift(P)` gives W."""
    for value in y:
        p = g @ c @ g.T
        m, c = g @ m, p + drift(p)
        if not np.isnan(value):
            q, e = f @ c @ f + s, value - f @ m
            gain, before = c @ f / q, s
            n, s = n + 1, s + s / (n + 1) * (e * e / q - 1)
            m, c = m + gain * e, s / before * (c - np.outer(gain, gain) * q)
            c = (c + c.T) / 2
        yield m[0], c[0, 0] * n / (n - 2), s


BLOCKS = np.array([[0.25, 0.25, 0], [0.25, 0.25, 0], [0, 0, 1 / 19]])


@pytest.mark.parametrize(
    ("keys", "drift"),
    [
        ({"discount": 0.8}, lambda p: p / 4),
        ({"discount": {"level": 0.8, "season": 0.95}}, lambda p: p * BLOCKS),
        ({"discount": {"level": 0.8}}, lambda p: p * BLOCKS * (BLOCKS > 0.1)),
    ],
)
def test_a_learned_variance_under_discounts_follows_the_textbook(keys, drift):
    rng = np.random.default_rng(1)
    y = 0.3 * rng.normal(size=1200).cumsum() + 2 * rng.normal(size=1200)
    y[rng.random(1200) < 0.05] = np.nan
    start = {"level": "normal(1, 10)", "trend": "normal(0, 1)", "season": "normal(0, 2)"}
    guess = {"estimate": 9, "df": 3}
    found = solved(
        y.tolist(), trend=True, season=2, start=start, observation_variance=guess, **keys
    )
    g, f = np.array([[1, 1, 0], [0, 1, 0], [0, 0, -1.0]]), np.array([1, 0, 1.0])
    due = np.array([*textbook(y, g, f, np.array([1, 0, 0.0]), np.diag([100, 1, 4.0]), drift, 9, 3)])
    assert track(found, "level", "mean") == pytest.approx(due[:, 0], abs=1e-8)
    assert track(found, "level", "variance") == pytest.approx(due[:, 1])
    assert track(found, "observation_variance") == pytest.approx(due[:, 2])


def test_without_drift_it_is_least_squares_in_any_unit():
    rng = np.random.default_rng(2)
    x = 1e9 * rng.normal(size=300)
    y = 1e6 + 0.5 * np.arange(300) + 2e-9 * x + rng.normal(size=300)
    found = solved(y.tolist(), {"x": x.tolist()}, trend=True, regressors=["x"], discount=1)
    design = np.column_stack([np.ones(300), np.arange(300) - 299, x / 1e9])
    fit, squares = np.linalg.lstsq(design, y)[:2]
    sds = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * squares / (297 - 2))
    for name, mean, sd, unit in zip(["level", "trend", "x"], fit, sds, [1, 1, 1e9], strict=True):
        assert found["posterior"][name]["mean"] * unit == pytest.approx(mean)
        assert found["posterior"][name]["sd"] * unit == pytest.approx(sd)
    assert track(found, "smoothed", "level", "mean") == pytest.approx(
        design[:, :2] @ fit[:2], rel=1e-10
    )
    assert found["predictive"] is None


def test_a_very_wide_start_is_as_good_as_flat():
    keys = {"observation_variance": 1, "evolution_variance": 0.1, "trend": True}
    wide = solved(**keys, start={"level": "normal(0, 1e5)", "trend": "normal(0, 1e5)"})
    path = "smoothed", "level", "variance"
    assert track(wide, *path) == pytest.approx(track(solved(**keys), *path), rel=1e-4)


def test_slow_waves_from_a_flat_start():
    t = np.arange(1, 801)
    y = 10 + 3 * np.cos(2 * np.pi * t / 365.25)
    season = {"period": 365.25, "harmonics": 3}
    found = solved(y.tolist(), season=season, observation_variance=0.01, discount=1)
    assert track(found, "smoothed", "level", "mean") == pytest.approx(np.full(800, 10), abs=1e-3)


def test_an_ignored_outlier_is_a_gap_and_a_gap_is_no_zero():
    keys = KURIT | {"evolution_variance": 5}
    gap = solved([150, "", 143], **keys)
    ignored = solved([150, 9999, 143], **keys, interventions={2: "ignore"})
    assert gap["posterior"] == ignored["posterior"]
    assert gap["steps"][1]["observed"] is None
    assert gap["steps"][1]["level"] == pytest.approx({"mean": 146.0396, "variance": 85.19802})


def test_interventions_by_label_and_in_the_future():
    changes = {"feb": 10, 4: "normal(50, 10)"}
    months = {"month": ["Jan", "Feb"]}
    keys = KURIT | {"evolution_variance": 5, "time": "month", "forecast": 2}
    found = solved([150, 136], months, **keys, interventions=changes)
    assert found["steps"][1]["forecast"] == pytest.approx({"mean": 156.0396, "variance": 185.198})
    first, second = found["forecasts"]
    assert second["mean"] - first["mean"] == pytest.approx(50)
    assert second["variance"] - first["variance"] == pytest.approx(100)


def test_last_rows_with_only_regressors_are_the_forecast():
    keys = {"observation_variance": 1, "evolution_variance": 0.1, "regressors": ["x"]}
    rows = solved([1, 4, 5, "", ""], {"x": [0, 1, 2, 3, 7]}, **keys)
    stated = solved([1, 4, 5], {"x": [0, 1, 2]}, **keys, forecast={"x": [3, 7]})
    assert len(rows["forecasts"]) == 2
    assert rows["forecasts"] == stated["forecasts"]


def test_a_loss_may_name_several_steps_ahead():
    file = problem(**KURIT, **RIVAL, evolution_variance=5, forecast=2)
    file["loss"] = {"a": "(next_2 - next)^2", "b": 300}
    assert answer("solve", file)["options"] == pytest.approx({"a": 205, "b": 300})


def test_no_trend_as_a_point_null_is_the_ratio_of_two_evidences():
    keys = KURIT | {"evolution_variance": 5}
    file = problem(SALES[:9], **keys, trend="normal(0, 2)") | {"test": {"h0": "trend = 0"}}
    found = answer("solve", file)
    due = solved(SALES[:9], **keys)["log_evidence"] - found["log_evidence"]
    assert found["test"]["log_bayes_factor"] == pytest.approx(due)
    del file["series"]["start"]
    file["series"]["trend"] = True
    assert "a point null needs a normal start" in refusal("solve", file)


@pytest.mark.parametrize(
    "days",
    [
        ["2024-03", "2024-02", "2024-01"],
        ["2024-01-02T09:00:00Z", "2024-01-02T08:00:00Z", "2024-01-01T23:00:00Z"],
        ["02/01/2024", "31/12/2023", "30/12/2023"],
        ["1/2/24", "12/31/23", "12/30/23"],
        ["Feb 2024", "Jan 2024", "Dec 2023"],
        ["2024 Q1", "2023 Q4", "2023 Q3"],
        [2024, 2023, 2022],
        [2024.0, 2023.0, 2022.0],
    ],
)
def test_rows_with_the_newest_first_are_turned_round(days):
    keys = {"discount": 0.9, "observation_variance": 1, "regressors": ["x"]}
    due = problem([7, 2, 1], {"date": days[::-1], "x": [3, 5, 4]}, **keys)
    file = problem(["k", 2, 7], {"date": days, "x": [4, 5, 3]}, **keys) | {"parameters": {"k": 1}}
    assert answer("solve", file)["posterior"] == answer("solve", due)["posterior"]
    assert "date runs from newest to oldest" in run("solve", file).stderr
    assert not run("solve", due).stderr


def test_rows_in_no_order_are_refused():
    file = problem([1, 2, 3], {"day": ["2024-03", "2024-01", "2024-02"]}, discount=0.9)
    assert "the rows are not in order of day" in refusal("solve", file)


def test_components_may_be_listed_in_order_or_go_by_other_names():
    starts = ["normal(130, 20)", "normal(0, 1)"]
    due = solved(
        SALES,
        trend={"start": starts[1], "evolution_variance": 0.1},
        start=starts[0],
        evolution_variance=5,
    )
    found = solved(
        SALES,
        trend="linear",
        season=False,
        regressors=[],
        start=starts,
        evolution_variance={"level": 5, "slope": 0.1},
    )
    assert found == due


def test_an_inverse_gamma_prior_on_the_variance_is_conjugate():
    found = solved(SALES, discount=1, observation_variance="inv_gamma(2, 100)")
    scale, shape = 100 + len(SALES) * np.var(SALES) / 2, 2 + (len(SALES) - 1) / 2
    assert found["posterior"]["observation_variance"]["mean"] == pytest.approx(scale / (shape - 1))
    file = problem(SALES, discount=1, observation_variance="gamma(2, 1)")
    assert "cannot be learned from 'gamma(2, 1)'" in refusal("solve", file)


def test_long_tables_are_cut_but_csv_is_whole():
    cut = answer("solve", sample("kurit"), "--rows", "4")
    whole = list(csv.DictReader(io.StringIO(printed("solve", sample("kurit"), "--format", "csv"))))
    assert ([step["t"] for step in cut["steps"]], cut["steps_complete"]) == (
        [12, 13, 14, 15],
        False,
    )
    assert len(whole) == 15
    smoothed = cut["steps"][0]["smoothed"]["level"]["mean"]
    assert float(whole[11]["smoothed_level"]) == pytest.approx(smoothed)
    assert "The last 4 of 15 steps" in printed("solve", sample("kurit"), "--rows", "4")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("observation_variance: 1", "2:9: error: the series lacks 'evolution_variance'"),
        ("discount: 1.2", "2:27: error: discount must be above 0 and at most 1"),
        ("discount: 0.9, evolution_variance: 1", "not both"),
        ("discount: 0.9, observation_variance: 0", "observation_variance must be above 0"),
        ("discount: 0.9, start: 'gamma(1, 1)'", "'gamma(1, 1)' is not normal"),
        ("discount: 0.9, interventions: {9: 5}", "'9' is not a step from 1 to 5"),
        ("discount: 0.9, season: 12", "cannot determine level and season"),
        ("discount: 0.9, regressors: [same]", "cannot determine level and same"),
        ("discount: 0.9, regressors: [holed]", "1:58: error: the regressor holed has an empty"),
        ("discount: 0.9, regressors: [same], forecast: 2", "needs 2 coming values of same"),
        ("discount: 0.9, season: 1000", "too many steps of a series times"),
        ("discount: {trend: 0.9}", "unknown component 'trend'"),
    ],
)
def test_refusals(keys, message):
    data = "data: {y: [1, 3, 2, 5], same: [2, 2, 2, 2], holed: [1, 2,NA, 4]}"
    assert message in refusal("solve", f"{data}\nseries: {{of: y, {keys}}}")


@pytest.mark.parametrize(
    ("dates", "skips"),
    [
        ("2023-11-30 2023-12-31 2024-01-31 2024-03-31 2024-04-30", True),
        ("01/11/2023 01/12/2023 01/01/2024 01/03/2024 01/04/2024", True),
        ("2023Q2 2023Q3 2023Q4 2024Q2 2024Q3", True),
        ("1990 1991 1992 1994 1995", True),
        ("2024-01-01 2024-01-08 2024-01-15 2024-01-29 2024-02-05", True),
        ("2024-01-03 2024-01-04 2024-01-05 2024-01-08 2024-01-09", False),
        ("2024-01-04 2024-01-05 2024-01-06 2024-01-08 2024-01-09", False),
        ("2024-01-01 2024-01-02 2024-01-08 2024-01-15 2024-01-16", False),
        ("2024-01-02 2024-01-03 2024-01-04 2024-01-05 2024-01-08", False),
        ("2023-12-01 2024-01-01 2024-01-31 2024-03-11 2024-04-28", False),
        ("2022-11-28 2022-12-29 2023-01-29 2023-03-01 2023-04-01", False),
        ("01/01/2024 01/02/2024 01/03/2024 01/04/2024 01/05/2024", False),
        ("2024-01-03 2024-01-06 2024-01-13 2024-02-08 2024-02-09", False),
    ],
)
@pytest.mark.parametrize("way", [1, -1])
def test_a_period_that_the_dates_skip_is_a_gap(dates, skips, way):
    keys = {"of": "y", "observation_variance": 4, "evolution_variance": 3}
    data = {"date": dates.split()[::way], "y": [1, 5, 2, 9, 7][::way]}
    found = answer("solve", {"data": data, "series": keys})
    plain = {"y": [1, 5, 2, *["NA"] * skips, 9, 7]}
    assert found["steps"] == answer("solve", {"data": plain, "series": keys})["steps"]


def test_a_strong_season_does_not_pass_for_noise():
    rng = np.random.default_rng(0)
    y = np.tile([100, -300, 250, -50], 15) + rng.normal(size=60)
    keys = {"season": 4, "evolution_variance": 1e-6}
    found = answer("solve", {"data": y.tolist(), "series": keys})
    squares = np.square(y.reshape(15, 4) - y.reshape(15, 4).mean(axis=0)).sum()
    assert found["steps"][-1]["observation_variance"] == pytest.approx(squares / 56, rel=0.01)


def test_a_holiday_is_a_gap_only_for_a_season():
    days = np.delete(np.busday_offset("2024-01-01", np.arange(30)), 10).astype(str).tolist()
    for season, steps in ((False, 29), (5, 30)):
        file = problem(SALES + SALES[1:], {"date": days}, discount=0.9, season=season)
        assert answer("solve", file)["step_count"] == steps


def test_months_that_never_occur_are_no_steps():
    months = [f"{year}-{month:02}" for year in (2021, 2022, 2023) for month in range(3, 8)]
    assert answer("solve", problem(SALES, {"month": months}, discount=0.9))["step_count"] == 15


@pytest.mark.parametrize(
    ("y", "times", "message"),
    [
        (
            [1, 2, 4],
            ["2024-01", "2024-02", "2024-02"],
            "note: year repeats, yet each row is a step",
        ),
        ([1, 2, 4], [2023, 2024, 2023], "error: the rows are not in order of year"),
        (["-", 2, 4, 3], ["yyyy", 2022, 2023, 2024], "note: y has no number in the first row"),
    ],
)
def test_rows_that_may_be_no_steps_are_named(y, times, message):
    assert message in run("solve", problem(y, {"year": times}, discount=0.9)).stderr


def test_a_drift_that_explains_everything_leaves_some_noise():
    """Against the exact posterior median, under a flat prior on the noise's sd."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=100).cumsum() + rng.normal(size=100)
    noise = np.linspace(0.001, 3, 3_000) ** 2
    mean, spread, logs = y[0], noise, 0
    for value in y[1:]:
        q, error = spread + 20 + noise, value - mean
        logs -= (np.log(q) + error**2 / q) / 2
        mean, spread = mean + (1 - noise / q) * error, (1 - noise / q) * noise
    below = np.cumsum(np.exp(logs - logs.max()))
    due = noise[np.searchsorted(below, below[-1] / 2)]
    found = solved(y.tolist(), evolution_variance=20)["posterior"]["observation_variance"]
    assert due / 3 < found["median"] < due * 3


def test_a_loss_may_join_the_variance_to_a_forecast():
    file = problem(discount=0.8) | {"loss": {"a": "next * observation_variance", "b": 0}}
    found = answer("solve", file)
    due = found["predictive"]["mean"] * found["posterior"]["observation_variance"]["mean"]
    assert found["options"]["a"] == pytest.approx(due, rel=0.01)
