"""Partial pooling: Rubin's schools, Lindley and Smith's layout, Kass and Raftery's hot hand."""

import numpy as np
import pytest
import yaml
from support import answer, printed, refusal, sample

from bayesdec_cli import api, load
from bayesdec_cli.kinds.groups.posterior import GroupsPosterior, infer

SCHOOLS = yaml.safe_load(sample("eight-schools").read_text())
LAYOUT = {
    "data": {"y": [10, 12, 11, 13, 14, 15, 13, 18, 9, 8, 11, 10], "g": [*"aaaabbbbcccc"]},
    "groups": {"value": "y", "by": "g"},
}
KNOWN = {"sigma": 2, "tau^2": 3}
SHOTS = {"data": {"y": [2, 9, 4, 8, 3], "n": [10] * 5}, "groups": {"successes": "y", "trials": "n"}}


def column(found, key):
    return [group[key] for group in found["groups"]]


def estimates(y, se=1, **keys):
    data = {"y": list(y), "se": [se] * len(y)}
    return {"data": data, "groups": {"estimate": "y", "se": "se"}, **keys}


def predicting(problem, **keys):
    return problem | {"groups": problem["groups"] | {"predict": keys}}


def test_eight_schools():
    found = answer("solve", sample("eight-schools"))
    means = [11.40026, 7.894552, 6.130747, 7.644679, 5.126424, 6.138536, 10.66698, 8.456818]
    assert column(found, "mean") == pytest.approx(means)
    assert found["posterior"]["tau"]["sd"] == pytest.approx(5.650379)
    assert found["predictive"]["sd"] ** 2 == pytest.approx(5.178395**2 + 6.575483**2 + 5.650379**2)
    assert sum(column(found, "probability_best")) == pytest.approx(1)
    assert (found["method"], found["best"]["name"]) == ("quadrature", "A")


def test_a_group_is_an_unknown_like_any_other():
    found = answer("solve", SCHOOLS | {"payoff": {"a": "A", "gap": "theta.A - e"}})
    assert found["options"] == pytest.approx({"a": 11.40026, "gap": 11.40026 - 5.126424})
    low = found["groups"][0]["equal_tail"][0]
    test = answer("solve", SCHOOLS | {"test": {"h0": f"A < {low}"}})["test"]
    assert test["p_h0"] == pytest.approx(0.025)


def test_one_way_layout_with_known_variances():
    found = answer("solve", LAYOUT | {"prior": KNOWN, "test": {"h0": "a > c"}})
    assert column(found, "mean") == pytest.approx([11.625, 14.25, 10.125])
    assert found["groups"][0]["sd"] ** 2 == pytest.approx(0.8333333)
    assert (found["method"], found["test"]["p_h0"]) == ("exact", pytest.approx(0.8896643))
    gap = answer("solve", LAYOUT | {"prior": KNOWN, "estimate": {"of": "a - b"}})
    assert gap["value"] == pytest.approx(2 * (0.8333333 - 0.08333333))
    for n, variance in [(1, 4.833333), (4, 1.833333)]:
        found = answer("solve", predicting(LAYOUT, group="a", n=n) | {"prior": KNOWN})
        assert found["predictive"]["sd"] ** 2 == pytest.approx(variance)


def test_a_normal_prior_on_the_common_mean():
    found = answer("solve", estimates([11.5, 15, 9.5], prior={"mu": "normal(10, 2)", "tau^2": 3}))
    assert column(found, "mean") == pytest.approx([11.5, 14.125, 10])
    assert found["groups"][0]["sd"] ** 2 == pytest.approx(0.8125)
    assert found["log_evidence"] == pytest.approx(-7.841904)


def test_one_way_layout_with_unknown_variances():
    prior = {"sigma^2": "inverse_gamma(1, 4)", "tau^2": "inverse_gamma(1, 3)"}
    found = answer("solve", LAYOUT | {"prior": prior})
    assert column(found, "mean") == pytest.approx([11.58213, 14.50723, 9.910644])
    assert 1 - found["groups"][0]["shrinkage"] == pytest.approx(0.8357423)
    mode = found["joint_mode"]
    assert mode["groups"] == pytest.approx([11.57776, 14.53345, 9.888793])
    assert [mode["within_variance"], mode["between_variance"]] == pytest.approx(
        [2.093719, 2.842308]
    )
    rows = np.reshape(LAYOUT["data"]["y"], (3, 4))
    data = {"m": rows.mean(axis=1).tolist(), "s": rows.std(axis=1, ddof=1).tolist(), "n": [4] * 3}
    summarised = {"data": data, "groups": {"mean": "m", "sd": "s", "n": "n"}, "prior": prior}
    assert column(answer("solve", summarised), "sd") == pytest.approx(column(found, "sd"))


def test_the_evidence_of_unequal_groups_is_their_joint_normal_density():
    y, codes = np.array([1.0, 2.5, 4, 3, 7, -1]), np.array([0, 0, 1, 1, 1, 2])
    prior = {"mu": "normal(1, 3)", "tau": 2, "sigma": 1.5}
    found = answer(
        "solve", LAYOUT | {"data": {"y": y.tolist(), "g": codes.tolist()}, "prior": prior}
    )
    covariance = 9 + 4 * (codes[:, None] == codes) + 2.25 * np.eye(6)
    squares = (y - 1) @ np.linalg.solve(covariance, y - 1)
    due = -(squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    assert found["log_evidence"] == pytest.approx(due)


def test_a_prior_on_mu_of_any_shape():
    wide = answer("solve", SCHOOLS | {"prior": {"mu": "uniform(-500, 500)", "tau": "normal(0, 9)"}})
    flat = answer("solve", SCHOOLS | {"prior": {"tau": "half_normal(9)"}})
    assert column(wide, "sd") == pytest.approx(column(flat, "sd"))
    assert wide["posterior"]["mu"]["equal_tail"] == pytest.approx(
        flat["posterior"]["mu"]["equal_tail"]
    )


@pytest.mark.parametrize(
    ("count", "exist"), [(3, [False, False]), (4, [True, False]), (5, [True, True])]
)
def test_few_groups_leave_moments_undefined(count, exist):
    found = answer("solve", estimates([1, 5, 2, 9, 4][:count]))
    for summary in (found["posterior"]["tau"], found["posterior"]["mu"], found["predictive"]):
        assert [summary["mean"] is not None, summary["sd"] is not None] == exist
    assert all(0 < sd < 1.1 for sd in column(found, "sd"))


def test_james_stein():
    found = answer("solve", estimates([1, 2, 3, -1, 0], prior={"mu": 0}))
    assert column(found, "james_stein") == pytest.approx([0.8, 1.6, 2.4, -0.8, 0])
    towards_mean = answer("solve", estimates([1, 2, 3, -1, 0]))
    assert column(towards_mean, "james_stein") == pytest.approx([1, 1.8, 2.6, -0.6, 0.2])


def test_the_chance_of_being_best():
    problem = estimates([0, 1], prior={"tau": 2}, test={"h0": "theta.1 < theta.2"})
    problem["groups"]["best"] = "lowest"
    found = answer("solve", problem)
    error = 4 * found["probability_best_error"]
    assert found["groups"][0]["probability_best"] == pytest.approx(found["test"]["p_h0"], abs=error)
    equal = answer("solve", estimates([0, 1], prior={"tau": 0}))
    assert column(equal, "probability_best") == [0.5, 0.5]


@pytest.mark.parametrize(
    ("w", "factor", "grade"),
    [(0.005, 1.318358, "poor"), (0.05, 6.489624, "substantial"), (0.2, 27.72029, "strong")],
)
def test_hot_hand(w, factor, grade):
    found = answer("solve", SHOTS | {"prior": {"w": w}})["all_equal"]
    assert 1 / found["bayes_factor"] == pytest.approx(factor)
    assert found["evidence"].startswith(grade)


def test_one_rate_as_a_test():
    found = answer("solve", SHOTS | {"prior": {"w": 0.2}, "test": {"h0": "w = 0"}})
    assert found["test"]["bayes_factor"] == pytest.approx(1 / 27.72029)
    assert found["decision"] == "reject"


def test_counts_against_a_brute_force_grid():
    from scipy.special import betaln

    found = answer("solve", SHOTS | {"test": {"h0": "w = 0"}})
    mu, rho = np.meshgrid(*[(np.arange(400) + 0.5) / 400] * 2)
    a, b = mu * (1 - rho) / rho, (1 - mu) * (1 - rho) / rho
    weight = np.exp(sum(betaln(a + y, b + 10 - y) - betaln(a, b) for y in SHOTS["data"]["y"]))
    first = np.average((a + 2) / (a + b + 10), weights=weight)
    assert found["groups"][0]["mean"] == pytest.approx(first, rel=1e-5)
    assert found["predictive"]["mean"] == pytest.approx(np.average(mu, weights=weight), rel=1e-5)
    factor = np.exp(betaln(27, 25)) / weight.mean()
    assert found["test"]["bayes_factor"] == pytest.approx(factor, rel=1e-4)


def test_huge_samples_that_agree_are_still_integrated_well():
    data = {"y": [50_000, 50_010, 49_990], "n": [10**6] * 3}
    pooled = infer(api.load(SHOTS | {"data": data}), {}, None, 0)
    assert pooled.marginal("theta.1").mean == pytest.approx(0.05, abs=1e-5)
    assert pooled.marginal("next").mean == pytest.approx(pooled.marginal("mu").mean, rel=1e-5)
    assert not pooled.remarks


def test_successes_to_come_are_beta_binomial():
    problem = predicting(SHOTS, trials=20) | {"prior": {"mu": 0.4, "w": 0.2}}
    found = answer("solve", problem | {"loss": {x: f"next = {x}" for x in (0, 6, 7, 10, 20)}})
    assert [found["predictive"]["mean"], found["predictive"]["sd"] ** 2] == pytest.approx([8, 20])
    due = [1 / 46, 20 / 253, 20 / 253, 11 / 161, 1 / 506]
    assert list(found["options"].values()) == pytest.approx(due)


@pytest.mark.parametrize("problem", [SCHOOLS, SHOTS, LAYOUT | {"prior": {"tau": "half_normal(3)"}}])
def test_gibbs_agrees_with_quadrature(problem):
    exact, drawn = answer("solve", problem), answer("solve", problem, "--method", "gibbs")
    assert drawn["method"] == "mcmc"
    assert drawn["error"]["r_hat"] < 1.02
    for mine, due in zip(drawn["groups"], exact["groups"], strict=True):
        assert mine["mean"] == pytest.approx(due["mean"], abs=0.03 * due["sd"])
    for name, due in exact["posterior"].items():
        width = np.ptp(due["equal_tail"])
        assert drawn["posterior"][name]["median"] == pytest.approx(due["median"], abs=0.02 * width)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_measure_changes_nothing(unit):
    data = {key: np.multiply(SCHOOLS["data"][key], unit) for key in ("effect", "error")}
    found = api.solve(api.load(SCHOOLS | {"data": SCHOOLS["data"] | data}))
    assert found.groups[0].sd / unit == pytest.approx(8.341416)


def test_rows_with_an_empty_cell_are_named():
    problem = estimates([1, "", 2, 9, 4])
    assert answer("solve", problem)["left_out"] == [2]
    assert "empty cell: row 2." in " ".join(printed("solve", problem).split())
    lines = printed("solve", problem, "--format", "csv").splitlines()
    assert [line.split(",")[0] for line in lines] == ["name", "1", "3", "4", "5"]


@pytest.mark.parametrize(
    ("problem", "message"),
    [
        (estimates([1, 2]), "the posterior of tau is improper"),
        (estimates([1, 2, 5], prior={"tau": "reciprocal"}), "does not fall off towards 0"),
        (estimates([1, 2, 5], se=0), "se must be above 0, not 0 (and 2 more)"),
        (estimates([1, 2, 5], prior={"sigma": 1}), "unknown quantity 'sigma'"),
        (estimates([1, 2, 5], prior={"tau": "uniform(-2, -1)"}), "rules out every value"),
        (estimates([1, 2, 5], test={"h0": "tau = 0"}), "Bayes factor would be arbitrary"),
        (SHOTS | {"data": {"y": [11], "n": [10]}}, "y must be at most n, not 11"),
        (LAYOUT | {"groups": {"value": "y"}}, "groups are {name, estimate, se} or {value, by}"),
        (LAYOUT | {"groups": {"name": "g", "estimate": "y", "se": "y"}}, "'a' has a second row"),
        (predicting(LAYOUT, trials=3), "'trials' does not fit these data"),
    ],
)
def test_refusals(problem, message):
    assert message in refusal("solve", problem)


def test_one_number_may_stand_for_a_column():
    data = {"y": [1, 5, 0, 9, 3], "n": [20] * 5}
    due = answer("solve", {"data": data, "groups": {"successes": "y", "trials": "n"}})
    for trials in (20, "size"):
        groups = {"successes": "y", "trials": trials}
        found = answer("solve", {"parameters": {"size": 20}, "data": data, "groups": groups})
        assert found["groups"] == due["groups"]
    wrong = {"data": data, "groups": {"estimate": "y", "se": -1}}
    assert "se must be above 0" in refusal("solve", wrong)


def test_intervals_of_many_groups_are_those_of_each_marginal():
    rng = np.random.default_rng(0)
    trials = rng.integers(10, 200, 2_000)
    data = {"y": rng.binomial(trials, rng.beta(8, 24, 2_000)).tolist(), "n": trials.tolist()}
    problem = {"data": data, "groups": {"successes": "y", "trials": "n"}}
    low, high = answer("solve", problem, "--rows", "1")["groups"][0]["equal_tail"]
    test = answer("solve", problem | {"test": f"theta.1 > {low} and theta.1 < {high}"})["test"]
    assert test["p_h0"] == pytest.approx(0.95, abs=1e-6)


@pytest.mark.parametrize(
    "prior", ["half_cauchy(s)", "uniform(0, s)", "normal(s, 0.01)", "inv_gamma(s, 5)"]
)
@pytest.mark.parametrize("s", [0.05, 6, 400])
def test_a_posterior_found_from_a_nearby_one_is_the_same(prior, s):
    problem = load(
        {
            "parameters": {"s": 5},
            "data": {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]},
            "groups": {"estimate": "y", "se": "se"},
            "prior": {"tau": prior},
        }
    )
    whole = GroupsPosterior(problem, {"s": s})
    found = GroupsPosterior(problem, {"s": 5}).nearby({"s": s})
    assert found or prior != "half_cauchy(s)"
    for name in ("mu", "tau"):
        assert (found or whole).mean(name) == pytest.approx(whole.marginal(name).mean, rel=1e-6)


def test_joint_draws_of_tau_and_a_group_agree_with_quadrature():
    file = {
        "data": {"y": [28, 8, -3, 7, -1, 1, 18, 12], "se": [15, 10, 16, 11, 9, 11, 10, 18]},
        "groups": {"estimate": "y", "se": "se"},
    }
    apart = answer("solve", file | {"loss": {"a": "tau > 5", "b": "theta.1"}})["options"]
    # The group is all but never that low, yet its mention calls for draws of both.
    both = {"a": "tau > 5 and theta.1 > -999", "b": "if(tau > 0, theta.1, 0)"}
    assert answer("solve", file | {"loss": both})["options"] == pytest.approx(apart, rel=0.01)


def test_without_spread_every_group_is_mu_under_any_prior():
    found = answer("solve", estimates([1, 2, 6], prior={"tau": 0, "mu": "uniform(-50, 50)"}))
    due = pytest.approx(3 + np.array([-1.959964, 1.959964]) / 3**0.5)
    assert found["predictive"]["equal_tail"] == due
    assert column(found, "equal_tail") == [due] * 3
    assert not found["remarks"]
