"""Fixed and sequential plans, against published figures and plain recursion."""

import re
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from support import answer, fold, printed, refusal, sample

import bayesdec_cli as bd
from bayesdec_cli.analyses.sample_size.experiment import experiment_at
from bayesdec_cli.analyses.sample_size.optimal_size import Planner
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.choice import Chooser

approx = pytest.approx

COIN = {
    "prior": {"theta": "beta(2, 3)"},
    "likelihood": "bernoulli(theta)",
    "payoff": {"go": "100 * theta - 45", "stay": 0},
    "sampling": {"cost": "0.1 * n", "max": 40},
}
NORMAL = {
    "prior": {"theta": "normal(10, 2)"},
    "likelihood": "normal(theta, 3)",
    "estimate": {"of": "theta", "loss": "squared"},
}
# Two simple hypotheses, where a wrong call loses 40.
URN = {
    "prior": {"theta": {"1/3": 0.5, "2/3": 0.5}},
    "likelihood": "bernoulli(theta)",
    "loss": {"low": "40 * (theta > 0.5)", "high": "40 * (theta < 0.5)"},
    "sampling": {"plan": "sequential", "cost": "n", "max": 5},
}


def curve(result):
    return {point["n"]: point["value"] for point in result["curve"]}


def test_the_lot_has_a_value_for_every_size():
    lines = printed("solve", sample("lot"), "--format", "csv").splitlines()
    values = np.array([line.split(",")[1] for line in lines[1:]], dtype=float)
    assert len(values) == 10_001
    assert values[[0, 20, 87]] == approx([5000, 4073.462, 3876.189])
    for n in (1, 733, 5000, 9999):
        x = np.arange(n + 1)
        accept = 10 * (10_000 - n) * (1 + x) / (20 + n)
        assert values[n] == approx(
            stats.betabinom.pmf(x, n, 1, 19) @ np.minimum(accept, 6000) + 2 * n
        )


@pytest.mark.parametrize(
    ("sampling", "size", "value"),
    [
        ({"cost": "0.01 * n"}, 28, 0.5775207),
        ({"cost": "2 * n", "max": 50}, 0, 4),
        ({"cost": "log(1 + n)", "max": 100}, 5, 3.033139),
        ({"cost": "1e-12 * n", "max": 1e8}, 3e6, 6e-6),
    ],
)
def test_the_best_size_for_a_normal_mean(sampling, size, value):
    result = answer("solve", NORMAL | {"sampling": sampling})
    assert (result["sample_size"], result["value"]) == (approx(size, rel=1e-3), approx(value))
    assert result["decision"] == ("sample" if size else "estimate")


@settings(max_examples=12, deadline=None)
@given(
    st.sampled_from([0.5, 1, 4, 30]),
    st.sampled_from([0.5, 2, 60]),
    st.lists(st.tuples(*[st.integers(-9, 9)] * 3), min_size=2, max_size=4),
    st.booleans(),
)
def test_any_affine_losses_agree_with_a_plain_sum(a, b, lines, disguised):
    # A power of abs(theta) has no closed form, and so goes by quadrature.
    theta = "abs(theta)" if disguised else "theta"
    losses = {
        f"a{k}": f"{c} + {s} * 3 * {theta} + {t} * x / 20" for k, (c, s, t) in enumerate(lines)
    }
    problem = {"prior": {"theta": f"beta({a}, {b})"}, "likelihood": "binomial(n, theta)"}
    found = curve(answer("solve", problem | {"loss": losses, "sampling": {"max": 9}}))
    for n in range(10):
        x = np.arange(n + 1)
        least = np.min(
            [c + s * 3 * (a + x) / (a + b + n) + t * x / 20 for c, s, t in lines], axis=0
        )
        assert found[n] == approx(stats.betabinom.pmf(x, n, a, b) @ least, abs=1e-6)


@pytest.mark.parametrize(
    ("prior", "likelihood", "n"),
    [
        ("beta(2, 3)", "binomial(4, theta)", 30_000),
        ("gamma(0.8, 2)", "poisson(3 * theta)", 12),
        ("normal(0.4, 0.2)", "normal(2 * theta + 1, 3)", 70),
        ("normal(0.4, 0.2)", "lognormal(theta, 1)", 9),
    ],
)
@pytest.mark.parametrize("block", ["payoff", "estimate"])
def test_quadrature_agrees_with_closed_forms(prior, likelihood, n, block):
    def solved(theta):
        blocks = {"payoff": {"go": f"100 * {theta} - 45", "stay": 0}, "estimate": {"of": theta}}
        problem = {"prior": {"theta": prior}, "likelihood": likelihood, "sampling": {"n": n}}
        return answer("solve", problem | {block: blocks[block]})

    closed, general = solved("theta"), solved("max(theta, -99)")
    assert general["value"] == approx(closed["value"], rel=1e-5)
    if block == "payoff":
        assert general["policy"][1]["ranges"]["x"] == approx(closed["policy"][1]["ranges"]["x"])
        assert general["policy"][1]["value"] == approx(closed["policy"][1]["value"], abs=1e-4)
        assert sum(r["probability"] * r["value"] for r in closed["policy"][1:]) == approx(
            closed["value"], rel=1e-5
        )


@pytest.mark.parametrize(
    ("loss", "value"),
    [
        ("abs(estimate - theta) > 1", 2 * stats.norm.sf(np.sqrt(11 / 12))),
        ("absolute", np.sqrt(12 / 11 * 2 / np.pi)),
        ("exp(estimate - theta) - (estimate - theta) - 1", 6 / 11),
        (
            "3 * max(0, theta - estimate) + max(0, estimate - theta)",
            np.sqrt(12 / 11) * 4 * stats.norm.pdf(stats.norm.ppf(0.75)),
        ),
    ],
)
def test_estimates_under_other_losses(loss, value):
    problem = NORMAL | {"estimate": {"of": "theta", "loss": loss}, "sampling": {"n": 6}}
    assert answer("solve", problem)["value"] == approx(value, rel=1e-5)


def test_lifetimes_are_summed_up_by_their_mean():
    problem = {
        "prior": {"rate": "gamma(6, 5000)"},
        "likelihood": "exponential(rate)",
        "loss": {"accept": "10000 * (1000 - 1 / rate)", "reject": 300_000},
        "sampling": {"n": 20},
    }
    assert answer("solve", problem)["policy"][1]["ranges"]["x"] == approx([0, 962.5])


def test_a_heavy_tailed_prior():
    problem = {"prior": {"theta": "cauchy(1, 2)"}, "likelihood": "normal(theta, 1)"}
    result = answer("solve", problem | {"test": "theta <= 0", "sampling": {"n": 400}})
    cut = result["policy"][1]["ranges"]["x"][1]

    def wrong(t):
        return stats.cauchy.pdf(t, 1, 2) * stats.norm.cdf(np.sign(t) * (cut - t) * 20)

    assert result["value"] == approx(integrate.quad(wrong, -1, 1, points=[0])[0])


def test_two_simple_hypotheses_have_neyman_and_pearsons_errors():
    test = {"h0": "theta = 0", "h1": "theta = 1", "p": 0.7, "wrong_accept": 2}
    problem = {"prior": {"theta": "normal(0, 1)"}, "likelihood": "normal(theta, 1)", "test": test}
    result = answer("solve", problem | {"sampling": {"n": 4}})
    assert result["policy"][1]["ranges"]["x"] == [None, approx(0.5385377)]
    assert [result[k] for k in ("alpha", "beta", "value")] == approx(
        [0.1407233, 0.1780232, 0.2053203], rel=2e-6
    )


def test_a_point_null_is_accepted_on_a_narrow_run():
    problem = {"prior": {"theta": "beta(1, 1)"}, "likelihood": "bernoulli(theta)"}
    result = answer("solve", problem | {"test": "theta = 0.3", "sampling": {"n": 5000}})
    null = stats.binom.pmf(np.arange(5001), 5000, 0.3)
    assert result["value"] == approx(np.minimum(null, 1 / 5001).sum() / 2)
    assert result["policy"][2]["ranges"]["x"] == np.flatnonzero(null > 1 / 5001)[[0, -1]].tolist()


def test_data_in_hand_count():
    with_data = answer("solve", COIN | {"data": {"n": 7, "sum": 4}})
    updated = answer("solve", COIN | {"prior": {"theta": "beta(6, 6)"}})
    assert curve(with_data) == approx(curve(updated))


@pytest.mark.parametrize("bad", ["bad", "abs(bad)"])
def test_a_second_sample_comes_from_what_is_left_of_the_lot(bad):
    problem = {
        "prior": {"bad": "beta_binomial(60, 1, 4)"},
        "likelihood": "hypergeometric(60, bad, n)",
        "data": {"n": 10, "x": 2},
        "loss": {"accept": f"{bad} - 2 - x", "reject": 9},
        "sampling": {"cost": "0.1 * n", "max": 60},
    }
    found = curve(answer("solve", problem))
    x = np.arange(9)
    assert max(found) == 50
    assert found[8] == approx(
        stats.betabinom.pmf(x, 8, 3, 12) @ np.minimum(42 * (3 + x) / 23, 9) + 0.8
    )


def test_a_loss_may_name_the_next_observation_and_other_unknowns():
    prior = COIN["prior"] | {"price": "lognormal(mean=100, sd=30)"}
    payoff = {"go": "price * next - 45", "stay": 0}
    assert curve(answer("solve", COIN | {"prior": prior, "payoff": payoff})) == approx(
        curve(answer("solve", COIN)), abs=1e-7
    )


def test_unknowns_that_are_tied_together_are_drawn():
    problem = {
        "prior": {"mu": "normal(0, 3)", "theta": "normal(mu, 4)"},
        "likelihood": "normal(theta, 5)",
        "payoff": {"go": "mu", "stay": 0},
        "sampling": {"n": 1},
    }
    result = answer("solve", problem)
    assert result["value"] == approx(9 / np.sqrt(50) * stats.norm.pdf(0), rel=0.005)
    assert result["sampling"]["error"] > 0


def test_a_plan_of_ones_own_is_priced_beside_the_best():
    text = (
        sample("lot").read_text() + "rules: {old: {n: 20, choose: {accept: x <= 1, reject: rest}}}"
    )
    [rule] = answer("solve", text)["rules"]
    assert (rule["value"], rule["shortfall"]) == approx((4073.462, 4073.462 - 3876.189), abs=1e-3)
    [point] = [p for p in rule["operating_characteristic"] if p["at"] == 500]
    assert point["probability"]["accept"] == approx(stats.hypergeom.cdf(1, 10_000, 500, 20))


def test_the_sequential_test_of_two_urns():
    result = answer("solve", URN)
    assert (result["value"], result["mean_sample_size"]) == approx((2950 / 243, 250 / 81))
    assert result["best_fixed"] == {"sample_size": 3, "value": approx(361 / 27)}
    assert [b["continue"] for b in result["boundary"]] == [
        [[0, 0]],
        [[0, 1]],
        [[1, 1]],
        [[1, 2]],
        [[2, 2]],
        [],
    ]


@pytest.mark.parametrize(
    ("prior", "likelihood", "step", "mean"),
    [
        (
            "beta(2, 3)",
            "bernoulli(theta)",
            lambda n, x: stats.betabinom(1, 2 + x, 3 + n - x),
            lambda n, x: (2 + x) / (5 + n),
        ),
        (
            "beta(2, 3)",
            "binomial(3, theta)",
            lambda n, x: stats.betabinom(3, 2 + x, 3 + 3 * n - x),
            lambda n, x: (2 + x) / (5 + 3 * n),
        ),
        (
            "gamma(4, 9)",
            "poisson(theta)",
            lambda n, x: stats.nbinom(4 + x, (9 + n) / (10 + n)),
            lambda n, x: (4 + x) / (9 + n),
        ),
    ],
)
def test_a_sequential_plan_agrees_with_plain_recursion(prior, likelihood, step, mean):
    @cache
    def value(n, x):
        stop = max(100 * mean(n, x) - 45, 0) - 0.3 * n
        if n == 4:
            return stop
        chances = step(n, x).pmf(np.arange(14))
        return max(stop, sum(p * value(n + 1, x + y) for y, p in enumerate(chances) if p > 1e-11))

    sampling = {"plan": "sequential", "cost": "0.3 * n", "max": 4}
    problem = COIN | {"prior": {"theta": prior}, "likelihood": likelihood, "sampling": sampling}
    result = answer("solve", problem)
    assert result["value"] == approx(value(0, 0))
    stops = [row for row in result["policy"] if row["choose"] != "sample"]
    assert sum(row["probability"] for row in stops) == approx(1)
    assert sum(row["probability"] * row["value"] for row in stops) == approx(result["value"])
    assert answer("solve", problem, "--given", "n=2", "--given", "x=1")["value"] == approx(
        value(2, 1)
    )


def test_given_says_what_to_do_after_a_fixed_sample():
    result = answer("solve", sample("lot"), "--given", "x=6")
    assert result["decision"] == "reject"
    assert result["posterior"]["defective"]["mean"] == approx(6 + 9913 * 7 / 107)
    assert result["options"] == approx({"accept": 99_130 * 7 / 107 + 174, "reject": 6174})


@pytest.mark.parametrize(
    "payoff",
    [
        {"A": "a", "B": "b"},
        {"A": "a - b / 2", "B": "b / 2"},
        {"A": "min(a, b) + max(a - b, 0)", "B": "b"},
    ],
)
def test_two_arms_agree_with_a_double_sum(payoff):
    problem = {
        "prior": {"a": "beta(2, 5)", "b": "beta(3, 6)"},
        "samples": {"A": {"likelihood": "bernoulli(a)"}, "B": {"likelihood": "bernoulli(b)"}},
        "payoff": payoff,
        "sampling": {"n": 12},
    }
    x = np.arange(13)
    best = np.maximum.outer((2 + x) / 19, (3 + x) / 21)
    value = stats.betabinom.pmf(x, 12, 2, 5) @ best @ stats.betabinom.pmf(x, 12, 3, 6)
    assert answer("solve", problem)["value"] == approx(value - (payoff["B"] != "b") / 6)


def test_three_arms_may_be_measured_against_a_control():
    problem = {
        "prior": dict.fromkeys("abc", "beta(2, 5)"),
        "samples": {name: {"likelihood": f"bernoulli({name})"} for name in "abc"},
        "payoff": {"A": 0, "B": "b - a", "C": "c - a"},
        "sampling": {"n": 9},
    }
    x = np.arange(10)
    largest = np.diff(stats.betabinom.cdf(x, 9, 2, 5) ** 3, prepend=0)
    chances, risks = Planner(experiment_at(model_of(bd.load(problem)), {})).preposterior.price(9)
    assert -risks.sum() == approx(largest @ (2 + x) / 16 - 2 / 7)
    assert (chances.sum(), risks[0]) == approx((1, 0), abs=1e-12)


def test_a_common_offset_does_not_hide_the_gain():
    payoff = {"go": "1e11 + 100 * theta - 45", "stay": 1e11}
    assert (
        answer("solve", COIN | {"payoff": payoff})["decision"] == answer("solve", COIN)["decision"]
    )


@pytest.mark.parametrize("plan", ["fixed", "sequential"])
def test_a_batch_agrees_with_solving_each_case_and_can_keep_one_plan(plan):
    problem = COIN | {
        "parameters": {"hurdle": 45},
        "payoff": {"go": "100 * theta - hurdle", "stay": 0},
    }
    problem = bd.load(problem | {"sampling": {"plan": plan, "cost": "0.1 * n", "max": 20}})
    hurdles = np.array([5.0, 35, 45, 55])
    free = fold(problem, {"hurdle": hurdles}, chooser=(chooser := Chooser()))
    assert -free.loss == approx([bd.solve(bd.load(problem, {"hurdle": h})).value for h in hurdles])
    kept = fold(problem, {"hurdle": hurdles}, chooser=Chooser(chooser.policy(2)))
    # One plan's payoff falls in a straight line, by its chance of going.
    assert kept.loss[2] == approx(free.loss[2])
    assert kept.loss[1] + kept.loss[3] == approx(2 * kept.loss[2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"likelihood": "cauchy(theta, 1)"},
            "3:13: error: a sample from 'cauchy(theta, 1)' has no single sufficient",
        ),
        (
            {"likelihood": "exponential(theta)", "sampling": URN["sampling"]},
            "a sequential plan needs counts",
        ),
        (
            {"likelihood": "binomial(n, theta / n)", "sampling": URN["sampling"]},
            "is not a running total",
        ),
        (
            {"sampling": {"cost": "x", "max": 3}},
            "8:9: error: the cost of a sample cannot depend on",
        ),
        ({"sampling": {"n": 3, "max": 3}}, "'n' fixes the size"),
        ({"sampling": {"max": 2.5}}, "'max' must be a whole number, 1 or more"),
        ({"sampling": {}}, "the sampling block lacks 'max'"),
        (
            {"sampling": {"plan": "sequential", "max": 1e8}},
            "too many observations in a sequential plan",
        ),
        ({"payoff": {"sample": 1, "b": "theta"}}, "'sample' names the option to sample"),
        (
            {"rules": {"r": {"n": 5, "choose": {"go": "x > 2"}}}},
            "rule 'r' has no action when x = 0",
        ),
        ({"rules": {"r": {"choose": {"go": "x >= 0"}}}}, "rule 'r' has no sample size"),
        ({"rules": {"r": {"n": 5, "choose": {"og": "rest"}}}}, "unknown action 'og'"),
    ],
)
def test_refusals(changes, message):
    assert message in refusal("solve", COIN | changes)


def test_an_outcome_that_cannot_happen_is_refused():
    assert "x = 9 cannot happen in a sample of 3" in refusal(
        "solve", URN, "--given", "n=3", "--given", "x=9"
    )


@pytest.mark.parametrize(
    ("prior", "likelihood", "loss", "risk"),
    [
        ("flat", "normal(theta, 3)", "squared", lambda n: 9 / n),
        ("jeffreys", "normal(theta, 3)", "absolute", lambda n: np.sqrt(18 / np.pi / n)),
        ("reciprocal", "exponential(theta)", "(1 - estimate / theta)^2", lambda n: 1 / (n - 1)),
    ],
)
def test_an_improper_prior_is_planned_for_where_the_outcome_does_not_matter(
    prior, likelihood, loss, risk
):
    problem = {
        "prior": {"theta": prior},
        "likelihood": likelihood,
        "estimate": {"of": "theta", "loss": loss},
        "sampling": {"cost": "0.01 * n", "max": 40},
    }
    value, size = min((risk(n) + 0.01 * n, n) for n in range(2, 41))
    found = answer("solve", problem)
    assert (found["value"], found["sample_size"], found["evsi"]) == (approx(value), size, None)
    assert fold(bd.load(problem), {}).loss == approx([value])


def test_an_improper_prior_is_refused_where_the_outcome_matters():
    problem = NORMAL | {"prior": {"theta": "reciprocal"}, "likelihood": "exponential(theta)"}
    message = refusal("solve", problem | {"sampling": {"n": 5}})
    assert "2:10: error: the prior of theta is improper" in message


@pytest.mark.parametrize(
    ("prior", "peer"), [("cauchy(0, 1)", stats.cauchy), ("student_t(2, 0, 1)", stats.t(2))]
)
def test_a_sample_gives_a_finite_loss_where_the_prior_has_none(prior, peer):
    z, weights = np.polynomial.hermite_e.hermegauss(40)
    sd = 3 / 20

    def explained(x):
        joint = weights * peer.pdf(x + sd * z) / weights.sum()
        return (sd * joint @ z) ** 2 / joint.sum()

    found = answer("solve", NORMAL | {"prior": {"theta": prior}, "sampling": {"n": 400}})
    assert found["value"] == approx(sd**2 - 2 * integrate.quad(explained, 0, np.inf)[0], rel=1e-4)


def test_zero_one_loss_is_the_chance_of_missing_a_discrete_unknown():
    problem = {
        "prior": {"bad": "discrete_uniform(0, 10)"},
        "likelihood": "hypergeometric(10, bad, n)",
        "estimate": {"of": "bad", "loss": "zero-one"},
        "sampling": {"n": 7},
    }
    joint = stats.hypergeom.pmf(np.arange(8)[:, None], 10, np.arange(11), 7) / 11
    assert answer("solve", problem)["value"] == approx(1 - joint.max(axis=1).sum())
    continuous = NORMAL | {"estimate": {"of": "theta", "loss": "zero-one"}, "sampling": {"n": 3}}
    assert "error: no sample helps under zero-one loss" in refusal("solve", continuous)


def test_two_arms_are_compared_exactly():
    problem = {
        "prior": {"a": "beta(1, 1)", "b": "beta(1, 1)"},
        "samples": {"A": {"likelihood": "bernoulli(a)"}, "B": {"likelihood": "bernoulli(b)"}},
        "test": {"h0": "a >= b"},
        "sampling": {"n": 1},
    }
    # Equal results leave even odds, and unequal ones odds of 5 to 1.
    assert answer("solve", problem)["value"] == approx((1 / 2 + 1 / 6) / 2)


def test_two_samples_may_share_their_unknowns():
    arms = {"A": {"likelihood": "normal(a, 5)"}, "B": {"likelihood": "normal(b, 5)"}}
    tied = {
        "prior": {"a": "normal(0, 2)", "b": "normal(a, 1)"},
        "samples": arms,
        "payoff": {"A": "a", "B": "b"},
        "sampling": {"n": 25},
    }
    covariance, gap = np.array([[4, 4], [4, 5]]), np.array([-1, 1])
    learned = gap @ covariance @ np.linalg.solve(covariance + np.eye(2), covariance @ gap)
    assert answer("solve", tied)["value"] == approx(np.sqrt(learned / 2 / np.pi), rel=0.005)
    shared = {
        "prior": {"a": "normal(0, 1)"},
        "samples": arms | {"B": {"likelihood": "normal(a, 10)"}},
        "estimate": {"of": "a", "loss": "squared"},
        "sampling": {"n": 100},
    }
    found = answer("solve", shared)
    assert abs(found["value"] - 1 / (1 + 4 + 1)) < found["sampling"]["error"] < 0.005 / 6


def test_sizes_with_the_same_instructions_share_a_line():
    rare = {"prior": {"theta": "beta(1, 19)"}, "loss": {"accept": "1e4 * theta", "reject": 500}}
    problem = {"likelihood": "bernoulli(theta)", "sampling": URN["sampling"] | {"max": 60}} | rare
    lines = printed("solve", problem).split("can reach:")[1].split("Operating")[0].splitlines()
    sizes = [re.match(r" +(\d+)(?: to (\d+))?  ", line) for line in lines]
    spans = [range(int(found[1]), int(found[2] or found[1]) + 1) for found in sizes if found]
    covered = [n for span in spans for n in span]
    assert covered == list(range(len(covered)))
    assert len(spans) < len(covered) / 2


def test_the_best_size_of_an_ab_test_is_proven():
    assert answer("solve", sample("ab-test"))["sampling"]["proven"]


def test_plans_are_priced_without_a_sampling_block():
    problem = {key: COIN[key] for key in ("prior", "likelihood", "payoff")}
    rules = {"bold": {"n": 5, "choose": {"go": "x >= 1", "stay": "rest"}}}
    x = np.arange(6)
    gains = stats.betabinom.pmf(x, 5, 2, 3) * (100 * (2 + x) / 10 - 45)
    found = answer("solve", problem | {"rules": rules})
    [rule] = found["rules"]
    assert (found["decision"], list(found["options"])) == ("stay", ["go", "stay"])
    assert rule["value"] == approx(gains[1:].sum())
    assert rule["shortfall"] == approx(np.maximum(gains, 0).sum() - gains[1:].sum())


def test_a_rule_that_ignores_the_outcome_takes_no_sample():
    [rule] = answer("solve", COIN | {"rules": {"always": "go"}})["rules"]
    assert (rule["sample_size"], rule["value"]) == (0, approx(-5))


def test_an_outcome_needs_a_size_where_no_sample_is_best():
    dear = COIN | {"sampling": {"cost": "50 * n", "max": 9}}
    assert "--given n=" in refusal("solve", dear, "--given", "x=3")


def test_a_parameter_may_be_called_capital_n():
    named = COIN | {"parameters": {"N": 100}, "payoff": {"go": "N * theta - 45", "stay": 0}}
    assert answer("solve", named)["value"] == approx(answer("solve", COIN)["value"])


def test_a_stock_is_planned_for_the_demand_that_comes_next():
    loss = "3 * max(0, next - estimate) + max(0, estimate - next)"
    problem = NORMAL | {"estimate": {"of": "next", "loss": loss}, "sampling": {"n": 9}}
    sd = np.sqrt(9 + 1 / (1 / 4 + 1))
    exact = 4 * sd * stats.norm.pdf(stats.norm.ppf(0.75))
    assert answer("solve", problem)["value"] == approx(exact, rel=1e-4)
