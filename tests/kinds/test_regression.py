"""Linear models, against Pericchi's figures for Hald's cement and against statsmodels."""

import numpy as np
import pytest
import yaml
from support import PROBLEMS, answer, printed, refusal, sample

from bayesdec_cli import load, solve
from bayesdec_cli.kinds.registry import document_of

approx = pytest.approx

HALD = {"file": str(PROBLEMS / "hald.csv")}
CEMENT = np.loadtxt(HALD["file"], delimiter=",", skiprows=1)
NEW_MIX = {"x1": 10, "x2": 50, "x3": 10, "x4": 25}


def cement(predictors=("x1", "x2"), top=None, **options):
    block = {"response": "heat", "predictors": list(predictors), "predict": NEW_MIX, **options}
    return {"data": HALD, "regression": block, **(top or {})}


def problem(x, y, **options):
    data = {f"x{at}": column.tolist() for at, column in enumerate(x.T)} | {"y": y.tolist()}
    return {"data": data, "regression": {"response": "y", **options}}


def means(found, names):
    return [found["posterior"][name]["mean"] for name in names]


def test_coefficients_errors_and_prediction():
    found = answer("solve", cement())
    posterior, squares = found["posterior"], found["least_squares"]
    assert means(found, ["intercept", "x1", "x2"]) == approx([52.57735, 1.468306, 0.6622505])
    assert [*squares["standard_errors"].values()] == approx([2.286174, 0.1213009, 0.04585472])
    assert posterior["x1"]["equal_tail"] == approx([1.198030, 1.738581])
    assert squares["joint_bound"] == approx(64.41755)
    assert squares["residual_sum_of_squares"] == approx(57.90448)
    assert posterior["variance"]["mean"] == approx(7.238060)
    assert posterior["variance"]["equal_tail"] == approx([2.826929, 17.83337])
    assert np.square(posterior["sigma"]["equal_tail"]) == approx([2.826929, 17.83337])
    assert posterior["sigma"]["mean"] ** 2 + posterior["sigma"]["sd"] ** 2 == approx(7.238060)
    assert posterior["mean_response"]["equal_tail"] == approx([98.74245, 102.0034])
    assert found["predictive"]["mean"] == approx(100.3729)
    assert found["predictive"]["equal_tail"] == approx([94.76885, 105.9770])


@pytest.mark.parametrize("seed", range(5))
def test_agrees_with_statsmodels(seed):
    from statsmodels.regression.linear_model import OLS

    rng = np.random.default_rng(seed)
    rows, columns, intercept = rng.integers(12, 60), rng.integers(1, 6), bool(seed % 2)
    x = rng.normal(rng.normal(size=columns), size=(rows, columns)) * 10 ** rng.normal(size=columns)
    y = x @ rng.normal(size=columns) + rng.normal(size=rows)
    found = answer("solve", problem(x, y, intercept=intercept, predict=(2 * x[0]).tolist()))
    lead = np.ones((rows, int(intercept)))
    fit = OLS(y, np.hstack([lead, x])).fit()
    names = list(found["least_squares"]["p_values"])
    assert means(found, names) == approx(fit.params)
    assert np.array([found["posterior"][n]["equal_tail"] for n in names]) == approx(fit.conf_int())
    assert [*found["least_squares"]["p_values"].values()] == approx(fit.pvalues)
    assert found["least_squares"]["r_squared"] == approx(fit.rsquared)
    new = fit.get_prediction(np.hstack([lead, 2 * x])[:1]).conf_int(obs=True)[0]
    assert found["predictive"]["equal_tail"] == approx(new)


def test_categories_and_expressions_are_columns_of_the_design():
    rng = np.random.default_rng(1)
    x, y, site = rng.uniform(1, 5, 30), rng.uniform(1, 2, 30), np.tile(["L10", "L2", "L3"], 10)
    predictors = {"size": "log(x)", "site": "site", "extra": "x * site.L3"}
    block = {"response": "log(y)", "predictors": predictors, "predict": {"x": 2, "site": "l3"}}
    data = {"x": x.tolist(), "y": y.tolist(), "site": site.tolist()}
    found = answer("solve", {"data": data, "regression": block})
    design = np.column_stack([x**0, np.log(x), site == "L3", site == "L10", x * (site == "L3")])
    due = np.linalg.lstsq(design, np.log(y))[0]
    assert means(found, ["intercept", "size", "site.L3", "site.L10", "extra"]) == approx(due)
    assert found["predictive"]["mean"] == approx(due @ [1, np.log(2), 1, 0, 2])


def test_numbers_can_be_categories_with_a_chosen_base():
    data = {"dose": [0, 0, 5, 5, 10, 10], "y": [1, 2, 4, 6, 9, 12]}
    found = answer(
        "solve", {"data": data, "regression": {"response": "y", "categories": {"dose": 5}}}
    )
    assert means(found, ["intercept", "dose.0", "dose.10"]) == approx([5, -3.5, 5.5])


def test_badly_scaled_columns_keep_their_digits():
    rng = np.random.default_rng(2)
    x = np.round(rng.normal(size=(40, 3)) * 1024) / 1024
    y = x @ [1, 2, 3] + rng.normal(size=40)
    plain = answer("solve", problem(x, y, predict=[1, 1, 1]))
    scale, shift = np.array([1, 1e-12, 1e14]), np.array([1.7e9, 0, 0])
    moved = answer("solve", problem(x * scale + shift, y, predict=(scale + shift).tolist()))
    names = ["x0", "x1", "x2"]
    assert means(moved, names) * scale == approx(means(plain, names), rel=1e-8)
    assert moved["predictive"]["equal_tail"] == approx(plain["predictive"]["equal_tail"], rel=1e-7)


def test_a_tall_table_is_factored_in_blocks(tmp_path):
    table = np.random.default_rng(3).normal(size=(3000, 3))
    np.savetxt(tmp_path / "tall.csv", table, delimiter=",", header="a,b,y", comments="")
    found = answer("solve", {"regression": {"response": "y"}}, "--data", tmp_path / "tall.csv")
    due = np.linalg.lstsq(np.column_stack([np.ones(3000), table[:, :2]]), table[:, 2])[0]
    assert means(found, ["intercept", "a", "b"]) == approx(due)


def test_rows_with_an_empty_cell_are_left_out_and_named():
    data = {"x": [1, 2, None, 4, 5, 6], "y": [2, 4.5, 100, 8, "NA", 11], "unused": [None] * 6}
    gaps = {"data": data, "regression": {"response": "y", "predictors": ["x"]}}
    found = answer("solve", gaps)
    assert (found["rows_used"], found["left_out"]) == (4, [3, 5])
    assert means(found, ["x"]) == approx(np.polyfit([1, 2, 4, 6], [2, 4.5, 8, 11], 1)[:1])
    assert "rows 3 and 5" in " ".join(printed("solve", gaps).split())


@pytest.mark.parametrize("unit", [1, 60])
def test_box_cox_power_of_failure_times(unit):
    hours = np.array(yaml.safe_load(sample("proschan").read_text())["data"]) * unit
    found = answer("solve", problem(np.empty((30, 0)), hours, transform="box-cox"))
    power = found["posterior"]["lambda"]
    assert [power["mode"], power["mean"], power["sd"]] == approx([0.0898877, 0.09821935, 0.1277819])
    assert power["equal_tail"] == approx([-0.1445510, 0.3566237])
    assert found["predictive"]["mean"] is None


def test_box_cox_has_a_mean_to_decide_by():
    rng = np.random.default_rng(6)
    x = rng.uniform(0, 2, (200, 1))
    y = np.exp(x[:, 0] + rng.normal(size=200) / 4)
    choice = problem(x, y, predict=[1], transform="box-cox") | {"payoff": {"go": "next", "no": 2}}
    assert answer("solve", choice)["value"] == approx(np.exp(1 + 1 / 32), rel=0.03)


def test_box_cox_near_zero_predicts_as_the_log_does():
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 3, (25, 1))
    y = np.exp(x[:, 0] + rng.normal(size=25) / 4)
    found = answer("solve", problem(x, y, predict=[2], transform={"range": [-1e-7, 1e-7]}))
    logged = answer("solve", problem(x, np.log(y), predict=[2]))["predictive"]
    assert found["predictive"]["median"] == approx(np.exp(logged["median"]), rel=1e-5)


@pytest.mark.parametrize(
    ("toward", "due"),
    [
        ("mean", [1.440789, 0.5285722, 0.04447613, -0.1319793]),
        ("zero", [1.016492, 0.1122979, -0.3877984, -0.5406625]),
    ],
)
def test_ridge_with_given_shrinkage(toward, due):
    known = answer(
        "solve", cement(NEW_MIX, shrink={"sigma": "sqrt(6)", "tau": 0.5, "toward": toward})
    )
    assert means(known, NEW_MIX) == approx(due)
    assert toward != "mean" or known["posterior"]["x1"]["sd"] == approx(0.7409347)
    ratio = answer("solve", cement(NEW_MIX, shrink={"ridge": 24, "toward": toward}))
    assert means(ratio, NEW_MIX) == approx(due)


@pytest.mark.parametrize("shape", [(15, 3), (6, 9)])
def test_estimated_ridge_against_brute_force(shape):
    rng = np.random.default_rng(5)
    x = rng.normal(size=shape) * np.arange(1, shape[1] + 1)
    y = x[:, 0] + rng.normal(size=len(x))
    found = answer("solve", problem(x, y, shrink="ridge"))
    contrasts = np.linalg.svd(np.ones((len(x), 1)))[0][:, 1:].T
    sds = x.std(axis=0, ddof=1)
    z, v = contrasts @ x / sds, contrasts @ y
    weights, slopes = [], []
    for tau in np.exp(np.linspace(-20, 13, 331)):
        spread = np.eye(len(v)) + tau**2 * z @ z.T
        solved = np.linalg.solve(spread, v)
        evidence = np.linalg.det(spread) ** -0.5 * (v @ solved) ** (-len(v) / 2)
        weights.append(evidence * tau / (1 + tau**2))
        slopes.append(tau**2 * z.T @ solved / sds)
    due = np.average(slopes, axis=0, weights=weights)
    assert means(found, [f"x{at}" for at in range(shape[1])]) == approx(due, rel=1e-5)


def test_point_nulls_under_proper_priors_are_ratios_of_densities():
    shrunk = cement(NEW_MIX, shrink={"sigma": 2.5, "tau": 0.5})
    x1 = answer("solve", shrunk)["posterior"]["x1"]
    due = np.exp(-(((0.8 - x1["mean"]) / x1["sd"]) ** 2) / 2 + (0.8 / 0.5) ** 2 / 2) / x1["sd"] / 2
    assert answer("solve", shrunk | {"test": "x1 = 0.8"})["test"]["bayes_factor"] == approx(due)

    powers, y = (
        np.linspace(-2, 2, 4000)[:, None],
        CEMENT[:, -1] / np.exp(np.log(CEMENT[:, -1]).mean()),
    )
    design = np.column_stack([y**0, CEMENT[:, :2]])
    heights = np.linalg.lstsq(design, np.vstack([(y**powers - 1) / powers, y]).T)[1] ** -6.5
    found = answer("solve", cement(top={"test": "lambda = 1"}, transform="box-cox"))["test"]
    assert found["bayes_factor"] == approx(heights[-1] / heights[:-1].mean(), rel=1e-3)


def test_losses_estimates_and_sweeps_use_the_posterior():
    from scipy.stats import t

    order = {
        "estimate": {"of": "next", "loss": "39 * max(0, next - estimate) + max(0, estimate - next)"}
    }
    assert answer("solve", cement(top=order))["estimate"] == approx(105.9770)
    go = {"parameters": {"share": 10}, "payoff": {"go": "next - 98", "stop": 0}}
    choice = cement(top=go, predict={"x1": "share", "x2": 50})
    found = answer("solve", choice)
    assert found["options"] == approx({"go": 2.3729, "stop": 0}, abs=1e-4)
    scale = (105.9770 - 100.3729) / t.ppf(0.975, 10)
    assert found["probability_best"]["go"] == approx(t.cdf(2.3729 / scale, 10), rel=1e-4)
    assert "8.38" in printed("sensitivity", choice, "--vary", "share=5:15")


@pytest.mark.parametrize("options", [{}, {"select": "all"}, {"shrink": "ridge"}])
def test_joint_draws_agree_with_the_marginals(options):
    from bayesdec_cli import load, solve

    beliefs = solve(load(cement(NEW_MIX, **options))).beliefs
    names = ["intercept", "x3", "sigma", "mean_response", "next"]
    drawn = beliefs.draws(names, 40_000, np.random.default_rng(0)).values
    for name in names:
        cut = beliefs.marginal(name).quantile(0.9)
        assert np.mean(drawn[name] <= cut) == approx(beliefs.marginal(name).cdf(cut), abs=0.006)


def test_a_point_null_gets_the_intrinsic_factor_and_the_f_test():
    found = answer("solve", cement(NEW_MIX, {"test": "x3 = 0 and x4 = 0"}))["test"]
    assert found["bayes_factor"] == approx(1 / 0.1800544)
    assert found["p_value"] == approx(0.4668465)


def test_a_null_between_coefficients_is_a_null_in_other_coordinates():
    tied = answer("solve", cement(top={"test": "x2 = x1 - 0.7"}))["test"]
    block = {"response": "heat + 0.7 * x2", "predictors": {"both": "x1 + x2", "gap": "x2"}}
    plain = answer("solve", {"data": HALD, "regression": block, "test": "gap = 0"})["test"]
    assert [tied["bayes_factor"], tied["p_value"]] == approx(
        [plain["bayes_factor"], plain["p_value"]]
    )


def test_a_one_sided_probability_is_half_the_p_value():
    found = answer("solve", cement(NEW_MIX, {"test": "x3 <= 0"}))
    assert [found["test"]["p_h0"], found["test"]["p_value"]] == approx([0.8959227 / 2] * 2)


def test_several_predictions_and_the_fit_as_csv():
    several = cement(predict={"x1": [10, 7], "x2": [50, 26]})
    rows = np.loadtxt(
        printed("solve", several, "--format", "csv", "--table", "predictions").splitlines(),
        delimiter=",",
        skiprows=1,
    )
    fitted = np.loadtxt(
        printed("solve", several, "--format", "csv", "--table", "fitted").splitlines(),
        delimiter=",",
        skiprows=1,
    )
    assert rows[:, 2] == approx([100.3729, fitted[0, 2]])
    assert fitted[:, 1] == approx(CEMENT[:, -1])
    assert np.square(fitted[:, 3]).sum() == approx(57.90448)


@pytest.mark.parametrize(
    "keys", [{"shrink": 24}, {"shrink": "ridge", "lambda": 24}, {"shrink": {"lambda": 24}}]
)
def test_the_penalty_may_stand_inside_shrink_or_beside_it(keys):
    found = answer("solve", {"data": HALD, "regression": {"response": "heat", **keys}})
    assert found["posterior"]["x1"]["mean"] == pytest.approx(1.016492)
    alone = {"data": HALD, "regression": {"response": "heat", "tau": 2}}
    assert "'tau' needs 'shrink: ridge'" in refusal("solve", alone)


def test_the_coefficients_are_the_default_table_and_the_fit_the_first_chart():
    problem = {"data": {"x": [1, 2, 4, 5], "y": [1, 3, 4, 7]}, "regression": {"response": "y"}}
    assert printed("solve", problem, "--format", "csv").splitlines()[2].startswith("x,1.3")
    result = solve(load(problem))
    assert document_of(result).charts()[0].name == "fit"


def test_a_product_of_two_coefficients_has_their_covariance():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(12, 2)) @ [[1, 1], [0, 1]]
    y = x @ [1, 2] + rng.normal(size=12)
    data = {"u": x[:, 0].tolist(), "v": x[:, 1].tolist(), "y": y.tolist()}
    file = {"data": data, "regression": {"response": "y"}, "loss": {"a": "u * v", "b": 0}}
    design = np.column_stack([y**0, x])
    fit, squares = np.linalg.lstsq(design, y)[:2]
    due = fit[1] * fit[2] + np.linalg.inv(design.T @ design)[1, 2] * squares[0] / (9 - 2)
    assert answer("solve", file)["options"]["a"] == pytest.approx(due)
