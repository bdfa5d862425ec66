"""What series, groups and regressions share: the model in words, one-sided tests, and sweeps."""

import numpy as np
import pytest
from scipy import special, stats
from support import answer, printed, refusal, sample

from bayesdec_cli import api
from bayesdec_cli.kinds.registry import model_of

approx = pytest.approx

RNG = np.random.default_rng(5)
X, Z, NOISE = RNG.normal(size=(3, 20)).round(3)
Y = (0.3 * Z - 0.6 * X + NOISE).round(3)
COLUMNS = {"x": X.tolist(), "z": Z.tolist(), "y": Y.tolist()}
SHOPS = {"data": {"x": [50, 80, 51]}, "groups": {"successes": "x", "trials": 1_000}}
SCHOOLS = {
    "data": {"y": [28, 8, -3, 7], "s": [15, 10, 16, 11]},
    "groups": {"estimate": "y", "se": "s"},
}


def line(test=None, data=COLUMNS, **keys):
    return {"data": data, "regression": {"response": "y", **keys}} | (
        {"test": test} if test else {}
    )


def log_factor(file):
    return answer("solve", file)["test"]["log_bayes_factor"]


def words(file):
    return " ".join(printed("solve", file).split())


@pytest.mark.parametrize(
    ("file", "phrases"),
    [
        (
            {"prior": {"m": "normal(0, variance=9)", "s": "reciprocal"}, "data": [1, 2, 4]}
            | {"likelihood": "normal(m, 2 * s)"},
            ["normal with mean m and sd 2 * s", "m is normal with mean 0 and sd 3"],
        ),
        (sample("kurit"), ["variance 100 (sd 10)", "mean 130 and sd 20", "mean 143 and sd 30"]),
        (SCHOOLS, ["mean mu and sd tau", "By default, the prior of the sd tau is flat"]),
        (SCHOOLS | {"prior": {"tau^2": 25}}, ["the variance tau^2 is 25"]),
        (SCHOOLS | {"prior": {"tau": "cauchy(0, 5)"}}, ["scale 5, cut at 0"]),
        (line(shrink="ridge"), ["By default, the prior of 1 / sqrt(lambda) is half-Cauchy"]),
        (
            {"data": [1, 2], "models": {k: {"likelihood": f"poisson({k})"} for k in "12"}},
            ["Each observation is Poisson with rate 2", "By default, the models are equally"],
        ),
    ],
)
def test_the_model_is_said_back(file, phrases):
    text = words(file)
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert answer("solve", file)["model"][0]["statement"] in text


def test_one_rate_for_all_is_weighed_only_under_a_stated_prior():
    assert "all_equal" not in answer("solve", SHOPS)
    assert answer("solve", SHOPS | {"prior": {"w": 0.0005}})["all_equal"]["bayes_factor"] < 1
    assert "rests on the default prior of w" in words(SHOPS | {"test": "w = 0"})


@pytest.mark.parametrize(
    ("file", "null"),
    [
        (line(), "x = 0"),
        (line(), "x = z"),
        (line(), "x = -0.5"),
        (line(select="all"), "x = 0"),
        (line(shrink={"lambda": 1}), "x = 0"),
        (line(shrink="ridge"), "x = 0"),
        (SCHOOLS | {"prior": {"mu": "normal(0, 10)"}}, "mu = 0"),
        (
            {"prior": {"m": "normal(0, 1)", "s": "reciprocal"}, "data": [1, 2, 4]}
            | {"likelihood": "normal(m, s)"},
            "m = 0",
        ),
    ],
)
def test_two_one_sided_alternatives_average_to_the_two_sided_one(file, null):
    sides = [file | {"test": {"h0": null, "h1": null.replace("=", side)}} for side in "<>"]
    both = special.logsumexp([-log_factor(side) for side in sides]) - np.log(2)
    whole = -log_factor(file | {"test": null})
    assert both == approx(whole, abs=1e-5)


def test_a_one_sided_slope_has_the_one_sided_p_value():
    file = line({"h0": "x = 0", "h1": "x < 0"}, predictors=["x"])
    due = stats.linregress(X, Y, alternative="less").pvalue
    assert answer("solve", file)["test"]["p_value"] == approx(due)
    assert "make h1 one side of h0" in refusal("solve", line({"h0": "x = 0", "h1": "x > 1"}))


@pytest.mark.parametrize("shrink", [{"lambda": 2, "standardize": True}, "ridge"])
@pytest.mark.parametrize(("null", "slope"), [(0, -3), (0.2, 0.5)])
def test_a_one_sided_shrunk_slope_by_brute_force(shrink, null, slope):
    y = slope * X + NOISE
    x, centred = X - X.mean(), y - y.mean()
    sigma = np.geomspace(0.2, 20, 200)[:, None]
    # The angle whose tangent is a half-Cauchy ratio is uniform.
    ratios = np.tan((np.arange(300) + 0.5) * np.pi / 600) if shrink == "ridge" else [2**-0.5]

    def likelihood(b):
        return sigma**-19 * np.exp(-((centred - b[:, None] * x) ** 2).sum(axis=1) / 2 / sigma**2)

    steps = np.geomspace(1e-9, 10, 500)
    seen = likelihood(null + steps) * steps * np.log(steps[1] / steps[0])
    sds = [sigma * ratio / x.std(ddof=1) for ratio in ratios]
    prior = sum(np.exp(-(((null + steps) / sd) ** 2) / 2) / sd for sd in sds) / np.sqrt(2 * np.pi)
    other = (seen * prior / sum(special.ndtr(-null / sd) for sd in sds)).sum()
    test, data = {"h0": f"x = {null}", "h1": f"x > {null}"}, {"x": X.tolist(), "y": y.tolist()}
    due = np.log(likelihood(np.array([null])).sum() / other)
    assert log_factor(line(test, data, shrink=shrink)) == approx(due, abs=2e-3)


def test_a_side_that_the_data_crush_keeps_a_finite_factor():
    x = np.linspace(0, 1, 600)
    data = {"x": x.tolist(), "y": (np.sin(1000 * x) / 20 - x).tolist()}
    assert 1 < log_factor(line({"h0": "x = 0", "h1": "x > 0"}, data)) < 15


SWEPT = [
    {"data": Y.tolist(), "series": {"evolution_variance": "k / 10"}},
    {"data": Y.tolist(), "series": {"discount": "1 - k / 20"}},
    SCHOOLS | {"prior": {"tau": "student_t(k, 0, 5)"}},
    {"data": {"y": [28, 8], "s": [15, 10]}, "groups": SCHOOLS["groups"]}
    | {"prior": {"tau": "student_t(k / 4 - 0.05, 0, 5)"}},
    {"data": {"x": [2, 9, 4]}, "groups": {"successes": "x", "trials": 10}}
    | {"prior": {"w": "exponential(k^3)"}},
    line(shrink={"lambda": "k"}, predict={"x": 1, "z": 0}),
    line(select="all", predict={"x": "k", "z": 0}),
]


@pytest.mark.parametrize("file", SWEPT)
def test_each_point_of_a_sweep_is_what_solve_gives_there(file):
    file = file | {"parameters": {"k": {"value": 0.5, "range": [0.5, 9]}}}
    file |= {"loss": {"act": "if(next > 0.4, 1, 0)", "wait": 0.5}}
    found = answer("sensitivity", file, "--vary", "k", "--points", 3)
    for point in found["one_way"]["rows"]:
        due = answer("solve", file, "--set", f"k={point['at']}")
        assert point["options"] == approx(
            due["options"], abs=1e-3 if "w" in due["posterior"] else 1e-6
        )
        for name, summary in due["posterior"].items():
            mean = point.get("posterior", {}).get(name, {}).get("mean")
            assert mean == approx(summary["mean"], rel=1e-5)


@pytest.mark.parametrize("cut", [0.41, 0.5, 0.56])
def test_groups_that_hardly_vary_give_a_new_one_the_common_rate(cut):
    file = {"data": {"x": [2, 9, 4]}, "groups": {"successes": "x", "trials": 10}}
    file |= {"prior": {"w": 1e-6}, "test": f"new < {cut}"}
    assert answer("solve", file)["test"]["p_h0"] == approx(stats.beta(16, 16).cdf(cut), abs=1e-4)


def log_ratio(file, first, second):
    problem = api.load(file | {"parameters": {"k": first}})
    at = (model_of(problem).infer(problem.bind({"k": k}), None, 0) for k in (first, second))
    return next(at).relative_log_evidence - next(at).relative_log_evidence


@pytest.mark.parametrize("noise", [1, "inv_gamma(2, 2)"])
def test_a_flat_start_weighs_parameters_as_a_very_wide_one_does(noise):
    keys = {"evolution_variance": "k", "observation_variance": noise}
    flat, wide = (
        log_ratio({"data": Y.tolist(), "series": keys | start}, 0.1, 2)
        for start in ({}, {"start": "normal(0, 1e4)"})
    )
    assert flat == approx(wide)


def test_a_ridge_weighs_parameters_by_the_density_of_the_data():
    def due(sigma):
        covariance = sigma**2 * np.eye(20) + 0.25 * (np.outer(X, X) + np.outer(Z, Z)) + 1e6
        return stats.multivariate_normal(np.zeros(20), covariance).logpdf(Y)

    file = line(shrink={"sigma": "k", "tau": 0.5})
    assert log_ratio(file, 1, 2) == approx(due(1) - due(2), abs=1e-4)


def test_the_unit_of_a_predictor_is_no_evidence():
    assert log_ratio(line(predictors={"u": "x / k"}), 1, 50) == approx(0)
