"""Actions and estimates from a posterior, alone and in batches."""

import math

import numpy as np
import pytest
from scipy import integrate, stats
from support import answer, fold, invoke, refusal, sample

from bayesdec_cli import api
from bayesdec_cli.policy.choice import Chooser

BETA = {"prior": {"t": "beta(2, 3)"}, "likelihood": "bernoulli(t)", "data": {"n": 10, "sum": 7}}
GAMMA = {"prior": {"t": "gamma(26, 24000)"}}
NORMAL = {"prior": {"t": "normal(1, 2)"}}


@pytest.mark.parametrize(
    ("problem", "loss", "estimate", "value"),
    [
        (BETA, "squared", 0.6, 0.015),
        (BETA, "absolute", 0.6045567, 0.09910236),
        (BETA, "abs(estimate - t)", 0.6045567, 0.09910236),
        (BETA, "(estimate - t)^2 / (t * (1 - t))", 8 / 13, 1 / 13),
        (BETA, "zero-one", 8 / 13, None),
        (GAMMA, "(1 - estimate / t)^2", 0.001, 1 / 25),
        (NORMAL, "exp(estimate - t) - (estimate - t) - 1", -1, 2),
        (NORMAL, "(estimate - 100 * t - 5000)^2", 5100, 40_000),
        (NORMAL, "abs(estimate - t) > 0.001", 1, 2 * stats.norm.sf(0.0005)),
        ({"prior": {"t": "poisson(3.5)"}}, "zero-one", 3, 1 - stats.poisson.pmf(3, 3.5)),
        ({"prior": {"t": {0.5: 0.2, 1.5: 0.7, 4: 0.1}}}, "abs(t - estimate)", 1.5, 0.45),
    ],
)
def test_estimates(problem, loss, estimate, value):
    found = answer("solve", problem | {"estimate": {"of": "t", "loss": loss}})
    assert [found["estimate"], found["value"]] == pytest.approx([estimate, value])


@pytest.mark.parametrize("method", ["exact", "quadrature"])
def test_actions_with_kinks_and_narrow_steps(method):
    losses = {"a": "200 * max(0, t - 0.5)", "b": 22, "c": "30 - 1e4 * (abs(t - 0.61) < 1e-4)"}
    found = answer("solve", BETA | {"loss": losses}, "--method", method)
    law = stats.beta(9, 6)
    window = law.cdf(0.6101) - law.cdf(0.6099)
    options = [law.expect(lambda t: 200 * (t - 0.5), lb=0.5), 22, 30 - 1e4 * window]
    assert list(found["options"].values()) == pytest.approx(options)
    chances = [law.cdf(0.6099), law.sf(0.6101), window]
    assert list(found["probability_best"].values()) == pytest.approx(chances)
    informed = law.expect(lambda t: 200 * (t - 0.5), lb=0.5, ub=0.6099) + 22 * chances[1]
    assert found["evpi"] == pytest.approx(22 - informed + 9970 * window)


def test_many_arms_are_exact():
    laws = {f"arm{k}": stats.beta(20 + 2 * k, 80) for k in range(5)}
    prior = {name: "beta({}, {})".format(*law.args) for name, law in laws.items()}
    found = answer(
        "solve", {"prior": prior, "payoff": {name: name for name in laws} | {"keep": 0.27}}
    )
    x = np.linspace(0.27, 1, 2001)
    below = np.prod([law.cdf(x) for law in laws.values()], axis=0)
    assert found["probability_best"]["keep"] == pytest.approx(below[0])
    assert found["evpi"] == pytest.approx(integrate.simpson(1 - below, x=x))
    assert "error" not in found


def test_a_loss_in_two_dependent_unknowns():
    problem = {
        "prior": {"h": "gamma(3, 6)", "m": "normal(0, 1 / sqrt(h))"},
        "payoff": {"go": "max(0, m) * h"},
    }
    due = stats.gamma(3, scale=1 / 6).expect(math.sqrt) / math.sqrt(2 * math.pi)
    assert answer("solve", problem)["value"] == pytest.approx(due)


def test_a_loss_in_the_unknown_and_the_next_observation():
    problem = NORMAL | {"likelihood": "normal(t, 3)", "loss": {"a": "abs(next - t)"}}
    assert answer("solve", problem)["value"] == pytest.approx(3 * math.sqrt(2 / math.pi))


def test_the_median_of_a_ratio_with_a_pole():
    """It is Cauchy, with centre and scale 1/2."""
    problem = {
        "prior": dict.fromkeys("ab", "normal(0, 1)"),
        "estimate": {"of": "a / (a + b)", "loss": "absolute"},
    }
    assert answer("solve", problem)["estimate"] == pytest.approx(0.5)


def test_beyond_three_unknowns_draws_state_their_error():
    prior = dict.fromkeys("abcd", "uniform(0, 1)")
    found = answer("solve", {"prior": prior, "payoff": {"best": "max(a, b, c, d)"}})
    assert abs(found["value"] - 0.8) < 4 * found["error"]["standard_error"]["options.best"] < 0.002


@pytest.mark.parametrize("count", [5, 21])
def test_the_nearest_of_many_guesses_proves_best(count):
    losses = {f"g{k}": f"(t - {k} / {count - 1})^2" for k in range(count)}
    found = answer("solve", {"prior": {"t": "uniform(0, 1)"}, "loss": losses})
    step = 1 / (count - 1)
    assert found["probability_best"]["g1"] == pytest.approx(step)
    assert found["evpi"] == pytest.approx((1 - step**2) / 12)


def test_three_unknowns_with_many_crossings_go_to_draws_with_their_errors():
    prior = dict.fromkeys("abc", "uniform(0, 1)")
    payoffs = {"x": "a * b", "y": "b * c", "z": "c * a", "stay": 0}
    found = answer("solve", {"prior": prior, "payoff": payoffs})
    errors = found["error"]["standard_error"]
    assert abs(found["probability_best"]["x"] - 1 / 3) < 4 * errors["probability_best.x"] < 0.004
    # The two greatest of three uniforms have a mean product of 2/5.
    assert abs(found["evpi"] - (2 / 5 - 1 / 4)) < 4 * errors["evpi"] < 0.004


def test_five_mixture_priors_in_one_mean_stay_exact():
    prior = dict.fromkeys("abcde", "0.5 * normal(0, 1) + 0.5 * normal(0, 2)")
    problem = {"prior": prior, "likelihood": "normal(a + b + c + d + e, 1)", "data": [3]}
    found = answer("solve", problem)
    wide = range(6)
    due = sum(stats.binom.pmf(k, 5, 0.5) * stats.norm.pdf(3, 0, (6 + 3 * k) ** 0.5) for k in wide)
    assert (found["method"], found["log_evidence"]) == ("exact", pytest.approx(math.log(due)))


def test_ties_are_reported():
    found = answer("solve", BETA | {"payoff": {"sure": 0.6, "gamble": "t"}})
    assert (found["decision"], found["ties"]) == ("sure", ["gamble"])


@pytest.mark.parametrize(
    ("prior", "block", "message"),
    [
        ("cauchy(0, 1)", {"loss": {"a": "abs(t)"}}, "'abs(t)' has no finite expected value"),
        ("cauchy(0, 1)", {"loss": {"a": "t"}}, "'t' has no finite expected value"),
        ("student_t(2, 0, 1)", {"loss": {"a": "t * t"}}, "has no finite expected value"),
        ("normal(0, 1)", {"loss": {"a": "log(t)"}}, "'log(t)' has no finite expected value"),
        ("cauchy(0, 1)", {"estimate": "t"}, "the posterior of 't' has no mean"),
        ("uniform(0, 1)", {"estimate": {"loss": "zero-one"}}, "is level: it has no mode"),
        ("normal(0, 1)", {"estimate": {"loss": "t - estimate"}}, "falls without end"),
    ],
)
def test_a_choice_without_an_answer_is_refused(prior, block, message):
    assert message in refusal("solve", {"prior": {"t": prior}, **block})


@pytest.mark.parametrize("prior", ["beta(a, 3)", "triangular(0, a / 10, 1)"])
@pytest.mark.parametrize("varied", ["a", "c", "ac"])
@pytest.mark.parametrize(
    "block",
    [
        {"payoff": {"go": "-max(0, 0.7 - t)", "stop": "-c"}},
        {"estimate": {"loss": "max(c * (t - estimate), estimate - t)"}},
        {"test": {"h0": "t <= 3 * c", "wrong_reject": "a"}},
        {"test": {"h0": "t = 3 * c", "p": "c"}},
    ],
    ids=["actions", "estimate", "region", "point"],
)
def test_a_batch_equals_its_cases_one_by_one(prior, varied, block):
    problem = api.load(BETA | {"parameters": {"a": 2, "c": 0.1}, "prior": {"t": prior}} | block)
    columns = {"a": np.array([1.0, 8.0]), "c": np.array([0.05, 0.3])}
    fixed = {name: columns[name] for name in varied}
    folded = fold(problem, fixed)
    for case in range(2):
        one = api.solve(api.load(problem, {name: column[case] for name, column in fixed.items()}))
        assert problem.sign * folded.loss[case] == pytest.approx(one.value)
        assert folded.options[folded.choice[case]] == (one.decision or "")
        assert folded.quantities["predictive.mean"][case] == pytest.approx(one.predictive.mean)


def test_a_fixed_choice_is_followed():
    problem = api.load(sample("lifetimes"))
    chooser = Chooser()
    fold(problem, {}, (), chooser)
    prices = {"price": np.array([3e5, 5e5])}
    assert fold(problem, prices).loss == pytest.approx([3e5, 4e5])
    assert fold(problem, prices, (), Chooser(chooser.policy())).loss == pytest.approx([3e5, 5e5])


@pytest.mark.parametrize(
    ("name", "texts"),
    [("lifetimes", ["95% HPD", "likelihood", "accept"]), ("spares", ["estimate"])],
)
def test_charts(name, texts, tmp_path):
    assert invoke("solve", sample(name), "--plot", tmp_path / "out.svg").exit_code == 0
    assert all(text in (tmp_path / "out.svg").read_text() for text in texts)


def test_a_product_of_many_independent_unknowns_is_exact():
    prior = {"a": "beta(3, 9)", "b": "gamma(4, 2)", "c": "normal(5, 1)", "d": "lognormal(0, 0.3)"}
    found = answer("solve", {"prior": prior, "payoff": {"go": "a * b * c * d / 2 - 1"}})
    assert found["value"] == pytest.approx(1.25 * math.exp(0.045) - 1, rel=1e-9)
    assert "error" not in found


@pytest.mark.parametrize("sure", [-1, 0.9, 2])
def test_many_like_arms_beside_a_sure_amount(sure):
    names = [f"p{at}" for at in range(30)]
    problem = {
        "prior": dict.fromkeys(names, "beta(0.5, 1)"),
        "payoff": {name: name for name in names} | {"sure": sure},
    }
    found = answer("solve", problem)
    # The greatest of them is beta(15, 1).
    cut = min(max(sure, 0), 1)
    best = cut**15 * sure + 15 / 16 * (1 - cut**16)
    assert found["evpi"] == pytest.approx(best - max(sure, 1 / 3), abs=1e-9)
    assert found["probability_best"]["p7"] == pytest.approx((1 - cut**15) / 30, abs=1e-9)


def test_arms_may_be_measured_against_a_control():
    prior = dict.fromkeys("abc", "normal(0, 1)")
    found = answer("solve", {"prior": prior, "payoff": {"keep": 0, "B": "b - a", "C": "c - a"}})
    # The mean of the greatest of three standard normals.
    assert found["evpi"] == pytest.approx(1.5 / math.sqrt(math.pi), rel=1e-9)
    assert list(found["probability_best"].values()) == pytest.approx([1 / 3] * 3, rel=1e-9)


def test_the_mode_of_a_reciprocal_is_that_of_the_inverse_gamma():
    problem = {
        "prior": {"rate": "gamma(4, 10)"},
        "estimate": {"of": "1 / rate", "loss": "zero-one"},
    }
    assert answer("solve", problem)["estimate"] == pytest.approx(10 / 5, rel=1e-5)
