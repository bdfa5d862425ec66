"""All subsets of a regression, against Pericchi's table for Hald's cement and by brute force."""

import math
from itertools import combinations

import numpy as np
import pytest
from scipy import special
from support import PROBLEMS, answer, printed, sample

import bayesdec_cli
from bayesdec_cli.inference import student_mixture
from bayesdec_cli.inference.training import covering_samples, drawn_samples, every_sample
from bayesdec_cli.kinds.regression import intrinsic

approx = pytest.approx

# Arithmetic, geometric and median factors of the full model over each, and its probability.
TABLE = {
    "1234": (1, 1, 1, 0.04993631),
    "123": (0.2929107, 0.1605087, 0.1931108, 0.1704830),
    "124": (0.2648203, 0.1470247, 0.1850412, 0.1885668),
    "134": (0.3148294, 0.1888363, 0.2342911, 0.1586139),
    "234": (1.190589, 0.7265823, 0.8679921, 0.04194254),
    "12": (0.1800544, 0.08160114, 0.1013463, 0.2773401),
    "13": (8243.709, 3966.718, 4311.967, 6.057505e-06),
    "14": (0.4583091, 0.2010262, 0.2348735, 0.1089577),
    "23": (216.4544, 96.29402, 107.0226, 0.0002307013),
    "24": (2774.955, 1272.530, 1432.934, 1.799536e-05),
    "34": (13.12909, 4.602962, 4.922958, 0.003803487),
    "1": (4159.492, 1386.334, 1527.685, 1.200539e-05),
    "2": (1910.164, 540.0341, 534.6200, 2.614241e-05),
    "3": (22844.61, 6328.615, 6917.117, 2.185912e-06),
    "4": (851.5002, 405.0771, 466.4671, 5.864510e-05),
    "": (19725.96, 8317.965, 9966.335, 2.531502e-06),
}


def by_digits(found):
    return {"".join(sorted(name[1:] for name in m["predictors"])): m for m in found["models"]}


def cement(top=None, **options):
    block = {"response": "heat", "select": "all", **options}
    return {"data": {"file": str(PROBLEMS / "hald.csv")}, "regression": block, **(top or {})}


def selecting(data, **options):
    data = {name: np.asarray(column).tolist() for name, column in data.items()}
    return {"data": data, "regression": {"response": "y", "select": "all", **options}}


def test_every_factor_of_halds_cement():
    models = by_digits(answer("solve", sample("hald")))
    for digits, due in TABLE.items():
        model = models[digits]
        assert [*model["bayes_factor"].values(), model["probability"]] == approx(due)
    assert [models[m]["p_value"] for m in ("124", "12")] == approx([0.8959227, 0.4668465])
    odds = [models["12"]["probability"] / models[m]["probability"] for m in ("14", "1")]
    assert odds == approx([2.545392, 23101.30])


def test_a_smaller_encompassing_model_has_its_own_training_samples():
    found = answer("solve", cement(predictors=["x2", "x1"], keep="x1"))
    assert (found["training_samples"], found["model_count"]) == (713, 2)
    assert by_digits(found)["1"]["bayes_factor"]["arithmetic"] == approx(280925.7)


def test_a_null_under_selection_is_the_chance_of_being_left_out():
    found = answer("solve", cement({"test": "x3 = 0"}))["test"]
    assert [found["p_h0"], found["prior_p_h0"]] == approx([1 - 0.4250182, 0.5])


def test_a_null_that_the_data_crush_keeps_its_factor():
    x = np.linspace(0, 1, 40)
    data = {"x": x, "y": x + np.sin(100 * x) / 50}
    without = answer("solve", selecting(data))["models"][1]["log_bayes_factor"]["arithmetic"]
    found = answer("solve", selecting(data) | {"test": "x = 0"})["test"]
    assert found["log_bayes_factor"] == approx(-without)
    assert without > 50


def test_a_category_enters_whole():
    rng = np.random.default_rng(0)
    x, y, kind = rng.normal(size=9), rng.normal(size=9), np.tile(["a", "b", "c"], 3)
    found = answer("solve", selecting({"kind": kind, "x": x, "y": y}))
    design = np.column_stack([x**0, kind == "b", kind == "c", x])

    def marginal(rows, columns):
        part = design[np.ix_(rows, columns)]
        half, squares = (len(rows) - len(columns)) / 2, np.linalg.lstsq(part, y[rows])[1][0]
        return math.gamma(half) / np.linalg.det(part.T @ part) ** 0.5 / (np.pi * squares) ** half

    samples = [list(rows) for rows in combinations(range(9), 5) if len(set(kind[list(rows)])) == 3]
    assert found["training_samples"] == len(samples)
    everything, full = list(range(9)), [0, 1, 2, 3]
    for model in found["models"]:
        held = [0, *[1, 2] * ("kind" in model["predictors"]), *[3] * ("x" in model["predictors"])]
        c = np.mean([marginal(rows, held) / marginal(rows, full) for rows in samples])
        due = c * marginal(everything, full) / marginal(everything, held)
        assert model["bayes_factor"]["arithmetic"] == approx(due)


@pytest.mark.parametrize("rows", [10, 80])
def test_order_and_unit_change_no_probability(rows):
    rng = np.random.default_rng(rows)
    x = rng.normal(size=(3, rows))
    y = np.round(x[0] + rng.normal(size=rows), 1)
    first = answer("solve", selecting({"x1": x[0], "x2": x[1], "x3": x[2], "y": y}))
    order = rng.permutation(rows)
    x, y = x[:, order], y[order]
    other = {"x3": x[2] * 1e9, "y": y * 1.8 + 32, "x1": x[0] / 1e6, "x2": x[1] + 273}
    second = by_digits(answer("solve", selecting(other)))
    assert first["training_drawn"] == (rows == 80)
    for digits, model in by_digits(first).items():
        assert second[digits]["probability"] == approx(model["probability"], rel=1e-8)


def test_drawn_samples_state_an_honest_error(monkeypatch):
    monkeypatch.setattr(intrinsic, "_MOST_LISTED", 0)
    monkeypatch.setattr(intrinsic, "_FEWEST_DRAWN", 500)
    monkeypatch.setattr(intrinsic, "_MOST_DRAWN", 4000)
    found = answer("solve", cement())
    assert found["training_drawn"]
    for digits, model in by_digits(found).items():
        assert abs(model["probability"] - TABLE[digits][3]) < 4 * model["probability_error"]
        assert model["probability_error"] < 0.1 * model["probability"]
    assert "drawn at random" in " ".join(printed("solve", cement()).split())


def test_drawn_samples_find_the_rare_ones_that_carry_the_average(tmp_path):
    """Under the null, the mean of c has a closed form; even draws alone give a third of it."""
    rows, tested = 4_000, 12
    x = np.random.default_rng(0).normal(size=(tested, rows))
    y = special.ndtri((np.arange(rows) + 0.5) / rows)
    names = [f"x{at}" for at in range(tested)]
    design = np.column_stack([y**0, *x])
    squares = np.linalg.lstsq(design, y)[1][0]

    def log_m(design, squares):
        half = (rows - design.shape[1]) / 2
        log_det = np.linalg.slogdet(design.T @ design)[1]
        return math.lgamma(half) - log_det / 2 - half * math.log(np.pi * squares)

    due = log_m(design, squares) - log_m(design[:, :1], y @ y)
    due += math.lgamma((tested + 1) / 2) - (tested + 1) / 2 * math.log(np.pi)
    header = ",".join([*names, "y"])
    np.savetxt(tmp_path / "a.csv", np.vstack([x, y]).T, delimiter=",", header=header, comments="")
    data = str(tmp_path / "a.csv")
    null = " and ".join(f"{name} = 0" for name in names)
    found = answer("solve", {"data": data, "regression": {"response": "y"}, "test": null})
    assert found["error"]["log_bayes_factor"] < 0.15
    assert -found["test"]["log_bayes_factor"] == approx(due, abs=0.3)


def test_many_subsets_average_as_few_do(monkeypatch):
    monkeypatch.setattr(student_mixture, "_MANY", 1)
    found = answer("solve", sample("hald"))
    assert found["predictive"]["equal_tail"] == approx([95.19003, 107.4398])


def test_json_is_cut_and_csv_is_whole():
    found = answer("solve", cement(), "--rows", 3)
    assert (len(found["models"]), found["models_complete"]) == (3, False)
    lines = printed("solve", cement(), "--rows", 3, "--format", "csv").splitlines()
    assert len(lines) == 17
    assert lines[1].startswith("x1 + x2,0.27734")


def test_samples_are_listed_once_and_drawn_evenly():
    assert every_sample(7, 3).tolist() == [list(c) for c in combinations(range(7), 3)]
    drawn = np.sort(drawn_samples(5, 3, 20_000, np.random.default_rng(0)), axis=1)
    found, counts = np.unique(drawn, axis=0, return_counts=True)
    assert found.tolist() == every_sample(5, 3).tolist()
    assert counts == approx(2000, rel=0.08)


def test_samples_that_cover_every_level_are_drawn_evenly():
    strata = np.array([3, 1, 1, 4, 1, 3, 1])
    drawn = np.sort(covering_samples(strata, 5, 28_000, np.random.default_rng(0)), axis=1)
    found, counts = np.unique(drawn, axis=0, return_counts=True)
    assert found.tolist() == [s for s in every_sample(7, 5).tolist() if len(set(strata[s])) == 3]
    assert counts == approx(28_000 / len(found), rel=0.08)


def test_a_category_with_many_levels_can_be_selected(monkeypatch):
    monkeypatch.setattr(intrinsic, "_MOST_DRAWN", 2000)
    rng = np.random.default_rng(1)
    store, x = np.arange(150) % 25, rng.normal(size=150)
    data = {"store": store, "x": x, "y": store + rng.normal(size=150)}
    found = answer("solve", selecting(data, categories="store"))
    assert found["training_drawn"]
    assert found["models"][0]["predictors"] == ["store"]


def test_a_wild_response_leaves_the_draws_finite():
    x = np.random.default_rng(14).normal(size=(6, 30))
    data = {f"x{at}": column for at, column in enumerate(x[1:])} | {"y": [1e9, *x[0, 1:]]}
    found = answer("solve", selecting(data))
    assert found["training_drawn"]
    assert sum(model["probability"] for model in found["models"]) == approx(1)


@pytest.mark.parametrize(("far", "rows", "count"), [(1e5, 24, 3), (1e9, 24, 3), (1e8, 16, 8)])
def test_a_wild_row_leaves_the_stated_error_honest(monkeypatch, far, rows, count):
    x = np.random.default_rng(1).normal(size=(count + 1, rows))
    x[0, 3] = far
    file = selecting({f"x{at}": x[at] for at in range(count)} | {"y": x[1] / 2 + x[-1]})
    listed = answer("solve", file)["inclusion"]
    monkeypatch.setattr(intrinsic, "_MOST_LISTED", 0)
    found = answer("solve", file)
    for name, error in found["inclusion_error"].items():
        assert abs(found["inclusion"][name] - listed[name]) < 4 * error < 0.04


@pytest.mark.parametrize(
    ("question", "paths"),
    [
        ({"loss": {"a": "x1^2", "b": "3 * x2"}}, ["options.a", "options.b"]),
        ({"estimate": {"of": "x1", "loss": "absolute"}}, ["estimate", "value"]),
    ],
)
def test_drawn_samples_leave_an_honest_error_in_the_decision(monkeypatch, question, paths):
    x = np.random.default_rng(3).normal(size=(3, 16))
    file = selecting({"x1": x[0], "x2": x[1], "y": x.T @ [0.6, 0.4, 1]}) | question
    listed = bayesdec_cli.solve(bayesdec_cli.load(file))
    monkeypatch.setattr(intrinsic, "_MOST_LISTED", 0)
    monkeypatch.setattr(intrinsic, "_FEWEST_DRAWN", 500)
    monkeypatch.setattr(intrinsic, "_MOST_DRAWN", 1000)
    drawn = bayesdec_cli.solve(bayesdec_cli.load(file))
    for path in paths:
        exact, found = (
            r.options[path[-1]] if r.options else getattr(r, path) for r in (listed, drawn)
        )
        assert 0 < abs(found - exact) < 4 * drawn.error["standard_error"][path] < abs(exact) / 2
