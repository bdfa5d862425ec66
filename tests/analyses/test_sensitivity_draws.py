"""Probabilistic sensitivity analysis, against closed forms and numerical integration."""

import csv
import io
import math
from statistics import NormalDist

import numpy as np
import pytest
import yaml
from scipy.special import betaln
from support import answer, printed, refusal, sample

import bayesdec_cli as bayesdec
from bayesdec_cli.analyses import batches
from bayesdec_cli.analyses.information import value_of_information
from bayesdec_cli.analyses.samples import Samples
from bayesdec_cli.analyses.survey import DrawsRequest, survey
from bayesdec_cli.kinds.registry import model_of
from bayesdec_cli.policy.model import Evaluation

OIL = sample("oil-uncertain")
SIGN = {"distribution": "bernoulli(0.5)"}


def gamble(distributions, payoff, **more):
    options = {"take": {"payoff": payoff}, "leave": {"payoff": 0}}
    parameters = {name: {"distribution": text} for name, text in distributions.items()}
    return {"parameters": parameters, "tree": {"decision": "d", "options": options}, **more}


def drawn(problem, *options, draws=40_000):
    return answer("sensitivity", problem, "--draws", draws, *options)


def assert_worth(found, expected):
    for name, value in expected.items():
        assert found["evppi"][name] == pytest.approx(
            value, abs=4 * found["evppi_error"][name] + 1e-3
        )


def normal_worth(mean, sd):
    z, normal = abs(mean) / sd, NormalDist()
    return sd * (normal.pdf(z) - z * normal.cdf(-z))


def test_knowing_more_is_never_worth_less():
    coins = dict.fromkeys("xy", "bernoulli(0.5)")
    found = drawn(gamble(coins, "2 * (2 * x - 1) + (2 * y - 1)"), "--group", "x,y")
    assert found["evppi"] == pytest.approx({"x": 1, "y": 0.5, "x,y": 1}, abs=0.02)
    assert found["evpi"] == found["evppi"]["x,y"]


@pytest.mark.parametrize(("key", "sign"), [("payoff", 1), ("loss", -1)])
def test_evpi_is_the_same_for_losses_and_payoffs(key, sign):
    options = {"a": {key: f"{sign} * 10 * s"}, "b": {key: f"{sign} * 6 * (1 - s)"}}
    found = drawn({"parameters": {"s": SIGN}, "tree": {"decision": "d", "options": options}})
    assert (found["decision"], found["evpi"]) == ("a", pytest.approx(3, abs=0.06))
    assert found["strategies"]["a"]["interval"] == sorted([0, sign * 10])


def test_normal_parameters_match_the_unit_normal_loss():
    spreads = {"a": 3, "b": 2, "c": 1, "d": 1, "idle": 1}
    problem = gamble({n: f"normal(0, {sd})" for n, sd in spreads.items()}, "1 + a + b + c + d")
    found = drawn(problem, "--group", "a,b", "--group", "b, c, d")
    sds = {"a": 3, "b": 2, "c": 1, "a,b": math.sqrt(13), "b,c,d": math.sqrt(6)}
    assert_worth(found, {"idle": 0} | {name: normal_worth(1, sd) for name, sd in sds.items()})
    assert found["probability_best"]["take"] == pytest.approx(NormalDist().cdf(15**-0.5), abs=0.01)
    assert found["strategies"]["take"]["error"] == pytest.approx(math.sqrt(15 / 40_000), rel=0.1)


def test_worth_that_is_not_monotone_or_lies_only_in_a_pair():
    found = drawn(
        gamble(dict.fromkeys("xyzw", "normal(0, 1)"), "x^2 - 1 + 0 * w"), "--group", "y,z"
    )
    assert_worth(found, {"x": 2 * NormalDist().pdf(1)})
    found = drawn(gamble(dict.fromkeys("xyz", "normal(0, 1)"), "x * y + z"), "--group", "x,y")
    assert_worth(found, {"x,y": 1 / math.pi})
    assert found["evppi"]["x"] < 0.02


def test_errors_match_the_spread_between_seeds():
    problem = bayesdec.load(gamble(dict.fromkeys("xy", "normal(0, 1)"), "0.5 + x + x * y + y"))
    runs = [bayesdec.sensitivity(problem, draws=2000, seed=seed) for seed in range(40)]
    assert np.std([r.evpi for r in runs]) == pytest.approx(runs[0].evpi_error, rel=0.4)
    assert np.std([r.evppi["x"] for r in runs]) == pytest.approx(runs[0].evppi_error["x"], rel=0.4)
    assert np.mean([r.evppi["x"] for r in runs]) == pytest.approx(normal_worth(0.5, 1), abs=0.012)


def later_choice():
    then = {"decision": "then", "options": {"x": {"payoff": "x"}, "y": {"payoff": "y + 0.5"}}}
    return {
        "parameters": {name: {"distribution": "normal(0, 1)"} for name in "xy"},
        "tree": {"decision": "first", "options": {"go": then, "stay": {"payoff": 0.6}}},
    }


@pytest.mark.parametrize("cached", [2**14, 500])
def test_later_choices_cannot_adapt_to_what_is_not_known(cached, monkeypatch):
    monkeypatch.setattr(batches, "CACHED", cached)
    found = drawn(later_choice())
    assert found["decision"] == "stay"
    assert found["options"]["go"] == pytest.approx(0.5, abs=0.02)
    assert_worth(found, {"x": normal_worth(0.6, 1), "y": normal_worth(0.1, 1)})


def test_a_fixed_policy_weighs_each_draw_by_its_chance_of_getting_there(monkeypatch):
    monkeypatch.setattr(batches, "CACHED", 100)
    bet = {"decision": "bet", "options": {"no": {"payoff": 0}, "yes": {"payoff": "p - 0.6"}}}
    outcomes = {"heads": {"p": "p", **bet}, "tails": {"p": "rest", "payoff": 0}}
    problem = {
        "parameters": {"p": {"distribution": "uniform(0, 1)"}},
        "tree": {"chance": "coin", "outcomes": outcomes},
    }
    found = drawn(problem, draws=10_000)
    assert [step["choose"] for step in found["policy"]] == ["yes"]
    assert found["value"] == pytest.approx(1 / 3 - 0.3, abs=0.006)


def test_oil_with_an_uncertain_fee_matches_integration():
    problem = yaml.safe_load(OIL.read_text())
    problem["parameters"]["fee"] = {"distribution": "uniform(0, 180)"}
    p, fee = np.linspace(0, 1, 2001), np.linspace(0, 180, 2001)
    density = p**5 * (1 - p) ** 3
    best = np.min([2000 - 7000 * p, 500 * p - 500, 340 - 4250 * p], axis=0)
    worth = {
        "p_oil": -2210 - best @ density / density.sum(),
        "fee": np.maximum(fee - 100, 0).mean(),
    }
    assert_worth(drawn(problem), worth)


def test_given_evidence_updates_the_distributions():
    found = drawn(OIL, "--given", "survey=absent")
    assert found["options"] == pytest.approx({"drill": -10, "sell": -260}, abs=15)


def test_a_utility_is_averaged_before_it_is_inverted():
    found = drawn(gamble({"x": "normal(1, 2)"}, "x", utility={"risk_tolerance": 4}))
    assert found["options"]["take"] == pytest.approx(1 - 4 / 8, abs=0.05)
    rooted = gamble({"x": "uniform(0, 9)", "y": "uniform(0, 1)"}, "x + 0 * y", utility="sqrt(x)")
    rooted["tree"]["options"]["leave"]["payoff"] = 2.25
    found = drawn(rooted)
    assert found["value"] == pytest.approx(4, abs=0.06)
    assert found["evppi"] == pytest.approx({"x": 2.125**2 - 4, "y": 0}, abs=0.03)


def test_a_distribution_may_name_a_drawn_parameter():
    found = drawn(gamble({"x": "normal(centre, 1)", "centre": "normal(0.5, 2)"}, "x"))
    assert found["strategies"]["take"]["sd"] == pytest.approx(math.sqrt(5), rel=0.02)
    assert_worth(found, {"centre": normal_worth(0.5, 2), "x": normal_worth(0.5, math.sqrt(5))})


def test_a_dirichlet_row_is_drawn_and_priced_whole():
    problem = gamble({"row": "dirichlet(a=1, b=1, c=1)", "z": "normal(0, 1)"}, "row.a - 0.5 + z")
    assert_worth(drawn(problem, "--group", "row.a"), {"row": 1 / 24, "row.a": 1 / 24})


def test_the_draws_in_csv_equal_solving_one_by_one():
    rows = list(
        csv.DictReader(io.StringIO(printed("sensitivity", OIL, "--draws", 12, "--format", "csv")))
    )
    assert {row["decision"] for row in rows} == {"drill", "survey"}
    for row in rows:
        alone = bayesdec.solve(bayesdec.load(OIL, {"p_oil": row["p_oil"]}))
        assert (row["decision"], float(row["value"])) == (
            alone.decision,
            pytest.approx(alone.value),
        )


def test_a_seed_repeats_and_another_differs():
    first, again, other = (drawn(OIL, "--seed", seed, draws=100) for seed in (1, 1, 2))
    assert first == again
    assert first["value"] != other["value"]


def test_the_acceptability_curve(tmp_path):
    options = {"old": {"cost": 0, "effect": 0}, "new": {"cost": "c", "effect": 2}}
    problem = {
        "willingness_to_pay": 50,
        "parameters": {"c": {"distribution": "uniform(0, 160)"}},
        "tree": {"decision": "d", "options": options},
    }
    found = drawn(problem, "--plot", tmp_path / "all.svg")
    curve = found["acceptability"]
    expected = np.minimum(np.array(curve["willingness_to_pay"]) / 80, 1)
    assert curve["probability"]["new"] == pytest.approx(expected, abs=0.01)
    assert (found["strategies"]["new"]["cost"], curve["decision"][0]) == (
        pytest.approx(80, abs=1),
        "old",
    )
    assert "Cost-effectiveness plane" in (tmp_path / "all.svg").read_text()


def test_a_sample_size_cannot_adapt_to_a_cost_that_is_not_known():
    problem = {
        "parameters": {"dear": SIGN, "idle": dict(SIGN)},
        "prior": {"theta": "normal(10, 2)"},
        "likelihood": "normal(theta, 3)",
        "estimate": {"of": "theta", "loss": "squared"},
        "sampling": {"cost": "(0.01 + 0.15 * dear) * n", "max": 100},
    }
    result = bayesdec.sensitivity(bayesdec.load(problem), draws=200)
    n, costs = np.arange(101), 0.01 + 0.15 * result.drawn["dear"]
    losses = 1 / (1 / 4 + n / 9) + costs[:, None] * n
    assert result.value == pytest.approx(losses.mean(axis=0).min())
    assert result.evpi == pytest.approx(result.value - losses.min(axis=1).mean())
    assert result.evppi == pytest.approx({"dear": result.evpi, "idle": 0}, abs=0.01)


def test_an_estimate_is_summarised_and_not_priced():
    problem = yaml.safe_load(sample("ignorance").read_text())
    problem["parameters"]["guess"] = {"distribution": "uniform(0, 1)"}
    found = drawn(problem, draws=2000)
    assert found["evpi"] is None
    # The data weigh each guess by a beta-binomial likelihood.
    guess = np.linspace(0.0005, 0.9995, 1000)
    logs = betaln(2 * guess + 10, 12 - 2 * guess) - betaln(2 * guess, 2 - 2 * guess)
    ends = np.interp([0.025, 0.975], np.exp(logs).cumsum() / np.exp(logs).sum(), guess)
    assert found["estimate"]["interval"] == pytest.approx((10 + 2 * ends) / 22, abs=0.002)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (sample("oil"), [], "nothing to draw: no parameter has a distribution"),
        (OIL, ["--group", "p_oil,fee"], "oil-uncertain.yaml:7:3: error: --group names 'fee'"),
        (OIL, ["--group", "q"], "unknown parameter 'q'"),
        (OIL, ["--draws", "1000000000"], "too many draws or points"),
        (gamble({"x": "normal(1, 1)"}, "log(x)"), [], "'log(x)' is not defined when x = -"),
    ],
)
def test_refusals(problem, options, message):
    assert message in refusal("sensitivity", problem, "--draws", "100", *options)


@pytest.mark.parametrize(
    ("x", "payoff", "label", "worth"),
    [
        ("uniform(0, 1)", "if(x > 0.9, if(x < 0.92, 50, -2), -2) + z", "x", 1),
        ("uniform(0, 1)", "if(x > 0.5, 1, -1) * if(y > 0.3, 1, -1) + z", "x,y", 0.5),
        ("poisson(2)", "if(x = 5, 10, -1) + z", "x", 10 * np.exp(-2) * 2**5 / 120),
        ("uniform(0, 1)", "if(x + y > 1.5, 5, -1) * z^2", "x,y", 5 / 8),
        ("uniform(0, 1)", "sin(12 * pi * x) * z^2", "x", 1 / math.pi),
        ("uniform(0, 20)", "(x - floor(x) - 0.5) * z^2", "x", 1 / 8),
    ],
)
def test_jumps_and_waves_are_priced_in_full(x, payoff, label, worth):
    problem = gamble({"x": x, "y": "uniform(0, 1)", "z": "normal(0, 1)"}, payoff)
    found = drawn(problem, "--group", "x,y")
    assert found["evppi"][label] == pytest.approx(worth, abs=3 * found["evppi_error"][label])


def test_a_later_choice_that_follows_a_wave_is_priced_in_full():
    problem = gamble({"x": "uniform(0, 1)", "z": "normal(0, 1)"}, "sin(12 * pi * x) + z")
    options = {"stay": {"payoff": 0.1}, "go": problem["tree"]}
    found = drawn(problem | {"tree": {"decision": "first", "options": options}}, draws=100_000)
    worth = np.maximum(np.sin(np.linspace(0, 2 * np.pi, 100_001)) - 0.1, 0).mean()
    assert found["evppi"]["x"] == pytest.approx(worth, rel=0.015)


def test_splines_that_are_not_needed_do_not_blur_a_product():
    problem = gamble(dict.fromkeys("xyzwv", "normal(0, 1)"), "x * y * z * w * v^2 + v")
    for seed in range(3):
        run = bayesdec.sensitivity(problem, draws=10_000, groups=["xyzw"], seed=seed)
        x, y, z, w, v = run.drawn.values()
        gain = x * y * z * w * v**2
        # What the rule of one who knows the four gains, on the same draws.
        ideal = np.maximum(gain, 0).mean() - gain.mean() * (run.decision == "take")
        assert run.evppi["x,y,z,w"] == pytest.approx(ideal, rel=0.005)


SURVEY = {
    "parameters": {
        "fee": {"value": 1e-4, "distribution": "uniform(0.04, 0.06)"},
        "bar": {"distribution": "uniform(-3, 3)"},
    },
    "prior": {"theta": "normal(0, 1)"},
    "likelihood": "normal(theta, 3)",
    "payoff": {"go": "10 * (theta - bar)", "stop": 0},
    "sampling": {"cost": "fee * n", "max": 60},
}


def test_a_plan_for_what_is_learnt_takes_the_rest_at_their_means():
    found = drawn(SURVEY, draws=50)
    assert found["evppi"]["bar"] == pytest.approx(found["evpi"], rel=0.1)


def test_plans_may_be_made_anew_for_only_some_of_the_draws(monkeypatch):
    problem = SURVEY | {
        "parameters": SURVEY["parameters"] | {"bar": {"distribution": "uniform(-1, 1)"}}
    }
    whole = drawn(problem, draws=400)
    monkeypatch.setattr("bayesdec_cli.analyses.sensitivity.evppi._FEWEST_REFOLDED", 200)
    some = drawn(problem, draws=400)
    assert some["evppi"]["bar"] == pytest.approx(whole["evpi"], abs=2 * some["evppi_error"]["bar"])


def test_the_report_takes_few_draws_where_each_is_a_search():
    unstated = DrawsRequest(None, (), ())
    assert survey(model_of(bayesdec.load(SURVEY)), 0, unstated)[-1].result.draws == 300
    assert "20,000" in refusal("sensitivity", SURVEY, "--draws", 30_000)


def test_the_only_decision_may_follow_chance():
    problem = gamble({"x": "normal(0, 1)", "y": "normal(0, 2)"}, "x + y")
    outcomes = {"offer": {"p": 0.5, **problem["tree"]}, "none": {"p": "rest"}}
    found = drawn(problem | {"tree": {"chance": "c", "outcomes": outcomes}})
    assert_worth(found, {"x": normal_worth(0, 1) / 2, "y": normal_worth(0, 2) / 2})


def test_a_draw_that_is_not_valid_gets_advice():
    assert "beta suits a probability" in refusal(
        "sensitivity", gamble({"x": "normal(1, 1)"}, "log(x)"), "--draws", 100
    )


def test_modes_are_known_to_be_found_one_by_one():
    problem = {
        "parameters": {"k": {"distribution": "uniform(1, 9)"}},
        "prior": {"t": "beta(k, 2)"},
        "likelihood": "bernoulli(t)",
        "estimate": {"of": "t", "loss": "zero-one"},
    }
    assert batches.Evaluator(model_of(bayesdec.load(problem))).one_by_one({"k": 2.0})


def test_the_error_of_integrating_a_continuous_node_is_stated():
    nodes = {
        "x": {"chance": "normal(m, 1)"},
        "sell": {"decision": ["now", "never"], "given": ["x"]},
        "gain": {"given": ["sell"], "payoff": ["x", 0]},
    }
    problem = {"parameters": {"m": {"distribution": "normal(0, 1)"}}, "diagram": nodes}
    result = bayesdec.sensitivity(problem, draws=200)
    assert 0 < result.error < 0.05
    assert f"{result.error:.2g}" in " ".join(result.remarks)


def test_information_is_priced_from_a_weighted_sample_alone():
    # Draws of normal(0, 2), weighted to be normal(0, 1), and seen through noise of sd 1.
    x, noise = np.random.default_rng(0).normal(0, [[2], [1]], (2, 50_000))
    weights, losses = np.exp(x**2 / 8 - x**2 / 2), np.array([0 * x, -x])
    outcomes = Evaluation(("stop", "go"), losses, np.zeros(len(x), dtype=int), losses[0])
    samples = Samples({"x": x}, outcomes, weights=weights / weights.sum())
    for seen, sd in [(x, 1), (x + noise, 0.5**0.5)]:
        found = value_of_information(samples, [seen])
        assert found.value == pytest.approx(sd / (2 * np.pi) ** 0.5, abs=3 * found.error)
        assert found.error < 0.005
